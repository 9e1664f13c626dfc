"""Clipping gradients without waiting for the device."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

from anyfloat.core import formulas
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, GradientError, OperandError
from anyfloat.formats import Format, arithmetic_format, float32, float64, real_part
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.arithmetic import maximum, minimum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.ops.elementwise.trigonometry import hypot
from anyfloat.ops.manipulation.concat_split import stack
from anyfloat.ops.reduction import norms
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.runtime.devices import CPU
from anyfloat.transforms.host_scalars import settings


def _gradients(op: str, parameters: Tensor | Iterable[Tensor], name: str, limit: Any) -> list[Tensor]:
    if not isinstance(limit, Real) or not float(limit) >= 0:
        raise ArgumentError(f"{op}: {name} must be a number from 0 up, got {limit!r}")
    given = (
        list(parameters)
        if isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
        else [parameters]
    )
    for each in given:
        if not isinstance(each, Tensor):
            raise OperandError(
                f"{op}: expected tensors, such as model.parameters(); got {type(each).__name__}"
            )
    return list({id(each): each.grad for each in given if each.grad is not None and each.size}.values())


def _wide(x: Tensor) -> Format:
    return real_part(arithmetic_format(x.dtype))


def _accumulate_norm(fold: Fold, gradient: Tensor, before: Tensor) -> Tensor:
    return hypot(before, norms._euclidean(fold, gradient, _wide(gradient)))


def _accumulate_squares(fold: Fold, gradient: Tensor, before: Tensor) -> Tensor:
    wide = astype(gradient, float64)
    return before + fold(Sum(float64), wide * wide)


def _total_norm(gradients: list[Tensor], order: float) -> Tensor:
    device = gradients[0].device
    wide = float64 if any(_wide(each) is float64 for each in gradients) else float32
    rows = [RowAxes.of("clip_grad_norm_", each, None) for each in gradients]
    if order != 2:
        parts = [
            norms._norm(each, over, order, wide, False) for each, over in zip(gradients, rows, strict=True)
        ]
        return norms.vector_norm(stack([each.to_device(device) for each in parts]), ord=order)
    # Each reduction takes in the accumulator so far, so nothing is left to gather.
    if wide is float32 and all(each.device is CPU and each.dtype.kind == "f" for each in gradients):
        # float64 holds any of these squares, which saves the pass that finds a unit.
        (accumulator,) = settings(lambda: (0.0,), float64, device)
        for each, over in zip(gradients, rows, strict=True):
            accumulator = over.evaluate(_accumulate_squares, each, accumulator, key=()).reshape(())
        return astype(sqrt(accumulator), float32)
    (accumulator,) = settings(lambda: (0.0,), wide, device)
    for each, over in zip(gradients, rows, strict=True):
        accumulator = over.evaluate(
            _accumulate_norm, each, accumulator.to_device(each.device), key=()
        ).reshape(())
    return accumulator.to_device(device)


def _scaled(x: Any, options: None) -> dict[str, Tensor]:
    gradient = astype(x.gradient, arithmetic_format(x.gradient.dtype))
    return {"gradient": gradient * minimum(x.limit / (x.norm + 1e-6), 1)}


@uninfluenced
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. It gives the norm from before.

    The norm has at least 32 bits. Only `error_if_nonfinite` reads it on the host.

    >>> import anyfloat as af
    >>> w = af.zeros(2, dtype="float16", requires_grad=True)
    >>> w.grad = af.asarray([48000.0, 64000.0])
    >>> af.nn.utils.clip_grad_norm_([w], 5.0).item(), w.grad.tolist()
    (80000.0, [3.0, 4.0])
    """
    gradients = _gradients("clip_grad_norm_", parameters, "max_norm", max_norm)
    order = float(norm_type)
    if not order > 0:
        raise ArgumentError(f"clip_grad_norm_: norm_type must be above 0, got {norm_type}")
    if not gradients:
        return zeros((), dtype=float32)
    norm = _total_norm(gradients, order)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise GradientError(
            f"clip_grad_norm_: the norm of the gradients is {norm.item()}, so they are unchanged"
        )
    (limit,) = settings(lambda: (float(max_norm),), norm.dtype, norm.device)
    for each in gradients:
        tensors = {
            "gradient": each,
            "norm": norm.to_device(each.device),
            "limit": limit.to_device(each.device),
        }
        formulas.update(_scaled, None, tensors)
    return norm


def _clipped(x: Any, limit: float) -> dict[str, Tensor]:
    return {"gradient": minimum(maximum(astype(x.gradient, _wide(x.gradient)), -limit), limit)}


@uninfluenced
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamp each element of the gradients to at most `clip_value` in size.

    >>> import anyfloat as af
    >>> w = af.zeros(2, requires_grad=True)
    >>> w.grad = af.asarray([-3.0, 0.5])
    >>> af.nn.utils.clip_grad_value_([w], 1.0)
    >>> w.grad.tolist()
    [-1.0, 0.5]
    """
    gradients = _gradients("clip_grad_value_", parameters, "clip_value", clip_value)
    if any(each.dtype.kind == "c" for each in gradients):
        raise OperandError("clip_grad_value_: complex gradients have no order; use clip_grad_norm_")
    for each in gradients:
        formulas.update(_clipped, float(clip_value), {"gradient": each})
