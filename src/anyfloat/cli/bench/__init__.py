"""`anyfloat bench`."""
