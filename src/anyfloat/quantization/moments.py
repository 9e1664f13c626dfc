"""The sums over tokens from which a weight's Hessian and its best target follow."""

from __future__ import annotations

import math

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import Format
from anyfloat.quantization.hessians import Factor

#: A weight is moved by this share of what makes up for its inputs' errors. Much of that is sampling noise.
_TRUST = 0.5


def add_product(accumulator: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    """Give `accumulator + left.T @ right`, in the accumulator's memory."""
    if accumulator is None:
        return af.einsum("ti,tj->ij", left, right)
    return af.einsum("ti,tj->ij", left, right, beta=1, out=accumulator)


class Hessian:
    """The sum of `importance * x.T @ x` over the tokens x that meet a weight."""

    def __init__(self) -> None:
        self.sum: Tensor | None = None
        self.tokens = 0

    def add(self, x: Tensor, importance: Tensor | None = None) -> Tensor:
        """Add some tokens, and give them times their importance."""
        weighted = x if importance is None else x * importance[:, None]
        self.sum = add_product(self.sum, weighted, x)
        self.tokens += len(x)
        return weighted

    def is_usable(self, name: str) -> bool:
        """Whether any token that matters has met the weight of this name."""
        largest = 0.0 if self.sum is None else abs(self.sum).max().item()
        if not math.isfinite(largest):
            raise OperandError(
                f"calibrate: the inputs of {name} are infinite, NaN or too large to square; look for such "
                "values in the batches, or for a format that overflows in an earlier layer"
            )
        return largest > 0

    def factor(self, widths: tuple[int, ...], wide: Format) -> Factor:
        """Factor it, damped by its eigenvalues' sampling noise, so that few tokens give little feedback."""
        assert self.sum is not None
        return Factor(self.sum, widths, wide, math.sqrt(len(self.sum) / self.tokens))


def hedged(importance: Tensor | None) -> Tensor | None:
    """Importances come from one random projection, so half of the weight is spread evenly."""
    return None if importance is None else (importance + importance.mean()) / 2


class Drift:
    """What a layer's outputs lack because its inputs have been spoilt, summed against those inputs.

    Divided by the Hessian, it is the change of the weight that makes up for that best.
    """

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix
        self._of_inputs: Tensor | None = None
        self._of_outputs: Tensor | None = None

    def add(self, weighted: Tensor, inputs: Tensor, residuals: Tensor | None) -> None:
        """`inputs` and `residuals` are the reference's less those that the layer now gets."""
        rows, columns = self._matrix.shape
        if residuals is None and columns <= 2 * rows:  # it is cheaper to multiply by the matrix last
            self._of_inputs = add_product(self._of_inputs, inputs, weighted)
            return
        outputs = af.einsum(
            "ti,oi->to", inputs, self._matrix, beta=int(residuals is not None), addend=residuals
        )
        self._of_outputs = add_product(self._of_outputs, outputs, weighted)

    def target(self, factor: Factor) -> Tensor:
        drift = self._of_outputs
        if self._of_inputs is not None:
            drift = self._matrix @ self._of_inputs + (0 if drift is None else drift)
        if drift is None or not af.all(af.isfinite(drift)):
            return self._matrix
        return self._matrix + factor.divided(drift) * _TRUST
