"""The formats that `autocast` has chosen for products, in this thread or task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from anyfloat.core.apply import apply
from anyfloat.core.primitives import Composite, Vjp
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, promote
from anyfloat.ops.precision import loss_scale
from anyfloat.ops.precision.options import Precision
from anyfloat.process.scopes import changing, setting


class Mixed(NamedTuple):
    """The formats that a product's operands, and optionally the gradient of its result, are rounded to."""

    compute: Format
    gradient: Format | None


_chosen: ContextVar[Mixed | None] = ContextVar("autocast", default=None)
chosen = _chosen.get


def choosing(mixed: Mixed | None) -> setting:
    return setting({_chosen: mixed})


suspended = partial(changing, _chosen, None)


def applied(precision: Precision, operands: Sequence[object]) -> Precision:
    """`precision` with autocast's formats, for a product of real floats that has no `compute=` of its own."""
    mixed = chosen()
    if (
        not mixed
        or precision.compute
        or any(isinstance(each, Tensor) and each.dtype.kind != "f" for each in operands)
    ):
        return precision
    return precision._replace(compute=mixed.compute, gradient=mixed.gradient)


def product(function: Callable[..., Tensor], operands: Sequence[Tensor], axes: Sequence[int]) -> Tensor:
    """`function(format, *operands)`, for a product that has a derivative of its own.

    `format` is that of the result. Under `autocast`, the operands are rounded first, and so is the result's
    gradient. `axes` are the summed axis of each operand, and then the axis of the result that blocks of its
    gradient run along.
    """
    precision = applied(Precision(), operands)
    format = promote(each.dtype for each in operands)
    if precision.compute is None:
        return function(format, *operands)
    with suspended():
        result = function(
            format, *(precision.rounded(x, axis) for x, axis in zip(operands, axes, strict=False))
        )
    narrow = precision.gradient
    if narrow is None:
        return result

    def derivative(gradient: Tensor) -> Sequence[Tensor | None]:
        return loss_scale.checked([Precision(compute=narrow).rounded(gradient, axes[-1])], gradient, narrow)

    return apply(Composite("autocast", lambda wanted, x: (x, Vjp(derivative))), (result,))
