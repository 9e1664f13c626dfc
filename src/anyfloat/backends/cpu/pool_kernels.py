"""The thread pool's two loops, in the kernel language. They meet in one array of 64-bit words.

Each thread is dealt a share of consecutive workgroups, so that it meets the same memory in op after op, and
then steals work from the others' shares. It first claims a workgroup and only then reads what the job is. The
job cannot end, and so cannot be replaced, while a claimed workgroup is unfinished, so a late worker can never
mix up two jobs.
"""

from anyfloat import ir

# Words that different threads write are on different cache lines.
BUSY = 0
FUNCTION = 16
ARGUMENTS = 17
SHARES = 18
FINISHED = 32
#: These three words hold the addresses of CPython's portable lock functions.
ACQUIRE = 48
ACQUIRE_TIMED = 49
RELEASE = 50
#: This word holds a lock that is never free.
HELD_LOCK = 51
#: This word tells the workers to stop.
STOP = 52
#: From here on each thread has a slot. The first is the caller's.
SLOTS = 64
SLOT_WORDS = 16
#: These words of a slot hold how many workgroups of its share are unclaimed, and where the share ends.
UNCLAIMED = 0
END = 1
#: These words of a slot say whether the worker is parked, and on which lock.
PARKED = 2
LOCK = 3

#: A worker spins for about 0.2 ms, which is longer than the gap between two ops in a Python loop, and too
#: short to notice when idle.
_SPINS = 8000
_NAP_MICROSECONDS = 50


def _slot(thread: ir.Value) -> ir.Value:
    return SLOTS + thread * SLOT_WORDS


def _claim_groups(state: ir.Array, thread: ir.Value) -> None:
    shares = state.atomic("load", SHARES)
    done = ir.Variable(thread.like(0))
    with ir.loop(thread, thread + shares) as turn:
        slot = _slot(turn % shares)
        with ir.forever():
            left = state.atomic("load", slot + UNCLAIMED)
            ir.exit_if(left <= 0)
            with ir.when(state.atomic("compare_exchange", slot + UNCLAIMED, left, left - 1) == left):
                group = state.load(slot + END) - left
                ir.effect("call", state.load(FUNCTION), state.load(ARGUMENTS), group, ir.parameter("scratch"))
                done.value += 1
    with ir.when(done.value > 0):
        state.atomic("add", FINISHED, done.value)


def _wake(state: ir.Array, threads: ir.Value) -> None:
    with ir.loop(1, threads) as thread:
        flag = _slot(thread) + PARKED
        with ir.when(state.atomic("load", flag) != 0), ir.when(state.atomic("exchange", flag, 0) != 0):
            ir.effect("call", state.load(RELEASE), state.load(_slot(thread) + LOCK))


def run() -> None:
    """The caller posts a job, works on it too, and waits for its workgroups, not for the workers.

    In place of a workgroup's index it is passed the job's argument block.
    """
    state = ir.buffer("state", ir.i64)
    arguments = ir.group_index()
    function, groups, scratch, threads = map(ir.parameter, ("function", "groups", "scratch", "threads"))
    with ir.when(state.atomic("compare_exchange", BUSY, 0, 1) == 0):
        shares = ir.minimum(threads, groups)
        for word, value in ((FUNCTION, function), (ARGUMENTS, arguments), (SHARES, shares), (FINISHED, 0)):
            state.store(word, value)
        with ir.loop(0, shares) as thread:
            start = groups * thread // shares
            end = groups * (thread + 1) // shares
            state.store(_slot(thread) + END, end)
            state.atomic("store", _slot(thread) + UNCLAIMED, end - start)
        _wake(state, shares)
        _claim_groups(state, groups.like(0))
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
    """A worker claims workgroups, spins briefly for more, and then parks."""
    state = ir.buffer("state", ir.i64)
    _ = ir.parameter("scratch")
    thread = ir.parameter("thread")
    slot = _slot(thread)

    def is_wanted() -> ir.Value:
        return (state.atomic("load", slot + UNCLAIMED) > 0) | (state.atomic("load", STOP) != 0)

    with ir.forever():
        ir.exit_if(state.atomic("load", STOP) != 0)
        _claim_groups(state, thread)
        with ir.loop(0, _SPINS):
            ir.exit_if(is_wanted())
            ir.effect("pause")
        with ir.when(~is_wanted()):
            state.atomic("store", slot + PARKED, 1)
            # A job posted just now may have missed the flag. Whoever clears the flag decides.
            parks = ir.Variable(~is_wanted())
            with ir.when(~parks.value):
                parks.value = state.atomic("exchange", slot + PARKED, 0) == 0
            with ir.when(parks.value):
                ir.effect("call", state.load(ACQUIRE), state.load(slot + LOCK), slot.like(1))


def stop() -> None:
    state = ir.buffer("state", ir.i64)
    state.atomic("store", STOP, 1)
    _wake(state, ir.parameter("threads"))
