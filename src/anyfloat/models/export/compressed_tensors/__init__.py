"""Exporting a language model in the layout of compressed-tensors, for transformers and vLLM."""
