"""The public functions, by family. Each has its definition, its derivative and its docstring side by side."""
