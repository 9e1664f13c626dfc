"""Ops that rearrange, join and pad tensors."""
