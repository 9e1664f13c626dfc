"""Block operands whose scales are taken out of a product's sums, and applied once for each span of terms."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.formats import Format, float32
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.matrices import DEPTH, Factor, Matrices
from anyfloat.kernels.cursors import Cursor, spread_pieces

#: The shortest span that pays, and the longest that any kernel takes.
SHORTEST_SPAN = 16
LONGEST_SPAN = 128


def span_of(product: Matrices, factor: Factor) -> int:
    """Give how many terms in a row share all of a block operand's scales, or 0 if that is too few."""
    format = factor.operand.format
    if (
        not (format.is_block and factor.is_as_stored)
        or product.folds
        or product.accumulator.format is not float32
    ):
        return 0
    zero_point = format.as_block.zero_point
    if zero_point and not (zero_point.is_integer and format.code_format.is_integer):
        return 0
    axis = factor.operand.layout[DEPTH].simplified()
    if not axis.block:
        return 0 if axis.scale_stride or axis.has_superblocks else LONGEST_SPAN
    span = min(axis.block & -axis.block, LONGEST_SPAN)
    return span if span >= SHORTEST_SPAN and axis.starts_blocks else 0


def integer_range(format: Format) -> tuple[int, int] | None:
    """Give the ends of what a format's elements, less any zero point, can be, if those are all whole."""
    element = format.code_format
    if element.kind not in "iu" and (
        element.kind != "f" or element.extent.lowest < 0 or element.has_nan or element.has_infinity
    ):
        return None
    zero_point = format.as_block.zero_point if format.is_block else None
    low, high = (zero_point.min, zero_point.max) if zero_point else (0, 0)
    return int(element.min - high), int(element.max - low)


@dataclass(frozen=True)
class Unscaled:
    """Reads a block operand's elements, less any zero point, where a `Reader` would give its values."""

    access: Access
    type: Type

    def load(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
        elements = cursor.elements(index, lanes, count)
        if "zero_points" in self.access.format.parts:
            zero_points = spread_pieces(cursor.shared("zero_points", index, lanes, count), lanes)
            elements = elements.convert(ir.i32) - zero_points.convert(ir.i32)
        return elements.convert(self.type).spread(lanes)


def scales_of(cursor: Cursor, index: Value, lanes: int) -> list[Value]:
    """Give all that the elements of a run are multiplied by, for each of its blocks."""
    element_scale = cursor.access.format.as_block.element_scale
    found = part_of(cursor, "scales", index, lanes)
    return _with_tensor_scale(
        cursor, index, found if element_scale == 1 else [each * element_scale for each in found]
    )


def offsets_of(cursor: Cursor, index: Value, lanes: int) -> list[Value]:
    return _with_tensor_scale(cursor, index, part_of(cursor, "offsets", index, lanes))


def part_of(cursor: Cursor, name: str, index: Value, lanes: int) -> list[Value]:
    return [each.convert(ir.f32) for each in cursor.shared(name, index, lanes, None)]


def _with_tensor_scale(cursor: Cursor, index: Value, values: list[Value]) -> list[Value]:
    if "tensor_scale" not in cursor.access.format.parts:
        return values
    (factor,) = part_of(cursor, "tensor_scale", index, 1)
    return [each * factor for each in values]
