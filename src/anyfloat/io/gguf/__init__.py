"""llama.cpp's GGUF: metadata, a table of tensors, and their bytes, each aligned."""
