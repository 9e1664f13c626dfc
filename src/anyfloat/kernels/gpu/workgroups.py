"""What all GPU kernels share: the size of a workgroup, the width of an index, and the cost of a function."""

from collections.abc import Iterable

from anyfloat import ir
from anyfloat.ir import Target, Type, Value
from anyfloat.kernels.problems import Function, Operand
from anyfloat.kernels.schedule import Arguments
from anyfloat.layout import FAR, extent

#: The threads of a workgroup: the most that every WebGPU adapter allows.
WORKGROUP_SIZE = 256
#: Alignments in bits that accesses are specialised on: a word, and the widest load.
ALIGNMENTS = (32, 128)
#: What an emulated multiplication adds to a function's cost.
EMULATED = 30


def cost_on(target: Target, function: Function) -> int:
    """A function's cost on a target. Exact steps are emulated where the machine's own are not."""
    return function.cost + (8 * EMULATED if function.is_exact and not target.is_exact else 0)


def index_type(arguments: Arguments, operands: Iterable[Operand]) -> Type:
    """The type of an index: 32 bits, unless some count or offset comes near their end."""
    numbers = [value for value in arguments.values() if isinstance(value, int)]
    for operand in operands:
        numbers += [*extent(operand.layout), FAR if operand.placement.is_far else 0]
    return ir.i32 if max(map(abs, numbers)) < FAR else ir.i64


def begin(index: Type) -> tuple[Value, Value]:
    """Start a kernel, and give the workgroup's index and the thread's within it."""
    ir.configure(group_size=WORKGROUP_SIZE, index=index)
    return ir.group_index(), ir.local_index().convert(index)
