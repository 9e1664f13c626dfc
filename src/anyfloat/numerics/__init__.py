"""Arithmetic written once in the kernel language: codecs, rounding, packing, math functions, random bits."""
