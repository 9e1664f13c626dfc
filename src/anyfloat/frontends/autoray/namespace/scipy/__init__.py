"""The functions that autoray finds under SciPy's names."""

from anyfloat.frontends.autoray.namespace.scipy import linalg

__all__ = ["linalg"]
