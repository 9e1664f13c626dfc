"""Block reduction: threads' states merge by halves, in one order with or without subgroups (warps)."""

from collections.abc import Sequence

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.numerics.reducers import Reducer, State


def block_reduce(
    reducer: Reducer, state: State, thread: Value, reduction_threads: int, spacing: int = 1
) -> State:
    """Merge the states of so many threads, which are `spacing` apart. Each of them gets the result.

    The whole workgroup calls this, and not in a loop.
    """
    distances = [spacing << power for power in reversed(range(reduction_threads.bit_length() - 1))]
    shared = _SharedStates(thread)
    if ir.target().subgroup_size == 1:
        # Two halvings at a time need half the barriers.
        for first in range(0, len(distances), 2):
            shared.store(state)
            state = _merge_stored(reducer, shared, state, 0, distances[first : first + 2])
        return state
    for distance in distances:
        state = reducer.merge(state, _exchange(shared, state, distance))
    return state


class _SharedStates:
    """A state for each thread of the workgroup, in shared memory."""

    def __init__(self, thread: Value) -> None:
        self._thread = thread
        self._parts: list[tuple[ir.Array, int]] = []

    def store(self, state: State) -> None:
        if self._parts:
            ir.barrier()  # others may still be loading the last ones
        else:
            self._parts = [
                (ir.shared_array(part.type.scalar, WORKGROUP_SIZE * part.lanes), part.lanes) for part in state
            ]
        for (array, _), part in zip(self._parts, state, strict=True):
            # Lane by lane, so that neighbours use neighbouring banks.
            for lane, value in enumerate(ir.split(part, 1)):
                array.store(self._thread + lane * WORKGROUP_SIZE, value)
        ir.barrier()

    def load(self, distance: int) -> State:
        """The state of the thread whose index differs in the bits of `distance`."""
        other = self._thread ^ distance
        return tuple(
            ir.join([array.load(other + lane * WORKGROUP_SIZE) for lane in range(lanes)])
            for array, lanes in self._parts
        )


def _merge_stored(
    reducer: Reducer, shared: _SharedStates, own: State, offset: int, distances: Sequence[int]
) -> State:
    """What the thread `offset` away would hold after merging with its partner at each distance."""
    if not distances:
        return shared.load(offset) if offset else own
    *earlier, last = distances
    first, second = (_merge_stored(reducer, shared, own, each, earlier) for each in (offset, offset ^ last))
    return reducer.merge(first, second)


def _exchange(shared: _SharedStates, state: State, distance: int) -> State:
    """The state of the thread `distance` away: by a shuffle where that reaches it, else through memory."""

    def shuffled() -> State:
        return tuple(ir.subgroup_exchange(part, distance) for part in state)

    def stored() -> State:
        shared.store(state)
        return shared.load(distance)

    if distance >= ir.target().subgroup_size:
        return stored()
    if not ir.target().has("loose_subgroups"):
        return shuffled()
    variables = [ir.Variable(part) for part in state]
    with ir.when(ir.subgroup_reaches(distance)):
        for variable, part in zip(variables, shuffled(), strict=True):
            variable.value = part
    with ir.otherwise():
        for variable, part in zip(variables, stored(), strict=True):
            variable.value = part
    return tuple(variable.value for variable in variables)
