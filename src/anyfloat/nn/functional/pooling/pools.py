"""Reductions over a window view, and their derivatives.

A gradient is gathered, never scattered: each element of the input looks at the windows that hold it.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core.apply import apply, apply_many
from anyfloat.core.dispatch import run
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import Format, arithmetic_format, catalogue, int64, promote, real_part
from anyfloat.layout import Axis, dense_strides
from anyfloat.nn.functional.conv.windows import Windows, bordered, laid_out, table, windows_of
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.creation import empty
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.precision.options import Precision
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.multipass import RowAxes
from anyfloat.runtime.devices import Device


def _outer_sum(parts: Sequence[Any]) -> Any:
    return reduce(np.add.outer, parts)


@lru_cache(maxsize=256)
def _tap_numbers(windows: Windows, device: Device) -> Tensor:
    taps = [each.taps for each in windows]
    return table(np.arange(math.prod(taps)).reshape(taps), catalogue.int32, device)


@lru_cache(maxsize=256)
def _first_taps(windows: Windows, device: Device) -> Tensor:
    """The number of each window's first tap that is not in the border."""
    parts = [
        np.clip(-((np.arange(each.positions) * each.stride - each.before) // each.dilation), 0, each.taps - 1)
        * unit
        for each, unit in zip(windows, dense_strides([each.taps for each in windows]), strict=True)
    ]
    return table(_outer_sum(parts), catalogue.int32, device)


@lru_cache(maxsize=256)
def _offsets(windows: Windows, device: Device) -> tuple[Tensor, Tensor]:
    """The offset of each window in a row-major plane of the input, and of each tap within a window."""
    pairs = list(zip(windows, dense_strides([each.length for each in windows]), strict=True))
    starts = _outer_sum(
        [(np.arange(each.positions) * each.stride - each.before) * unit for each, unit in pairs]
    )
    taps = _outer_sum([np.arange(each.taps) * each.dilation * unit for each, unit in pairs])
    return table(starts, int64, device), table(taps.ravel(), int64, device)


@lru_cache(maxsize=256)
def _taps_by_phase(windows: Windows, device: Device) -> Tensor:
    """For each phase of the stride and each window back, the tap that reads it, or a negative number.

    Its axes are (1, phase) for each spatial axis, and then the windows back along each.
    """
    rank = len(windows)
    parts = []
    counts = [each.taps for each in windows]
    for each, unit in zip(windows, dense_strides(counts), strict=True):
        offsets = np.add.outer(np.arange(each.stride), np.arange(0, each.extent, each.stride))
        is_tap = (offsets % each.dilation == 0) & (offsets < each.extent)
        parts.append(np.where(is_tap, offsets // each.dilation * unit, -math.prod(counts)))
    numbers = _outer_sum(parts).transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
    return table(np.expand_dims(numbers, tuple(range(0, 2 * rank, 2))), catalogue.int32, device)


@lru_cache(maxsize=256)
def _divisors(windows: Windows, counts_borders: bool, format: Format, device: Device) -> Tensor | int:
    """Each window's divisor, or one number if it is the same for all windows.

    What `ceil_mode` adds to the border never counts.
    """
    parts = []
    for each in windows:
        starts = np.arange(each.positions) * each.stride - each.before
        border = each.before if counts_borders else 0
        parts.append(np.minimum(starts + each.taps, each.length + border) - np.maximum(starts, -border))
    counts = reduce(np.multiply.outer, parts)
    return int(counts.max()) if counts.min() == counts.max() else table(counts, format, device)


def _if_read(x: Tensor, tap: Tensor, winner: Tensor | None = None) -> Tensor:
    return where(tap >= 0 if winner is None else tap == winner, x, 0)


class Pool(NamedTuple):
    op: str
    windows: Windows

    def _tap_axes(self, view: Tensor) -> tuple[int, ...]:
        return tuple(range(view.ndim - len(self.windows), view.ndim))

    def extreme(self, x: Tensor, *, largest: bool, with_indices: bool) -> tuple[Tensor, Tensor | None]:
        if x.dtype.kind not in "fiu":
            raise OperandError(f"{self.op}: needs real numbers, got {x.dtype}; use astype")
        result, *winners = apply_many(Composite(self.op, self._extreme), (x,), (largest, with_indices))
        if not with_indices:
            return result, None
        starts, taps = _offsets(self.windows, x.device)
        return result, starts + gather_scatter.gather(self.op, taps, winners)

    def _extreme(
        self, wanted: Wanted, x: Tensor, largest: bool, with_indices: bool
    ) -> tuple[list[Tensor], list[Vjp | None]]:
        """Give the extremes, and the tap that each came from if that is needed."""
        view = windows_of(x, self.windows, _padding_value(arithmetic_format(x.dtype), largest=largest))
        name = "max" if largest else "min"
        result = self._reduced(name, view, promote([x.dtype]))
        if not with_indices and not any(wanted):
            return [result], [None]
        winners = self._reduced(f"arg{name}", view, catalogue.int32)
        if any(each.before for each in self.windows):  # The border must not win a tie.
            winners = winners.clip(_first_taps(self.windows, x.device))
        vjp = Vjp(lambda gradient, winners: (self._spread(gradient, winners),), (winners,))
        return [result, winners], [vjp, None]

    def _reduced(self, name: str, view: Tensor, format: Format) -> Tensor:
        axes = self._tap_axes(view)
        result = empty(view.shape[: axes[0]], format, device=view.device)
        run(reductions._Extreme(name, axes, False, Precision()), (view,), (result,))
        return result

    def average(self, x: Tensor, *, counts_borders: bool, divisor: int | None) -> Tensor:
        return apply(Composite(self.op, self._average), (x,), (counts_borders, divisor))

    def _average(
        self, wanted: Wanted, x: Tensor, counts_borders: bool, divisor: int | None
    ) -> tuple[Tensor, Vjp]:
        format = promote([x.dtype], [float])
        view = windows_of(x, self.windows)
        axes = self._tap_axes(view)
        wide = arithmetic_format(format)
        divisors = divisor or _divisors(self.windows, counts_borders, real_part(wide), x.device)
        if isinstance(divisors, int) and divisors == math.prod(each.taps for each in self.windows):
            result = reductions.mean(view, axes, format)
        else:
            result = astype(reductions.sum(view, axes, wide) / divisors, format, copy=False)
        return result, Vjp(lambda gradient: (self._spread(gradient / divisors, None),))

    def _collect(self, wanted: Wanted, x: Tensor, winners: Tensor | None) -> tuple[Tensor, Vjp]:
        """From each window, the sum or the winner's element. It is the transpose of `_spread`."""
        view = windows_of(x, self.windows)
        chosen = [] if winners is None else [winners[(..., *[None] * len(self.windows))]]
        result = self._sum_taps(view, _tap_numbers(self.windows, x.device), *chosen)
        return result, Vjp(lambda gradient: (self._spread(gradient, winners),))

    def _spread(self, y: Tensor, winners: Tensor | None) -> Tensor:
        """For each element of the input, the sum of `y` over the windows that hold it, or that it won."""
        return apply(Composite(self.op, self._spread_rule), (y,), (winners,))

    def _spread_rule(self, wanted: Wanted, y: Tensor, winners: Tensor | None) -> tuple[Tensor, Vjp]:
        lead = y.shape[: -len(self.windows)]
        windows = self.windows
        cells = [-(-(each.before + each.length) // each.stride) for each in windows]
        backs = [-(-each.extent // each.stride) for each in windows]
        widths = [
            (back - 1, count - each.positions)
            for each, count, back in zip(windows, cells, backs, strict=True)
        ]

        def seen(tensor: Tensor) -> Tensor:
            start = bordered(tensor, widths)[(..., *[slice(back - 1, None) for back in backs])]
            layout = start._spec.layout
            own = list(zip(layout[len(lead) :], windows, cells, backs, strict=True))
            positions = [
                part
                for axis, each, count, _ in own
                for part in (Axis(count, axis.stride), Axis(each.stride, 0))
            ]
            return laid_out(
                start,
                (*layout[: len(lead)], *positions, *[Axis(back, -axis.stride) for axis, *_, back in own]),
            )

        summed = self._sum_taps(
            seen(y), _taps_by_phase(windows, y.device), *([] if winners is None else [seen(winners)])
        )
        whole = reshape(
            summed, (*lead, *[count * each.stride for each, count in zip(windows, cells, strict=True)])
        )
        result = whole[(..., *[slice(each.before, each.before + each.length) for each in windows])]
        return result, Vjp(
            lambda gradient: (apply(Composite(self.op, self._collect), (gradient,), (winners,)),)
        )

    def _sum_taps(self, view: Tensor, *numbers: Tensor) -> Tensor:
        axes = self._tap_axes(view)
        if math.prod(view.shape[axes[0] :]) == 1:
            summed = evaluate(_if_read, view, *numbers)
        else:
            summed = RowAxes(self.op, axes).evaluate(
                lambda fold, x, *numbers: fold(Sum(x.dtype), _if_read(x, *numbers)), view, *numbers, key=()
            )
        return reshape(summed, view.shape[: axes[0]])


def _padding_value(wide: Format, *, largest: bool) -> float:
    """The value that pads the input, which no element loses to."""
    if wide.kind == "f":
        return -math.inf if largest else math.inf
    lowest = -(1 << wide.bits - 1) if wide.kind == "i" else 0
    return lowest if largest else lowest + (1 << wide.bits) - 1
