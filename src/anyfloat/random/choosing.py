"""Choices and permutations. They sort or search random integers, which every device does alike."""

import math
from typing import Any

import numpy as np

from anyfloat.core import copies, tape, writes
from anyfloat.core.arguments import as_integer, as_shape
from anyfloat.core.formulas import evaluate
from anyfloat.core.scalars import converter
from anyfloat.core.tensor import Tensor, planes
from anyfloat.errors import ArgumentError, GradientError, OperandError, ShapeError
from anyfloat.formats import FormatLike, arithmetic_format, float32, int64, uint64
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import Shape
from anyfloat.numerics.random import sampling
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype, to_device
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import log
from anyfloat.ops.indexing.take import take, take_along_axis
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.views import as_axis, broadcast_to
from anyfloat.ops.reduction.scans import cumulative_sum
from anyfloat.ops.sorting.searching import searchsorted
from anyfloat.ops.sorting.sort import argsort, sort
from anyfloat.random.common import Size, Source, device_of, numbers, sample, widened
from anyfloat.runtime.devices import Device, DeviceLike, resolve

#: This stands for log(0). It is below the logarithm of any probability by more than an exponential key can
#: make up.
_LOG_OF_ZERO = -1000.0


class Choosing(Source):
    def choice(
        self,
        a: Any,
        size: Size = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
    ) -> Tensor:
        """Entries of `a` along an axis, or integers below `a`, with probabilities `p` or else equal ones.

        They come in the order of drawing, whatever `shuffle` is. Gradients flow to `a`.

        >>> import anyfloat as af
        >>> sorted(af.random.default_rng(0).choice(4, 2, replace=False, p=[0, 0.9, 0, 0.1]).tolist())
        [1, 3]
        """
        target_device = resolve(device_of(device, a, p))
        shape = () if size is None else as_shape("choice", size)
        x, axis, length = _population("choice", a, axis, dtype, target_device)
        count = math.prod(shape)
        if count and not length:
            raise ArgumentError(
                f"choice: cannot draw {count} from nothing; a must have entries, or size be 0"
            )
        if count > length and not replace:
            raise ArgumentError(f"choice: cannot draw {count} distinct entries of {length}; use replace=True")
        if p is not None and length:
            probabilities = _checked_probabilities(p, length, 0 if replace else count)
            choose = self._weighted if replace else self._weighted_distinct
            indices = choose(probabilities, count, target_device)
        elif replace:
            indices = self._below(length, count, target_device)
        else:
            indices = self._distinct(length, count, target_device)
        if x is None:
            return _converted(indices.reshape(shape), dtype)
        return _converted(
            take(x, indices, axis=axis).reshape((*x.shape[:axis], *shape, *x.shape[axis + 1 :])), dtype
        )

    def permutation(
        self, x: Any, axis: int = 0, *, dtype: FormatLike | None = None, device: DeviceLike = None
    ) -> Tensor:
        """A copy of `x` in random order along an axis, or the integers below `x` in random order.

        >>> import anyfloat as af
        >>> sorted(af.random.default_rng(0).permutation(4).tolist())
        [0, 1, 2, 3]
        """
        target_device = resolve(device_of(device, x))
        source, axis, length = _population("permutation", x, axis, dtype, target_device)
        order = self._order((length,), 0, target_device)
        return _converted(order if source is None else take(source, order, axis=axis), dtype)

    def permuted(
        self,
        x: Any,
        *,
        axis: int | None = None,
        out: Tensor | None = None,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
    ) -> Tensor:
        """A copy of `x` in which each line along an axis has a random order of its own; or all of `x`.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).permuted(af.eye(3), axis=1).sum(axis=1).tolist()
        [1.0, 1.0, 1.0]
        """
        source = asarray(x, device=device_of(device, x, out))
        if out is not None:
            writes.check_writable("permuted", out)
            if out.shape != source.shape:
                raise ShapeError(f"permuted: out must have the shape {source.shape}, got {out.shape}")
        lines = source.reshape(-1) if axis is None else source
        axis = as_axis("permuted", 0 if axis is None else axis, lines.ndim)
        order = self._order(lines.shape, axis, source.device)
        result = _converted(take_along_axis(lines, order, axis=axis).reshape(source.shape), dtype)
        if out is None:
            return result
        out[...] = result
        return out

    def shuffle(self, x: Tensor | np.ndarray | list[Any], axis: int = 0) -> None:
        """Put a tensor, an array or a list in random order along an axis, in place.

        >>> import anyfloat as af
        >>> x = af.arange(4, dtype=af.uint4)
        >>> af.random.default_rng(0).shuffle(x)
        >>> x.tolist() == af.random.default_rng(0).permutation(4).tolist()
        True
        """
        if isinstance(x, list):
            as_axis("shuffle", axis, 1)
            x[:] = [x[index] for index in self.permutation(len(x)).numpy()]
        elif isinstance(x, np.ndarray):
            axis = as_axis("shuffle", axis, x.ndim)
            if not x.flags.writeable:
                raise ArgumentError("shuffle: the array is read-only; use permutation for a copy")
            x[...] = x.take(self.permutation(x.shape[axis]).numpy(), axis)
        elif isinstance(x, Tensor):
            axis = as_axis("shuffle", axis, x.ndim)
            planes = _movable_planes(x, axis)
            order = self._order((x.shape[axis],), 0, x.device)
            for plane in planes:
                plane[...] = take(plane, order, axis=axis)
        else:
            raise OperandError(
                f"shuffle: needs a tensor, an array or a list, got {type(x).__name__}; see permutation"
            )

    def _order(self, shape: Shape, axis: int, device: Device) -> Tensor:
        keys = sample(sampling.word, uint64, *self._stream.draw(shape, device))
        return argsort(keys, axis=axis)

    def _below(self, end: int | Tensor, count: int, device: Device) -> Tensor:
        last = broadcast_to(astype(end - 1, uint64), count) if isinstance(end, Tensor) else max(end - 1, 0)
        return sample(sampling.up_to, uint64, *self._stream.draw((count,), device), last).view(int64)

    def _distinct(self, length: int, count: int, device: Device) -> Tensor:
        if length < 16 * count + 1024:
            return copies.copy(self._order((length,), 0, device)[:count])
        # For a few of many, draw more with replacement and keep the first distinct ones. The probability
        # that too few are distinct is 2^-192.
        draws = self._below(length, 2 * count + 64, device)
        order = argsort(draws, stable=True)
        ranked = take(draws, order)
        firsts = concat([order[:1], where(ranked[1:] == ranked[:-1], draws.size, order[1:])])
        return take(draws, sort(firsts)[:count])

    def _weighted(self, probabilities: Tensor, count: int, device: Device) -> Tensor:
        """Sample by inverting the CDF.

        The prefix sums are integers, so a small probability is not lost beside a large sum.
        """
        shares = to_device(evaluate(lambda x: astype(widened(x) * 2.0**61, int64), probabilities), device)
        ends = cumulative_sum(shares)
        return searchsorted(ends, self._below(ends[-1], count, device), side="right")

    def _weighted_distinct(self, probabilities: Tensor, count: int, device: Device) -> Tensor:
        """The winners of a race with exponential times (Efraimidis and Spirakis), in logarithms."""

        def log_rate(x: Tensor) -> Tensor:
            return astype(where(x > 0, maximum(log(widened(x)), _LOG_OF_ZERO + 100), _LOG_OF_ZERO), float32)

        def log_time(key: Tensor, position: Tensor, rate: Tensor) -> Tensor:
            return log(sample(sampling.exponential, float32, key, position)) - rate

        rates = to_device(evaluate(log_rate, probabilities), device)
        times = evaluate(log_time, *self._stream.draw(rates.shape, device), rates)
        return copies.copy(argsort(times)[:count])


