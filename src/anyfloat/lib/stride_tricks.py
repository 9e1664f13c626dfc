"""NumPy's place for `sliding_window_view`."""

from anyfloat.ops.arranging import sliding_window_view

__all__ = ["sliding_window_view"]
