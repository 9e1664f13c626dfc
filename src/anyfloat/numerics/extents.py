"""Which bits the values of a format can have, so that a kernel knows when a product is exact."""

from __future__ import annotations

import math
from dataclasses import dataclass

from anyfloat.formats import BlockFormat, FloatFormat, Format, arithmetic_format, real_part


@dataclass(frozen=True)
class Extent:
    """Multiples of 2^lowest that are below 2^highest in size, with at most `precision` significant bits."""

    precision: int
    lowest: int
    highest: int

    def __mul__(self, other: Extent) -> Extent:
        """The extent of exact products. A factor that is a power of two adds no bit."""
        precision = self.precision + other.precision - (min(self.precision, other.precision) == 1)
        return Extent(precision, self.lowest + other.lowest, self.highest + other.highest)

    def is_within(self, other: Extent) -> bool:
        return (
            self.precision <= other.precision
            and self.lowest >= other.lowest
            and self.highest <= other.highest
        )


def extent_of(format: Format) -> Extent:
    """The extent of a format's finite values, or of their parts if they are complex."""
    format = real_part(format)
    if isinstance(format, FloatFormat):
        return Extent(format.precision, format.min_exponent - format.mantissa_bits, format.max_exponent + 1)
    if not isinstance(format, BlockFormat):
        bits = 1 if format.kind == "b" else format.bits
        return Extent(bits, 0, bits)
    machine = extent_of(arithmetic_format(format))
    if format.tensor_scale:
        return machine
    shift = int(math.log2(format.element_scale))
    product = extent_of(format.element) * extent_of(format.scale)
    return Extent(product.precision, product.lowest + shift, min(product.highest + shift, machine.highest))
