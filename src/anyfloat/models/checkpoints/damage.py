"""Whether a tensor survives a conversion. Rounding is a format's job; values beyond its range are damage."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import BlockFormat, FloatFormat, Format, IntegerFormat, arithmetic_format
from anyfloat.layout import Shape

#: Values are counted in slices of about this many, so that the flags never take much memory.
_SLICE = 1 << 20
#: The weights of a dead channel decay without end, and some trained models have more of those than of others.
#: Values this far below both 1 and a tensor's largest are taken for zeros.
_NEGLIGIBLE = 2.0**-32
_SCALED: tuple[Format, ...] = (af.mxfp4, af.mxfp6, af.mxfp8, BlockFormat("e4m3", 32, "f64"))
_WIDE: tuple[Format, ...] = (af.bfloat16, af.float32, af.float64)


class _Range(NamedTuple):
    #: Numbers from `lowest` to `highest` are rounded and not clamped.
    lowest: float
    highest: float
    #: No scale helps a magnitude under this. Above it, one is lost only beside a far larger one in its block.
    floor: float


def checked(
    name: str, x: Tensor, format: Format, convert: Callable[[Format], Tensor], *, is_matrix: bool = True
) -> Tensor:
    """Convert `x` to a format with `convert`, and raise if values overflow, are clamped or mostly vanish."""
    result = convert(format)
    if (damage := _damage(x, result)) is None:
        return result
    del result
    remedies = []
    scaled = [each for each in _SCALED if is_matrix and each.bits >= min(format.bits, 8)]
    for candidates in (scaled, _WIDE):
        if remedy := next((each for each in candidates if not _damage(x, convert(each))), None):
            remedies.append(str(remedy))
    if is_matrix:
        pattern = re.sub(r"[^\w./-]", "?", name)
        advice = f"To change it alone, give --dtype '{pattern}={remedies[-1]},*={format}'"
    else:
        advice = f"It has the format of the activations, which no pattern sets: give --dtype '{remedies[-1]}'"
    raise FormatError(
        f"convert: {format} would destroy {name}: {damage}. Use {' or '.join(remedies)}, which would hold "
        f"it. {advice}"
    )


def _damage(x: Tensor, result: Tensor) -> str | None:
    if not x.size or _holds(result.dtype, x.dtype):
        return None
    slices = list(_slices(x.shape))
    limits = _range_of(result)
    largest = max(_finite_magnitudes(x[each]).max().item() for each in slices)
    negligible = min(largest, 1.0) * _NEGLIGIBLE
    counts = [
        [flags.sum().item() for flags in _damage_flags(x[each], result[each], negligible, *limits)]
        for each in slices
    ]
    beyond, altered, live, lost, zeroed = map(sum, zip(*counts, strict=True))
    if altered:
        return f"{altered} of its values are infinite or NaN, which the format would not keep"
    if beyond:
        return f"{beyond} of its values would overflow or be clamped; its largest magnitude is {largest:g}"
    if limits.floor == math.inf:  # Only a scale that is too coarse spoils values and leaves them nonzero.
        lost = zeroed
    # A block of 32 keeps at least its largest value, however coarse its elements are.
    if 2 * lost > live or 32 * zeroed > 31 * live:
        return (
            f"{max(lost, zeroed) / live:.0%} of its nonzero values would be flushed to zero or nearly so; "
            f"its largest magnitude is {largest:g}"
        )
    return None


def _holds(format: Format, stored: Format) -> bool:
    is_plain = isinstance(format, FloatFormat) and isinstance(stored, FloatFormat)
    return format is stored or (is_plain and af.result_type(format, stored) is format)


def _slices(shape: Shape) -> Iterator[tuple[slice, ...]]:
    if math.prod(shape) <= _SLICE:
        yield (slice(None),) * len(shape)
        return
    rows = max(_SLICE // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], rows):
        for rest in _slices(shape[1:]):
            yield (slice(start, start + rows), *rest)


def _rounded_range(format: FloatFormat | IntegerFormat) -> tuple[float, float]:
    if isinstance(format, IntegerFormat):
        return format.min - 0.5 if format.min else 0.0, format.max + 0.5
    half_step = math.ldexp(0.5, max(format.max_exponent, format.min_exponent) - format.mantissa_bits)
    return -format.max - half_step if format.signed else 0.0, format.max + half_step


def _range_of(result: Tensor) -> _Range:
    format = result.dtype
    if not isinstance(format, BlockFormat):
        assert isinstance(format, FloatFormat)
        return _Range(*_rounded_range(format), math.inf)
    lowest, highest = _rounded_range(format.element)
    if format.scale_rule == "signed":  # the scale's sign gives the largest magnitude the least element
        highest = -lowest
    reach = format.element_scale * format.scale.max * (format.tensor_scale.max if format.tensor_scale else 1)
    floor = format.element_max * af.finfo(format.scale).smallest_subnormal
    if result.tensor_scale is not None:
        floor *= result.tensor_scale.item()
    if format.tile == (None, None):  # one scale only moves the elements' range
        floor = math.inf
    most = af.finfo(arithmetic_format(format)).max  # values saturate there, whatever the scales could give
    return _Range(max(lowest * reach, -most), min(highest * reach, most), floor)


@af.fuse
def _finite_magnitudes(x: Tensor) -> Tensor:
    x = x.astype(af.float64)
    return af.where(af.isfinite(x), abs(x), 0.0)


@af.fuse
def _damage_flags(
    x: Tensor, result: Tensor, negligible: float, lowest: float, highest: float, floor: float
) -> tuple[Tensor, ...]:
    x = x.astype(af.float64)
    result = result.astype(af.float64)
    is_finite = af.isfinite(x)
    is_beyond = is_finite & ((x < lowest) | (x > highest) | ~af.isfinite(result))
    is_altered = ~is_finite & (x != result) & ~(af.isnan(x) & af.isnan(result))
    is_live = is_finite & (abs(x) > negligible)
    is_lost = is_live & (abs(x) < floor) & (2 * abs(result - x) > abs(x))
    return is_beyond, is_altered, is_live, is_lost, is_live & (result == 0)
