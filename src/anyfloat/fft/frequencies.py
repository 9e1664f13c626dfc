"""The frequencies of a spectrum, and their order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.interception import creation, movement
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import FormatLike, float32
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import normalize_axes
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.rearrange import roll
from anyfloat.runtime.devices import DeviceLike, resolve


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
