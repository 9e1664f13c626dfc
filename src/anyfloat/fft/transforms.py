"""The transforms: their arguments, and their two ways, on the host and in a format."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core.apply import apply
from anyfloat.core.arguments import as_integer, as_integers, check_choice
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, AxisError, OperandError, ShapeError
from anyfloat.fft import cooley_tukey
from anyfloat.formats import FormatLike, promote, real_part
from anyfloat.layout import Shape, normalize_axes
from anyfloat.ops import stepwise
from anyfloat.ops.creation import arange, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.views import moveaxis, reshape
from anyfloat.ops.stepwise import Arithmetic

_Numbers = Sequence[int]
_OPPOSITE: dict[str, Any] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class _TransformKind(NamedTuple):
    #: Whether the sign in the exponent is positive.
    is_inverse: bool
    #: These say whether the operand or the result is real. The other then has half of the last axis, since
    #: the rest mirrors it.
    real_operand: bool = False
    real_result: bool = False


_KINDS = {
    "fft": _TransformKind(False),
    "ifft": _TransformKind(True),
    "rfft": _TransformKind(False, real_operand=True),
    "irfft": _TransformKind(True, real_result=True),
    "hfft": _TransformKind(False, real_result=True),
    "ihfft": _TransformKind(True, real_operand=True),
}


def _transform_1d(
    op: str, x: Tensor, n: int | None, axis: int, norm: str | None, compute: FormatLike | None
) -> Tensor:
    sizes = None if n is None else (as_integer(op, "n", n),)
    if sizes and sizes[0] < 1:
        raise ArgumentError(f"{op}: n must be at least 1, got {n}")
    return _transform_nd(op, x, sizes, (as_integer(op, "axis", axis),), norm, compute)


def _transform_nd(
    op: str, x: Tensor, s: Any, axes: Any, norm: str | None, compute: FormatLike | None
) -> Tensor:
    x = host.operand(op, x)
    kind = _KINDS[op.rstrip("n2")]
    check_choice(op, "norm", norm, (*_OPPOSITE, None))
    if kind.real_operand and x.dtype.kind == "c":
        raise OperandError(f"{op}: needs real numbers, got {x.dtype}; take .real, or use a complex transform")
    sizes = None if s is None else as_integers(op, "s", s)
    last_axes = range(-(x.ndim if sizes is None else len(sizes)), 0)
    axes = normalize_axes(op, last_axes if axes is None else as_integers(op, "axes", axes), x.ndim)
    if not axes and (kind.real_operand or kind.real_result):
        raise AxisError(f"{op}: needs an axis to transform, and got none of shape {x.shape}")
    if sizes is None:
        sizes = tuple(x.shape[axis] for axis in axes)
        sizes = (*sizes[:-1], 2 * sizes[-1] - 2) if kind.real_result else sizes
    elif len(sizes) == len(axes):
        sizes = tuple(x.shape[axis] if size == -1 else size for size, axis in zip(sizes, axes, strict=True))
    else:
        raise ArgumentError(f"{op}: s must have a size for each of the axes {axes}, got {sizes}")
    if min(sizes, default=1) < 1:
        raise ShapeError(f"{op}: a signal needs at least one point, got sizes {sizes} for shape {x.shape}")
    norm = norm or "backward"
    if stepwise.is_wanted(compute):
        result: Tensor = stepwise.run(op, compute, partial(_in_format, kind, sizes, axes, norm), x)
        return result
    return _transform(op, kind, x, sizes, axes, norm)


def _in_format(
    kind: _TransformKind, sizes: Shape, axes: Shape, norm: str, arithmetic: Arithmetic, x: Tensor
) -> Tensor:
    """Transform one axis after another. A real transform is a complex one, of which half is given or kept."""
    lengths = dict(zip(axes, sizes, strict=True))
    if kind.real_result:
        lengths[axes[-1]] = sizes[-1] // 2 + 1
    shape = tuple(lengths.get(axis, size) for axis, size in enumerate(x.shape))
    x = _resized(arithmetic.rounded(x[tuple(map(slice, shape))]), shape)
    x = astype(x, promote([x.dtype], [complex]), copy=False)
    is_divided = norm == ("backward" if kind.is_inverse else "forward")

    def along(x: Tensor, axis: int) -> Tensor:
        divisor: float = x.shape[axis] if is_divided else 1
        if norm == "ortho":
            divisor = math.sqrt(x.shape[axis])
        return cooley_tukey.transformed(arithmetic, x, axis, 1 if kind.is_inverse else -1, divisor)

    if kind.real_operand:
        half = moveaxis(along(x, axes[-1]), axes[-1], -1)[..., : sizes[-1] // 2 + 1]
        x = moveaxis(_with_real_ends(half, sizes[-1]), -1, axes[-1])
    for axis in axes[:-1] if kind.real_operand or kind.real_result else axes:
        x = along(x, axis)
    if kind.real_result:
        half = _with_real_ends(moveaxis(x, axes[-1], -1), sizes[-1])
        whole = concat([half, half[..., (sizes[-1] - 1) // 2 : 0 : -1].conj()], axis=-1)
        x = moveaxis(along(whole, -1).real, -1, axes[-1])
    return x


def _with_real_ends(half: Tensor, size: int) -> Tensor:
    """In half of a Hermitian signal of that size, drop the imaginary part of what is its own mirror image."""
    index = arange(half.shape[-1], device=half.device)
    return where((index == 0) | (2 * index == size), half.real, half)


def _transform(op: str, kind: _TransformKind, x: Tensor, sizes: Shape, axes: Shape, norm: str) -> Tensor:
    return apply(Composite(op, _transformed), (x,), (op, kind, sizes, axes, norm))


def _transformed(
    wanted: Wanted, x: Tensor, op: str, kind: _TransformKind, sizes: Shape, axes: Shape, norm: str
) -> tuple[Tensor, Vjp]:
    rank = x.ndim

    def transformed(array: Any) -> Any:
        return _numpy_transform(kind, array, sizes, tuple(axis + array.ndim - rank for axis in axes), norm)

    (values,) = host.computed(op, transformed, x, takes_batches=True)
    format = host.complex_format(x)
    shape = x.shape
    result = host.rounded(values, real_part(format) if kind.real_result else format, x.device)

    def derivative(gradient: Tensor) -> tuple[Tensor]:
        """The VJP: the adjoint, which is the transform in the other direction with the same factor."""
        adjoint = _TransformKind(not kind.is_inverse, real_operand=kind.real_result)
        gradient = _transform(op, adjoint, gradient, sizes, axes, _OPPOSITE[norm])
        if kind.real_result:  # a frequency counts twice unless it is its own mirror image
            index = arange(sizes[-1] // 2 + 1, device=gradient.device)
            counts = 1 + ((index > 0) & (2 * index < sizes[-1]))
            gradient = gradient * reshape(counts, (-1,) + (1,) * (len(shape) - 1 - axes[-1]))
        return (_resized(gradient, shape),)

    return result, Vjp(derivative)


def _numpy_transform(kind: _TransformKind, array: Any, sizes: Shape, axes: Shape, norm: Any) -> Any:
    if not array.size:  # NumPy's irfft leaves the result unwritten if there is nothing to pad
        array = np.pad(array, [(0, int(not size and axis in axes)) for axis, size in enumerate(array.shape)])
    if kind.real_operand and kind.is_inverse:
        return np.fft.rfftn(array, sizes, axes, _OPPOSITE[norm]).conj()
    if kind.real_result and not kind.is_inverse:
        return np.fft.irfftn(array.conj(), sizes, axes, _OPPOSITE[norm])
    if kind.real_operand or kind.real_result:
        return (np.fft.irfftn if kind.is_inverse else np.fft.rfftn)(array, sizes, axes, norm)
    return (np.fft.ifftn if kind.is_inverse else np.fft.fftn)(array, sizes, axes, norm)


def _resized(x: Tensor, shape: Shape) -> Tensor:
    """`x` cut, or padded with zeros, at the end of each axis."""
    if x.shape == shape:
        return x
    x = x[tuple(map(slice, shape))]
    for axis, size in enumerate(shape):
        if missing := size - x.shape[axis]:
            padding = zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype, device=x.device)
            x = concat([x, padding], axis=axis)
    return x


@stepwise.operation
def fft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The transform along one axis.

    >>> import anyfloat as af
    >>> af.fft.fft(af.asarray([1.0, 2.0])).tolist()
    [(3+0j), (-1+0j)]
    """
    return _transform_1d("fft", x, n, axis, norm, compute)


