"""Distributions of real and complex numbers."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from anyfloat import ir
from anyfloat.core import capture
from anyfloat.core.apply import apply
from anyfloat.core.arguments import as_shape
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import distribution
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import (
    ComplexFormat,
    Format,
    FormatLike,
    arithmetic_format,
    float32,
    float64,
    real_part,
)
from anyfloat.layout import broadcast_shapes
from anyfloat.numerics.random import sampling
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.arithmetic import maximum, minimum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.quantization.blocks import quantize
from anyfloat.ops.results import plain_format
from anyfloat.random.common import (
    Size,
    Source,
    device_of,
    is_true,
    parameter,
    require,
    sample,
    shape_of,
    traced_draw,
)
from anyfloat.random.domains import float_format, real_format
from anyfloat.runtime.devices import DeviceLike, resolve

_NUMBERS = (float, int)
_DECAY = single(ScalarOp("tail_decay", rules.real_inexact, sampling.tail_decay, cost=250))


class Continuous(Source):
    @distribution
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

    @distribution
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
        format = float_format("uniform", dtype)
        if _may_stray(format):
            wide = self.uniform(low, high, size, dtype=plain_format(format), device=device)
            ends = (parameter("uniform", name, each) for name, each in (("low", low), ("high", high)))
            return asarray(_quantized_inside(wide.detach(), format, *ends), requires_grad=requires_grad)
        result = (size, format, device_of(device, low, high), requires_grad)
        return self._sample_cached(
            "uniform", sampling.uniform, _to_interval, _uniform_parameters, (low, high), result
        )

    @distribution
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
        format = float_format("normal", dtype)
        result = (size, format, device_of(device, loc, scale), requires_grad)
        return self._sample_cached(
            "normal", sampling.normal, _location_scale, _normal_parameters, (loc, scale), result
        )

    @distribution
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

    @distribution
    def truncated_normal(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        low: Any = -2.0,
        high: Any = 2.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Normal samples, given that they lie from `low` to `high`. Those are values, not deviations.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).truncated_normal(0, 1, 2, 3, 1000, dtype="e2m1").min().item()
        2.0
        """
        op = "truncated_normal"
        format = real_format(op, dtype)
        device = device_of(device, loc, scale, low, high)
        centre = parameter(op, "loc", loc)
        spread = parameter(op, "scale", scale)
        start = parameter(op, "low", low)
        stop = parameter(op, "high", high)
        broadcast_shapes(op, [each.shape for each in (centre, spread, start, stop)])
        require(op, "a finite loc", lambda x: abs(x) < math.inf, centre)
        largest = finfo(arithmetic_format(format)).max
        require(op, f"a scale above 0 and up to {largest:.3g}", lambda x: (x > 0) & (x <= largest), spread)
        require(op, "low <= high", lambda a, b: a <= b, start, stop)
        part = plain_format(format)
        limits = finfo(part)

        def inward(bound: Tensor, rounding: str) -> Tensor:
            held = minimum(maximum(bound, limits.min), limits.max)
            return astype(astype(held, part, rounding=rounding), float64)

        def holds_a_value(a: Tensor, b: Tensor) -> Tensor:
            return (a <= inward(a, "up")) & (inward(a, "up") <= b)

        require(op, f"a value of {format} from low to high", holds_a_value, start, stop)
        least = evaluate(lambda a: inward(a, "up"), start)
        most = evaluate(lambda b: inward(b, "down"), stop)
        mode = minimum(maximum(centre, start), stop)
        # The limits keep infinities out of the kernel, and lie where no float tells the difference.
        distance = minimum(abs(mode - centre) / spread, 1e18)
        below, above = (
            minimum(apply(_DECAY, (distance, minimum(width / spread, 20.0))), 80.0)
            for width in (mode - start, stop - mode)
        )
        return self._sample(
            op,
            sampling.truncated_normal,
            lambda unit, mode, spread, least, most: minimum(maximum(mode + unit * spread, least), most),
            (mode, spread, least, most),
            (size, format, device, requires_grad),
            (distance, below, above),
        )

    @distribution
    def lognormal(
        self,
        mean: Any = 0.0,
        sigma: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples whose logarithm is normal, with that mean and deviation.

        >>> import anyfloat as af
        >>> round(af.log(af.random.default_rng(0).lognormal(3, 0.1, 1000)).mean().item(), 1)
        3.0
        """
        format = real_format("lognormal", dtype)
        device = device_of(device, mean, sigma)
        parameters = (parameter("lognormal", "mean", mean), _checked_scale("lognormal", "sigma", sigma))
        result = (size, format, device, requires_grad)
        return self._sample(
            "lognormal", sampling.normal, lambda *x: exp(_location_scale(*x)), parameters, result
        )

    @distribution
    def exponential(
        self,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Exponential samples with mean `scale`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).exponential(5, 10_000).mean().item())
        5
        """
        result = (size, real_format("exponential", dtype), device_of(device, scale), requires_grad)
        parameters = (_checked_scale("exponential", "scale", scale),)
        return self._sample("exponential", sampling.exponential, operator.mul, parameters, result)

    @distribution
    def standard_exponential(
        self,
        size: Size = None,
        dtype: FormatLike | None = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Exponential samples with mean 1.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).standard_exponential(8, "e4m3").dtype
        float8_e4m3fn
        """
        return self.exponential(1.0, size, dtype=dtype, device=device, requires_grad=requires_grad)

    @distribution
    def cauchy(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Cauchy samples, half of which lie within `scale` of their median `loc`.

        >>> import anyfloat as af
        >>> round((abs(af.random.default_rng(0).cauchy(7, 2, 10_000) - 7) < 2).mean().item(), 1)
        0.5
        """
        result = (size, real_format("cauchy", dtype), device_of(device, loc, scale), requires_grad)
        parameters = (parameter("cauchy", "loc", loc), _checked_scale("cauchy", "scale", scale))
        return self._sample("cauchy", sampling.cauchy, _location_scale, parameters, result)

    @distribution
    def standard_cauchy(
        self,
        size: Size = None,
        dtype: FormatLike | None = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Cauchy samples with median 0 and scale 1.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).standard_cauchy(1000, "e2m1").max().item()
        6.0
        """
        return self.cauchy(0.0, 1.0, size, dtype=dtype, device=device, requires_grad=requires_grad)

    def _sample_cached(
        self,
        op: str,
        unit: Callable[..., ir.Value],
        function: Callable[..., Tensor],
        prepare: Callable[..., Sequence[Tensor]],
        given: tuple[Any, Any],
        result: tuple[Size, Format, DeviceLike, bool],
    ) -> Tensor:
        """Call `_sample` on `prepare(format, *given)`. For Python numbers, all but the launch is cached."""
        size, format, device, requires_grad = result
        first, second = given
        if type(first) not in _NUMBERS or type(second) not in _NUMBERS or format.kind == "c":
            return self._sample(op, unit, function, prepare(format, *given), result)
        zeros = (first or str(first), second or str(second))  # as text, 0.0 and -0.0 differ
        kernel, numbers = _cached_kernel(unit, function, prepare, format, given, zeros)
        x = kernel(*self._stream.draw(() if size is None else as_shape(op, size), resolve(device)), *numbers)
        return (
            asarray(x, format, requires_grad=requires_grad) if requires_grad or x.dtype is not format else x
        )

    def _sample(
        self,
        op: str,
        unit: Callable[..., ir.Value],
        function: Callable[..., Tensor],
        parameters: Sequence[Tensor],
        result: tuple[Size, Format, DeviceLike, bool],
        unit_parameters: Sequence[Tensor] = (),
    ) -> Tensor:
        """`function(unit sample, *parameters)` for each element, or for each part of a complex one."""
        size, format, device, requires_grad = result
        count = len(parameters)
        parameters = (*parameters, *unit_parameters)
        shape = shape_of(op, size, parameters)
        part = real_part(plain_format(format))
        wide = arithmetic_format(part)
        if format.kind == "c":  # a last axis for the two parts
            shape = (*shape, 2)
            parameters = [each[..., None].view(real_part(each.dtype)) for each in parameters]
        given = [broadcast_to(astype(each, wide, device=device), shape) for each in parameters]

        def draw(key: Tensor, position: Tensor, *parameters: Tensor) -> Tensor:
            standard = sample(unit, wide, key, position, *parameters[count:])
            return astype(function(standard, *parameters[:count]), part)

        x = evaluate(draw, *self._stream.draw(shape, resolve(device)), *given)
        x = x.view(format)[..., 0].detach() if format.kind == "c" else x
        return asarray(x, format, requires_grad=requires_grad)


@lru_cache(maxsize=1024)
def _cached_kernel(
    unit: Callable[..., ir.Value],
    function: Callable[..., Tensor],
    prepare: Callable[..., Sequence[Tensor]],
    format: Format,
    given: tuple[float, float],
    zeros: object,
) -> tuple[Callable[..., Tensor], list[float]]:
    """A kernel and its arguments. `zeros` keeps 0.0 and -0.0 apart, which are equal as keys."""
    part = plain_format(format)
    wide = arithmetic_format(part)
    with capture.paused():
        numbers = [each.item() for each in prepare(format, *given)]

    def draw(key: Tensor, position: Tensor, *parameters: Tensor) -> Tensor:
        return astype(function(sample(unit, wide, key, position), *parameters), part)

    return traced_draw(draw, (float,) * len(numbers)), numbers


def _uniform_parameters(format: Format, low: Any, high: Any) -> Sequence[Tensor]:
    start = parameter("uniform", "low", low)
    stop = parameter("uniform", "high", high)
    part = real_part(plain_format(format))
    limit = finfo(arithmetic_format(part)).max
    if not is_true(evaluate(lambda a, b: (-limit <= a) & (a <= b) & (b <= limit), start, stop)):
        raise ArgumentError(
            f"uniform: needs -{limit:.3g} <= low <= high <= {limit:.3g}, got {low} and {high}"
        )

    # Rounding must not carry a sample out of the range, so it is clamped to the format's values inside.
    def largest_inside(start: Tensor, stop: Tensor) -> Tensor:
        below = where(start < stop, stop - maximum(abs(stop) * _margin(format), math.ulp(0.0)), stop)
        return astype(below, part, rounding="down", saturate=True)

    least = astype(start, part, rounding="up", saturate=True)
    most = evaluate(largest_inside, start, stop)
    return start, stop / 2 - start / 2, least, most


def _normal_parameters(format: Format, loc: Any, scale: Any) -> Sequence[Tensor]:
    centre = parameter("normal", "loc", loc, ComplexFormat(float64) if format.kind == "c" else float64)
    spread = _checked_scale("normal", "scale", scale)
    return centre, spread * math.sqrt(0.5) if format.kind == "c" else spread


def _to_interval(unit: Tensor, start: Tensor, half: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """Map a unit sample to the interval. It goes in two halves, since the whole span may overflow."""
    return minimum(maximum(start + unit * half + unit * half, least), most)


def _location_scale(unit: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    return centre + unit * spread


def _checked_scale(op: str, name: str, given: Any) -> Tensor:
    spread = parameter(op, name, given)
    if not is_true(spread >= 0):
        raise ArgumentError(f"{op}: {name} cannot be negative or NaN, got {given}")
    return spread


def _margin(format: Format) -> float:
    """How far below a bound, relatively, a number must lie so that it is not stored as the bound."""
    if not format.is_block:
        return math.nextafter(2.0**-53, 1)
    own = format.as_block
    if own.scale_rule == "floor" or (own.scale_rule == "nearest" and own.tensor_scale):
        return 2.0 ** (2 - (own.tensor_scale or float32).precision)
    return 2.0 ** -(own.scale.precision - 1 if own.scale_rule == "nearest" else own.resolution)


def _may_stray(format: Format) -> bool:
    """Whether quantizing may carry a sample out of its range by more than a margin could allow for."""
    if not format.is_block:
        return False
    own = format.as_block
    is_usual = own.element.codec in ("float", "integer") and own.scale.codec == "float"
    return own.is_asymmetric or own.scale_rule == "search" or not is_usual


def _quantized_inside(x: Tensor, format: Format, low: Tensor, high: Tensor) -> Tensor:
    """Quantize samples. One that would leave its range takes the element on its other side.

    Where no element lies within the range, it is one below the upper end.
    """
    least, most = (astype(each, x.dtype, device=x.device) for each in (low, high))
    digits = min(each.resolution for each in format.components[1:] if each.is_float)
    x = minimum(x, most - abs(most) * 2.0 ** (1 - max(digits, 4)))  # a rounded offset must stay below too

    def standing(values: Tensor) -> Tensor:
        """Rank values: 3 inside the range, 2 below it, and less at or above its upper end."""
        return (values < most) * 2 + (least <= values)

    result = quantize(x, format)
    for mode in ("down", "up"):
        other = quantize(x, format, rounding=mode)
        result.codes[...] = where(standing(other) > standing(result), other.codes, result.codes)
    return result
