"""The splitting allocator under random use from several streams, against a model of what may still run."""

import gc
from contextvars import ContextVar
from itertools import count, pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import anyfloat as af
from anyfloat.backends.driver import Capabilities
from anyfloat.runtime.queues import Queues
from anyfloat.runtime.spans import SpanAllocator

MIB, STREAMS = 1 << 20, 3
any_stream = st.integers(0, STREAMS - 1)


@pytest.fixture(autouse=True)
def _quick_collections():
    """The allocator collects garbage when it is full, and need not walk what other tests have left."""
    gc.freeze()
    yield
    gc.unfreeze()


class Model:
    """A driver that runs nothing. Each stream has a vector clock: how much of every stream it comes after."""

    capabilities = Capabilities("a model", has_streams=True)

    def __init__(self, capacity):
        self.capacity, self.stream, self.segments = capacity, ContextVar("stream", default=0), {}
        self.clocks, self.done, self.events = [[0] * STREAMS for _ in range(STREAMS)], [0] * STREAMS, {}
        self._streams, self._events, self._top = count(1), count(1), 1 << 30

    def memory(self):
        return self.capacity - sum(self.segments.values()), self.capacity

    def allocate(self, nbytes):
        if nbytes > self.memory()[0]:
            raise MemoryError
        self._top += nbytes  # segments touch, so that merging across them would show
        self.segments[self._top - nbytes] = nbytes
        return self._top - nbytes, None

    def free(self, addresses):
        self.done = [clock[number] for number, clock in enumerate(self.clocks)]
        for address in addresses:
            del self.segments[address]

    def new_stream(self):
        return next(self._streams)

    def new_event(self, is_timed):
        return next(self._events)

    def record(self, event, stream):
        self.events[event] = list(self.clocks[stream])

    def wait(self, stream, event):
        self.clocks[stream] = list(map(max, self.clocks[stream], self.events[event]))

    def is_done(self, event):
        return all(map(int.__le__, self.events[event], self.done))

    def finish(self, event):
        self.done = list(map(max, self.done, self.events[event]))


def allocator_of(capacity):
    driver = Model(capacity)
    queues = Queues(driver)
    for _ in range(STREAMS - 1):
        queues.take()
    return driver, queues, SpanAllocator("model", queues)


class RandomUse(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.driver, self.queues, self.allocator = allocator_of(24 * MIB)
        self.live, self.accesses = [], []

    @rule(stream=any_stream, nbytes=st.sampled_from([1, 700, 300_000, MIB, MIB + 1, 3 * MIB, 7 * MIB]))
    def take(self, stream, nbytes):
        self.driver.stream.set(stream)
        try:
            self.live.append(self.allocator.size_class(nbytes).take())
        except af.AllocationError:
            assert self.driver.memory()[0] < nbytes + MIB
        else:
            assert self.live[-1].nbytes >= nbytes and self.live[-1].address % 512 == 0
            self.use(stream, -1, writes=True)

    @precondition(lambda self: self.live)
    @rule(stream=any_stream, which=st.integers(0, 99), writes=st.booleans())
    def use(self, stream, which, writes):
        """Every earlier access to these bytes that conflicts must be done, or come before this one."""
        storage, driver = self.live[which % len(self.live)], self.driver
        low, high = storage.address, storage.address + storage.nbytes

        def work():
            driver.clocks[stream][stream] += 1
            for other_low, other_high, other, time, wrote in self.accesses:
                if low < other_high and other_low < high and (writes or wrote):
                    assert time <= max(driver.done[other], driver.clocks[stream][other])
            self.accesses.append((low, high, stream, driver.clocks[stream][stream], writes))

        driver.stream.set(stream)
        self.queues.in_order(work, [storage] * (not writes), [storage] * writes)

    @precondition(lambda self: self.live)
    @rule(which=st.integers(0, 99))
    def drop(self, which):
        del self.live[which % len(self.live)]

    @rule(stream=any_stream)
    def let_a_stream_finish(self, stream):
        self.driver.done = list(map(max, self.driver.done, self.driver.clocks[stream]))

    @rule(limit=st.sampled_from([0, 4 * MIB, 1 << 60]))
    def set_limit(self, limit):
        self.allocator.limit = limit

    @invariant()
    def spans_are_apart_within_segments_and_counted(self):
        spans = sorted((each.address, each.address + each.nbytes) for each in self.live)
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))
        for low, high in spans:
            assert any(start <= low and high <= start + size for start, size in self.driver.segments.items())
        assert self.allocator.in_use() == sum(high - low for low, high in spans)
        assert self.allocator.cached() + self.allocator.in_use() == sum(self.driver.segments.values())

    def teardown(self):
        self.live.clear()
        self.allocator.empty()
        assert not self.driver.segments  # so every span has merged again


TestRandomUse = pytest.mark.slow(RandomUse.TestCase)
TestRandomUse.settings = settings(
    max_examples=150, stateful_step_count=60, derandomize=True, deadline=None, database=None
)


def test_sizes_are_rounded_split_and_merged():
    driver, _, allocator = allocator_of(64 * MIB)
    small = [allocator.size_class(nbytes).take() for nbytes in (1, 513, MIB - 1536)]
    assert [each.nbytes for each in small] == [512, 1024, MIB - 1536] and len(driver.segments) == 1
    start = allocator.size_class(8 * MIB).take().address
    parts = [allocator.size_class(nbytes).take() for nbytes in (2 * MIB + 1, 5 * MIB)]
    assert [(each.address - start, each.nbytes) for each in parts] == [(0, 17 << 17), (17 << 17, 47 << 17)]
    del parts
    assert allocator.size_class(8 * MIB).take().address == start and len(driver.segments) == 2


def test_a_full_device_releases_and_collects_before_it_refuses():
    _, _, allocator = allocator_of(16 * MIB)
    allocator.size_class(6 * MIB).take()
    gc.disable()
    try:
        cycle = [allocator.size_class(7 * MIB).take()]
        cycle.append(cycle)
        del cycle
        held = allocator.size_class(12 * MIB).take()
    finally:
        gc.enable()
    with pytest.raises(
        MemoryError, match=r"allocate 5 MiB on model: 12 MiB are in tensors.*4 MiB of 16 MiB are free"
    ):
        allocator.size_class(5 * MIB).take()
    assert held.nbytes == 12 * MIB
