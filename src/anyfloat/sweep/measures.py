"""What a format did to some values: their error, and how many left its range."""

from __future__ import annotations

import decimal
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from anyfloat.core.formulas import traced_once
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, Format, float64, int64, real_part
from anyfloat.numerics.codecs.scaling import largest_value
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, isinf, isnan, where
from anyfloat.runtime.devices import CPU
from anyfloat.transforms.fuse import fuse

#: Three counts share one integer, with this many bits each, so that one kernel and one sum give them all.
_COUNT_BITS = 21
#: Values are counted in slices of at most this many, so that no count passes its bits.
_SLICE = 1 << 20


@dataclass(frozen=True)
class Distance:
    """The squared 2-norms of a difference and of its reference.

    As fractions they neither overflow nor vanish, and add up over tensors.
    """

    difference: Fraction = Fraction(0)
    reference: Fraction = Fraction(0)
    #: This is true if every infinity and NaN on either side has its equal on the other.
    is_finite: bool = True

    def __add__(self, other: Distance) -> Distance:
        return Distance(
            self.difference + other.difference,
            self.reference + other.reference,
            self.is_finite and other.is_finite,
        )

    @property
    def error(self) -> float:
        if not self.is_finite or (self.difference and not self.reference):
            return math.inf
        if not self.difference:
            return 0.0
        square = self.difference / self.reference
        context = decimal.Context(prec=30)
        return float(context.sqrt(context.divide(square.numerator, square.denominator)))


@dataclass(frozen=True)
class Losses:
    overflow: int = 0
    clipped: int = 0
    underflow: int = 0

    def __add__(self, other: Losses) -> Losses:
        return Losses(
            self.overflow + other.overflow, self.clipped + other.clipped, self.underflow + other.underflow
        )


def widened(x: Tensor) -> Tensor:
    """A flat float64 copy on the host, in which a complex number is two. These need no kernel per format."""
    x = x.detach().to_device(CPU)
    if x.dtype.kind == "c":
        return astype(x, "complex128").reshape(-1).view(float64)
    return astype(x, float64).reshape(-1)


def distance(reference: Tensor, result: Tensor) -> Distance:
    """Compare two `widened` tensors. Elements where both have NaN, or the same infinity, are left out."""
    if not reference.size:
        return Distance()
    reference_norm = _squared_norm(_finite_magnitudes(reference))
    assert reference_norm is not None
    # A difference of two values near float64's largest would overflow, and half of it cannot.
    factor = 0.5 if reference_norm > 1 else 1.0
    difference_norm = _squared_norm(_differences(reference, result, factor))
    if difference_norm is None:
        return Distance(Fraction(0), reference_norm, is_finite=False)
    return Distance(difference_norm / Fraction(factor) ** 2, reference_norm)


@fuse
def _finite_magnitudes(x: Tensor) -> Tensor:
    return where(isfinite(x), abs(x), 0.0)


@fuse
def _differences(reference: Tensor, result: Tensor, factor: float) -> Tensor:
    return where(_agree(reference, result), 0.0, abs(result * factor - reference * factor))


def _agree(wanted: Tensor, got: Tensor) -> Tensor:
    return (wanted == got) | (isnan(wanted) & isnan(got))


@fuse
def _squares(x: Tensor, largest: float) -> Tensor:
    share = x / largest
    return share * share


def _squared_norm(magnitudes: Tensor) -> Fraction | None:
    largest = magnitudes.max().item()
    if not math.isfinite(largest):
        return None
    return Fraction(largest) ** 2 * Fraction(_squares(magnitudes, largest or 1.0).sum().item())


def losses(wanted: Tensor, got: Tensor, format: Format | None = None) -> Losses:
    """Count the values that should be `wanted`, and that a format could not hold.

    `format` is the one that `got` was stored in, if it has been widened since.
    """
    return losses_and_infinities(wanted, got, format)[0]


def losses_and_infinities(wanted: Tensor, got: Tensor, format: Format | None = None) -> tuple[Losses, int]:
    """Give `losses`, and for a plain format how many values were infinite before they were rounded."""
    format = real_part(format or got.dtype)
    wanted = wanted.detach().to_device(CPU)
    got = got.detach().to_device(CPU)
    parts = [(wanted.real, got.real), (wanted.imag, got.imag)] if got.dtype.kind == "c" else [(wanted, got)]
    is_block = got.dtype.is_block
    counts = [0, 0, 0]
    for exact, stored in (pair for part in parts for pair in _slices(*part)):
        tensors = (exact, stored, stored.codes, *_end_values(stored)) if is_block else (exact, stored)
        limits = _limits_of(stored.dtype if is_block else format)
        kinds = (*(each.dtype for each in tensors), *(float for _ in limits))
        flags = traced_once(_block_loss_flags if is_block else _loss_flags, kinds)(*tensors, *limits)
        packed = flags.sum().item()
        for number in range(3):
            counts[number] += packed >> (number * _COUNT_BITS) & ((1 << _COUNT_BITS) - 1)
    overflow, underflow, third = counts
    return Losses(overflow, third if is_block else 0, underflow), 0 if is_block else third


