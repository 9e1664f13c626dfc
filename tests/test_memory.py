"""What tensors take, and what the allocator keeps."""

import gc
import tracemalloc

import pytest

import anyfloat as af

COUNT = 1 << 20


@pytest.fixture(autouse=True)
def empty_cache():
    limit = af.memory.info().cache_limit
    gc.collect()
    af.memory.empty_cache()
    yield
    af.memory.set_cache_limit(limit)


def held():
    info = af.memory.info()
    return info.allocated + info.cached


@pytest.mark.parametrize(
    ("name", "bits"), [("e2m1", 4), ("int4", 4), ("e2m3", 6), ("e2m2", 5), ("e5m6", 16), ("mxfp4", 4.25)]
)
def test_values_take_their_own_width(name, bits):
    before = af.memory.info().allocated
    x = af.empty(COUNT, name)
    assert x.nbytes == af.memory.info().allocated - before == COUNT * bits / 8
    del x
    assert af.memory.info().allocated == before


@pytest.mark.parametrize("name", ["e2m1", "mxfp4"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.T,
        lambda x: x.astype("e4m3"),
        lambda x: x.sum(0),
        lambda x: x.argmax(),
        lambda x: x[1:].mean(),
    ],
)
def test_no_op_makes_a_widened_copy(name, function):
    x = af.zeros((1024, 1024), name)
    function(x)
    af.memory.empty_cache()
    before = held()
    tracemalloc.start()
    try:
        result = function(x)
        host = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Every temporary is still in the cache, so what is held now is the peak.
    assert held() - before + host < result.nbytes + x.nbytes / 2


def test_freed_blocks_are_used_again_until_the_cache_is_emptied():
    address = af.empty(COUNT).numpy().ctypes.data
    assert (address % 64, af.memory.info().cached) == (0, 4 * COUNT)
    assert af.empty(COUNT - 5).numpy().ctypes.data == address
    af.memory.empty_cache()
    assert af.memory.info().cached == 0


def test_the_cache_keeps_to_its_limit():
    af.memory.set_cache_limit(3 * COUNT)
    tensors = [af.empty(COUNT, "uint8") for _ in range(8)]
    tensors.clear()
    assert af.memory.info().cached == 3 * COUNT
    af.memory.set_cache_limit(0)
    assert af.memory.info().cached == 0
    for bad in (-1, 1.5):
        with pytest.raises(af.ArgumentError, match=r"^set_cache_limit: "):
            af.memory.set_cache_limit(bad)


@pytest.mark.parametrize(
    "call",
    [
        lambda: af.empty(1 << 50),
        lambda: af.zeros((1 << 40, 1 << 40), "mxfp4"),
        lambda: af.zeros(10**400),
        lambda: af.arange(1e30),
        lambda: af.random.random(1 << 55),
        lambda: af.broadcast_to(af.ones(()), (1 << 25, 1 << 25)) + 1,
    ],
)
def test_an_allocation_that_cannot_be_met_raises(call):
    with pytest.raises(af.AllocationError, match=r"cannot allocate .* on cpu"):
        call()
    assert (af.ones(2) + 1).tolist() == [2, 2]
