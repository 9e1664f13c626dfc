"""Where an op's result goes: a new tensor or `out`, in a plain format or a block format."""

from collections.abc import Sequence
from typing import Any

from anyfloat.core import writes
from anyfloat.core.apply import apply, as_operand
from anyfloat.core.expressions import Leaf, cast
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import OperandError
from anyfloat.formats import Format, arithmetic_format, float64
from anyfloat.ops.quantization import blocks
from anyfloat.runtime.views import dense_spec


def compute(primitive: KernelPrimitive, operands: Sequence[Any], out: Tensor | None) -> Tensor:
    """Run a primitive into a new tensor, or into `out`, which may have any format or be a symbol."""
    if out is None:
        return apply(primitive, operands)
    if writes.write_if_simple(primitive, operands, out):
        return out
    known = [as_operand(primitive.name, operand) for operand in operands]
    if type(out) is Symbol or Symbol in map(type, known):
        return _update_symbol(primitive, known, out)
    writes.check_writable(primitive.name, out)
    if out.dtype.is_block:
        format = plain_format(out.dtype, *(each.dtype for each in known if isinstance(each, Tensor)))
        wide = allocate(dense_spec(format, out.shape, out.device))
        writes.write(primitive, known, (wide,))
        blocks.assign(out, wide)
    else:
        writes.write(primitive, known, (out,))
    return out


def _update_symbol(primitive: KernelPrimitive, operands: Sequence[Any], out: Tensor) -> Tensor:
    """Trace an in-place op, such as `y += x`, on a value inside a fused function."""
    if not isinstance(out, Symbol) or isinstance(out._expression, Leaf) or Symbol not in map(type, operands):
        raise OperandError(
            f"{primitive.name}: a fused function cannot write to a tensor; return the value, and pass out= "
            "to the fused function"
        )
    result = primitive.traced(operands)
    assert isinstance(result, Symbol)
    if result.dtype is not out.dtype:
        result = out._trace.step(cast(out.dtype), (result,))
    out._expression = result._expression
    return out


def plain_format(format: Format, *sources: Format) -> Format:
    """The format that a result is computed into on its way to `format`.

    That is float64 for a block format if one of the formats that it comes from is computed in float64, so
    that the result is rounded once, and is not infinite on the way.
    """
    if not format.is_block:
        return format
    return float64 if float64 in map(arithmetic_format, sources) else arithmetic_format(format)


def compute_as(
    primitive: KernelPrimitive, operands: Sequence[Any], format: Format | None, out: Tensor | None
) -> Tensor:
    """Run an op as `compute` does, where the op was given the `plain_format` of a `dtype=`."""
    if not (format and format.is_block) or (isinstance(out, Tensor) and out.dtype is format):
        return compute(primitive, operands, out)
    if out is not None:
        raise OperandError(f"{primitive.name}: dtype is {format}, so out must be a tensor of that format")
    return blocks.quantize(apply(primitive, operands), format)
