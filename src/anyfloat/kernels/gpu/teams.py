"""Merging the states of a team of threads by halves, in one order whether or not there are subgroups."""

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.gpu.groups import GROUP
from anyfloat.numerics.reducers import Reducer, State


def merge_team(reducer: Reducer, state: State, thread: Value, team: int, spacing: int = 1) -> State:
    """A team's threads are `spacing` apart, and the first of them gets the result.

    The whole group calls this.
    """
    arrays: list[ir.Array] = []
    for distance in (spacing << power for power in reversed(range(team.bit_length() - 1))):
        if distance < ir.target().subgroup_size:
            other = tuple(ir.subgroup_exchange(part, distance) for part in state)
        else:
            arrays = arrays or [ir.shared_array(part.type.scalar, GROUP * part.lanes) for part in state]
            pairs = list(zip(arrays, state, strict=True))
            for array, part in pairs:  # lane by lane, so that neighbours use neighbouring banks
                for lane, value in enumerate(ir.split(part, 1)):
                    array.store(thread + lane * GROUP, value)
            ir.barrier()
            other = tuple(
                ir.join([array.load((thread ^ distance) + lane * GROUP) for lane in range(part.lanes)])
                for array, part in pairs
            )
            ir.barrier()
        state = reducer.merge(state, other)
    return state
