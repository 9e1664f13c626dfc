"""What every format answers. Code above `numerics/` asks these questions, and never for a format's class."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np

from anyfloat.errors import FormatError
from anyfloat.formats.extents import Extent
from anyfloat.formats.planes import Level, Part, Plane
from anyfloat.process.locks import cached_property

if TYPE_CHECKING:
    from anyfloat.formats.blocks import BlockFormat

ROUNDING_MODES = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd", "stochastic")
_WAYS_TO_DEFINE = (
    "Define a format with TableFormat(values), which takes any values, or with FloatFormat, PositFormat, "
    "FixedFormat, BlockFormat or ComplexFormat"
)

_instances: dict[tuple[Any, ...], Any] = {}
#: The names of the built-in formats, filled by the catalogue.
known_names: dict[Format, str] = {}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Format:
    """A number format: an immutable record. Equal parameters give the same object.

    It cannot be subclassed, since kernels are generated from the parameters alone.
    """

    #: The name of the codec, in `numerics/codecs/`, that turns its codes into numbers and back.
    codec: ClassVar[str] = ""
    #: Whether each code stands for one real number that need not be whole.
    is_float: ClassVar[bool] = False
    is_integer: ClassVar[bool] = False
    is_block: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("anyfloat."):
            raise FormatError(
                f"{cls.__name__}: a format cannot be subclassed, since kernels are generated from its "
                f"parameters and would ignore its methods. {_WAYS_TO_DEFINE}"
            )

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        raise FormatError(
            f"{cls.__name__} is what formats have in common, and is none itself. {_WAYS_TO_DEFINE}"
        )

    @classmethod
    def _instance(cls, *parameters: Any) -> Self:
        """The format of these fields. A pickle lacks those that were added after it was made."""
        parameters += tuple(each.default for each in fields(cls)[len(parameters) :])
        assert not any(each is MISSING for each in parameters)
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
        own = list(fields(self))
        while own and getattr(self, own[-1].name) is own[-1].default:
            own.pop()
        return self._instance, tuple(getattr(self, field.name) for field in own)

    def __repr__(self) -> str:
        return self.name

    def _check(self) -> None:
        """Refuse parameters that do not fit together."""

    def _describe(self) -> str:
        """The name of a format that is not built in. Files carry it, so `names.py` must read it."""
        return type(self).__name__

    @property
    def name(self) -> str:
        """A name that `anyfloat.dtype` turns back into this format."""
        return known_names.get(self) or self._describe()

    @property
    def kind(self) -> str:
        """NumPy's letter for the kind: b, i, u, f or c."""
        return "f"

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

    # How it is stored.

    @property
    def bits(self) -> int:
        """The bits of one element's code. For a block format, its scale is not counted."""
        return 8

    @property
    def storage_bits(self) -> int:
        """The bits that one element takes in memory: its own below 8, else the next of 8, 16, 32 and 64."""
        return self.bits if self.bits < 8 else 1 << (self.bits - 1).bit_length()

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        """The buffers of a tensor, in the order in which they are stored. The codes come first."""
        return (Plane("codes", self, Level.ELEMENT),)

    @cached_property
    def parts(self) -> dict[str, Part]:
        """What the planes of a block format make up, by the names of the tensor's attributes."""
        return {}

    @cached_property
    def levels(self) -> int:
        """How many indices a layout needs for its planes: of elements, of blocks and of superblocks."""
        return 1 + max(plane.level for plane in self.planes if plane.level < Level.TENSOR)

    def are_on_bytes(self, offsets: Iterable[int]) -> bool:
        """Whether an offset into each plane after the first is a whole number of bytes."""
        pairs = zip(self.planes[1:], offsets, strict=True)
        return not any(offset * plane.format.storage_bits % 8 for plane, offset in pairs)

    @property
    def code_format(self) -> Format:
        """The format of the codes: a block format's element, and any other format itself."""
        return self.planes[0].format

    @property
    def components(self) -> tuple[Format, ...]:
        """The plain real formats that it is made of."""
        return tuple(plane.format for plane in self.planes)

    @property
    def tile(self) -> tuple[int | None, ...]:
        """A block's length along each axis that it spans."""
        return ()

    @property
    def as_block(self) -> BlockFormat:
        """The format itself, for code that has seen `is_block` and needs the rest of its record."""
        raise FormatError(f"{self} is not a block format")

    # Its values. The answers here are those of bool. A complex format gives the limits of its parts.

    @property
    def max(self) -> float:
        """The largest finite value."""
        return 1

    @property
    def min(self) -> float:
        """The lowest finite value."""
        return 0

    @property
    def full_scale(self) -> float:
        """The value that a block's largest magnitude is scaled to.

        That is the largest one, unless precision tapers off: then it is the last of the most precise ones.
        """
        return self.max

    @property
    def min_positive(self) -> float:
        """The least magnitude above 0."""
        return 1

    @property
    def precision(self) -> int:
        """The most significant bits that a value has."""
        return 1

    @property
    def resolution(self) -> int:
        """The significant bits that tell each value from its neighbours."""
        return self.precision

    @property
    def extent(self) -> Extent:
        """Which bits its finite values can have."""
        return Extent(1, 0, 1)

    @property
    def midpoint_extent(self) -> Extent:
        """The extent of its values and of the numbers at which rounding to nearest changes."""
        own = self.extent
        return Extent(own.precision + 1, own.lowest - 1, own.highest)

    @property
    def has_zero(self) -> bool:
        return True

    @property
    def zero_code(self) -> int:
        """The code that 0 is stored as."""
        return 0

    @property
    def has_negative_zero(self) -> bool:
        return False

    @property
    def has_infinity(self) -> bool:
        return False

    @property
    def _infinities(self) -> set[float]:
        if not self.has_infinity:
            return set()
        return {math.inf, -math.inf} if self.min < 0 else {math.inf}

    @property
    def has_nan(self) -> bool:
        return False

    @property
    def has_signed_nan(self) -> bool:
        """Whether its NaNs have a sign, which decoding keeps."""
        return False

    @property
    def unclamped_range(self) -> tuple[float, float]:
        """The lowest and the highest number that rounding to nearest takes without clamping or overflow."""
        return self.min - 0.5, math.nextafter(self.max + 0.5, 0)

    def value_of(self, code: int) -> float:
        """The number that a code stands for."""
        return int(code != 0)

    def nearest(self, number: float) -> float:
        """The value nearest to a Python number that lies from `min` to `max`, with ties to the even code."""
        return round(number)

    def holds(self, other: Format) -> bool:
        """Whether every value of the real format `other` is one of this, its infinities and NaN included."""
        return other is self or (other.extent.lowest >= 0 and self._spans(other))

    def _spans(self, other: Format) -> bool:
        """Whether its range covers another format's, and it has that format's infinities and NaN."""
        return (
            self.min <= other.min
            and other.max <= self.max
            and self._infinities >= other._infinities
            and self.has_nan >= other.has_nan
        )


