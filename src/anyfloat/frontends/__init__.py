"""Running the programs of NumPy, autoray and PyTorch on our tensors."""
