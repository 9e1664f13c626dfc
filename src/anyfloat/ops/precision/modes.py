"""Elementwise ops under a rounding mode. The cast joins the op's kernel, where it sees the exact result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anyfloat.core.apply import as_operand
from anyfloat.core.formulas import traced_once
from anyfloat.core.interception import Operation
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, Format, arithmetic_format, float32, float64, real_part
from anyfloat.layout import broadcast_shapes
from anyfloat.ops import streams
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision.storing import carrier
from anyfloat.runtime.devices import CPU, Device


def at_least(wide: Format, x: Tensor) -> Tensor:
    """`x` in float32, or in float64 if `wide` is that or `x` needs it. A complex `x` stays complex."""
    part = float64 if float64 in (wide, real_part(arithmetic_format(x.dtype))) else float32
    return astype(x, ComplexFormat(part) if x.dtype.kind == "c" else part, copy=False)


def roomy_carrier(format: Format, device: Device) -> Format:
    """The machine format that leaves a mode something to round, which float32 would not for itself."""
    return float64 if format is float32 and device._holds(float64) else carrier(format)


def in_one_kernel(
    op: Operation, format: Format | None, mode: str, device: Device, *, is_final: bool
) -> Callable[..., Any]:
    """Give an elementwise op or a fused function whose results are rounded to a format, or to their own.

    Unless that `is_final`, they are rounded to odd in a machine format, from which any mode rounds alike.
    """
    wide = format and (roomy_carrier(format, device) if op.approximates else carrier(format))
    target = format
    last_mode = mode
    if format is not None and format is not float64 and not (is_final and format.is_float):
        target = float64 if device._holds(float64) and not format.is_block else carrier(format)
        last_mode = "odd"
    if op.in_mode:
        return op.in_mode(mode, partial(_cast, target, last_mode, ()))

    def call(*given: Any) -> Tensor:
        operands = [as_operand(op.name, each) for each in given]
        if last_mode == "stochastic":
            shape = broadcast_shapes(op.name, [x.shape for x in operands if isinstance(x, Tensor)])
            operands += streams.for_rounding().draw(shape, device)
        kinds: Any = tuple([x._spec.format if isinstance(x, Tensor) else type(x) for x in operands])
        return traced_once(_rounded, kinds, (op.function, wide, target, last_mode), op.name)(*operands)

    return call


def device_of(arguments: Sequence[Any]) -> Device:
    return next((each.device for each in arguments if isinstance(each, Tensor)), CPU)


def _rounded(*given: Any) -> Tensor:
    *operands, function, wide, format, mode = given
    random = []
    if mode == "stochastic":
        random = operands[-2:]
        del operands[-2:]
    tensors = [x for x in operands if not x._expression.python_type]
    inexact = [x for x in tensors if x.dtype.kind in "fc"]
    if wide is float64 and (inexact or function(*operands).dtype.kind in "fc"):
        # A condition stays what it is, and so do integers that meet a float.
        chosen = inexact or [x for x in tensors if x.dtype.kind != "b"] or operands[-1:]
        operands = [at_least(wide, x) if any(x is each for each in chosen) else x for x in operands]
    return _cast(format, mode, random, function(*operands))


def _cast(format: Format | None, mode: str, random: Sequence[Any], x: Tensor) -> Tensor:
    assert isinstance(x, Symbol)
    if x.dtype.kind not in "fc":
        return x
    expressions = [each._expression for each in random]
    return x._trace.symbol(x._trace.in_mode(x._expression, format or x.dtype, mode, expressions))
