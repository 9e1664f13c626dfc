"""A block tensor's values, from its decoded parts."""

from collections.abc import Mapping

from anyfloat import ir
from anyfloat.formats import BlockFormat, FloatFormat
from anyfloat.ir import Type, Value
from anyfloat.numerics.machine import arithmetic_type, format_of


def block_value(format: BlockFormat, parts: Mapping[str, Value], type: Type) -> Value:
    """The value that some parts stand for, by their names in `format.parts`. Those left out change nothing.

    A format that `is_rounded` is computed in its arithmetic type whatever `type` is, so that every op sees
    the same value.
    """
    inner = arithmetic_type(format).element if format.is_rounded else type
    value = parts["codes"]
    if "zero_points" in parts:
        common = ir.i32 if value.type.scalar is parts["zero_points"].type.scalar is ir.i32 else inner
        value = value.convert(common) - parts["zero_points"].convert(common)
    if format.element.codec == "table" and value.type.scalar is ir.f64 and not format.is_rounded:
        inner = ir.f64  # its values have more digits than float32
    value, factor = _factors(format, value.convert(inner), parts["scales"].convert(inner))
    if "offsets" not in parts:
        value = value * factor
    elif _is_product_exact(format, format_of(inner)):
        value = ir.multiply_add(value, factor, parts["offsets"].convert(inner))
    else:
        value = value * factor + parts["offsets"].convert(inner)
    if "tensor_scale" in parts:
        value = value * parts["tensor_scale"].convert(inner)
    return value.convert(type)


def _is_product_exact(format: BlockFormat, machine: FloatFormat) -> bool:
    return format.element_scale == 1 and (format.element.extent * format.scale.extent).is_within(
        machine.extent
    )


def _factors(format: BlockFormat, element: Value, scale: Value) -> tuple[Value, Value]:
    """Two numbers whose product is element * element_scale * scale, and which do not overflow before it."""
    machine = format_of(scale.type)
    smallest = format.element_scale * 2.0**format.scale.extent.lowest
    if format.element_scale < 1 and smallest >= machine.min_positive:
        return element, scale * format.element_scale  # exact, and done once for the block
    if format.element.max * format.element_scale > machine.max:
        is_small = abs(scale) < 1  # Then it can take the element scale. Else that comes last.
        value = element * ir.select(is_small, scale * format.element_scale, scale)
        return value, ir.select(is_small, scale.like(1), format.element_scale)
    return (element if format.element_scale == 1 else element * format.element_scale), scale
