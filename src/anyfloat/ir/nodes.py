"""The data that a traced kernel consists of. A back end prints nodes with these ops:

- leaves: `constant`, `constants`, `parameter`, `group_index`, `local_index`
- arithmetic: `add`, `subtract`, `multiply`, `divide`, `quotient`, `remainder`, `minimum`, `maximum`,
  `negate`, `abs`, `sqrt`, `convert`; and where the target has them, `fma`, `floor`, `round_even`
- bits: `and`, `or`, `xor`, `shift_left`, `shift_right`, `leading_zeros`, `bitcast`
- conditions: `less`, `less_equal`, `equal`, `not_equal`, `is_nan`, `select`
- lanes: `spread`, `join`, `shuffle`, `any_lane`
- memory: `load`, `gather`, `store`, `atomic`, and `prefetch`, which may be ignored
- control: `read` and `write` of a variable, `range`, `loop`, `if`, `exit`, `barrier`
- only for a target with subgroups: `subgroup_exchange`, `subgroup_reaches`
- only for a target's own instructions: `instruction`, `effect`, `address`

The function of `ir/` that makes a node says what it means.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from anyfloat.ir.types import Type

Space = Literal["device", "shared", "private", "table"]


class Node:
    """One operation. `attribute` holds what is fixed when tracing: a constant, a buffer, a lane order.

    The statements `range`, `loop` and `if` hold nested `blocks`.
    """

    __slots__ = ("arguments", "attribute", "block", "blocks", "op", "type")

    def __init__(
        self, op: str, type: Type, arguments: tuple[Node, ...], attribute: Any, block: Block
    ) -> None:
        self.op = op
        self.type = type
        self.arguments = arguments
        self.attribute = attribute
        self.block = block
        self.blocks: tuple[Block, ...] = ()


class Block:
    """A sequence of nodes: a kernel's body, a loop's body or one arm of an `if`."""

    __slots__ = ("depth", "is_loop", "is_open", "known", "nodes", "parent", "written")

    def __init__(self, parent: Block | None, *, is_loop: bool = False) -> None:
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.is_loop = is_loop
        self.is_open = True
        self.nodes: list[Node] = []
        #: Pure nodes by what they compute, so that each is computed once.
        self.known: dict[tuple[Any, ...], Node] = {}
        #: The variables assigned here or in a nested block, by number, with their types.
        self.written: dict[int, Type] = {}

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Memory:
    """An array of one scalar type.

    A `device` array is a kernel argument; a `shared` one belongs to a workgroup, a `private` one to a
    thread; a `table` is constant. Arrays with the same name are the same bytes.
    """

    name: str
    element: Type
    space: Space
    length: int = 0
    contents: tuple[int | float, ...] = ()


@dataclass(frozen=True)
class Parameter:
    """One field of the packed argument block: a buffer where `type` is None, else a scalar."""

    name: str
    type: Type | None


@dataclass(eq=False)
class Kernel:
    """A function that a launch runs once for each of its workgroups, in any order or at once."""

    name: str
    body: Block
    parameters: list[Parameter] = field(default_factory=list)
    arrays: list[Memory] = field(default_factory=list)
    #: The contents of the buffer parameters that are constant, each with the parameter's name.
    constants: dict[bytes, str] = field(default_factory=dict)
    #: The number of threads in a workgroup. A CPU's workgroups have one, and use SIMD lanes instead.
    group_size: int = 1

    @property
    def shared_bytes(self) -> int:
        return sum(array_bytes(array) for array in self.arrays if array.space == "shared")


def array_bytes(array: Memory) -> int:
    """An array's size, rounded up to whole cache lines."""
    return -(-array.length * array.element.bits // 512) * 64
