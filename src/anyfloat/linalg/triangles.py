"""Triangular parts of matrices."""

from typing import NamedTuple

from anyfloat.core.tensor import Tensor
from anyfloat.linalg.common import adjoint
from anyfloat.ops.manipulation.diagonals import tril, triu


class Triangle(NamedTuple):
    """How a solver reads a matrix. As in LAPACK, `trans` is 1 for the transpose and 2 for the adjoint."""

    lower: bool
    trans: int = 0
    unit_diagonal: bool = False

    def part(self, x: Tensor) -> Tensor:
        """The elements that are read, with zeros for the others."""
        return tril(x, k=-int(self.unit_diagonal)) if self.lower else triu(x, k=int(self.unit_diagonal))

    def transposed(self, x: Tensor) -> Tensor:
        if not self.trans:
            return x
        return x.mT if self.trans == 1 else adjoint(x)


def lu_triangles(trans: int) -> tuple[Triangle, Triangle]:
    """The factors of an LU factorization, in the order in which a system is solved with them."""
    lower = Triangle(True, trans, unit_diagonal=True)
    upper = Triangle(False, trans)
    return (upper, lower) if trans else (lower, upper)
