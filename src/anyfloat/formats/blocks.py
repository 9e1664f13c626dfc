"""Block formats: elements that share a scale, and perhaps an offset or a zero point."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from anyfloat.errors import FormatError
from anyfloat.formats.base import ROUNDING_MODES, Format, known_names, one_of, whole_number
from anyfloat.formats.extents import FLOAT32, FLOAT64, Extent
from anyfloat.formats.floating import FloatFormat, is_narrow
from anyfloat.formats.names import dtype, parsers, split_outside_brackets
from anyfloat.formats.planes import Level, Part, Plane
from anyfloat.process.locks import cached_property

POWER_RULES = ("floor", "ceil", "rceil", "even")
#: llama.cpp's rules, under which elements are found with the scale as it is before it is rounded.
UNROUNDED_RULES = ("absmax", "signed", "minmax")
SCALE_RULES = (*POWER_RULES, "nearest", "search", *UNROUNDED_RULES)
_OWNER = "BlockFormat"


@dataclass(frozen=True, eq=False, repr=False, init=False)
class BlockFormat(Format):
    """Elements that share a scale: value = (element - zero_point) * element_scale * scale + offset.

    `block_size` is a length, a tuple of lengths for tiles over several axes, or None for a whole axis.
    `scale`, `offset` and `zero_point` are the formats of those numbers, of which each block has one. The
    first two may be block formats themselves, whose size then counts blocks. `tensor_scale` is the format of
    one further factor for the whole tensor. `element_scale` is a fixed power of two. `scale_rule` and
    `rounding` are what `astype` uses; see `quantize`. The rule defaults to `"search"` for blocked scales,
    `"floor"` for powers of two (`"rceil"` with an offset or zero point), and `"nearest"` for others.

    >>> import anyfloat as af
    >>> af.BlockFormat("e2m1", 32, "e8m0")
    mxfp4
    >>> af.BlockFormat(af.uint4, 128, af.float16, zero_point=af.uint4)
    block[uint4:128:float16:zero_point=uint4]
    >>> af.BlockFormat("int6", 16, af.BlockFormat(af.int8, 16, af.float16))
    q6_k
    """

    element: Format
    block_size: int | tuple[int | None, ...] | None
    scale: Format
    tensor_scale: Format | None
    element_scale: float
    scale_rule: str
    rounding: str
    offset: Format | None = None
    zero_point: Format | None = None
    is_block = True

    def __new__(
        cls,
        element: Any,
        block_size: int | tuple[int | None, ...] | None,
        scale: Any,
        *,
        offset: Any = None,
        zero_point: Any = None,
        tensor_scale: Any = None,
        element_scale: float = 1.0,
        scale_rule: str | None = None,
        rounding: str = "nearest_even",
    ) -> Self:
        given = block_size if isinstance(block_size, tuple | list) else (block_size,)
        sizes = tuple(None if size is None else whole_number(_OWNER, "block_size", size) for size in given)
        if not sizes or any(size is not None and not 1 <= size < 1 << 62 for size in sizes):
            raise FormatError(
                f"{_OWNER}: block_size must be positive, a tuple of such, or None; got {block_size}"
            )
        scale = _component("scale", scale, blocks=True)
        offset = None if offset is None else _component("offset", offset, blocks=True)
        zero_point = None if zero_point is None else _component("zero_point", zero_point, integers=True)
        rule = _default_rule(scale, offset or zero_point) if scale_rule is None else scale_rule
        return cls._instance(
            _component("element", element, integers=True),
            sizes[0] if len(sizes) == 1 else sizes,
            scale,
            None if tensor_scale is None else _component("tensor_scale", tensor_scale),
            _element_scale(element_scale),
            one_of(_OWNER, "scale_rule", rule, SCALE_RULES),
            one_of(_OWNER, "rounding", rounding, ROUNDING_MODES),
            offset,
            zero_point,
        )

    def replace(self, **changes: Any) -> BlockFormat:
        """The format with some parameters changed."""
        return BlockFormat(**{each.name: getattr(self, each.name) for each in fields(self)} | changes)

    def _check(self) -> None:
        for name in ("element", "scale", "tensor_scale"):
            if (format := getattr(self, name)) and format.max <= 0:
                raise FormatError(f"{_OWNER}: the {name} format {format} has no positive value")
        if self.offset and self.zero_point:
            raise FormatError(f"{_OWNER}: an offset and a zero point do the same job; give only one")
        if self.is_asymmetric and self.element.min == self.element.max:
            raise FormatError(f"{_OWNER}: the element format {self.element} has only one value")
        if self.offset and not self.offset.is_block and self.offset.min >= 0:
            raise FormatError(f"{_OWNER}: an offset needs negative values, and {self.offset} has none")
        blocked = [each.as_block for each in (self.scale, self.offset) if each and each.is_block]
        for each in blocked:
            if len(each.planes) > 2 or each.element_scale != 1 or each.scale.min >= 0:
                raise FormatError(
                    f"{_OWNER}: blocked scales and offsets have an element and one signed, plain scale, as "
                    f"in BlockFormat('uint6', 8, 'float16'); got {each}"
                )
            if len(each.tile) != len(self.tile) or each.tile != blocked[0].tile:
                raise FormatError(
                    f"{_OWNER}: blocked scales and offsets need one block size, with an entry for each axis "
                    f"of {self.block_size}; got {' and '.join(str(each.block_size) for each in blocked)}"
                )
        if any(size is not None and size >= 1 << 62 for size in self.supertile):
            raise FormatError(f"{_OWNER}: a block of blocks would have 2^62 elements or more along an axis")
        self.check_rule(_OWNER, self.scale_rule)

    def check_rule(self, op: str, rule: str) -> None:
        """Refuse a scale rule that this format's parts cannot follow."""
        if rule in UNROUNDED_RULES:
            self._check_unrounded_rule(op, rule)
        if rule in POWER_RULES and rule != "rceil" and self.scale.is_block:
            raise FormatError(f"{op}: the rule {rule!r} is not for blocked scales; use 'search' or 'rceil'")

    def _check_unrounded_rule(self, op: str, rule: str) -> None:
        if rule == "minmax":
            kind = "u"
            planes = ["codes", "scales", "offsets"]
            wanted = "unsigned integers of up to 16 bits, with an offset and a scale"
        else:
            kind = "i"
            planes = ["codes", "scales"]
            wanted = "signed integers of up to 16 bits, with only a scale"
        scale = self.scale
        has_fine_scale = scale.min < 0 and scale.has_zero and scale.precision >= 8 and scale.bits <= 32
        has_integers = self.element.kind == kind and self.element.bits <= 16
        if not (has_fine_scale and has_integers and [plane.name for plane in self.planes] == planes):
            raise FormatError(
                f"{op}: the rule {rule!r} is for {wanted} such as float16, and no tensor scale; "
                "use 'nearest' or 'search'"
            )

    def _describe(self) -> str:
        sizes = "x".join("all" if size is None else str(size) for size in self.tile)
        options = {
            "offset": (self.offset, None),
            "zero_point": (self.zero_point, None),
            "tensor_scale": (self.tensor_scale, None),
            "element_scale": (self.element_scale, 1.0),
            "scale_rule": (self.scale_rule, _default_rule(self.scale, self.offset or self.zero_point)),
            "rounding": (self.rounding, "nearest_even"),
        }
        keywords = [f"{name}={value}" for name, (value, default) in options.items() if value != default]
        return f"block[{':'.join((self.element.name, sizes, self.scale.name, *keywords))}]"

    @property
    def as_block(self) -> BlockFormat:
        return self

    @property
    def bits(self) -> int:
        return self.element.bits

    @cached_property
    def parts(self) -> dict[str, Part]:
        parts = {}
        first = 0
        for name, format, level in (
            ("codes", self.element, Level.ELEMENT),
            ("scales", self.scale, Level.BLOCK),
            ("offsets", self.offset, Level.BLOCK),
            ("zero_points", self.zero_point, Level.BLOCK),
            ("tensor_scale", self.tensor_scale, Level.TENSOR),
        ):
            if format:
                parts[name] = Part(format, level, range(first, first + len(format.planes)))
                first += len(format.planes)
        return parts

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        return tuple(
            Plane(f"{name}_{own.name}" if own.level else name, own.format, Level(part.level + own.level))
            for name, part in self.parts.items()
            for own in part.format.planes
        )

    @property
    def tile(self) -> tuple[int | None, ...]:
        return self.block_size if isinstance(self.block_size, tuple) else (self.block_size,)

    @property
    def supertile(self) -> tuple[int | None, ...]:
        """A superblock's length in elements along each axis. There is none unless scales are blocked."""
        counts = self.scale.tile or (self.offset.tile if self.offset else ())
        return tuple(size and count and size * count for size, count in zip(self.tile, counts, strict=False))

    @property
    def bits_per_value(self) -> float:
        """What a value takes with its share of all planes, where whole axes and the tensor are long."""
        tiles = {Level.ELEMENT: (), Level.BLOCK: self.tile, Level.SUPERBLOCK: self.supertile}
        return sum(
            plane.format.storage_bits / math.prod(size or math.inf for size in tiles[plane.level])
            for plane in self.planes
            if plane.level in tiles
        )

    @property
    def is_asymmetric(self) -> bool:
        """Whether it has an offset or a zero point."""
        return bool(self.offset or self.zero_point)

    @property
    def element_max(self) -> float:
        """What a block's largest magnitude becomes, if its scale is 1."""
        return self.element.full_scale * self.element_scale

    @property
    def negative_weight(self) -> float:
        """What a negative value's magnitude counts for in its block's scale.

        It is above 1 for elements that reach less far below 0 than above it, as those of a table may.
        """
        element = self.element
        return max(element.full_scale / -element.min, 1.0) if element.min < 0 else 1.0

    @cached_property
    def needs_float64(self) -> bool:
        """Whether float64 is its arithmetic type. A table's digits beyond float32 do not call for it."""

        def is_wide(format: Format) -> bool:
            if format.is_integer:
                return format.bits > 16
            is_coarse = format.resolution <= 11 and format.min_positive >= 2.0**-126
            is_rounded = format is self.element and is_coarse and max(format.max, -format.min) <= 2.0**127
            return not (format is FloatFormat(8, 23) or is_narrow(format) or is_rounded)

        return any(map(is_wide, self.components))

    @cached_property
    def _product(self) -> Extent:
        """The extent of (element - zero point) * element_scale * scale, before any rounding."""
        element = self.element.extent
        if self.zero_point:
            lowest = min(element.lowest, self.zero_point.extent.lowest)
            highest = max(element.highest, self.zero_point.extent.highest) + 1
            element = Extent(highest - lowest, lowest, highest)
        shift = int(math.log2(self.element_scale))
        product = element * self.scale.extent
        return Extent(product.precision, product.lowest + shift, product.highest + shift)

    @cached_property
    def is_rounded(self) -> bool:
        """Whether a value is by definition what its arithmetic type gives, step by step.

        Otherwise it is the exact product, which an op in float32 sees rounded once.
        """
        machine = FLOAT64 if self.needs_float64 else FLOAT32
        has_long_scales = self.scale.is_block and not self.scale.extent.is_within(machine)
        has_fractions = self.zero_point and not (self.zero_point.is_integer and self.element.is_integer)
        return bool(self.tensor_scale or self.offset or has_long_scales or has_fractions)

    @cached_property
    def extent(self) -> Extent:
        machine = FLOAT64 if self.needs_float64 else FLOAT32
        if self.is_rounded:
            return machine
        return Extent(
            self._product.precision, self._product.lowest, min(self._product.highest, machine.highest)
        )

    @property
    def precision(self) -> int:
        return self.extent.precision

    @property
    def resolution(self) -> int:
        return self.element.resolution

    @property
    def largest_scale(self) -> float:
        """The largest factor between an element and its value."""
        return self.element_scale * self.scale.max * (self.tensor_scale.max if self.tensor_scale else 1)

    @property
    def max(self) -> float:
        """The largest element times the largest scales, which may be beyond the arithmetic type."""
        return self.element.max * self.largest_scale

    @property
    def min(self) -> float:
        if self.is_asymmetric:
            return -self.max
        return self.element.min * self.largest_scale if self.element.min < 0 else 0.0

    @property
    def min_positive(self) -> float:
        return self.element.min_positive * self.element_scale * self.scale.min_positive

    @property
    def has_zero(self) -> bool:
        return self.element.has_zero or self.scale.has_zero

    @property
    def has_nan(self) -> bool:
        return self.scale.has_nan

    def holds(self, other: Format) -> bool:
        return other is self


