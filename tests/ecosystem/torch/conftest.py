#: They hold cases and no doctests. Without PyTorch, collecting one would leave it half imported for the next.
collect_ignore_glob = ["aten_*.py"]