def _population(
    op: str, given: Any, axis: int, dtype: FormatLike | None, device: Device
) -> tuple[Tensor | None, int, int]:
    """What is drawn from, or None for a range; the axis; and the number of entries."""
    format = None if dtype is None else resolve_format(dtype)
    if isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0:
        # Python's numbers go straight to the format, so that they are rounded once.
        is_direct = isinstance(given, list | tuple | range) and not (format and format.is_block)
        x = asarray(given, format if is_direct else None, device=device)
        axis = as_axis(op, axis, x.ndim)
        return x, axis, x.shape[axis]
    length = as_integer(op, "a population without axes", given)
    if not 0 <= length < 1 << 63:
        raise ArgumentError(f"{op}: the number of entries must be from 0 up to 2^63, got {length}")
    if format and format.is_integer:
        converter(op, format, arithmetic_format(format))(max(length - 1, 0))
    return None, as_axis(op, axis, 1), length


def _converted(x: Tensor, dtype: FormatLike | None) -> Tensor:
    return x if dtype is None else astype(x, dtype, copy=False)


def _checked_probabilities(given: Any, length: int, distinct: int) -> Tensor:
    probabilities = numbers("choice", "p", given).detach()
    if probabilities.shape != (length,):
        raise ShapeError(
            f"choice: p needs one probability for each of {length} entries, got shape {probabilities.shape}"
        )
    if not (least := probabilities.min().item()) >= 0:
        raise ArgumentError(f"choice: p cannot be negative or NaN, got {least}")
    is_float = probabilities.dtype.kind == "f"
    total = probabilities.sum(dtype=arithmetic_format(probabilities.dtype) if is_float else float32).item()
    step = max(finfo(probabilities).eps if is_float else 0, finfo(float32).eps)
    if not total or not abs(total - 1) <= math.sqrt(step):
        raise ArgumentError(f"choice: p must sum to 1, got {total}; divide it by its sum")
    if distinct and (possible := (probabilities > 0).sum().item()) < distinct:
        raise ArgumentError(
            f"choice: cannot draw {distinct} distinct entries when {possible} have a probability above 0; "
            "use replace=True"
        )
    return probabilities


def _movable_planes(x: Tensor, axis: int) -> list[Tensor]:
    """The tensors that a shuffle permutes.

    Blocks move whole, codes and scales, since rounding them again would change values.
    """
    writes.check_writable("shuffle", x)
    writes.is_tracked_write("shuffle", (x,), x)
    if not x.dtype.is_block:
        return [x]
    if tape.record_of("shuffle", x):
        raise GradientError(f"shuffle: cannot track gradients through {x.dtype} in place; use permutation")
    movable = [plane for plane in planes(x) if plane.ndim]
    if any(plane.shape[axis] != x.shape[axis] for plane in movable):
        raise ArgumentError(
            f"shuffle: entries of {x.dtype} share scales along axis {axis}; use permutation for a plain copy"
        )
    return movable
