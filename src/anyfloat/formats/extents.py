"""Which bits the values of a format can have, so that a kernel knows when a product is exact."""

from __future__ import annotations

from dataclasses import dataclass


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


FLOAT32 = Extent(24, -149, 128)
FLOAT64 = Extent(53, -1074, 1024)
