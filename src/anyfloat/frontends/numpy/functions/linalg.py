"""`numpy.linalg`."""

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import Array
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np.linalg, af.linalg, "cholesky det diagonal inv matrix_norm matrix_transpose norm slogdet svdvals")
delegate(np.linalg, af.linalg, "trace vector_norm")
delegate(np.linalg, af.linalg, "cross matmul outer solve tensordot vecdot", operands=2)
delegate(np, af, "kron outer tensordot", operands=2)


@implements(np.dot)
def dot(a: Array, b: Array) -> Tensor:
    return af.dot(a, b)
