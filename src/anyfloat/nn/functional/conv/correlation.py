"""The three products of a convolution. The derivatives of each are the other two.

They relate a signal (batch, channels, lengths), a weight (outputs, channels of a group, taps) and a
response (batch, outputs, positions). Where the device has no kernel for one, it is an `einsum` on a window
view, which the tape never sees. The zeros of a border are no terms of it, so they make no NaN with an
infinite weight or gradient.
"""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from anyfloat.core import capture
from anyfloat.core.apply import apply
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, catalogue, widest_arithmetic
from anyfloat.nn.functional.conv.direct import DirectCorrelation, direct_correlation
from anyfloat.nn.functional.conv.finite_weights import is_known_finite
from anyfloat.nn.functional.conv.windows import Window, Windows, bordered, window_view, windows_of
from anyfloat.nn.functional.formulas import conjugated
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.contraction.masked import repair, witness_of
from anyfloat.ops.creation import empty, ones
from anyfloat.ops.manipulation.views import moveaxis, reshape
from anyfloat.ops.precision import autocast
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime.devices import Device
from anyfloat.runtime.intended import is_for_cpu


class _Phase(NamedTuple):
    """Every `stride`th element of the signal, which is a convolution of the response with some taps."""

    elements: slice
    taps: slice
    #: The window that slides over the response.
    window: Window


