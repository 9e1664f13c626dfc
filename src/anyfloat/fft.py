"""Discrete Fourier transforms, as the Array API standard's extension.

They run on the host through NumPy, in float64. A result is rounded once to the operand's format or its real
or complex twin, and is on its device.

`n`, or `s` for several axes, is the signal's length: the operand is cut or padded with zeros to fit. `norm`
says which direction is divided by that length: `"backward"`, `"forward"`, or `"ortho"` for both by its root.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer, as_integers, check_choice
from anyfloat.core.interception import creation, movement, operation
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, AxisError, OperandError, ShapeError
from anyfloat.formats import FormatLike, float32, real_part
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import Shape, normalize_axes
from anyfloat.ops.creation import arange, zeros
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.rearrange import roll
from anyfloat.ops.manipulation.views import reshape
from anyfloat.runtime.devices import DeviceLike, resolve

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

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


def _transform_1d(op: str, x: Tensor, n: int | None, axis: int, norm: str | None) -> Tensor:
    sizes = None if n is None else (as_integer(op, "n", n),)
    if sizes and sizes[0] < 1:
        raise ArgumentError(f"{op}: n must be at least 1, got {n}")
    return _transform_nd(op, x, sizes, (as_integer(op, "axis", axis),), norm)


def _transform_nd(op: str, x: Tensor, s: Any, axes: Any, norm: str | None) -> Tensor:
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
    return _transform(op, kind, x, sizes, axes, norm or "backward")


def _transform(op: str, kind: _TransformKind, x: Tensor, sizes: Shape, axes: Shape, norm: str) -> Tensor:
    return apply(Composite(op, _transformed), (x,), (op, kind, sizes, axes, norm))


def _transformed(
    wanted: Wanted, x: Tensor, op: str, kind: _TransformKind, sizes: Shape, axes: Shape, norm: str
) -> tuple[Tensor, Vjp]:
    (values,) = host.computed(op, lambda array: _numpy_transform(kind, array, sizes, axes, norm), x)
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
    common = tuple(slice(min(sizes)) for sizes in zip(x.shape, shape, strict=True))
    result = zeros(shape, x.dtype, device=x.device)
    result[common] = x[common]
    return result


@operation
def fft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The transform along one axis.

    >>> import anyfloat as af
    >>> af.fft.fft(af.asarray([1.0, 2.0])).tolist()
    [(3+0j), (-1+0j)]
    """
    return _transform_1d("fft", x, n, axis, norm)


@operation
def ifft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `fft`.

    >>> import anyfloat as af
    >>> af.fft.ifft(af.asarray([3.0, -1.0])).tolist()
    [(1+0j), (2+0j)]
    """
    return _transform_1d("ifft", x, n, axis, norm)


@operation
def rfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The transform of real numbers, without the negative frequencies: `n // 2 + 1` are left.

    >>> import anyfloat as af
    >>> af.fft.rfft(af.ones(4)).real.tolist()
    [4.0, 0.0, 0.0]
    """
    return _transform_1d("rfft", x, n, axis, norm)


@operation
def irfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `rfft`. By default `n` is `2 * (m - 1)` for `m` frequencies.

    >>> import anyfloat as af
    >>> af.fft.irfft(af.asarray([4.0, 0.0, 0.0])).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _transform_1d("irfft", x, n, axis, norm)


@operation
def hfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The real transform of a Hermitian signal, from its first `m` points. By default `n` is `2 * (m - 1)`.

    >>> import anyfloat as af
    >>> af.fft.hfft(af.asarray([1.0, 2.0, 3.0])).tolist()
    [8.0, -2.0, 0.0, -2.0]
    """
    return _transform_1d("hfft", x, n, axis, norm)


@operation
def ihfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Tensor:
    """The inverse of `hfft`.

    >>> import anyfloat as af
    >>> af.fft.ihfft(af.asarray([8.0, -2.0, 0.0, -2.0])).real.tolist()
    [1.0, 2.0, 3.0]
    """
    return _transform_1d("ihfft", x, n, axis, norm)


@operation
def fftn(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers | None = None, norm: str | None = "backward"
) -> Tensor:
    """`fft` along several axes, by default all.

    >>> import anyfloat as af
    >>> af.fft.fftn(af.ones((2, 2))).real.tolist()
    [[4.0, 0.0], [0.0, 0.0]]
    """
    return _transform_nd("fftn", x, s, axes, norm)


@operation
def ifftn(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers | None = None, norm: str | None = "backward"
) -> Tensor:
    """The inverse of `fftn`.

    >>> import anyfloat as af
    >>> af.fft.ifftn(af.ones((2, 2))).real.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    return _transform_nd("ifftn", x, s, axes, norm)


