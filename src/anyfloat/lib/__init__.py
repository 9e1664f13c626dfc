"""Functions under the names that they have in `numpy.lib`, where libraries such as xarray look for them."""

from anyfloat.lib import stride_tricks

__all__ = ["stride_tricks"]
