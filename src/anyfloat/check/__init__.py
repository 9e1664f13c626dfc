"""`anyfloat check`: every kernel family and built-in format on one device, against NumPy."""
