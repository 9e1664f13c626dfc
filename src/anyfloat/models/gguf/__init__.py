"""A GGUF file as a whole model. The tables here serve `export/` too."""
