"""Structured control flow, variables, and a thread's place in a launch."""

from collections.abc import Iterator
from contextlib import contextmanager

from anyfloat.errors import KernelError
from anyfloat.ir.tracing import builder
from anyfloat.ir.types import boolean, i32
from anyfloat.ir.values import Operand, Value, as_value, unify


class Variable:
    """A value that loops and branches may change. Read and assign `.value`."""

    def __init__(self, initial: Value) -> None:
        state = builder()
        self.type = initial.type
        self._number = state.variables
        self._home = state.block
        state.variables += 1
        state.statement("write", (initial,), self._number)

    @property
    def value(self) -> Value:
        self._check_alive()
        return builder().pinned(Value, "read", self.type, (), self._number)

    @value.setter
    def value(self, new: Operand) -> None:
        self._check_alive()
        state = builder()
        value = as_value(new, self.type).spread(self.type.lanes)
        if value.type is not self.type:
            raise KernelError(f"cannot assign {value.type} to a variable of {self.type}")
        state.statement("write", (value,), self._number)
        state.block.written[self._number] = self.type

    def _check_alive(self) -> None:
        if not self._home.is_open:
            raise KernelError("a variable is used after the block that declared it has ended")


@contextmanager
def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """`for index in range(start, stop, step)`, with a positive step."""
    state = builder()
    bounds = (start, stop, step)
    typed = any(isinstance(bound, Value) for bound in bounds)
    arguments = unify("loop", start if typed else as_value(start, state.index), stop, step)
    with state.nested(is_loop=True) as body:
        index = Value("index", arguments[0].type, (), None, body)
        yield index
    state.statement("range", arguments, index).blocks = (body,)


@contextmanager
def forever() -> Iterator[None]:
    """Repeat until `exit_if` says otherwise."""
    state = builder()
    with state.nested(is_loop=True) as body:
        yield
    state.statement("loop").blocks = (body,)


def exit_if(condition: Value) -> None:
    """Leave the innermost loop when a scalar condition holds."""
    builder().statement("exit", (_scalar_condition("exit_if", condition),))


@contextmanager
def when(condition: Value, *, rarely: bool = False) -> Iterator[None]:
    """Run a block when a scalar condition holds. `rarely` moves its code out of the way."""
    state = builder()
    _scalar_condition("when", condition)
    with state.nested(is_loop=False) as body:
        yield
    state.statement("if", (condition,), rarely).blocks = (body,)


@contextmanager
def otherwise() -> Iterator[None]:
    """The other arm of the `when` that has just ended."""
    state = builder()
    nodes = state.block.nodes
    if not nodes or nodes[-1].op != "if" or len(nodes[-1].blocks) != 1:
        raise KernelError("otherwise: must come straight after a `when`")
    branch = nodes[-1]
    with state.nested(is_loop=False) as body:
        yield
    branch.blocks += (body,)


def _scalar_condition(op: str, condition: Value) -> Value:
    if condition.type is not boolean:
        raise KernelError(f"{op}: needs a scalar bool, got {condition.type}; see `any_lane`")
    return condition


def group_index() -> Value:
    """Which of the launch's workgroups this is."""
    return builder().pure(Value, "group_index", builder().index, ())


def local_index() -> Value:
    """Which of its workgroup's threads this is."""
    return builder().pure(Value, "local_index", i32, ())


def barrier() -> None:
    """Wait for every thread of the workgroup, and see what they wrote to shared memory."""
    builder().statement("barrier")


def subgroup_reaches(distance: int) -> Value:
    """Whether `subgroup_exchange` works at a distance for the whole workgroup, under `loose_subgroups`."""
    return builder().pure(Value, "subgroup_reaches", boolean, (), distance)


def subgroup_exchange(x: Value, distance: int) -> Value:
    """A butterfly shuffle: the `x` of the thread whose index differs in one bit.

    All threads of the workgroup must get here.
    """
    if not 0 < distance < builder().target.subgroup_size:
        raise KernelError(f"subgroup_exchange: {distance} threads away is outside the subgroup")
    return builder().pinned(Value, "subgroup_exchange", x.type, (x,), distance)
