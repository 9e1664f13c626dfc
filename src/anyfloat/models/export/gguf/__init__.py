"""Exporting a language model as one GGUF file, for llama.cpp."""
