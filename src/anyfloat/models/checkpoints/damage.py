"""Whether a tensor survives a conversion. Rounding is a format's job; values beyond its range are damage."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import BlockFormat, Format, arithmetic_format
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
    #: If a number beyond that range may be held too, it is clamped only if it moves by this share of itself.
    tolerance: float = 0.0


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
            f"{max(lost, zeroed) / live:.0%} of its nonzero values would be flushed to zero or be as far "
            f"off; its largest magnitude is {largest:g}"
        )
    return None


def _holds(format: Format, stored: Format) -> bool:
    is_plain = format.is_float and stored.is_float
    return format is stored or (is_plain and af.result_type(format, stored) is format)


def _slices(shape: Shape) -> Iterator[tuple[slice, ...]]:
    if math.prod(shape) <= _SLICE:
        yield (slice(None),) * len(shape)
        return
    rows = max(_SLICE // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], rows):
        for rest in _slices(shape[1:]):
            yield (slice(start, start + rows), *rest)


def _rounded_range(format: Format) -> tuple[float, float]:
    lowest, highest = format.unclamped_range
    return lowest if format.min else 0.0, highest


def _range_of(result: Tensor) -> _Range:
    if not result.dtype.is_block:
        return _Range(*_rounded_range(result.dtype), math.inf)
    format = result.dtype.as_block
    lowest, highest = _rounded_range(format.element)
    lowest = min(lowest, 0.0)  # a small scale takes positive elements as near to 0 as need be
    reach = format.largest_scale
    tolerance = 0.0
    if format.is_asymmetric:  # One block may have both ends, and an offset has a range of its own.
        highest = (highest - lowest) / 2
        lowest = max(-highest, lowest - format.offset.max / reach) if format.offset else -highest
        tolerance = 2.0 ** -max(format.resolution - 1, 3)
    elif format.scale_rule in ("signed", "search"):  # either end may take either sign
        highest = max(highest, -lowest)
        lowest = -highest
    floor = format.element_max * format.scale.min_positive
    if result.tensor_scale is not None:
        floor *= result.tensor_scale.item()
    if format.tile == (None, None):  # one scale only moves the elements' range
        floor = math.inf
    most = af.finfo(arithmetic_format(format)).max  # values saturate there, whatever the scales could give
    return _Range(max(lowest * reach, -most), min(highest * reach, most), floor, tolerance)


@af.fuse
def _finite_magnitudes(x: Tensor) -> Tensor:
    x = x.astype(af.float64)
    return af.where(af.isfinite(x), abs(x), 0.0)


@af.fuse
def _damage_flags(
    x: Tensor,
    result: Tensor,
    negligible: float,
    lowest: float,
    highest: float,
    floor: float,
    tolerance: float,
) -> tuple[Tensor, ...]:
    x = x.astype(af.float64)
    result = result.astype(af.float64)
    is_finite = af.isfinite(x)
    error = abs(result - x)
    is_clamped = ((x < lowest) | (x > highest)) & (error >= tolerance * abs(x))
    is_beyond = is_finite & (is_clamped | ~af.isfinite(result))
    is_altered = ~is_finite & (x != result) & ~(af.isnan(x) & af.isnan(result))
    is_live = is_finite & (abs(x) > negligible)
    is_lost = is_live & (abs(x) < floor) & (2 * error > abs(x))
    # Posits, and tables with no zero, raise a small value to their least where others flush it.
    return is_beyond, is_altered, is_live, is_lost, is_live & (error >= abs(x))
