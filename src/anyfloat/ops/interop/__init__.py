"""Exchange with Python, NumPy, DLPack and the Array API."""
