"""Sparse linear maps along spatial axes. A gradient is the transposed map, so it needs no scatter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from anyfloat.core.apply import apply
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor, owning
from anyfloat.formats import Format, arithmetic_format, catalogue, real_part
from anyfloat.layout import Shape
from anyfloat.nn.functional.conv.windows import table
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.creation import arange
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.manipulation.views import reshape, resized
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.process.locks import cached_property
from anyfloat.runtime.devices import Device

_Array = np.ndarray[Any, Any]


class Map:
    """Output i is the sum over t of `weights[t, i]` times input `sources[t, i]`, of `length` inputs."""

    def __init__(self, length: int, sources: _Array, weights: _Array) -> None:
        self.length = length
        self.sources = sources
        self.weights = weights
        self._only_picks = len(weights) == 1 and bool((weights == 1).all())
        self._tables: dict[tuple[Format, Device], Tensor] = {}

    @cached_property
    def transposed(self) -> Map:
        taps, outputs = np.nonzero(self.weights)
        order = np.argsort(self.sources[taps, outputs], kind="stable")
        taps = taps[order]
        outputs = outputs[order]
        inputs = self.sources[taps, outputs]
        rows = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
        shape = (rows.max() + 1, self.length)
        sources = np.zeros(shape, np.int64)
        weights = np.zeros(shape)
        sources[rows, inputs] = outputs
        weights[rows, inputs] = self.weights[taps, outputs]
        result = Map(self.sources.shape[1], sources, weights)
        result.transposed = self
        return result

    def _table(self, values: _Array, format: Format, device: Device) -> Tensor:
        if (format, device) not in self._tables:
            self._tables[format, device] = table(values, format, device)
        return self._tables[format, device]

    def apply(self, op: str, x: Tensor, axis: int, format: Format | None = None) -> Tensor:
        """Apply the map along an axis.

        Unless it only picks elements, the result is in `format`, or else wide.
        """
        return apply(Composite(op, self._rule), (x,), (op, axis, format))

    def _rule(
        self, wanted: Wanted, x: Tensor, op: str, axis: int, format: Format | None
    ) -> tuple[Tensor, Vjp]:
        result = gather_scatter.take(op, x, self._table(self.sources, catalogue.int32, x.device), axis)
        if not self._only_picks:
            wide = arithmetic_format(format or x.dtype)
            weights = self._table(self.weights, real_part(wide), x.device)

            def weighted_sum(fold: Fold, x: Tensor, weight: Tensor) -> Tensor:
                # A weight of 0 fills the table up, and must not meet an infinity.
                return astype(
                    fold(Sum(wide), where(weight == 0, 0, astype(x, wide) * weight)), format or wide
                )

            spread = weights[(..., *[None] * (x.ndim - 1 - axis))]
            result = RowAxes(op, (axis,)).evaluate(weighted_sum, result, spread, key=(wide, format))
        result = owning(reshape(result, resized(x.shape, axis, self.sources.shape[1])))
        return result, Vjp(lambda gradient: (self.transposed.apply(op, gradient, axis),))


def resampled(op: str, x: Tensor, maps: Sequence[Map | None], format: Format) -> Tensor:
    """Apply a map to each of the last axes, where None leaves an axis alone. Only the last step rounds."""
    steps = [(axis, each) for axis, each in enumerate(maps, x.ndim - len(maps)) if each]
    for axis, each in steps:
        x = each.apply(op, x, axis, format if axis == steps[-1][0] else arithmetic_format(format))
    return astype(x, format, copy=not steps)


def origins(op: str, indices: Tensor, lengths: Shape, maps: Sequence[Map | None]) -> Tensor:
    """Turn row-major indices into what some maps picked into indices into a plane of `lengths`."""
    plane = reshape(arange(int(np.prod(lengths)), dtype=indices.dtype, device=indices.device), (1, *lengths))
    return gather_scatter.gather(op, reshape(resampled(op, plane, maps, plane.dtype), -1), [indices])


def _picks(length: int, sources: _Array) -> Map:
    return Map(length, sources[None], np.ones((1, len(sources))))


def _bins(length: int, count: int) -> tuple[_Array, _Array]:
    """The members of each bin in a column, with the last repeated, and which are not repeats."""
    edges = np.arange(count + 1) * length
    starts = edges[:-1] // count
    ends = -(-edges[1:] // count)
    members = np.add.outer(np.arange((ends - starts).max()), starts)
    return np.minimum(members, ends - 1), members < ends


@lru_cache(maxsize=256)
def bin_means(length: int, count: int) -> Map | None:
    members, is_new = _bins(length, count)
    return None if length == count else Map(length, members, is_new / is_new.sum(0))


@lru_cache(maxsize=256)
def bin_members(length: int, count: int) -> Map:
    return _picks(length, _bins(length, count)[0].T.ravel())


@lru_cache(maxsize=256)
def nearest(length: int, count: int, step: float, shift: float) -> Map:
    # In float32, so that a point on the edge of an element falls to the side that it does in PyTorch.
    coordinates = ((np.arange(count) + shift) * step).astype(np.float32)
    return _picks(length, np.minimum(coordinates.astype(np.int64), length - 1))


@lru_cache(maxsize=256)
def linear(length: int, count: int, step: float, shift: float) -> Map:
    coordinates = np.clip((np.arange(count) + shift) * step - shift, 0, length - 1)
    lower = coordinates.astype(np.int64)
    share = coordinates - lower
    return Map(length, np.stack([lower, np.minimum(lower + 1, length - 1)]), np.stack([1 - share, share]))
