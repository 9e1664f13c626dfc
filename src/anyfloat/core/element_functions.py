"""Expressions as the function that a kernel applies to each element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from anyfloat import ir
from anyfloat.core.expressions import (
    RELOAD,
    Application,
    Cast,
    Expression,
    Leaf,
    Parameter,
    ScalarOp,
    in_order,
)
from anyfloat.errors import ArgumentError
from anyfloat.formats import Format, float32, float64, real_part
from anyfloat.formats.catalogue import float16
from anyfloat.kernels.problems import scalar_parameter
from anyfloat.numerics import exact
from anyfloat.numerics.codecs import hardware, posits
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.encoding import Codes, encode, round_to
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, as_type, each_part, from_parts, parts_of
from anyfloat.runtime.plans import Converter

Values = dict[Expression, Number]
#: The time to compile a kernel grows faster than its length, and is about a minute here.
MAX_COST = 20_000


class ElementFunction:
    """Some outputs as a function of `leaves`. To be encoded, each output must be a cast.

    The values of `known` steps arrive as further inputs.
    """

    def __init__(
        self,
        outputs: tuple[Expression, ...],
        leaves: tuple[Leaf, ...],
        first_scalar: int = 0,
        known: tuple[Application, ...] = (),
    ) -> None:
        self.outputs = outputs
        self._first_scalar = first_scalar
        ordered = in_order(outputs, known)[len(known) :]
        self._steps = [each for each in ordered if isinstance(each, Application)]
        self._inputs = [each for each in (*leaves, *known) if not each.python_type]
        groups = {each.number: list[Parameter]() for each in leaves if each.python_type}
        for each in ordered:
            if isinstance(each, Parameter):
                groups[each.leaf.number].append(each)
        self._parameters = [each for group in groups.values() for each in group]
        self.scalar_parts = sum(arithmetic_type(each.wide).parts for each in self._parameters)
        #: One for each Python number among the leaves.
        self.converters = [_joined([each.convert for each in group]) for group in groups.values()]
        scalar_ops = [each.scalar_op for each in self._steps if isinstance(each.scalar_op, ScalarOp)]
        scalar_ops = [each for each in scalar_ops if each is not RELOAD]
        self.name = "_".join(dict.fromkeys(each.name for each in scalar_ops)) or "astype"
        self.only_rounds = not scalar_ops
        self.is_exact = any(each.is_exact for each in scalar_ops)
        self.cost = sum(each.scalar_op.cost * arithmetic_type(each.wide).parts ** 2 for each in self._steps)
        if self.cost > MAX_COST:
            raise ArgumentError(
                f"fuse: a kernel has at most {MAX_COST:,} arithmetic steps, with about 30 for a function "
                f"such as sin, and this would have {self.cost:,}. Fuse a part of it, and call that in a loop"
            )
        self.input_types = tuple(arithmetic_type(self._decoded_format(each)) for each in self._inputs)

    @property
    def exact_format(self) -> Format | None:
        result = self.outputs[0]
        while isinstance(result, Application) and result.exact_in is result.operands[0].wide is result.wide:
            result = result.operands[0]  # a cast that changes nothing
        return result.exact_in

    @property
    def gives_complex(self) -> bool:
        return self.outputs[0].format.kind == "c"

    @property
    def is_one_cast(self) -> bool:
        (step, *others) = self._steps
        return not others and isinstance(step.scalar_op, Cast) and step.scalar_op.mode is None

    def _decoded_format(self, source: Expression) -> Format:
        """Element times scale is exact in float64, so a block tensor is decoded there if a step would be."""
        if source.format.is_block:
            for each in self._steps:
                for operand, wide in zip(each.operands, each.signature.operands, strict=True):
                    if operand is source and real_part(wide) is float64:
                        return float64
        return source.wide

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        values = self._values(inputs, self.outputs)
        return [values[output] for output in self.outputs]

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        values = self._values(inputs, ())
        return [_encoded(output, values) for output in self.outputs]

    def _values(self, inputs: Sequence[Number], wanted: Sequence[Expression]) -> Values:
        """Evaluate the `wanted` steps and all operands, but no cast that is only encoded."""
        needed = {
            operand for each in self._steps if each.scalar_op is not RELOAD for operand in each.operands
        }
        needed.update(wanted)
        values: Values = dict(zip(self._inputs, inputs, strict=True))
        lanes = max((parts_of(x)[0].lanes for x in inputs), default=1)
        part = self._first_scalar
        for parameter in self._parameters:
            type = arithmetic_type(parameter.wide)
            values[parameter] = each_part(lambda value: value.spread(lanes), scalar_parameter(part, type))
            part += type.parts
        for each in self._steps:
            if each not in needed:
                continue
            if each.scalar_op is RELOAD:
                codes = _encoded(each.operands[0], values)
                values[each] = from_parts([decode(real_part(each.format), code) for code in codes])
            elif (
                isinstance(each.scalar_op, Cast)
                and (done := _in_one_instruction(each, each.scalar_op, values)) is not None
            ):
                values[each] = done
            elif isinstance(each.scalar_op, Cast):
                values[each] = round_to(each.scalar_op.format, *_to_round(each, each.scalar_op, values))
            else:
                with ir.exactly(each.scalar_op.is_exact):
                    result = each.scalar_op.evaluate(*_arguments(each, values))
                values[each] = as_type(result, arithmetic_type(each.wide))
        return values


element_function = lru_cache(maxsize=1 << 12)(ElementFunction)


def _joined(converters: list[Converter]) -> Converter:
    def convert(number: Any) -> tuple[Any, ...]:
        return tuple(field for each in converters for field in each(number))

    return converters[0] if len(converters) == 1 else convert


def _encoded(output: Expression, values: Values) -> Codes:
    assert isinstance(output, Application) and isinstance(output.scalar_op, Cast)
    x, rounding = _to_round(output, output.scalar_op, values)
    if (done := _in_one_instruction(output, output.scalar_op, values)) is not None:
        x = done
    elif _converts_nan(output.operands[0], output.scalar_op.format):
        x = each_part(lambda part: ir.select(ir.is_nan(part), math.nan, part), x)
    return encode(output.scalar_op.format, x, rounding)


def _converts_nan(source: Expression, format: Format) -> bool:
    """Whether a plain cast would keep bits of a NaN that depend on the machine.

    Other formats store one NaN.
    """
    is_loaded = isinstance(source, Leaf) or (isinstance(source, Application) and source.scalar_op is RELOAD)
    is_changed = is_loaded and source.format.kind in "fc" and source.format is not format
    return is_changed and real_part(format) in (float16, float32, float64)


def _arguments(node: Application, values: Values) -> list[Number]:
    pairs = zip(node.operands, node.signature.operands, strict=True)
    return [as_type(values[operand], arithmetic_type(wide)) for operand, wide in pairs]


def _in_one_instruction(node: Application, cast: Cast, values: Values) -> Number | None:
    """An op on values of the `compute=` format together with its rounding, where the target has that."""
    source = node.operands[0]
    if not (
        cast.passing
        and cast.mode is None
        and isinstance(source, Application)
        and all(each.exact_in is cast.format for each in source.operands)
    ):
        return None
    return hardware.computed(
        source.scalar_op.name, cast.format, [parts_of(each)[0] for each in _arguments(source, values)]
    )


def _to_round(node: Application, cast: Cast, values: Values) -> tuple[Number, Rounding]:
    """What a cast rounds, and how. It sees to it that `+ - * / sqrt` and `fma` are rounded only once."""
    x, *random = _arguments(node, values)
    rounding = cast.rounding(*random)
    source = node.operands[0]
    format = cast.format
    if not (
        format.is_float
        and source.wide.is_float
        and isinstance(source, Application)
        and isinstance(op := source.scalar_op, ScalarOp)
        and op is not RELOAD
    ):
        return x, rounding
    operands = [parts_of(each)[0] for each in _arguments(source, values)]
    is_in_format = all(operand.exact_in is format for operand in source.operands)
    if op.exact and (cast.mode or _needs_exact_result(op, format, source.wide, is_in_format=is_in_format)):
        with ir.exactly():
            return exact.for_encoding(format, op.exact(*operands), rounding)
    if op.exact and is_in_format and ir.target().is_exact and exact.rounds_twice(format, source.wide):
        return op.evaluate(*(each.convert(ir.f64) for each in operands)), rounding
    if op.overflows and format.codec == "posit":
        is_within_range = op.exact and is_in_format and format.max**2 < source.wide.max / 4
        return (x if is_within_range else posits.within_range(parts_of(x)[0], operands)), rounding
    return x, rounding


def _needs_exact_result(op: ScalarOp, format: Format, wide: Format, *, is_in_format: bool) -> bool:
    """Whether float64 would not do for rounding to nearest. No number of bits does for a multiply-add."""
    if op.exact is exact.multiply_add:
        return format is not wide or not (ir.target().has("fma") and ir.target().is_exact)
    is_long = exact.rounds_twice(format, wide) and exact.rounds_twice(format, float64)
    return is_long and is_in_format and ir.target().is_exact