def _end_values(x: Tensor) -> list[Tensor]:
    """What the lowest and the highest element would stand for in each place, where a shift hides that."""
    if not x.dtype.as_block.is_asymmetric:
        return [x, x]
    ends = [x.copy(), x.copy()]
    for each, element in zip(ends, (x.dtype.code_format.min, x.dtype.code_format.max), strict=True):
        each.codes[...] = element
    return ends


def _slices(wanted: Tensor, got: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    if got.size <= _SLICE:
        yield wanted, got
    elif rows := _SLICE * len(got) // got.size:
        for start in range(0, len(got), rows):
            yield wanted[start : start + rows], got[start : start + rows]
    else:
        for row in range(len(got)):
            yield from _slices(wanted[row], got[row])


@cache
def _limits_of(format: Format) -> tuple[float, ...]:
    if format.is_block:
        limits = (
            format.as_block.largest_scale,
            _saturation_limit(format.as_block),
            *_range_of(format.code_format),
        )
        return tuple(map(float, limits))
    return tuple(map(float, _range_of(format)))


def _packed(*flags: Tensor) -> Tensor:
    first, second, third = (astype(each, int64) for each in flags)
    return first | (second << _COUNT_BITS) | (third << 2 * _COUNT_BITS)


def _range_of(format: Format) -> tuple[float, float, float, float]:
    """The lowest and highest value, and the last numbers that reach them by rounding and not by clamping."""
    return format.min, format.max, *format.unclamped_range


def _saturation_limit(format: BlockFormat) -> float:
    """Return the magnitude above which quantizing saturates, since the rounded value would be infinite."""
    largest = largest_value(format)
    if format.scale.precision > 1 or format.is_rounded:
        return largest
    # With scales that are powers of two, the midpoint below the next power of two already rounds up to it.
    midpoint = 1 - 2.0 ** -(format.resolution + 1)
    return math.ldexp(math.nextafter(midpoint, 0), math.frexp(largest)[1])


def _became_nonfinite(wanted: Tensor, got: Tensor) -> Tensor:
    """Where a number became NaN, or a finite one infinite."""
    return ~isfinite(got) & ~_agree(wanted, got) & ~isnan(wanted)


def _loss_flags(
    wanted: Tensor, got: Tensor, lowest: float, highest: float, below: float, above: float
) -> Tensor:
    """Flag the values that overflowed, that fell to zero, and that were infinite already."""
    wanted = astype(wanted, float64)
    got = astype(got, float64)
    is_clamped = ((got == highest) & (wanted > above)) | ((got == lowest) & (wanted < below))
    has_overflowed = is_clamped | _became_nonfinite(wanted, got)
    return _packed(has_overflowed, (got == 0) & (abs(wanted) > 0), isinf(wanted) & isinf(got))


def _block_loss_flags(
    wanted: Tensor,
    got: Tensor,
    codes: Tensor,
    at_lowest: Tensor,
    at_highest: Tensor,
    largest_scale: float,
    saturation_limit: float,
    lowest: float,
    highest: float,
    below: float,
    above: float,
) -> Tensor:
    """Flag the elements that overflowed, fell to zero or were clipped.

    An element that is clamped has overflowed if no scale could have held it, and is else clipped.
    """
    wanted = astype(wanted, float64)
    got = astype(got, float64)
    codes = astype(codes, float64)
    if at_lowest.dtype.as_block.is_asymmetric:
        start, stop = astype(at_lowest, float64), astype(at_highest, float64)
        unrounded = lowest + (wanted - start) / (stop - start) * (highest - lowest)
        is_beyond = abs(wanted) > above * largest_scale
    else:
        unrounded = wanted / (got / codes)
        is_beyond = (wanted > above * largest_scale) | (wanted < below * largest_scale)
    is_clamped = ((codes == highest) & (unrounded > above)) | ((codes == lowest) & (unrounded < below))
    is_saturated = isfinite(wanted) & (abs(wanted) > saturation_limit)
    has_overflowed = (is_clamped & is_beyond) | is_saturated
    is_zero = (got == 0) & (abs(wanted) > 0) & ~is_saturated
    return _packed(has_overflowed | _became_nonfinite(wanted, got), is_zero, is_clamped & ~has_overflowed)
