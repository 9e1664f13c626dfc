"""How a kernel's buffers are bound.

WebGPU refuses a dispatch that binds one buffer twice if either binding is writable. So operands that lie in
one buffer, as those of `x += x` do, share one binding, and the bindings depend on a launch's addresses.

If there are more buffers than a shader may bind, some are pooled: they are copied into one buffer for the
launch, and the low word of an operand's field in the argument block says at which word its buffer begins.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from anyfloat.ir import Kernel
from anyfloat.ir.nodes import Node

#: The argument block begins with the number of workgroups and a zero, in 16 bytes.
HEADER_FIELDS = 2


@dataclass(frozen=True)
class BufferParameter:
    """A kernel's parameter that is a buffer. Several may be given the same one."""

    name: str
    #: Its number among the kernel's parameters.
    number: int
    #: The kinds of access, as `access_of` names them, of the nodes that touch the buffer.
    accesses: frozenset[str]

    @property
    def is_written(self) -> bool:
        return not self.accesses <= {"load", "load4"}


#: The parameters that one buffer is given for.
Aliases = tuple[BufferParameter, ...]


@dataclass(frozen=True)
class Binding:
    """One storage variable of a shader, and the buffers behind it."""

    buffers: tuple[Aliases, ...]

    @property
    def parameters(self) -> list[BufferParameter]:
        return [parameter for aliases in self.buffers for parameter in aliases]

    @property
    def is_pool(self) -> bool:
        return len(self.buffers) > 1

    @property
    def is_written(self) -> bool:
        return any(parameter.is_written for parameter in self.parameters)

    @property
    def element(self) -> Literal["atomic<u32>", "u32", "vec4u"]:
        """The element type of the binding's array.

        A store to one word of a vector may write all four, so vectors must all be stored whole.
        """
        accesses = {access for parameter in self.parameters for access in parameter.accesses}
        if any(access.startswith("atomic") for access in accesses):
            return "atomic<u32>"
        return "vec4u" if "store" not in accesses and accesses & {"load4", "store4"} else "u32"


def argument_bytes(kernel: Kernel) -> int:
    return (HEADER_FIELDS + len(kernel.parameters) + 1) // 2 * 16


def field_of(number: int) -> str:
    """The two words of a kernel's parameter, in WGSL."""
    row, half = divmod(HEADER_FIELDS + number, 2)
    return f"arguments[{row}].{'zw' if half else 'xy'}"


def access_of(node: Node) -> str:
    """How a node touches a buffer.

    That is "load" or "store" for words, "load4" or "store4" for aligned vectors of four, or "atomic_" and an
    operation.
    """
    if node.op == "gather":
        return "load"
    if node.op == "atomic":
        return f"atomic_{node.attribute[1]}"
    type = node.arguments[1].type if node.op == "store" else node.type
    is_wide = node.attribute[1] == "aligned" and type.bits * type.lanes % 128 == 0
    return f"{node.op}4" if is_wide else node.op


def buffer_parameters(kernel: Kernel) -> list[BufferParameter]:
    """The buffers that a kernel touches."""
    accesses: dict[str, set[str]] = {}
    for node in kernel.body.walk():
        if node.op in ("load", "gather", "store", "atomic"):
            memory = node.attribute if node.op == "gather" else node.attribute[0]
            if memory.space == "device":
                accesses.setdefault(memory.name, set()).add(access_of(node))
    return [
        BufferParameter(parameter.name, number, frozenset(accesses[parameter.name]))
        for number, parameter in enumerate(kernel.parameters)
        if parameter.name in accesses
    ]


def bindings_of(
    parameters: Sequence[BufferParameter], given: Sequence[Hashable], limit: int
) -> list[Binding]:
    """At most `limit` bindings, none of which shares a buffer with another.

    `given` identifies the buffer of each parameter.
    """
    by_buffer: dict[Hashable, Aliases] = {}
    for parameter, buffer in zip(parameters, given, strict=True):
        by_buffer[buffer] = (*by_buffer.get(buffer, ()), parameter)
    written: list[Aliases] = []
    read: list[Aliases] = []
    for aliases in by_buffer.values():
        if any(each.is_written for each in aliases):
            written.append(aliases)
        else:
            read.append(aliases)
    if len(by_buffer) > limit and len(written) > limit // 2:
        bindings = [Binding(tuple(written))]
    else:
        bindings = [Binding((aliases,)) for aliases in written]
    room = min(limit - len(bindings), len(read))
    return bindings + [Binding(tuple(read[first::room])) for first in range(room)]
