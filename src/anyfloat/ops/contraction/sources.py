"""The operands of a contraction as its steps take them: with distinct labels, a function and a `compute=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.elementwise import fused
from anyfloat.core.expressions import Expression, leaves_of, stored_as
from anyfloat.core.symbols import Symbol, Trace
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import (
    ComplexFormat,
    Format,
    arithmetic_format,
    float64,
    int64,
    real_part,
    uint64,
)
from anyfloat.ops import creation
from anyfloat.ops.contraction.notation import Equation, Labels
from anyfloat.ops.contraction.options import Options
from anyfloat.ops.contraction.steps import StepInput
from anyfloat.ops.elementwise.casts import astype, precise_on
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.manipulation.diagonals import diagonal
from anyfloat.ops.manipulation.views import moveaxis
from anyfloat.ops.precision.options import Precision
from anyfloat.runtime.devices import Device


class PreparedOperand(NamedTuple):
    tensor: Tensor
    entry: StepInput
    #: The Python numbers that the operand's function uses.
    numbers: Sequence[Any] = ()
    #: The block format that it was given in. A diagonal is a plain copy, and must count as a block tensor
    #: still.
    blocks: Format | None = None

    @property
    def format(self) -> Format:
        return self.entry.function.format if self.entry.function else self.tensor.dtype


def _with_distinct_labels(x: Tensor, term: Labels, own: Labels) -> Tensor:
    """The view whose axes have an operand's own labels."""
    labels = list(term)
    for label in own:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = moveaxis(diagonal(x, 0, first, second), -1, first)
            del labels[second]
    return x[tuple(slice(None) if label in own else 0 for label in labels)]


def _has_float64(operands: Sequence[Any]) -> bool:
    return any(
        real_part(arithmetic_format(each.dtype)) is float64 for each in operands if isinstance(each, Tensor)
    )


def _with_function(op: str, source: PreparedOperand, function: Any) -> PreparedOperand:
    """Give an operand its `unary=` function.

    It is applied as the operand is read; or beforehand, and wide, if gradients flow to it.
    """
    x = source.tensor
    if function is None or function is conj:
        return source._replace(entry=source.entry._replace(is_conjugated=function is conj))
    if not callable(function):
        raise OperandError(f"{op}: each of unary must be an elementwise function or None, got {function!r}")
    trace = Trace()
    result = function(trace.symbol(trace.expression(x)))
    value: Expression | None = trace.expression(result) if type(result) is Symbol else None
    used = [trace.operands[each.number] for each in leaves_of((value,))] if value else []
    if not value or used[0] is not x or any(isinstance(each, Tensor) for each in used[1:]):
        raise OperandError(
            f"{op}: a function in unary must depend on its operand, and on no other tensor; make that an "
            "operand"
        )
    return PreparedOperand(x, source.entry._replace(function=value), used[1:])


def sources_of(
    op: str,
    equation: Equation,
    device: Device,
    operands: Sequence[Any],
    terms: Sequence[Labels],
    options: Options,
) -> list[PreparedOperand]:
    functions = [None] * len(operands) if options.functions is None else options.functions
    if not isinstance(functions, list | tuple) or len(functions) != len(operands):
        raise ArgumentError(
            f"{op}: unary must be a list of {len(operands)}: a function or None for each operand"
        )
    sources = []
    for x, term, own, function in zip(operands, equation.inputs, terms, functions, strict=True):
        if isinstance(x, Tensor):
            # A block tensor's diagonal is a copy in float32, which would round what float64 holds.
            is_wide = x.dtype.is_block and len(set(term)) < len(term) and _has_float64(operands)
            tensor = (
                x if term == own else _with_distinct_labels(astype(x, float64) if is_wide else x, term, own)
            )
        else:
            format = {float: float64, complex: ComplexFormat(float64)}.get(
                type(x), uint64 if type(x) is int and x >> 63 > 0 else int64
            )
            tensor = (
                precise_on(device, creation.full((), x, format))
                if format.kind in "fc"
                else creation.full((), x, format, device=device)
            )
        given = getattr(x, "dtype", None)
        source = PreparedOperand(tensor, StepInput(own), (), given if given and given.is_block else None)
        sources.append(source if function is None else _with_function(op, source, function))
    return sources


def with_compute(source: PreparedOperand, precision: Precision, output: Labels) -> PreparedOperand:
    """Give an operand its `compute=`.

    A block format's blocks run along the longest label that is summed, the last of equals.
    """
    x = source.tensor
    entry = source.entry
    has_blocks = precision.has_block_compute
    if entry.function and (has_blocks or tape.record_of(precision.op, x)):
        x = apply(fused((stored_as(entry.function, entry.function.wide),)), (x, *source.numbers))
        entry = entry._replace(function=None)
        source = PreparedOperand(x, entry)
    if not has_blocks:
        if not precision.compute:
            return source
        return source._replace(entry=entry._replace(compute=precision.compute))
    if source.blocks:
        return source
    summed = [(size, label) for label, size in zip(entry.labels, x.shape, strict=True) if label not in output]
    return PreparedOperand(precision.blocked(x, entry.labels.index(max(summed)[1]) if summed else -1), entry)
