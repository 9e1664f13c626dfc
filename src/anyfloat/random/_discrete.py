"""Distributions of integers and truth values."""

from typing import Any

from anyfloat.core.scalars import converter
from anyfloat.core.tensor import Tensor, as_integers
from anyfloat.errors import ArgumentError, FormatError
from anyfloat.formats import FormatLike, IntegerFormat, arithmetic_format, float32, float64, int64, uint64
from anyfloat.formats import dtype as resolve_format
from anyfloat.numerics import sampling
from anyfloat.ops.arithmetic import maximum, minimum
from anyfloat.ops.casts import astype, to_device
from anyfloat.ops.creation import asarray
from anyfloat.ops.exponentials import log1p
from anyfloat.ops.limits import finfo
from anyfloat.ops.results import evaluate, plain_format
from anyfloat.ops.rounding import ceil
from anyfloat.ops.shapes import broadcast_to
from anyfloat.random._common import (
    Size,
    Source,
    device_of,
    numbers,
    parameter,
    require,
    sample,
    shape_of,
    widened,
)
from anyfloat.runtime.devices import CPU, DeviceLike, resolve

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
        last, format = end - (not endpoint), int64 if dtype is None else resolve_format(dtype)
        if last < first:
            raise ArgumentError(f"integers: no integer lies from {first} up to {end}")
        held = format if isinstance(format, IntegerFormat) else _BIT if format.kind == "b" else int64
        for bound in (first, last):
            converter("integers", held, arithmetic_format(held))(bound)

        def draw(key: Tensor, position: Tensor) -> Tensor:
            word = sample(sampling.up_to, uint64, key, position, last - first) + first % (1 << 64)
            return astype(astype(word, held), plain_format(format))

        bits = self._stream.draw(shape_of("integers", size, ()), resolve(device))
        return astype(evaluate(draw, *bits), format, copy=False)

    def bernoulli(
        self,
        p: Any = 0.5,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """True, or 1, with chance `p`. The default format is bool.

        A `p` on a GPU stays there, so it is not checked: below 0 it counts as 0, and above 1 as 1.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).bernoulli([0, 1, 1e-10]).tolist()
        [False, True, False]
        """
        format, place = resolve_format("bool" if dtype is None else dtype), resolve(device_of(device, p))
        chance = numbers("bernoulli", "p", p).detach()
        shape = shape_of("bernoulli", size, (chance,))
        if chance.device is CPU:
            require("bernoulli", "0 <= p <= 1", lambda x: (widened(x) >= 0) & (widened(x) <= 1), chance)

        # Integers are compared, since every device does that alike.
        def threshold(chance: Tensor) -> Tensor:
            return astype(widened(chance) * 2.0**63, uint64)

        is_local = chance.device is place

        def draw(key: Tensor, position: Tensor, given: Tensor) -> Tensor:
            word = sample(sampling.word, uint64, key, position) >> 1
            return astype(word < (threshold(given) if is_local else given), plain_format(format))

        given = broadcast_to(chance if is_local else to_device(evaluate(threshold, chance), place), shape)
        x = evaluate(draw, *self._stream.draw(shape, place), given)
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
        """The number of trials up to and including the first success, which has chance `p`.

        The default format is int64. A count beyond an integer format gives its largest value.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).geometric(0.25, 10_000).mean().item())
        4
        """
        format, place = int64 if dtype is None else resolve_format(dtype), resolve(device_of(device, p))
        if format.kind == "b":
            raise FormatError("geometric: bool cannot hold a count; give an integer format, or see bernoulli")
        chance = parameter("geometric", "p", p)
        shape = shape_of("geometric", size, (chance,))
        require("geometric", "0 < p <= 1", lambda x: (x > 0) & (x <= 1), chance)
        # float32 cannot tell neighbouring counts apart from 2^24 up.
        wide = float64 if place._holds(float64) else float32
        scale = evaluate(lambda x: minimum(-1 / log1p(-x), finfo(wide).max), chance)

        def draw(key: Tensor, position: Tensor, scale: Tensor) -> Tensor:
            time = sample(sampling.exponential, wide, key, position) * scale
            return astype(maximum(ceil(time), 1.0), plain_format(format))

        given = broadcast_to(astype(scale, wide, device=place), shape)
        x = evaluate(draw, *self._stream.draw(shape, place), given)
        return asarray(x, format, requires_grad=requires_grad)
