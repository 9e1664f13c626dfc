"""Running the programs of NumPy and PyTorch on our tensors."""
