"""`anyfloat sweep`."""