def whole_number(owner: str, name: str, value: Any) -> int:
    if not isinstance(value, bool):
        with suppress(TypeError):
            return operator.index(value)
    raise FormatError(f"{owner}: {name} must be an integer, got {value!r}")


def one_of(owner: str, name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if not isinstance(value, type(choices[0])) or value not in choices:
        raise FormatError(f"{owner}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


@dataclass(frozen=True, eq=False, repr=False, init=False)
class BoolFormat(Format):
    """True or false, in a byte."""

    codec = "bool"

    def __new__(cls) -> Self:
        return cls._instance()

    @property
    def kind(self) -> str:
        return "b"


@dataclass(frozen=True, eq=False, repr=False, init=False)
class IntegerFormat(Format):
    """Two's complement or unsigned integers of 1 to 64 bits."""

    width: int
    signed: bool
    codec = "integer"
    is_integer = True

    def __new__(cls, width: int, *, signed: bool = True) -> Self:
        return cls._instance(width, signed)

    def _check(self) -> None:
        if not 1 <= self.width <= 64:
            raise FormatError(f"an integer format has 1 to 64 bits, not {self.width}")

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

    @property
    def precision(self) -> int:
        return self.width - self.signed or 1

    @property
    def extent(self) -> Extent:
        return Extent(self.width, 0, self.width)

    def value_of(self, code: int) -> int:
        return (code - self.min) % (1 << self.width) + self.min
