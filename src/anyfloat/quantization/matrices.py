"""A tensor as the matrix that error feedback rounds: a column for each index of its summed axis."""

from __future__ import annotations

import math
from typing import Any

import anyfloat as af
from anyfloat.core import interception
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integers, check_choice
from anyfloat.core.copies import straight_through
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import ArgumentError, AxisError, FormatError, OperandError, ShapeError
from anyfloat.formats import SCALE_RULES, Format, FormatLike
from anyfloat.layout import normalize_axes
from anyfloat.ops.quantization.blocks import quantize
from anyfloat.quantization import grids
from anyfloat.quantization.feedback import wide_format, widths_of, with_feedback
from anyfloat.quantization.hessians import Factor
from anyfloat.runtime.block_specs import block_spec

#: A loss is added up over slices of about this many weights.
_SLICE = 1 << 22


def under_hessian(
    x: Tensor, dtype: FormatLike, axis: Any, rule: str | None, rounding: str | None, hessian: Any
) -> Tensor:
    """Do as `quantize` says, with its arguments still to be checked."""
    x = as_tensor("quantize", x)
    format = af.dtype(dtype)
    if "c" in (x.dtype.kind, format.kind) or format.kind == "b":
        raise FormatError(f"quantize: a hessian is for real numbers, got {x.dtype} to {format}")
    check_choice("quantize", "scale_rule", rule, (None, *SCALE_RULES))
    if rounding is not None or (rule and not format.is_block):
        option = "rounding" if rounding else f"scale_rule for {format}, which has no scales"
        raise ArgumentError(f"quantize: with a hessian there is no {option}; leave it out")
    if rule:
        format.as_block.check_rule("quantize", rule)
    axes = normalize_axes("quantize", as_integers("quantize", "axis", axis), x.ndim)
    if not axes or not takes_feedback(x, format, axes):
        raise AxisError(
            f"quantize: with a hessian, {format} takes one axis, or tiles along the two of a matrix with the "
            f"summed one last; got axis={axis} of shape {x.shape}"
        )
    with interception.suspended():
        hessian = af.asarray(hessian, device=x.device).detach()
        columns = x.shape[axes[-1]]
        if hessian.shape != (columns, columns) or hessian.dtype.kind == "c":
            raise ShapeError(
                f"quantize: axis {axes[-1]} of shape {x.shape} needs a real hessian of {(columns, columns)}, "
                f"got {hessian.dtype} {hessian.shape}"
            )
        return apply(_with_hessian, (x,), (format, axes[-1], rule, hessian))


@composite("quantize")
def _with_hessian(
    wanted: Wanted, x: Tensor, format: Format, axis: int, rule: str | None, hessian: Tensor
) -> tuple[Tensor, Vjp]:
    if not x.size:
        return to_nearest(x, format, axis), Vjp(straight_through)
    wide = wide_format(x.dtype, format)
    factor = Factor(hessian, widths_of(format, len(hessian)), wide)
    matrix = rounded(as_matrix(x, axis).astype(wide), format, hessian, factor, rule)
    return from_matrix(matrix, x.shape, axis), Vjp(straight_through)


def takes_feedback(x: Tensor, format: Format, axes: tuple[int, ...]) -> bool:
    """Whether a tensor's blocks along these axes are those of its matrix."""
    if len(format.tile) < 2:
        return len(axes) == 1
    return x.ndim == 1 or (x.ndim == 2 and axes in ((1,), (0, 1)))


def to_nearest(x: Tensor, format: Format, axis: int) -> Tensor:
    return quantize(x, format, axis=axis) if format.is_block else af.astype(x, format)


def as_matrix(x: Tensor, axis: int) -> Tensor:
    return af.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])


def from_matrix(matrix: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """The row-major tensor of which `as_matrix` gives this."""
    moved = af.moveaxis(matrix.reshape(*shape[:axis], *shape[axis + 1 :], shape[axis]), -1, axis)
    if axis == len(shape) - 1:
        return moved
    if not matrix.dtype.is_block:
        return af.ascontiguousarray(moved)
    result = allocate(block_spec(matrix.dtype.as_block, shape, (axis,), matrix.device))
    result[...] = moved
    return result


def rounded(
    matrix: Tensor,
    format: Format,
    hessian: Tensor,
    factor: Factor,
    rule: str | None = None,
    tensor_scale: Tensor | None = None,
) -> Tensor:
    """A wide matrix rounded with feedback, or to nearest if that loses less, as it may where values clamp."""
    largest = abs(matrix).max().item()
    if not math.isfinite(largest):
        raise OperandError("quantize: with a hessian, every value must be finite; see nan_to_num")
    if not format.is_block:
        plain = af.astype(matrix, format, rounding="nearest_even", saturate=True)
    elif tensor_scale is None:
        plain = quantize(matrix, format, scale_rule=rule, rounding="nearest_even")
        tensor_scale = plain.tensor_scale
    else:
        plain = grids.fitted(matrix, format.as_block, rule or format.as_block.scale_rule, tensor_scale)
    result = with_feedback(matrix, format, factor, rule, tensor_scale)
    weights = (hessian / factor.scale).astype(matrix.dtype)
    own, plains = (_loss(matrix, each, weights, largest or 1.0) for each in (result, plain))
    return result if own < plains or math.isnan(plains) else plain


def _loss(wanted: Tensor, got: Tensor, hessian: Tensor, unit: float) -> float:
    step = max(_SLICE // wanted.shape[1], 1)
    loss = 0.0
    for first in range(0, len(wanted), step):
        rows = slice(first, first + step)
        errors = (wanted[rows] - got[rows].astype(wanted.dtype)) / unit
        loss += af.einsum("nk,nk->", errors @ hessian, errors).item()
    return loss
