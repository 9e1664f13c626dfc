"""Differences, integrals, interpolation, convolution and polynomials."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.functions.manipulation import ravel, with_rank
from anyfloat.frontends.numpy.operands import (
    Array,
    Operand,
    OptionalArray,
    Unsupported,
    as_operand,
    float_format,
    is_inexact,
    widened,
)
from anyfloat.frontends.numpy.table import implements
from anyfloat.transforms.pytree import tensors_in


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: OptionalArray = None, append: OptionalArray = None
) -> Tensor:
    return af.diff(a, n, axis, prepend, append)


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: OptionalArray = None, to_begin: OptionalArray = None) -> Tensor:
    parts = (to_begin, af.diff(ravel(ary)), to_end)
    return af.concat(
        [af.astype(each, ary.dtype, copy=False) for each in parts if each is not None], axis=None
    )


@implements(np.gradient)
@operation
def gradient(f: Array, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise af.OperandError(f"numpy.gradient: needs one spacing, or one for each of {len(axes)} axes")
    if edge_order not in (1, 2):
        raise af.ArgumentError(f"numpy.gradient: edge_order must be 1 or 2, got {edge_order!r}")
    results = []
    for each, spacing in zip(axes, spacings, strict=True):
        derivative = _derivative(af.moveaxis(_subtractable(f), each, -1), spacing, edge_order)
        results.append(af.astype(af.moveaxis(derivative, -1, each), float_format(f)))
    return results[0] if len(axes) == 1 else tuple(results)


def _subtractable(x: Tensor) -> Tensor:
    """A tensor in a format for its differences. Integers stay exact, since large ones would cancel."""
    return widened(x) if is_inexact(x) else af.astype(x, af.int64, copy=False)


def _derivative(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """The slope along the last axis of the parabola through each point and its neighbours."""
    size = f.shape[-1]
    if size <= edge_order:
        raise af.ShapeError(f"numpy.gradient: needs more than {edge_order} points along an axis, got {size}")
    if not np.ndim(spacing):
        step = widened(spacing)
        slopes = af.diff(f) / step
        inner = (f[..., 2:] - f[..., :-2]) / step / 2
    elif spacing.shape == (size,):
        steps = af.diff(_subtractable(spacing))
        slopes = af.diff(f) / steps
        inner = (slopes[..., :-1] * steps[1:] + slopes[..., 1:] * steps[:-1]) / (steps[1:] + steps[:-1])
    else:
        raise af.ShapeError(
            f"numpy.gradient: {size} points need as many coordinates, got shape {spacing.shape}"
        )
    first = slopes[..., :1]
    last = slopes[..., -1:]
    if edge_order == 2:  # a parabola's slope over an interval is the mean of those at its ends
        first = 2 * first - inner[..., :1]
        last = 2 * last - inner[..., -1:]
    return af.concat([first, inner, last], axis=-1)


@implements(np.trapezoid)
def trapezoid(y: Array, x: OptionalArray = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    return af.trapezoid(y, x, dx, axis)


@implements(np.unwrap)
@operation
def unwrap(p: Array, discont: float | None = None, axis: int = -1, period: float = 2 * math.pi) -> Tensor:
    if not is_inexact(p) and not is_inexact(as_operand(period, p)):
        raise Unsupported("integers")
    phases = af.moveaxis(widened(p), axis, -1)
    half = period / 2
    jumps = af.diff(phases.detach())
    wrapped = (jumps + half) % period - half
    wrapped = af.where((wrapped == -half) & (jumps > 0), half, wrapped)
    corrections = af.where(abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    result = phases + af.cumulative_sum(corrections, axis=-1, include_initial=True)
    return af.astype(af.moveaxis(result, -1, axis), float_format(p))


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    return af.interp(x, xp, fp, left, right)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Tensor:
    return af.convolve(with_rank(a, 1), with_rank(v, 1), mode)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Tensor:
    if v.size > a.size:  # NumPy then centres the mode "same" from the other end
        return af.flip(af.convolve(af.conj(v), af.flip(a), mode))
    return af.convolve(a, af.flip(af.conj(v)), mode)


@implements(np.polyval)
@operation
def polyval(p: Any, x: Operand) -> Tensor:
    """Horner's scheme. A list of numbers is taken number by number, so that none is rounded beforehand."""
    coefficients = [as_operand(each, x) for each in (af.asarray(p) if isinstance(p, np.ndarray) else p)]
    format = af.result_type(x, *coefficients)
    if format.kind in "biu" and format.bits < 64 and int in map(type, coefficients):
        format = af.int64  # as any other list of integers is
    device = (x if isinstance(x, Tensor) else tensors_in(coefficients)[0]).device
    wide = af.result_type(format, af.float32) if format.kind in "fc" else format
    result = af.zeros(np.shape(x), wide, device=device)
    for coefficient in coefficients:
        result = result * x + coefficient
    return af.astype(result, format, copy=False)


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise af.ShapeError(f"numpy.vander: needs a vector, got shape {x.shape}")
    count = x.size if N is None else N
    factors = af.broadcast_to(x[:, None], (x.size, max(count - 1, 0)))
    powers = af.cumulative_prod(factors, axis=1, include_initial=True)[:, :count]
    return powers if increasing else af.flip(powers, 1)


@implements(np.polyfit)
def polyfit(x: Array, y: Array, deg: int, rcond: float | None = None, w: OptionalArray = None) -> Tensor:
    """Least squares, with the columns scaled to unit length for the sake of the condition number."""
    format = float_format(x, y)
    matrix = vander(af.astype(x, format), int(deg) + 1)
    values = y if y.ndim > 1 else y[:, None]
    if w is not None:
        matrix = matrix * w[:, None]
        values = values * w[:, None]
    lengths = af.linalg.vector_norm(matrix, axis=0)
    cutoff = len(x) * af.finfo(widened(matrix).dtype).eps if rcond is None else rcond
    coefficients = af.linalg.lstsq(matrix / lengths, values, cutoff)[0] / lengths[:, None]
    return coefficients if y.ndim > 1 else coefficients[:, 0]
