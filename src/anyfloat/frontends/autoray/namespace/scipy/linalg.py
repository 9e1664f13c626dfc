"""`scipy.linalg` on tensors."""

from anyfloat.frontends.autoray.namespace.linalg import expm, lu
from anyfloat.linalg import cho_solve, det, inv, lu_factor, lu_solve, solve, solve_triangular

__all__ = ["cho_solve", "det", "expm", "inv", "lu", "lu_factor", "lu_solve", "solve", "solve_triangular"]
