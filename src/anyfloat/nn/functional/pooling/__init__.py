"""Max, min and average pooling."""
