"""Sorting, and the ops that search sorted tensors."""
