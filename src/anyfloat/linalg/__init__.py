"""Linear algebra, as the Array API standard's extension. Functions on matrices take batches of them too.

By default, decompositions and solvers run on the host through LAPACK, in float64. Their results are rounded
once to the operand's format, and are on its device. Those that take `compute=` run on the device with it,
under `af.precision` and in a sweep, and round every operation. The other functions always run on the device.
"""

from anyfloat.errors import LinAlgError
from anyfloat.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from anyfloat.linalg.factored import cho_solve, lu_factor, lu_solve, solve_triangular
from anyfloat.linalg.norms import matrix_norm, norm, vector_norm
from anyfloat.linalg.products import cross, diagonal, matrix_power, outer, trace
from anyfloat.linalg.solvers import det, inv, lstsq, matrix_rank, pinv, slogdet, solve
from anyfloat.ops.contraction.dots import tensordot, vecdot
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.manipulation.views import matrix_transpose

__all__ = [
    "LinAlgError",
    "cho_solve",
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
    "lu_factor",
    "lu_solve",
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
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
