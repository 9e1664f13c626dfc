"""The functions behind the layers, in PyTorch's spelling."""
