"""Fused attention on a GPU: an online softmax over tiles of keys, on matrix units or on ordinary cores."""