@stepwise.operation
def ifft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The inverse of `fft`.

    >>> import anyfloat as af
    >>> af.fft.ifft(af.asarray([3.0, -1.0])).tolist()
    [(1+0j), (2+0j)]
    """
    return _transform_1d("ifft", x, n, axis, norm, compute)


@stepwise.operation
def rfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The transform of real numbers, without the negative frequencies: `n // 2 + 1` are left.

    >>> import anyfloat as af
    >>> af.fft.rfft(af.ones(4)).real.tolist()
    [4.0, 0.0, 0.0]
    """
    return _transform_1d("rfft", x, n, axis, norm, compute)


@stepwise.operation
def irfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The inverse of `rfft`. By default `n` is `2 * (m - 1)` for `m` frequencies.

    >>> import anyfloat as af
    >>> af.fft.irfft(af.asarray([4.0, 0.0, 0.0])).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _transform_1d("irfft", x, n, axis, norm, compute)


@stepwise.operation
def hfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The real transform of a Hermitian signal, from its first `m` points. By default `n` is `2 * (m - 1)`.

    >>> import anyfloat as af
    >>> af.fft.hfft(af.asarray([1.0, 2.0, 3.0])).tolist()
    [8.0, -2.0, 0.0, -2.0]
    """
    return _transform_1d("hfft", x, n, axis, norm, compute)


@stepwise.operation
def ihfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The inverse of `hfft`.

    >>> import anyfloat as af
    >>> af.fft.ihfft(af.asarray([8.0, -2.0, 0.0, -2.0])).real.tolist()
    [1.0, 2.0, 3.0]
    """
    return _transform_1d("ihfft", x, n, axis, norm, compute)


