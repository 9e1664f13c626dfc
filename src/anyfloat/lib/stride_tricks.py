"""NumPy's place for `sliding_window_view`."""

from anyfloat.ops.manipulation.windows import sliding_window_view

__all__ = ["sliding_window_view"]
