"""Tensors in files: safetensors with its shard indexes, and NumPy's .npy and .npz."""

from anyfloat.io.files import load, save

__all__ = ["load", "save"]
