"""Linear algebra, as the Array API standard's extension. Functions on matrices take batches of them too.

Decompositions and solvers run on the host through NumPy, in float64. Their results are rounded once to the
operand's format, and are on its device. The other functions run on the device.
"""

from anyfloat.errors import LinAlgError
from anyfloat.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from anyfloat.linalg.norms import matrix_norm, norm, vector_norm
from anyfloat.linalg.products import cross, diagonal, matrix_power, outer, trace
from anyfloat.linalg.solvers import det, inv, lstsq, matrix_rank, pinv, slogdet, solve
from anyfloat.ops.contraction.dots import tensordot, vecdot
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.manipulation.views import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
