"""What convolution, pooling and resizing share: their arguments, borders, window views and tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import capture
from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integers
from anyfloat.core.tensor import Tensor, view_of
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, arithmetic_format, promote, real_part
from anyfloat.layout import Axis, Shape
from anyfloat.ops.creation import asarray, full
from anyfloat.ops.manipulation.concat_split import copy_into
from anyfloat.ops.manipulation.views import moveaxis
from anyfloat.runtime.devices import Device

Sizes = int | Sequence[int]


class Window(NamedTuple):
    """Along an axis of `length` elements, tap t of window i reads `i * stride + t * dilation - before`."""

    length: int
    positions: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window reaches beyond the end. It is negative if elements are left over."""
        return (self.positions - 1) * self.stride + self.extent - self.before - self.length


Windows = tuple[Window, ...]


def per_axis(op: str, name: str, given: Any, rank: int, least: int = 1) -> Shape:
    sizes = (given,) if type(given) is int else as_integers(op, name, given)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ArgumentError(
            f"{op}: {name} must be an integer of at least {least}, or one for each of {rank} spatial axes; "
            f"got {given!r}"
        )
    return sizes * (rank // len(sizes))


def as_signal(op: str, given: Tensor, rank: int) -> Tensor:
    x = as_tensor(op, given)
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank:]:
        raise ShapeError(
            f"{op}: the input needs an optional batch axis, channels, and {rank} spatial axes that are not "
            f"empty; got shape {x.shape}"
        )
    return x


def check_fit(op: str, windows: Windows) -> None:
    if any(each.positions < 1 for each in windows):
        raise ShapeError(
            f"{op}: a window that spans {tuple(each.extent for each in windows)} does not fit an input of "
            f"{tuple(each.length for each in windows)}; use more padding or a smaller kernel"
        )


def bordered(
    x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0, *, channels_last: bool = False
) -> Tensor:
    """`x` in a plain format, with borders on its last axes. A negative width cuts. Nothing is recorded."""
    x = x.detach()
    if not (channels_last or x.dtype.is_block) and all(before == 0 >= after for before, after in widths):
        return x  # What lies beyond the end is never read.
    format = promote([x.dtype])
    lead = x.ndim - len(widths)
    part = real_part(format)
    if value or (part.is_float and not part.has_zero):
        format = arithmetic_format(format)
    sizes = []
    sources = []
    targets = []
    for length, (before, after) in zip(x.shape[lead:], widths, strict=True):
        first = max(-before, 0)
        last = max(length + min(after, 0), first)
        sizes.append(before + length + after)
        sources.append(slice(first, last))
        targets.append(slice(first + before, last + before))
    if channels_last:
        result = moveaxis(full((x.shape[0], *sizes, x.shape[1]), value, format, device=x.device), -1, 1)
    else:
        result = full((*x.shape[:lead], *sizes), value, format, device=x.device)
    copy_into(result[(..., *targets)], x[(..., *sources)])
    return result


def laid_out(x: Tensor, layout: Sequence[Axis]) -> Tensor:
    """Any view that starts where a plain tensor does. No gradient flows through it."""
    return view_of(x.dtype, tuple(layout), x.device, x._storages, x._fields)


def window_view(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """A view of an already padded tensor, with its leading axes, the windows' positions and their taps."""
    layout = x._spec.layout
    lead = x.ndim - len(windows)
    pairs = list(zip(layout[lead:], windows, strict=True))
    positions = [Axis(each.positions, axis.stride * each.stride) for axis, each in pairs]
    taps = [Axis(each.taps, axis.stride * each.dilation) for axis, each in pairs]
    return laid_out(x, (*layout[:lead], *positions, *taps))


def windows_of(x: Tensor, windows: Windows, value: float = 0, *, channels_last: bool = False) -> Tensor:
    widths = [(each.before, each.after) for each in windows]
    return window_view(bordered(x, widths, value, channels_last=channels_last), windows)


def table(values: np.ndarray[Any, Any], format: Format, device: Device) -> Tensor:
    """Numbers that follow from shapes alone. They are kept, so making them is no part of a step."""
    with capture.paused():
        return asarray(np.array(values, order="C"), format).to_device(device)
