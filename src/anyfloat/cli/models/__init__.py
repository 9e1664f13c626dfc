"""`anyfloat generate` and `anyfloat convert`."""