@stepwise.operation
def fftn(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers | None = None,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`fft` along several axes, by default all.

    >>> import anyfloat as af
    >>> af.fft.fftn(af.ones((2, 2))).real.tolist()
    [[4.0, 0.0], [0.0, 0.0]]
    """
    return _transform_nd("fftn", x, s, axes, norm, compute)


@stepwise.operation
def ifftn(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers | None = None,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The inverse of `fftn`.

    >>> import anyfloat as af
    >>> af.fft.ifftn(af.ones((2, 2))).real.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    return _transform_nd("ifftn", x, s, axes, norm, compute)


@stepwise.operation
def rfftn(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers | None = None,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`rfft` along the last of several axes, and `fft` along the others.

    >>> import anyfloat as af
    >>> af.fft.rfftn(af.ones((4, 4))).shape
    (4, 3)
    """
    return _transform_nd("rfftn", x, s, axes, norm, compute)


@stepwise.operation
def irfftn(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers | None = None,
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """The inverse of `rfftn`.

    >>> import anyfloat as af
    >>> af.fft.irfftn(af.ones((4, 3))).shape
    (4, 4)
    """
    return _transform_nd("irfftn", x, s, axes, norm, compute)


@stepwise.operation
def fft2(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers = (-2, -1),
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`fftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.fft2(af.ones((5, 4, 4))).shape
    (5, 4, 4)
    """
    return _transform_nd("fft2", x, s, axes, norm, compute)


@stepwise.operation
def ifft2(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers = (-2, -1),
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`ifftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.ifft2(af.ones((5, 4, 4))).shape
    (5, 4, 4)
    """
    return _transform_nd("ifft2", x, s, axes, norm, compute)


@stepwise.operation
def rfft2(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers = (-2, -1),
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`rfftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.rfft2(af.ones((5, 4, 4))).shape
    (5, 4, 3)
    """
    return _transform_nd("rfft2", x, s, axes, norm, compute)


@stepwise.operation
def irfft2(
    x: Tensor,
    /,
    s: _Numbers | None = None,
    axes: _Numbers = (-2, -1),
    norm: str | None = "backward",
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`irfftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.irfft2(af.ones((5, 4, 3))).shape
    (5, 4, 4)
    """
    return _transform_nd("irfft2", x, s, axes, norm, compute)
