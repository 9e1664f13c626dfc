"""Making block tensors."""