@operation
def rfftn(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers | None = None, norm: str | None = "backward"
) -> Tensor:
    """`rfft` along the last of several axes, and `fft` along the others.

    >>> import anyfloat as af
    >>> af.fft.rfftn(af.ones((4, 4))).shape
    (4, 3)
    """
    return _transform_nd("rfftn", x, s, axes, norm)


@operation
def irfftn(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers | None = None, norm: str | None = "backward"
) -> Tensor:
    """The inverse of `rfftn`.

    >>> import anyfloat as af
    >>> af.fft.irfftn(af.ones((4, 3))).shape
    (4, 4)
    """
    return _transform_nd("irfftn", x, s, axes, norm)


@operation
def fft2(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`fftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.fft2(af.ones((5, 4, 4))).shape
    (5, 4, 4)
    """
    return _transform_nd("fft2", x, s, axes, norm)


@operation
def ifft2(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`ifftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.ifft2(af.ones((5, 4, 4))).shape
    (5, 4, 4)
    """
    return _transform_nd("ifft2", x, s, axes, norm)


@operation
def rfft2(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`rfftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.rfft2(af.ones((5, 4, 4))).shape
    (5, 4, 3)
    """
    return _transform_nd("rfft2", x, s, axes, norm)


@operation
def irfft2(
    x: Tensor, /, s: _Numbers | None = None, axes: _Numbers = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`irfftn`, by default along the last two axes.

    >>> import anyfloat as af
    >>> af.fft.irfft2(af.ones((5, 4, 3))).shape
    (5, 4, 4)
    """
    return _transform_nd("irfft2", x, s, axes, norm)


def _frequencies(op: str, n: int, d: float, dtype: FormatLike | None, device: DeviceLike) -> Tensor:
    count = as_integer(op, "n", n)
    format = float32 if dtype is None else resolve_format(dtype)
    if format.kind != "f":
        raise OperandError(f"{op}: dtype must be a real float format, got {format}")
    if not hasattr(d, "__float__"):
        raise OperandError(f"{op}: d must be a real number, got {d!r}")
    if count < 1 or float(d) == 0:
        raise ArgumentError(f"{op}: needs at least one point and a spacing other than 0, got n={n} and d={d}")
    cycles = (
        np.arange(count // 2 + 1)
        if op == "rfftfreq"
        else (np.arange(count) + count // 2) % count - count // 2
    )
    with np.errstate(all="ignore"):
        return host.rounded(cycles / (count * float(d)), format, resolve(device))


@creation
def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: FormatLike | None = None, device: DeviceLike = None
) -> Tensor:
    """The frequencies of `fft` for `n` points that are `d` apart.

    >>> import anyfloat as af
    >>> af.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    return _frequencies("fftfreq", n, d, dtype, device)


@creation
def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: FormatLike | None = None, device: DeviceLike = None
) -> Tensor:
    """The frequencies of `rfft` for `n` points that are `d` apart.

    >>> import anyfloat as af
    >>> af.fft.rfftfreq(4, d=0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(op: str, x: Tensor, axes: Any, sign: int) -> Tensor:
    x = as_tensor(op, x)
    chosen = normalize_axes(op, range(x.ndim) if axes is None else as_integers(op, "axes", axes), x.ndim)
    return roll(x, tuple(sign * (x.shape[axis] // 2) for axis in chosen), axis=chosen) if chosen else x.copy()


@movement
def fftshift(x: Tensor, /, axes: int | Sequence[int] | None = None) -> Tensor:
    """A spectrum with frequency 0 moved to the middle of some axes, by default all. It runs on the device.

    >>> import anyfloat as af
    >>> af.fft.fftshift(af.asarray([0, 1, 2, -2, -1])).tolist()
    [-2, -1, 0, 1, 2]
    """
    return _shifted("fftshift", x, axes, 1)


@movement
def ifftshift(x: Tensor, /, axes: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `fftshift`.

    >>> import anyfloat as af
    >>> af.fft.ifftshift(af.asarray([-2, -1, 0, 1, 2])).tolist()
    [0, 1, 2, -2, -1]
    """
    return _shifted("ifftshift", x, axes, -1)
