"""Devices, memory, compiled kernels and plans, and the one function that launches them."""
