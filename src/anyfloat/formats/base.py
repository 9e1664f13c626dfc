"""What all formats share, and the exact ones: bool and the integers."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass, fields
from typing import Any, Self, cast

import numpy as np

from anyfloat.errors import FormatError

ROUNDING_MODES = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd", "stochastic")

_instances: dict[tuple[Any, ...], Any] = {}
#: The names of the built-in formats, filled by the catalogue.
known_names: dict[Format, str] = {}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Format:
    """A number format: an immutable record. Equal parameters give the same object."""

    @classmethod
    def _instance(cls, *parameters: Any) -> Self:
        known: Self | None = _instances.get((cls, *parameters))
        if known is None:
            made = object.__new__(cls)
            for field, value in zip(fields(cls), parameters, strict=True):
                object.__setattr__(made, field.name, value)
            made._check()
            return cast(Self, _instances.setdefault((cls, *parameters), made))
        return known

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        """The work is done in `__new__`, which may give an object that exists."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self._instance, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """A name that `anyfloat.dtype` turns back into this format."""
        return known_names.get(self) or self._describe()

    @property
    def kind(self) -> str:
        """NumPy's letter for the kind: b, i, u, f or c."""
        return "f"

    @property
    def bits(self) -> int:
        """The bits of one element's code. For a block format, its scale is not counted."""
        return 8

    @property
    def storage_bits(self) -> int:
        """The bits that one element takes in memory: its own below 8, else the next of 8, 16, 32 and 64."""
        return self.bits if self.bits < 8 else 1 << (self.bits - 1).bit_length()

    @property
    def __numpy_dtype__(self) -> np.dtype[Any]:
        """The NumPy dtype, so that NumPy 2.4 and later take one of their own formats as a dtype."""
        if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", self.name):
            raise AttributeError(f"NumPy has no {self.name}")
        return np.dtype(self.name)

    @property
    def type(self) -> Any:
        """The scalar type of that NumPy dtype, as in `x.dtype.type(0.5)`. Other formats have none."""
        return self.__numpy_dtype__.type

    @property
    def char(self) -> str:
        """The letter of that NumPy dtype, by which SciPy chooses its routines. Other formats have none."""
        return self.__numpy_dtype__.char

    def _check(self) -> None:
        """Refuse parameters that do not fit together."""

    def _describe(self) -> str:
        return type(self).__name__


class BoolFormat(Format):
    """True or false, in a byte."""

    def __new__(cls) -> Self:
        return cls._instance()

    @property
    def kind(self) -> str:
        return "b"


@dataclass(frozen=True, eq=False, repr=False, init=False)
class IntegerFormat(Format):
    """Two's complement or unsigned integers of 1 to 8, 16, 32 or 64 bits."""

    width: int
    signed: bool

    def __new__(cls, width: int, *, signed: bool = True) -> Self:
        return cls._instance(width, signed)

    def _check(self) -> None:
        if not (1 <= self.width <= 8 or self.width in (16, 32, 64)):
            raise FormatError(f"an integer format has 1 to 8, 16, 32 or 64 bits, not {self.width}")

    def _describe(self) -> str:
        return f"{'' if self.signed else 'u'}int{self.width}"

    @property
    def kind(self) -> str:
        return "i" if self.signed else "u"

    @property
    def bits(self) -> int:
        return self.width

    @property
    def min(self) -> int:
        return -(1 << (self.width - 1)) if self.signed else 0

    @property
    def max(self) -> int:
        return (1 << (self.width - self.signed)) - 1


def whole_number(owner: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise FormatError(f"{owner}: {name} must be an integer, got {value!r}")
    return operator.index(value)


def one_of(owner: str, name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if not isinstance(value, type(choices[0])) or value not in choices:
        raise FormatError(f"{owner}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value
