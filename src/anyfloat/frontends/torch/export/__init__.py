"""What `from_torch` is made of: a module that `torch.export` traces, and the tree of its weights."""
