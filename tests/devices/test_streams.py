"""Streams and events. The emulated GPUs put work off, so a missing wait there gives a wrong result."""

import threading

import numpy as np
import pytest

import anyfloat as af

with_streams = pytest.mark.only_on("cuda:*", "hip:*")


def counter(name):
    from tests.emulation import counter

    return counter(name)


def test_work_on_streams_gives_the_same_results(device):
    x, first, second = af.arange(1000, device=device), af.Stream(device), af.Stream(device)
    with first:
        assert af.Stream.current(device) is first
        y = x * 2
        with second:
            z = y + x
            y += 1  # must wait for nothing but the sum, which read it
        w = y * z
    x += 5  # must wait for both streams' reads
    assert af.Stream.current(device) is not first
    numbers = np.arange(1000)
    assert (w.tolist(), x.tolist()) == (((2 * numbers + 1) * 3 * numbers).tolist(), (numbers + 5).tolist())


def test_a_copy_between_devices_takes_a_stream(device):
    stream = af.Stream(device)
    x = af.arange(3).to_device(device, stream=stream)
    if stream._queue:
        assert x._storages[0].users.writer[0] is stream._queue
    assert (x.device, (x + 1).to_device("cpu", stream=stream).tolist()) == (device, [1, 2, 3])
    for wrong in (1, *([] if device == "cpu" else [stream])):
        with pytest.raises(af.ArgumentError, match=r"^to_device: stream must be"):
            af.ones(1).to_device("cpu", stream=wrong)


def test_events_order_and_time(device):
    stream = af.Stream(device)
    with stream:
        start = af.Event().record()
        y = af.exp(af.zeros(1 << 16, device=device))
    end = stream.record_event()
    af.Stream.current(device).wait_event(end)
    af.Stream(device).wait_stream(stream)
    assert 0 < start.elapsed_time(end) < 60_000 and start.query() and end.query()
    stream.synchronize()
    assert y.sum().item() == 1 << 16 and af.Event(device).query()


def test_bad_events(device):
    timed, untimed = af.Event(device).record(), af.Event(device, enable_timing=False).record()
    for other in (untimed, af.Event(device), 3):
        with pytest.raises(af.ArgumentError, match="timed, and have been recorded"):
            timed.elapsed_time(other)
    with pytest.raises(af.OperandError, match="expected an Event"):
        af.Stream(device).wait_event(af.Stream(device))
    with pytest.raises(af.OperandError, match="expected a Stream"):
        timed.record(device)
    with pytest.raises(af.OperandError, match=r"^wait: expected a Stream"):
        timed.wait(device)
    with pytest.raises(af.OperandError, match=r"^wait_stream: expected a Stream"):
        af.Stream(device).wait_stream(timed)
    with pytest.raises(af.OperandError, match=r"^record_event: expected an Event"):
        af.Stream(device).record_event(af.Stream(device))


@with_streams
def test_memory_that_another_stream_reads_is_not_used_again_early(gpu):
    side, results = af.Stream(gpu), []
    for number in range(30):
        x = af.full(5000, number, device=gpu)
        with side:
            results.append(x + x)
        del x
        af.full(5000, -1, device=gpu).sum().item()
    assert [each.max().item() for each in results] == list(range(0, 60, 2))


@with_streams
@pytest.mark.emulated
def test_nothing_waits_that_need_not(gpu):
    x, side, waits = af.ones(9, device=gpu), af.Stream(gpu), counter("waits")
    side.wait_stream(af.Stream.current(gpu))
    before, pending = waits.value, af.Event(gpu)
    with side:
        y = x * x + x
        pending.record()
    assert (x + x).tolist() == [2] * 9
    assert waits.value == before and not pending.query()
    assert y.tolist() == [2] * 9 and waits.value == before + 1


@with_streams
def test_threads_have_their_own_streams_and_may_end(gpu):
    results = {}

    def work(number):
        with af.Stream(gpu):
            results[number] = af.full(1 << 19, number, device=gpu) + 1
            af.empty(1 << 20, device=gpu).fill(0)

    allocated = af.memory.info(gpu).allocated
    threads = [threading.Thread(target=work, args=(number,)) for number in range(20)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert {number: x.mean().item() for number, x in results.items()} == {n: n + 1 for n in range(20)}
    results.clear()
    assert af.memory.info(gpu).allocated == allocated


@with_streams
def test_transfers_longer_than_the_staging_buffers(gpu):
    values = np.random.default_rng(0).integers(0, 255, (45 << 20) + 3, np.uint8)
    with af.Stream(gpu):
        x, small = af.asarray(values, device=gpu), [af.asarray([n], device=gpu) for n in range(200)]
    assert np.array_equal(x.numpy(), values) and [each.item() for each in small] == list(range(200))


@pytest.mark.only_on("cuda", "hip")
@pytest.mark.emulated
def test_peers_copy_directly_and_in_order(gpu):
    copies, x = counter("peer_copies"), af.linspace(0, 6, 70, device=gpu).astype(af.mxfp4)
    expected = x.tolist()
    for other in (f"{gpu}:1", "cuda:2" if gpu == "cuda" else "hip:1"):
        before, source = copies.value, x.copy()
        moved = source.to_device(other)
        source[...] = 0
        del source
        assert af.zeros(70, af.mxfp4, device=gpu).sum().item() == 0
        assert (moved.device, moved.tolist(), copies.value) == (other, expected, before + 2)
        with pytest.raises(af.DeviceError, match=f"{gpu} and {other}"):
            x + moved
    assert x.to_device("hip" if gpu == "cuda" else "cuda").tolist() == expected


@with_streams
@pytest.mark.emulated
def test_jit_makes_a_graph_and_launches_it_once_a_call(gpu):
    total = af.zeros(40, device=gpu)
    step = af.jit(lambda x: af.add(total, x * 2, out=total).sum())
    x, launches, found = af.ones(40, device=gpu), counter("graph_launches"), []
    for number in range(1, 9):
        before = launches.value
        assert step(x).item() == 80 * number
        found.append(launches.value - before)
    assert found[0] == 0 and found[-3:] == [1, 1, 1]
