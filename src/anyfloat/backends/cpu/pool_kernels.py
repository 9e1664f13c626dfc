"""The thread pool's two loops, in the kernel language. They meet in one array of 64-bit words.

A thread first claims a group and only then reads what the job is. The job cannot end, and so cannot be
replaced, while a claimed group is unfinished, so a late worker can never mix up two jobs.
"""

from anyfloat import ir

# Words that different threads write are on different cache lines.
BUSY, UNCLAIMED, FUNCTION, ARGUMENTS, GROUPS, STOP, FINISHED = 0, 16, 17, 18, 19, 20, 32
#: Addresses of CPython's portable lock functions, and a lock that is never free.
ACQUIRE, ACQUIRE_TIMED, RELEASE, HELD_LOCK = 48, 49, 50, 51
#: From here on, for each worker: whether it is parked, and the lock that it parks on.
WORKERS = 64

#: About 0.2 ms: longer than the gap between two ops in a Python loop, too short to notice when idle.
_SPINS = 8000
_NAP_MICROSECONDS = 50


def _claim_groups(state: ir.Array) -> None:
    with ir.forever():
        unclaimed = state.atomic("load", UNCLAIMED)
        ir.exit_if(unclaimed <= 0)
        with ir.when(state.atomic("compare_exchange", UNCLAIMED, unclaimed, unclaimed - 1) == unclaimed):
            group = state.load(GROUPS) - unclaimed
            ir.effect("call", state.load(FUNCTION), state.load(ARGUMENTS), group, ir.parameter("scratch"))
            state.atomic("add", FINISHED, 1)


def _wake(state: ir.Array, workers: ir.Value) -> None:
    with ir.loop(WORKERS, WORKERS + 2 * workers, 2) as slot:
        is_parked = state.atomic("load", slot) != 0
        with ir.when(is_parked), ir.when(state.atomic("exchange", slot, 0) != 0):
            ir.effect("call", state.load(RELEASE), state.load(slot + 1))


def run() -> None:
    """The caller: post a job, work on it too, and wait for its groups, not for the workers."""
    state = ir.buffer("state", ir.i64)
    function, arguments, groups, scratch, workers = map(
        ir.parameter, ("function", "arguments", "groups", "scratch", "workers")
    )
    with ir.when(state.atomic("compare_exchange", BUSY, 0, 1) == 0):
        for word, value in ((FUNCTION, function), (ARGUMENTS, arguments), (GROUPS, groups)):
            state.store(word, value)
        state.store(FINISHED, 0)
        state.atomic("store", UNCLAIMED, groups)
        _wake(state, ir.minimum(workers, groups - 1))
        _claim_groups(state)
        spins = ir.Variable(groups.like(0))
        with ir.forever():
            ir.exit_if(state.atomic("load", FINISHED) == groups)
            ir.effect("pause")
            spins.value += 1
            with ir.when(spins.value > 4 * _SPINS, rarely=True):  # the worker may need this core
                nap = (state.load(HELD_LOCK), groups.like(_NAP_MICROSECONDS), groups.like(0))
                ir.effect("call", state.load(ACQUIRE_TIMED), *nap)
        state.atomic("store", BUSY, 0)
    with ir.otherwise(), ir.loop(0, groups) as group:  # another Python thread has the pool
        ir.effect("call", function, arguments, group, scratch)


def work() -> None:
    """A worker: claim groups, spin briefly for more, then park."""
    state, _, slot = ir.buffer("state", ir.i64), ir.parameter("scratch"), ir.parameter("slot")

    def is_wanted() -> ir.Value:
        return (state.atomic("load", UNCLAIMED) > 0) | (state.atomic("load", STOP) != 0)

    with ir.forever():
        ir.exit_if(state.atomic("load", STOP) != 0)
        _claim_groups(state)
        with ir.loop(0, _SPINS):
            ir.exit_if(is_wanted())
            ir.effect("pause")
        with ir.when(~is_wanted()):
            state.atomic("store", slot, 1)
            # A job posted just now may have missed the flag. Whoever clears the flag decides.
            parks = ir.Variable(~is_wanted())
            with ir.when(~parks.value):
                parks.value = state.atomic("exchange", slot, 0) == 0
            with ir.when(parks.value):
                ir.effect("call", state.load(ACQUIRE), state.load(slot + 1), slot.like(1))


def stop() -> None:
    state = ir.buffer("state", ir.i64)
    state.atomic("store", STOP, 1)
    _wake(state, ir.parameter("workers"))
