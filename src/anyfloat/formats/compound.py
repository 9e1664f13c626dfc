"""Formats built from other formats: complex numbers and scaled blocks."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from anyfloat.errors import FormatError
from anyfloat.formats.base import ROUNDING_MODES, Format, IntegerFormat, known_names, one_of, whole_number
from anyfloat.formats.floating import FloatFormat
from anyfloat.formats.names import dtype, parsers

SCALE_RULES = ("floor", "ceil", "rceil", "even", "nearest")
#: llama.cpp's rules, under which elements are found with the scale as it is before it is rounded.
UNROUNDED_RULES = ("absmax", "signed")


def _component(owner: str, name: str, value: Any, *, integers: bool = False) -> Format:
    format = dtype(value)
    if not isinstance(format, (FloatFormat, IntegerFormat) if integers else FloatFormat):
        wanted = "a float or integer" if integers else "a real float"
        raise FormatError(f"{owner}: {name} must be {wanted} format, got {format}")
    return format


@dataclass(frozen=True, eq=False, repr=False, init=False)
class ComplexFormat(Format):
    """A real and an imaginary part in one float format, stored side by side.

    >>> import anyfloat as af
    >>> af.ComplexFormat("float32"), af.ComplexFormat(af.bfloat16)
    (complex64, complex[bfloat16])
    """

    part: FloatFormat

    def __new__(cls, part: Any) -> Self:
        return cls._instance(_component("ComplexFormat", "part", part))

    def _check(self) -> None:
        if not (self.part.signed and self.part.has_zero):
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


@dataclass(frozen=True, eq=False, repr=False, init=False)
class BlockFormat(Format):
    """Elements that share a scale: value = element * element_scale * scale, times the tensor's scale if any.

    `block_size` is a length, a tuple of lengths for tiles over several axes, or None for a whole axis.
    `tensor_scale` is the format of one further scale for the whole tensor. `element_scale` is a fixed power
    of two. `scale_rule` and `rounding` are what `astype` uses; see `quantize`. The rule defaults to
    `"floor"` for scales that are powers of two, and to `"nearest"` for others.

    >>> import anyfloat as af
    >>> af.BlockFormat("e2m1", 32, "e8m0")
    mxfp4
    >>> af.BlockFormat(af.int8, (64, 64), af.float32)
    block[int8:64x64:float32]
    """

    element: FloatFormat | IntegerFormat
    block_size: int | tuple[int | None, ...] | None
    scale: FloatFormat
    tensor_scale: FloatFormat | None
    element_scale: float
    scale_rule: str
    rounding: str

    def __new__(
        cls,
        element: Any,
        block_size: int | tuple[int | None, ...] | None,
        scale: Any,
        *,
        tensor_scale: Any = None,
        element_scale: float = 1.0,
        scale_rule: str | None = None,
        rounding: str = "nearest_even",
    ) -> Self:
        owner = "BlockFormat"
        given = block_size if isinstance(block_size, tuple | list) else (block_size,)
        sizes = tuple(None if size is None else whole_number(owner, "block_size", size) for size in given)
        if not sizes or any(size is not None and not 1 <= size < 1 << 62 for size in sizes):
            raise FormatError(
                f"{owner}: block_size must be positive, a tuple of such, or None; got {block_size}"
            )
        is_power = isinstance(element_scale, int | float) and 2.0**-64 <= element_scale <= 2.0**64
        if not is_power or math.frexp(element_scale)[0] != 0.5:
            raise FormatError(f"{owner}: element_scale must be a power of two near 1, got {element_scale!r}")
        scale = _component(owner, "scale", scale)
        return cls._instance(
            _component(owner, "element", element, integers=True),
            sizes[0] if len(sizes) == 1 else sizes,
            scale,
            None if tensor_scale is None else _component(owner, "tensor_scale", tensor_scale),
            float(element_scale),
            one_of(
                owner,
                "scale_rule",
                _default_rule(scale) if scale_rule is None else scale_rule,
                SCALE_RULES + UNROUNDED_RULES,
            ),
            one_of(owner, "rounding", rounding, ROUNDING_MODES),
        )

    def _check(self) -> None:
        if self.element.max <= 0:
            raise FormatError(f"BlockFormat: the element format {self.element} has no positive value")
        self.check_rule("BlockFormat", self.scale_rule)

    def check_rule(self, op: str, rule: str) -> None:
        scale = self.scale
        has_fine_scale = scale.signed and scale.has_zero and scale.mantissa_bits >= 7 and scale.bits <= 32
        has_integers = self.element.kind == "i" and self.element.bits <= 16
        if rule in UNROUNDED_RULES and (self.tensor_scale or not has_fine_scale or not has_integers):
            raise FormatError(
                f"{op}: the rule {rule!r} is for signed integers of up to 16 bits, with a scale such as "
                "float16 and no tensor scale; use 'nearest'"
            )

    def _describe(self) -> str:
        fields = [
            self.element,
            "x".join("all" if size is None else str(size) for size in self.tile),
            self.scale,
        ]
        options = {
            "tensor_scale": (self.tensor_scale, None),
            "element_scale": (self.element_scale, 1.0),
            "scale_rule": (self.scale_rule, _default_rule(self.scale)),
            "rounding": (self.rounding, "nearest_even"),
        }
        fields += [f"{name}={value}" for name, (value, default) in options.items() if value != default]
        return f"block[{':'.join(map(str, fields))}]"

    @property
    def bits(self) -> int:
        return self.element.bits

    @property
    def tile(self) -> tuple[int | None, ...]:
        """The block's length along each axis that it spans."""
        return self.block_size if isinstance(self.block_size, tuple) else (self.block_size,)

    @property
    def element_max(self) -> float:
        """The largest value of a block whose scale is 1."""
        return self.element.max * self.element_scale


def _default_rule(scale: FloatFormat) -> str:
    return "nearest" if scale.mantissa_bits else "floor"


def _block(text: str) -> BlockFormat:
    try:
        element, sizes, scale, *rest = text.split(":")
        tile = tuple(None if size == "all" else int(size) for size in sizes.split("x"))
        options: dict[str, Any] = dict(option.split("=") for option in rest)
        options["element_scale"] = float(options.get("element_scale", 1))
        return BlockFormat(element, tile, scale, **options)
    except FormatError:
        raise
    except (TypeError, ValueError):
        raise FormatError(
            f"dtype: cannot read block[{text}]; write block[element:size:scale], then any :keyword=value"
        ) from None


def _parse(name: str) -> Format | None:
    if ruled := re.fullmatch(r"(mx\w+)_(floor|ceil|rceil|even)", name):
        for base, known in known_names.items():
            if known == ruled[1] and isinstance(base, BlockFormat):
                parts = (base.element, base.block_size, base.scale)
                return BlockFormat(*parts, element_scale=base.element_scale, scale_rule=ruled[2])
    if compound := re.fullmatch(r"(complex|block)\[([^\[\]]+)\]", name):
        return ComplexFormat(compound[2]) if compound[1] == "complex" else _block(compound[2])
    return None


parsers.append(_parse)
