"""Decoding, rounding, encoding and packing, written once for every format."""
