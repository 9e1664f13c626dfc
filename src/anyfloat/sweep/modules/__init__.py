"""A module of anyfloat or PyTorch with its weights, and perhaps its activations, in each format."""
