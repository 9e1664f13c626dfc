"""Elementwise steps that keep a reduction in range: exact differences, and scaling by powers of two."""

from collections.abc import Sequence
from functools import partial

from anyfloat import ir
from anyfloat.core.expressions import Expression, Signature
from anyfloat.core.tensor import Tensor
from anyfloat.formats import (
    arithmetic_format,
    float32,
    is_inexact,
    real_part,
)
from anyfloat.numerics import floats
from anyfloat.numerics.elementary.polar import common_exponent
from anyfloat.numerics.number import Number, each_part, parts_of
from anyfloat.numerics.reducers import Extreme
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.define import inner_op
from anyfloat.ops.reduction.multipass import Fold


def difference(x: ir.Value, y: ir.Value, type: ir.Type) -> ir.Value:
    """`x - y` as a float. Integers are subtracted exactly first."""
    if x.type.is_float:
        return x - y
    size = (ir.maximum(x, y) - ir.minimum(x, y)).bitcast(x.type.unsigned).convert(type)
    return ir.select(x < y, -size, size)


def _exact_rule(name: str, operands: Sequence[Expression]) -> Signature:
    return Signature(rules.arithmetic(name, operands).operands, float32, float32)


#: `integer_gap(x, y)` is `x - y` of integers, rounded to float32 once.
integer_gap = inner_op("gap", partial(difference, type=ir.f32), _exact_rule)


def _scaled(sign: int, x: Number, unit: ir.Value) -> Number:
    factor = floats.power_of_two(common_exponent(unit, unit) * sign, unit.type)
    return each_part(lambda part: part * factor, x)


#: `scaled_down(x, unit)` divides a real number, exactly, by the power of two below `unit`.
scaled_down = inner_op("scaled_down", partial(_scaled, -1))
#: `scaled_up(x, unit)` multiplies it, exactly, by that power of two.
scaled_up = inner_op("scaled_up", partial(_scaled, 1))
_larger_part = inner_op(
    "larger_part", lambda x: ir.maximum(abs(parts_of(x)[0]), abs(parts_of(x)[-1])), rules.real_result
)


def unit_of(fold: Fold, x: Tensor) -> Tensor | float:
    """A size in units of which the squares of `x` are in range.

    Only a wide range takes a pass to find one.
    """
    format = real_part(x.dtype)
    if not is_inexact(format):
        return 2.0**32 if format.bits > 32 else 1.0
    if format.is_float and format.max <= 2.0**32 and format.min_positive >= 2.0**-32:
        return 1.0
    return fold(Extreme(real_part(arithmetic_format(format)), largest=True), _larger_part(x))
