"""The state of a trace: which kernel, and which of its blocks, new nodes go into."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from anyfloat.errors import KernelError
from anyfloat.ir.machine import Target
from anyfloat.ir.nodes import Block, Kernel, Node
from anyfloat.ir.passes import check_limits, remove_dead_code
from anyfloat.ir.types import Type, boolean, i64

NodeT = TypeVar("NodeT", bound=Node)


class Builder:
    """A builder collects the nodes of one kernel."""

    def __init__(self, name: str, target: Target) -> None:
        self.target = target
        self.block = Block(None)
        self.kernel = Kernel(name, self.block)
        self.variables = 0
        self.index = i64
        self.is_exact = False

    def pure(
        self, kind: type[NodeT], op: str, type: Type, arguments: tuple[Node, ...], attribute: Any = None
    ) -> NodeT:
        """Add a node without effects, or find an equal one (CSE). A loop-invariant node is hoisted."""
        deepest = self._deepest(op, arguments)
        block = self.block
        while block.is_loop and block.depth > deepest and block.parent is not None:
            block = block.parent
        key = (op, type, attribute, *map(id, arguments))
        scope: Block | None = block
        while scope is not None and scope.depth >= deepest:
            found = scope.known.get(key)
            if isinstance(found, kind):
                return found
            scope = scope.parent
        node = block.known[key] = kind(op, type, arguments, attribute, block)
        block.nodes.append(node)
        return node

    def pinned(
        self, kind: type[NodeT], op: str, type: Type, arguments: tuple[Node, ...], attribute: Any = None
    ) -> NodeT:
        """Add a node that must stay where it is written, because it reads state or may trap."""
        self._deepest(op, arguments)
        node = kind(op, type, arguments, attribute, self.block)
        self.block.nodes.append(node)
        return node

    def statement(self, op: str, arguments: tuple[Node, ...] = (), attribute: Any = None) -> Node:
        return self.pinned(Node, op, boolean, arguments, attribute)

    @contextmanager
    def nested(self, *, is_loop: bool) -> Iterator[Block]:
        outer = self.block
        inner = self.block = Block(outer, is_loop=is_loop)
        try:
            yield inner
        finally:
            inner.is_open = False
            outer.written.update(inner.written)
            self.block = outer

    @staticmethod
    def _deepest(op: str, arguments: tuple[Node, ...]) -> int:
        deepest = 0
        for argument in arguments:
            block = argument.block
            if not block.is_open:
                raise KernelError(f"{op}: uses a value from a block that has ended; carry it in a Variable")
            if block.depth > deepest:
                deepest = block.depth
        return deepest


_current: ContextVar[Builder] = ContextVar("builder")
builder = _current.get


def target() -> Target:
    """The machine that the current kernel is traced for."""
    return builder().target


def configure(*, group_size: int, index: Type) -> None:
    """Set the threads in a workgroup, and the type of indices and integer parameters.

    A kernel does this first.
    """
    state = builder()
    if state.block.nodes:
        raise KernelError("configure: must come before all else in a kernel")
    state.kernel.group_size = group_size
    state.index = index


def index_type() -> Type:
    return builder().index


@contextmanager
def exactly(is_wanted: bool = True) -> Iterator[None]:
    """Within this, float `+ - * /` follow IEEE 754 even where the target's own do not, whatever it costs."""
    state = builder()
    before = state.is_exact
    state.is_exact = is_wanted and not state.target.is_exact
    try:
        yield
    finally:
        state.is_exact = before


def trace(name: str, machine: Target, body: Callable[[], None]) -> Kernel:
    """Run `body` and record what it does as a kernel."""
    state = Builder(name, machine)
    token = _current.set(state)
    try:
        body()
    finally:
        _current.reset(token)
        state.kernel.body.is_open = False
    remove_dead_code(state.kernel)
    check_limits(state.kernel, machine)
    return state.kernel
