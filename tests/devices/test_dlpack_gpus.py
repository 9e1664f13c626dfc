"""DLPack on CUDA and HIP, with anyfloat on both sides. A missing wait gives a wrong result when emulated."""

import gc
import weakref

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime import loans

pytestmark = pytest.mark.only_on("cuda:*", "hip:*")


class Foreign:
    """What comes from it has a storage of its own, so only the protocol orders the two."""

    def __init__(self, x):
        self.x, self.streams = x, []

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self.x.__dlpack__(**options)


@pytest.mark.parametrize(("format", "start"), [("uint8", 5), ("float32", 1), ("e2m3", 4), ("e2m1", 2)])
def test_a_view_is_shared_and_its_neighbours_stay(gpu, format, start):
    values = np.arange(100.0) % 3
    x, part = af.asarray(values).astype(format, device=gpu), slice(start, start + 70)
    y = af.from_dlpack(Foreign(x[part]), copy=False)
    assert (y.device, y.tolist()) == (gpu, values[part].tolist())
    y += 1
    af.synchronize(gpu)
    values[part] += 1
    assert x.tolist() == values.tolist()


@pytest.mark.parametrize("is_default", [True, False])
def test_the_consumer_waits_for_the_producer(gpu, is_default):
    gc.collect()
    for _ in ("consumer", "producer"):  # or the exchange would wait for the whole device
        loans.settle()
    consumer, number = af.Stream.current(gpu) if is_default else af.Stream(gpu), 12345 + is_default
    producer, reader = af.Stream(gpu), af.Stream(gpu)
    with producer:
        foreign = Foreign(af.full(5000, number, device=gpu))
    with consumer:
        y = af.from_dlpack(foreign)
    with reader:
        assert (y + y).max().item() == 2 * number
    assert foreign.streams == [int(gpu.startswith("cuda")) if is_default else consumer._queue.handle]


def test_memory_is_not_used_again_while_the_consumer_reads_it(gpu):
    side, results = af.Stream(gpu), []
    for number in range(10):
        foreign = Foreign(af.full(5000, number, device=gpu))
        with side:
            results.append(af.from_dlpack(foreign) * 2)
        del foreign
        af.full(5000, -1, device=gpu).max().item()
    assert [each.min().item() for each in results] == list(range(0, 20, 2))


@pytest.mark.parametrize(
    "occasion",
    [
        lambda x: x.__dlpack__(),
        lambda x: af.memory.empty_cache(x.device),
        lambda x: x.device._allocator.make_room(),
    ],
    ids=["exchange", "empty_cache", "shortage"],
)
def test_an_ended_loan_is_let_go(gpu, occasion):
    class Owner:
        pass

    x, owner = af.ones(1, device=gpu), Owner()
    alive = weakref.ref(owner)
    loans.borrow(x.device._queues, 0, 0, owner, writable=False)
    del owner
    assert alive() is not None
    occasion(x)
    assert alive() is None


def test_copies_and_bad_streams(gpu):
    x = af.arange(3, device=gpu)
    turned, on_host = af.from_dlpack(Foreign(x[::-1])), af.from_dlpack(Foreign(x), device="cpu")
    assert (turned.device, turned.tolist(), on_host.device, on_host.tolist()) == (
        gpu,
        [2, 1, 0],
        "cpu",
        [0, 1, 2],
    )
    with pytest.raises(BufferError, match="needs a copy"):
        af.from_dlpack(Foreign(x), device="cpu", copy=False)
    for stream in (-2, "default", 0 if gpu.startswith("cuda") else 1):
        with pytest.raises(af.ArgumentError, match=r"^__dlpack__: .*stream"):
            x.__dlpack__(stream=stream)
