"""Tensors in files: safetensors with its shard indexes, llama.cpp's GGUF, and NumPy's .npy and .npz."""

from anyfloat.io.files import load, save

__all__ = ["load", "save"]
