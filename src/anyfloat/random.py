"""Seeded random numbers in every format. The bits are counter-based: no thread or device changes them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from anyfloat import ir
from anyfloat.core.apply import apply
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Primitive, Signature
from anyfloat.core.operations import Operation
from anyfloat.core.scalars import converter
from anyfloat.core.tape import refuse_gradient
from anyfloat.core.tensor import Tensor, as_integers, as_shape
from anyfloat.errors import ArgumentError, FormatError
from anyfloat.formats import (
    BlockFormat,
    ComplexFormat,
    Format,
    FormatLike,
    IntegerFormat,
    arithmetic_format,
    float32,
    float64,
    int64,
    real_part,
    uint64,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import Shape, broadcast, broadcast_shapes
from anyfloat.numerics import sampling
from anyfloat.numerics.scaling import element_precision
from anyfloat.ops import streams
from anyfloat.ops.arithmetic import maximum, minimum
from anyfloat.ops.casts import astype
from anyfloat.ops.comparisons import where
from anyfloat.ops.creation import asarray
from anyfloat.ops.limits import finfo
from anyfloat.ops.results import evaluate, plain_format
from anyfloat.ops.shapes import broadcast_to
from anyfloat.runtime.devices import CPU, DeviceLike, resolve

__all__ = ["Generator", "default_rng", "integers", "normal", "random", "seed", "standard_normal", "uniform"]

Size = int | Sequence[int] | None
_BIT = IntegerFormat(1, signed=False)


@cache
def _sampler(function: Callable[..., ir.Value], wide: Format) -> Operation:
    """A function of `numerics.sampling` as an op on a key, a position and any further 64-bit words."""
    type = ir.f32 if wide is float32 else ir.f64 if wide is float64 else ir.u64
    return single(
        Primitive(
            function.__name__,
            lambda name, operands: Signature((uint64,) * len(operands), wide, wide),
            lambda *words: function(type, *words),
            cost=120,
        )
    )


class Generator:
    """A stream of random numbers, with NumPy's methods plus `dtype=` and `device=`. See `default_rng`.

    Samples are drawn in the format's arithmetic type and rounded once. The default format is float32.
    """

    def __init__(self, seed: int | Sequence[int] | None = None) -> None:
        self._stream = streams.Stream(seed)

    def random(
        self,
        size: Size = None,
        dtype: FormatLike | None = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Uniform samples from 0 up to but not including 1, in every format.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).random(1000, dtype="e2m1").max().item()
        0.5
        """
        return self.uniform(0.0, 1.0, size, dtype=dtype, device=device, requires_grad=requires_grad)

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Uniform samples from `low` up to but not including `high`. A complex one has two such parts.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).uniform(-1, 1, (2, 3), dtype="bf16").shape
        (2, 3)
        """
        format = _float_format("uniform", dtype)
        start, stop = (_parameter("uniform", each, float64) for each in (low, high))
        device = _device(device, low, high)
        part = real_part(plain_format(format))
        limit = finfo(arithmetic_format(part)).max
        if not evaluate(lambda a, b: (-limit <= a) & (a <= b) & (b <= limit), start, stop).all():
            raise ArgumentError(
                f"uniform: needs -{limit:.3g} <= low <= high <= {limit:.3g}, got {low} and {high}"
            )

        # Rounding must not carry a sample out of the range, so it is clamped to the format's values inside.
        def largest_inside(start: Tensor, stop: Tensor) -> Tensor:
            below = where(start < stop, stop - maximum(abs(stop) * _margin(format), math.ulp(0.0)), stop)
            return astype(below, part, rounding="down", saturate=True)

        least, most = astype(start, part, rounding="up", saturate=True), evaluate(largest_inside, start, stop)
        parameters = (start, stop / 2 - start / 2, least, most)
        return self._sample(sampling.uniform, _stretched, parameters, size, format, device, requires_grad)

    def normal(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Normal samples with mean `loc` and deviation `scale`. A complex one's parts share the variance.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).normal(5, 0.1, 1000).mean().item(), 1)
        5.0
        """
        format = _float_format("normal", dtype)
        centre = _parameter("normal", loc, ComplexFormat(float64) if format.kind == "c" else float64)
        spread, device = _parameter("normal", scale, float64), _device(device, loc, scale)
        if not (spread >= 0).all():
            raise ArgumentError(f"normal: scale cannot be negative or NaN, got {scale}")
        parameters = (centre, spread * math.sqrt(0.5) if format.kind == "c" else spread)
        return self._sample(sampling.normal, _shifted, parameters, size, format, device, requires_grad)

    def standard_normal(
        self,
        size: Size = None,
        dtype: FormatLike | None = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Normal samples with mean 0 and deviation 1.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).standard_normal((4, 32), dtype=af.mxfp4).dtype
        mxfp4
        """
        return self.normal(0.0, 1.0, size, dtype=dtype, device=device, requires_grad=requires_grad)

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
            word = apply(_sampler(sampling.up_to, uint64), (key, position, last - first)) + first % (1 << 64)
            return astype(astype(word, held), plain_format(format))

        bits = self._stream.draw(_shape("integers", size, ()), resolve(device))
        return astype(evaluate(draw, *bits), format, copy=False)

    def _sample(
        self,
        unit: Callable[..., ir.Value],
        function: Callable[..., Tensor],
        parameters: Sequence[Tensor],
        size: Size,
        format: Format,
        device: DeviceLike,
        requires_grad: bool,
    ) -> Tensor:
        """`function(unit sample, *parameters)` for each element, or for each part of a complex one."""
        shape, part = _shape(unit.__name__, size, parameters), real_part(plain_format(format))
        wide = arithmetic_format(part)
        if format.kind == "c":  # a last axis for the two parts
            shape, parameters = (
                (*shape, 2),
                [each[..., None].view(real_part(each.dtype)) for each in parameters],
            )
        given = [broadcast_to(astype(each, wide, device=device), shape) for each in parameters]

        def draw(key: Tensor, position: Tensor, *parameters: Tensor) -> Tensor:
            return astype(function(apply(_sampler(unit, wide), (key, position)), *parameters), part)

        result = evaluate(draw, *self._stream.draw(shape, resolve(device)), *given)
        result = result.view(format)[..., 0].detach() if format.kind == "c" else result
        return asarray(result, format, requires_grad=requires_grad)


def _stretched(unit: Tensor, start: Tensor, half: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """In two halves, since the whole span may overflow."""
    return minimum(maximum(start + unit * half + unit * half, least), most)


def _shifted(unit: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    return centre + unit * spread


def _parameter(op: str, given: Any, format: Format) -> Tensor:
    """Parameters are checked and prepared on the host, which has float64."""
    refuse_gradient(op, given, "scale and shift standard samples")
    return asarray(given, format, device=CPU).detach()


def _device(given: DeviceLike, *parameters: Any) -> DeviceLike:
    return given or next((each.device for each in parameters if isinstance(each, Tensor)), None)


def _float_format(op: str, dtype: FormatLike | None) -> Format:
    format = float32 if dtype is None else resolve_format(dtype)
    if format.kind not in "fc":
        raise FormatError(f"{op}: needs a float format, got {format}; see integers")
    return format


def _shape(op: str, size: Size, parameters: Sequence[Tensor]) -> Shape:
    if size is None:
        return broadcast_shapes(op, [each.shape for each in parameters])
    shape = as_shape(op, size)
    for each in parameters:
        broadcast(op, each._spec.layout, shape)
    return shape


def _margin(format: Format) -> float:
    """How far below a bound, relatively, a number must lie so that it is not stored as the bound."""
    if not isinstance(format, BlockFormat):
        return math.nextafter(2.0**-53, 1)
    if format.scale_rule == "floor" or (format.scale_rule == "nearest" and format.tensor_scale):
        return 2.0 ** (2 - (format.tensor_scale or float32).precision)
    return 2.0 ** -(
        format.scale.mantissa_bits if format.scale_rule == "nearest" else element_precision(format)
    )


def default_rng(seed: int | Sequence[int] | Generator | None = None) -> Generator:
    """A generator of its own. The same seed gives the same numbers; None takes one from the system.

    >>> import anyfloat as af
    >>> af.random.default_rng(7).random(3).tolist() == af.random.default_rng(7).random(3).tolist()
    True
    """
    return seed if isinstance(seed, Generator) else Generator(seed)


def seed(seed: int | Sequence[int] | None = None) -> None:
    """Seed stochastic rounding, and this module's own `random`, `uniform`, `normal` and `integers`.

    >>> import anyfloat as af
    >>> af.random.seed(0)
    >>> af.full(1000, 0.25).astype("e2m1", rounding="stochastic").max().item()
    0.5
    """
    streams.share(streams.Stream(seed))


class _Shared(Generator):
    def __init__(self) -> None:
        """It has no stream of its own."""

    @property
    def _stream(self) -> streams.Stream:  # type: ignore[override]
        return streams.shared()


_shared = _Shared()
random, uniform, integers = _shared.random, _shared.uniform, _shared.integers
normal, standard_normal = _shared.normal, _shared.standard_normal