def _component(name: str, value: Any, *, integers: bool = False, blocks: bool = False) -> Format:
    if isinstance(value, int | float):
        raise FormatError(
            f"{_OWNER}: {name} is the format in which each one is stored, got the number {value}"
        )
    format = dtype(value)
    if not (format.is_float or (integers and format.is_integer) or (blocks and format.is_block)):
        wanted = "a float or integer" if integers else "a real float or block" if blocks else "a real float"
        raise FormatError(f"{_OWNER}: {name} must be {wanted} format, got {format}")
    return format


def _element_scale(given: Any) -> float:
    value = given.item() if isinstance(given, np.generic) else given
    is_in_range = isinstance(value, int | float) and 2.0**-64 <= value <= 2.0**64
    if not is_in_range or math.frexp(value)[0] != 0.5:
        raise FormatError(f"{_OWNER}: element_scale must be a power of two from 2^-64 to 2^64, got {given!r}")
    return float(value)


def _default_rule(scale: Format, shift: Format | None) -> str:
    if scale.is_block:
        return "search"
    if scale.precision > 1 or scale.codec != "float":
        return "nearest"
    return "rceil" if shift else "floor"


def _block(text: str) -> BlockFormat:
    try:
        element, sizes, scale, *rest = split_outside_brackets(text, ":")
        tile = tuple(None if size == "all" else int(size) for size in sizes.split("x"))
        options: dict[str, Any] = dict(option.split("=", 1) for option in rest)
        options["element_scale"] = float(options.get("element_scale", 1))
        return BlockFormat(element, tile, scale, **options)
    except FormatError:
        raise
    except (TypeError, ValueError):
        raise FormatError(
            f"dtype: cannot read block[{text}]; write block[element:size:scale], then any :keyword=value"
        ) from None


def _parse(name: str) -> Format | None:
    if ruled := re.fullmatch(r"(mx\w+)_(floor|ceil|rceil|even)|(\w+)_(search)", name):
        stem, rule = filter(None, ruled.groups())
        for base, known in known_names.items():
            if known == stem and base.is_block:
                return base.as_block.replace(scale_rule=rule, rounding="nearest_even")
    return _block(block[1]) if (block := re.fullmatch(r"block\[(.+)\]", name)) else None


parsers.append(_parse)
