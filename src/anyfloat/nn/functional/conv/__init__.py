"""Convolution, as contractions over views of windows."""
