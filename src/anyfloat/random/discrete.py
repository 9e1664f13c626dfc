"""Distributions of integers and truth values."""

import builtins
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from anyfloat.core.arguments import as_integer, as_integers, as_shape
from anyfloat.core.formulas import evaluate
from anyfloat.core.scalars import converter
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import (
    Format,
    FormatLike,
    IntegerFormat,
    arithmetic_format,
    int64,
    uint64,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.numerics.random import sampling
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.arithmetic import maximum, minimum
from anyfloat.ops.elementwise.casts import astype, to_device
from anyfloat.ops.elementwise.exp_log import log1p
from anyfloat.ops.elementwise.rounding import ceil
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.results import plain_format
from anyfloat.random.common import (
    Size,
    Source,
    device_of,
    numbers,
    parameter,
    require,
    sample,
    shape_of,
    traced_draw,
    widened,
)
from anyfloat.random.domains import count_format, counting_format
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
from anyfloat.runtime.plans import Converter

_BIT = IntegerFormat(1, signed=False)


class Discrete(Source):
    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Size = None,
        dtype: FormatLike | None = None,
        endpoint: bool = False,
        *,
        device: DeviceLike = None,
    ) -> Tensor:
        """Integers from `low` up to `high`, which is included only with `endpoint`; or from 0 up to `low`.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).integers(-8, 8, 1000, dtype=af.int4).max().item()
        7
        """
        first, end = as_integers("integers", "each bound", (0, low) if high is None else (low, high))
        last = end if endpoint else end - 1
        format = int64 if dtype is None else resolve_format(dtype)
        if last < first:
            raise ArgumentError(f"integers: no integer lies from {first} up to {end}")
        kernel, convert = _integer_kernel(format)
        convert(first)
        convert(last)
        bits = self._stream.draw(() if size is None else as_shape("integers", size), resolve(device))
        x = kernel(*bits, last - first, first % (1 << 64))
        return x if x.dtype is format else astype(x, format)

    def bytes(self, length: int) -> builtins.bytes:
        """Random bytes, on the host.

        >>> import anyfloat as af
        >>> len(af.random.default_rng(0).bytes(5))
        5
        """
        count = as_integer("bytes", "length", length)
        if count < 0:
            raise ArgumentError(f"bytes: length cannot be negative, got {count}")
        words = sample(sampling.word, uint64, *self._stream.draw((-(-count // 8),), CPU))
        return words.numpy().tobytes()[:count]

    def bernoulli(
        self,
        p: Any = 0.5,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """True, or 1, with probability `p`. The default format is bool.

        A `p` on a GPU stays there, so it is not checked: below 0 it counts as 0, and above 1 as 1.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).bernoulli([0, 1, 1e-10]).tolist()
        [False, True, False]
        """
        format = resolve_format("bool" if dtype is None else dtype)
        target_device = resolve(device_of(device, p))
        probability = numbers("bernoulli", "p", p).detach()
        shape = shape_of("bernoulli", size, (probability,))
        if probability.device is CPU:
            require("bernoulli", "0 <= p <= 1", lambda x: (widened(x) >= 0) & (widened(x) <= 1), probability)

        # Integers are compared, since every device does that alike.
        def threshold(probability: Tensor) -> Tensor:
            return astype(widened(probability) * 2.0**63, uint64)

        is_local = probability.device is target_device

        def draw(key: Tensor, position: Tensor, given: Tensor) -> Tensor:
            word = sample(sampling.word, uint64, key, position) >> 1
            return astype(word < (threshold(given) if is_local else given), plain_format(format))

        given = broadcast_to(
            probability if is_local else to_device(evaluate(threshold, probability), target_device), shape
        )
        x = evaluate(draw, *self._stream.draw(shape, target_device), given)
        return asarray(x, format, requires_grad=requires_grad)

    def geometric(
        self,
        p: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """The number of trials up to and including the first success, which has probability `p`.

        The default format is int64. A count beyond an integer format gives its largest value.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).geometric(0.25, 10_000).mean().item())
        4
        """
        format = count_format("geometric", dtype)
        target_device = resolve(device_of(device, p))
        probability = parameter("geometric", "p", p)
        shape = shape_of("geometric", size, (probability,))
        require("geometric", "0 < p <= 1", lambda x: (x > 0) & (x <= 1), probability)
        wide = counting_format(target_device)
        scale = evaluate(lambda x: minimum(-1 / log1p(-x), finfo(wide).max), probability)

        def draw(key: Tensor, position: Tensor, scale: Tensor) -> Tensor:
            time = sample(sampling.exponential, wide, key, position) * scale
            return astype(maximum(ceil(time), 1.0), plain_format(format))

        given = broadcast_to(astype(scale, wide, device=target_device), shape)
        x = evaluate(draw, *self._stream.draw(shape, target_device), given)
        return asarray(x, format, requires_grad=requires_grad)


@lru_cache(maxsize=256)
def _integer_kernel(format: Format) -> tuple[Callable[..., Tensor], Converter]:
    """The kernel of `integers`, and what refuses a bound that the format cannot hold."""
    held: Format = int64
    if format.is_integer:
        held = format
    elif format.kind == "b":
        held = _BIT

    def draw(key: Tensor, position: Tensor, span: Tensor, first: Tensor) -> Tensor:
        word = sample(sampling.up_to, uint64, key, position, span) + first
        return astype(astype(word, held), plain_format(format))

    return traced_draw(draw, (int, int)), converter("integers", held, arithmetic_format(held))
