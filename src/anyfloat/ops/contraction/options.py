"""The keywords of a contraction, checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyfloat.core import writes
from anyfloat.core.apply import as_operand
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.ops.precision.options import Precision


class Options(NamedTuple):
    """The options that stay the same from one call of a plan to the next."""

    precision: Precision
    search: Any = "auto"
    functions: Sequence[Callable[[Tensor], Tensor] | None] | None = None
    workspace_limit: int | None = None


class Epilogue(NamedTuple):
    """The epilogue of a contraction, `alpha * result + beta * addend`, and where it is stored.

    None stands for an `alpha` of 1, and for the `beta` and the addend of a `beta` of 0.
    """

    alpha: Any = None
    beta: Any = None
    addend: Tensor | None = None
    out: Tensor | None = None
    #: The types of `alpha` and `beta` if they are Python floats or complex numbers, even neutral ones.
    types: tuple[type, ...] = ()

    @staticmethod
    def of(op: str, alpha: Any, beta: Any, addend: Any, out: Tensor | None) -> Epilogue:
        if out is None and type(alpha) is type(beta) is int and (alpha, beta) == (1, 0):
            return Epilogue()
        if out is not None:
            writes.check_writable(op, out)
        types = tuple(
            [kind for each in (alpha, beta) if (kind := type(as_operand(op, each))) in (float, complex)]
        )
        alpha = _factor(op, "alpha", alpha, 1)
        beta = _factor(op, "beta", beta, 0)
        if beta is None:
            return Epilogue(alpha, None, None, out, types)
        addend = out if addend is None else as_operand(op, addend)
        if not isinstance(addend, Tensor):
            raise ArgumentError(
                f"{op}: beta is not 0, so it needs a tensor as addend= or out=; got {addend!r}"
            )
        return Epilogue(alpha, beta, addend, out, types)

    @property
    def operands(self) -> list[Any]:
        return [each for each in self[:3] if each is not None]


def _factor(op: str, name: str, given: Any, neutral: int) -> Any:
    factor = as_operand(op, given)
    if isinstance(factor, Tensor) and factor.ndim:
        raise ShapeError(f"{op}: {name} must be one number, got shape {factor.shape}; make it an operand")
    return None if not isinstance(factor, Tensor) and factor == neutral else factor
