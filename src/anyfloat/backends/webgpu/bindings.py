"""How a kernel's buffers are bound.

All are bound as writable, since one buffer cannot be both read-only and writable in a dispatch. If there are
more than a shader may have, some share a binding: they are copied into one buffer for the launch, and the
low word of their field in the argument block says at which word each begins.
"""

from dataclasses import dataclass

from anyfloat.ir import Kernel, Type

#: The argument block begins with the number of groups and a zero, in 16 bytes.
HEADER_FIELDS = 2


@dataclass(frozen=True)
class Binding:
    """`form` is "atomic", "word", or "vector" if all that is stored is whole aligned vectors of 4 words."""

    names: tuple[str, ...]
    is_written: bool
    form: str


def argument_bytes(kernel: Kernel) -> int:
    return (HEADER_FIELDS + len(kernel.parameters) + 1) // 2 * 16


def is_wide(manner: str | None, type: Type) -> bool:
    """Whether an access is to whole aligned vectors of 4 words."""
    return manner == "aligned" and type.bits * type.lanes % 128 == 0


def bindings_of(kernel: Kernel, most: int) -> list[Binding]:
    uses: dict[str, set[str]] = {}
    for node in kernel.body.walk():
        if node.op in ("load", "gather", "store", "atomic"):
            memory, manner = node.attribute if node.op != "gather" else (node.attribute, None)
            if memory.space == "device":
                type = node.arguments[1].type if node.op == "store" else node.type
                uses.setdefault(memory.name, set()).add(
                    f"wide {node.op}" if is_wide(manner, type) else node.op
                )
    written = [name for name, ops in uses.items() if ops & {"store", "wide store", "atomic"}]
    read = [name for name in uses if name not in written]
    # Written buffers share one binding or none, so that two views of one buffer are copied back as one.
    groups = [written] if len(uses) > most and len(written) > most // 2 else [[name] for name in written]
    room = min(most - len(groups), len(read))
    groups += [read[first::room] for first in range(room)]
    return [
        Binding(tuple(names), names[0] in written, _form(set().union(*map(uses.__getitem__, names))))
        for names in groups
    ]


def _form(ops: set[str]) -> str:
    if "atomic" in ops:
        return "atomic"
    return "vector" if "store" not in ops and ops & {"wide load", "wide store"} else "word"
