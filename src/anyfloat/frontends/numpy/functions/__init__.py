"""NumPy's functions, by family. Importing them fills the table."""

from anyfloat.frontends.numpy.functions import creation, elementwise, fft, linalg, manipulation, reduction

__all__ = ["creation", "elementwise", "fft", "linalg", "manipulation", "reduction"]
