"""Complex formats. Pickles find `BlockFormat` here too."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Self

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format
from anyfloat.formats.blocks import BlockFormat
from anyfloat.formats.extents import Extent
from anyfloat.formats.names import dtype, parsers

__all__ = ["BlockFormat", "ComplexFormat"]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class ComplexFormat(Format):
    """A real and an imaginary part in one float format, stored side by side.

    >>> import anyfloat as af
    >>> af.ComplexFormat("float32"), af.ComplexFormat(af.bfloat16)
    (complex64, complex[bfloat16])
    """

    part: Format

    def __new__(cls, part: Any) -> Self:
        return cls._instance(dtype(part))

    def _check(self) -> None:
        if not self.part.is_float:
            raise FormatError(f"ComplexFormat: part must be a real float format, got {self.part}")
        if not can_be_part(self.part):
            raise FormatError(f"ComplexFormat: a part needs a sign and a zero, and {self.part} lacks one")

    def _describe(self) -> str:
        return f"complex[{self.part}]"

    @property
    def kind(self) -> str:
        return "c"

    @property
    def bits(self) -> int:
        return 2 * self.part.bits

    @property
    def storage_bits(self) -> int:
        return 2 * self.part.storage_bits

    @property
    def components(self) -> tuple[Format, ...]:
        return (self.part,)

    @property
    def max(self) -> float:
        return self.part.max

    @property
    def min(self) -> float:
        return self.part.min

    @property
    def min_positive(self) -> float:
        return self.part.min_positive

    @property
    def precision(self) -> int:
        return self.part.precision

    @property
    def extent(self) -> Extent:
        return self.part.extent

    @property
    def zero_code(self) -> int:
        return self.part.zero_code * (1 + (1 << self.part.storage_bits))

    @property
    def has_infinity(self) -> bool:
        return self.part.has_infinity

    @property
    def has_nan(self) -> bool:
        return self.part.has_nan

    def holds(self, other: Format) -> bool:
        return self.part.holds(other)


def can_be_part(format: Format) -> bool:
    """Whether a format has a sign and a zero, as complex numbers and gradients need."""
    return format.min < 0 < format.max and format.has_zero


def _parse(name: str) -> Format | None:
    return ComplexFormat(match[1]) if (match := re.fullmatch(r"complex\[(.+)\]", name)) else None


parsers.append(_parse)