@lru_cache(maxsize=1024)
def _phases(window: Window) -> list[_Phase]:
    phases = []
    common = math.gcd(window.stride, window.dilation)
    for first in range(min(window.stride, window.length)):
        offsets = [first + window.before - tap * window.dilation for tap in range(window.taps)]
        taps = [tap for tap, offset in enumerate(offsets) if offset % window.stride == 0]
        last = max(taps, default=0)
        count = len(range(first, window.length, window.stride))
        before = -(offsets[last] // window.stride)
        phases.append(
            _Phase(
                slice(first, None, window.stride),
                slice(last, None, -window.stride // common),
                Window(window.positions, count, len(taps), 1, window.dilation // common, before),
            )
        )
    return phases


@lru_cache(maxsize=256)
def _inside(windows: Windows, device: Device) -> Tensor | None:
    """For each position and tap, whether it reads an element and not the border. None if all do."""
    if all(each.before <= 0 and each.after <= 0 for each in windows):
        return None
    with capture.paused():
        return windows_of(ones([each.length for each in windows], catalogue.bool, device=device), windows)


def _wide(*operands: Tensor) -> Format:
    return widest_arithmetic([each.dtype for each in operands])


_VJP = Callable[[Tensor, Tensor], Tensor]


class Correlation(NamedTuple):
    op: str
    windows: Windows
    groups: int

    def response(self, x: Tensor, weight: Tensor, format: Format, bias: Tensor | None = None) -> Tensor:
        return apply(Composite(self.op, self._response), (x, weight, bias), (format,))

    def _response(
        self, wanted: Wanted, x: Tensor, weight: Tensor, bias: Tensor | None, format: Format
    ) -> tuple[Tensor, Vjp]:
        if direct := self._direct(self.windows, x, weight, format):
            result = direct.applied(x, weight, bias)
        else:
            shape = (x.shape[0], weight.shape[0], *[each.positions for each in self.windows])
            result = empty(shape, format, device=x.device)
            with autocast.suspended():
                self._multiply(
                    "ngc{0}{1},goc{1}->ngo{0}", self._windows_of(x), self.windows, weight, bias, result
                )
        return result, _vjp(
            wanted,
            (x, weight),
            lambda gradient, weight: self.signal(gradient, weight, _wide(gradient, weight)),
            lambda gradient, x: self.weight(x, gradient),
        )

    def signal(self, y: Tensor, weight: Tensor, format: Format, bias: Tensor | None = None) -> Tensor:
        """The transposed convolution.

        It goes phase by phase, so that no zero is put between the elements of `y`.
        """
        return apply(Composite(self.op, self._signal), (y, weight, bias), (format,))

    def _signal(
        self, wanted: Wanted, y: Tensor, weight: Tensor, bias: Tensor | None, format: Format
    ) -> tuple[Tensor, Vjp]:
        shape = (y.shape[0], weight.shape[1] * self.groups, *[each.length for each in self.windows])
        result = empty(shape, format, device=y.device)
        phases = [_phases(each) for each in self.windows]
        reached = [[phase.window for phase in axis if phase.window.taps] for axis in phases]
        widths = [
            (max([0, *(each.before for each in axis)]), max([0, *(each.after for each in axis)]))
            for axis in reached
        ]
        padded = None
        if list(map(len, reached)) != list(map(len, phases)):
            result[...] = 0 if bias is None else reshape(bias, (-1, *[1] * len(phases)))
        for phase in itertools.product(*phases):
            elements, taps, windows = zip(*phase, strict=True)
            if not all(each.taps for each in windows):
                continue
            own = weight[(..., *taps)]
            out = result[(..., *elements)]
            if direct := self._direct(windows, y, weight, format):
                swapped = moveaxis(self._grouped(own, 0), 1, 2)
                direct.applied(y, reshape(swapped, (shape[1], -1)), bias, out)
                continue
            with autocast.suspended():
                if padded is None:
                    padded = bordered(y, widths, channels_last=self._suits_channels_last(y))
                starts = [
                    slice(width[0] - each.before, None) for width, each in zip(widths, windows, strict=True)
                ]
                view = window_view(padded[(..., *starts)], windows)
                self._multiply("ngo{0}{1},goc{1}->ngc{0}", view, windows, own, bias, out)
        return result, _vjp(
            wanted,
            (y, weight),
            lambda gradient, weight: self.response(gradient, weight, _wide(gradient, weight)),
            lambda gradient, y: self.weight(gradient, y),
        )

    def weight(self, x: Tensor, y: Tensor) -> Tensor:
        return apply(Composite(self.op, self._weight), (x, y, None))

    def _weight(self, wanted: Wanted, x: Tensor, y: Tensor, _: None) -> tuple[Tensor, Vjp]:
        with autocast.suspended():
            spec = self._spec("ngc{0}{1},ngo{0}->go{1}c")
            factors = self._grouped(self._windows_of(x), 1), self._grouped(y, 1)
            grouped = einsum(spec, *factors, dtype=_wide(x, y))
            if (is_inside := _inside(self.windows, x.device)) is not None:
                repair(self._masked(spec), (*factors, is_inside), grouped)
            result = moveaxis(reshape(grouped, (y.shape[1], *grouped.shape[2:])), -1, 1)
        return result, _vjp(
            wanted,
            (x, y),
            lambda gradient, y: self.signal(y, gradient, _wide(gradient, y)),
            lambda gradient, x: self.response(x, gradient, _wide(gradient, x)),
        )

    def _direct(
        self, windows: Windows, x: Tensor, weight: Tensor, format: Format
    ) -> DirectCorrelation | None:
        if not x.size:
            return None
        formats = (x.dtype, weight.dtype, format)
        return direct_correlation(
            self.op, windows, self.groups, x.shape[1] // self.groups, is_for_cpu(x.device), *formats
        )

    def _suits_channels_last(self, x: Tensor) -> bool:
        """Whether to copy `x` with its channels last.

        In such a copy a window lies in long runs, and not in rows of a few taps, so it is read faster.
        """
        return x.shape[1] > 2 * self.groups and any(each.taps > 1 for each in self.windows)

    def _windows_of(self, x: Tensor) -> Tensor:
        return windows_of(x, self.windows, channels_last=self._suits_channels_last(x))

    def _spec(self, pattern: str) -> str:
        return pattern.format("xyz"[: len(self.windows)], "ijk"[: len(self.windows)])

    def _grouped(self, x: Tensor, axis: int) -> Tensor:
        shape = x.shape
        return reshape(x, (*shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :]))

    def _masked(self, spec: str) -> str:
        """The einsum spec with a further term, for the mask of the windows."""
        return spec.replace("->", self._spec(",{0}{1}->"))

    def _multiply(
        self, pattern: str, view: Tensor, windows: Windows, weight: Tensor, bias: Tensor | None, out: Tensor
    ) -> None:
        spec = self._spec(pattern)
        factors = self._grouped(view, 1), self._grouped(weight, 0)
        addend = None if bias is None else reshape(bias, (self.groups, -1, *[1] * len(self.windows)))
        out = self._grouped(out, 1)
        einsum(spec, *factors, dtype=out.dtype, beta=int(bias is not None), addend=addend, out=out)
        if (is_inside := _inside(windows, out.device)) is not None and not is_known_finite(weight):
            # Only a weight that is not finite can make anything of a border's zeros.
            witness = witness_of(weight) if weight.size < out.size else None
            repair(self._masked(spec), (*factors, is_inside), out, addend=addend, witness=witness)


def _vjp(wanted: Wanted, factors: tuple[Tensor, Tensor], *vjps: _VJP) -> Vjp:
    """The VJP of a product and a bias.

    Each factor's takes the gradient and the other factor, which is kept only if it is needed.
    """

    def derivative(gradient: Tensor, *others: Tensor | None) -> list[Tensor | None]:
        return [
            *(
                None if other is None else vjp(gradient, conjugated(other))
                for vjp, other in zip(vjps, others, strict=True)
            ),
            reductions.sum(gradient, (0, *range(2, gradient.ndim))) if wanted[2] else None,
        ]

    return Vjp(derivative, [factors[1 - n] if wanted[n] else None for n in range(2)])
