"""The graph: the ops of a call in order, and the memory that each reads and writes.

An edge is a view of some memory, and a write in place is an ordinary node whose output exists already. The
passes work on launches and calls on the host. `make_graph` shows views and composites instead.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anyfloat.formats import Format
from anyfloat.kernels.problems import POSITION
from anyfloat.layout import Shape
from anyfloat.process.locks import cached_property
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import Device
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec


@dataclass(eq=False)
class Memory:
    """A storage that the call has used. The graph does not keep it alive."""

    alive: weakref.ref[Storage]
    device: Device
    address: int
    nbytes: int
    #: Its version when it was first seen.
    version: int
    #: Whether another library has it too, so that two of these may be the same bytes.
    is_shared: bool
    #: Whether the call allocated it.
    is_new: bool = False
    #: Whether its contents follow from Python numbers alone, so that the host may read them.
    is_constant: bool = False
    is_written: bool = False


class Plane(NamedTuple):
    """Where the codes or the scales of a tensor begin, as an offset in elements of so many bits."""

    memory: Memory
    offset: int
    bits: int


class Value(NamedTuple):
    """A tensor in a graph."""

    spec: Spec
    planes: tuple[Plane, ...]

    @property
    def memories(self) -> set[Memory]:
        return {each.memory for each in self.planes}


def kinds_of(operands: Sequence[Any]) -> list[Spec | type]:
    return [each.spec if type(each) is Value else type(each) for each in operands]


@dataclass(eq=False, repr=False)
class Node:
    """One op. A kernel has a `plan`. A call on the host has `work`, which takes its inputs and outputs."""

    op: str
    #: Each is a value or a Python number.
    operands: tuple[Any, ...]
    outputs: tuple[Value, ...]
    plan: Plan | None
    work: Callable[..., object] | None
    #: Work on the host cuts a graph into phases, and no pass moves an op out of its own.
    phase: int
    #: The line that called the op, as "file:line". Only `make_graph` looks it up.
    source: str

    @property
    def dtype(self) -> Format | None:
        return self.outputs[0].spec.format if self.outputs else None

    @property
    def shape(self) -> Shape | None:
        return self.outputs[0].spec.shape if self.outputs else None

    @cached_property
    def inputs(self) -> list[Value]:
        return [each for each in self.operands if type(each) is Value]

    @property
    def scalars(self) -> list[Any]:
        return [each for each in self.operands if type(each) is not Value]

    @cached_property
    def reads(self) -> list[Plane]:
        return [plane for each in self.inputs for plane in each.planes]

    @cached_property
    def writes(self) -> list[Plane]:
        return [plane for each in self.outputs for plane in each.planes]

    def __repr__(self) -> str:
        return f"Node(op={self.op!r}, dtype={self.dtype}, shape={self.shape}, source={self.source!r})"


@dataclass(frozen=True, repr=False)
class Graph:
    """The ops of a call, in order. It prints as code."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    #: The memory that something other than a launch will read.
    kept: set[Memory] = field(default_factory=set)

    def __repr__(self) -> str:
        return "\n".join(_Printer().lines(self))


def _type(value: Value) -> str:
    return f"{value.spec.format}{list(value.spec.shape)}"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        #: The name of the first value on each memory.
        self._bases: dict[Memory, str] = {}

    def _declared(self, value: Value) -> str:
        name = f"x{len(self._names)}"
        self._names[value] = name
        self._bases.setdefault(value.planes[0].memory, name)
        return f"{name}: {_type(value)}"

    def _used(self, operand: Any) -> str:
        return self._names[operand] if type(operand) is Value else repr(operand)

    def _undeclared(self, values: list[Value]) -> Iterator[str]:
        """Give a line for each value that no node has made."""
        for each in values:
            memory = each.planes[0].memory
            if each in self._names:
                continue
            if each.spec.format is POSITION:
                origin = "positions()"
            elif memory in self._bases:
                origin = f"view({self._bases[memory]})"
            else:
                origin = "empty()" if memory.is_new else "state()"
            yield f"    {self._declared(each)} = {origin}"

    def lines(self, graph: Graph) -> Iterator[str]:
        yield f"def graph({', '.join(map(self._declared, graph.inputs))}):"
        for node in graph.nodes:
            is_in_place = bool(node.plan and node.plan.outputs)
            yield from self._undeclared([*node.inputs, *(node.outputs if is_in_place else ())])
            call = f"{node.op}({', '.join(map(self._used, node.operands))})"
            targets = [
                f"{self._names[each]}[...]" if is_in_place else self._names.get(each) or self._declared(each)
                for each in node.outputs
            ]
            line = f"    {', '.join(targets)} = {call}" if targets else f"    {call}"
            yield f"{line}  # {node.source}" if node.source else line
        yield from self._undeclared(graph.outputs)
        yield f"    return {', '.join(map(self._used, graph.outputs))}".rstrip()
