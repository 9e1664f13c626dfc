"""Machine types: the only types that the kernel language knows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal

Kind = Literal["bool", "int", "uint", "float"]


@dataclass(frozen=True, eq=False, slots=True)
class Type:
    """A scalar, or a vector of `lanes` scalars. `machine_type` interns types, so they compare by identity."""

    kind: Kind
    bits: int
    lanes: int

    def __repr__(self) -> str:
        name = "bool" if self.kind == "bool" else f"{self.kind[0]}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    def vector(self, lanes: int) -> Type:
        return machine_type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return machine_type(self.kind, self.bits, 1)

    @property
    def signed(self) -> Type:
        """The signed integer type of the same width and lanes."""
        return machine_type("int", self.bits, self.lanes)

    @property
    def unsigned(self) -> Type:
        """The unsigned integer type of the same width and lanes."""
        return machine_type("uint", self.bits, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def mantissa_bits(self) -> int:
        """A float's stored significand bits."""
        return 23 if self.bits == 32 else 52

    @property
    def bias(self) -> int:
        """A float's exponent bias."""
        return 127 if self.bits == 32 else 1023


_types: dict[tuple[Kind, int, int], Type] = {}


@cache
def machine_type(kind: Kind, bits: int, lanes: int, /) -> Type:
    # `cache` alone would give two threads that miss at once a type each.
    return _types.setdefault((kind, bits, lanes), Type(kind, bits, lanes))


boolean = machine_type("bool", 1, 1)
i8, i16, i32, i64 = (machine_type("int", bits, 1) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (machine_type("uint", bits, 1) for bits in (8, 16, 32, 64))
f32, f64 = (machine_type("float", bits, 1) for bits in (32, 64))
