"""NumPy's functions, by family. Importing them fills the table."""

from anyfloat.frontends.numpy.functions import (  # noqa: F401
    calculus,
    creation,
    elementwise,
    fft,
    indexing,
    introspection,
    joining,
    linalg,
    manipulation,
    padding,
    reduction,
    sorting,
)
