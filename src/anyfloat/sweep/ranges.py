"""The magnitudes that pass one place of a program."""

from __future__ import annotations

import math

import numpy as np

from anyfloat.core.formulas import traced_once
from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format, real_part
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, where

#: A channel is an outlier if its largest magnitude is this many times that of the median channel.
OUTLIER_FACTOR = 8


def _magnitudes(x: Tensor) -> Tensor:
    return abs(astype(x, arithmetic_format(x.dtype)))


def _finite_or_zero(x: Tensor) -> Tensor:
    size = _magnitudes(x)
    return where(isfinite(size), size, 0.0)


def _nonzero_or_infinite(x: Tensor) -> Tensor:
    size = _magnitudes(x)
    return where(size > 0, size, math.inf)


class Range:
    """The largest finite magnitude so far, the smallest that is not zero, and each channel's largest."""

    #: A large tensor is read in slices of about this many values.
    _SLICE = 1 << 22

    def __init__(self) -> None:
        self.largest = 0.0
        self._smallest = math.inf
        self._channels: dict[int, np.ndarray[tuple[int], np.dtype[np.float64]]] = {}

    @classmethod
    def of(cls, x: Tensor) -> Range:
        result = cls()
        result.add(x)
        return result

    @property
    def smallest(self) -> float:
        return self._smallest if self._smallest < math.inf else 0.0

    def add(self, x: Tensor, axis: int = -1) -> None:
        """Take in a tensor whose channels run along an axis."""
        if not x.size or real_part(x.dtype).kind != "f":
            return
        x = x.detach() if x.ndim else x.detach()[None]
        axis %= x.ndim
        rows = max(self._SLICE * len(x) // x.size, 1) if axis else len(x)
        others = tuple(each for each in range(x.ndim) if each != axis)
        for start in range(0, len(x), rows):
            part = x[start : start + rows]
            maxima = (
                traced_once(_finite_or_zero, (x.dtype,))(part).max(axis=others).numpy().astype(np.float64)
            )
            least = traced_once(_nonzero_or_infinite, (x.dtype,))(part).min().item()
            self.largest = max(self.largest, float(maxima.max()))
            self._smallest = min(self._smallest, least)
            if x.ndim > 1:
                self._channels[len(maxima)] = np.maximum(maxima, self._channels.get(len(maxima), 0.0))

    @property
    def outliers(self) -> tuple[int, ...]:
        """The outlier channels, the largest first. Of tensors of several widths, the widest counts."""
        if not self._channels:
            return ()
        maxima = self._channels[max(self._channels)]
        typical = np.median(maxima[maxima > 0]) if maxima.any() else 0.0
        order = np.argsort(-maxima, kind="stable")
        return tuple(order[maxima[order] > OUTLIER_FACTOR * typical].tolist())
