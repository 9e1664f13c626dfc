"""Tensors on their way between devices."""

import copy
import pickle
import threading

import numpy as np
import pytest

import anyfloat as af
from tests.support.devices import assert_same_bits
from tests.support.grid import FORMATS, sampled
from tests.support.values import assert_equal, ordinary, values_of
from tests.table.checks import LAYOUTS


@pytest.mark.parametrize(("format", "layout"), sampled(FORMATS, LAYOUTS, 1))
def test_any_view_travels_both_ways(format, layout, gpu):
    x, view = af.asarray(ordinary(format, np.random.default_rng(0), (6, 70)), format), LAYOUTS[layout]
    expected = view(values_of(x))
    for moved in (view(x).to_device(gpu), view(x.to_device(gpu))):
        assert (moved.device, moved.dtype) == (gpu, format)
        assert_equal(moved, expected)


def test_a_transfer_is_a_copy_made_at_once(gpu):
    array = np.arange(5, dtype=np.float32)
    x = af.asarray(array, device=gpu)
    array[:] = 0
    x.numpy()[:] = 7
    assert x.tolist() == [0, 1, 2, 3, 4] and x.to_device(gpu) is x and af.asarray(x) is x
    assert repr(x) == f"Tensor([0., 1., 2., 3., 4.], dtype=float32, device={gpu})"
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.asarray(x)
    with pytest.raises(af.ArgumentError, match="without a copy"):
        af.asarray(array, device=gpu, copy=False)


def test_an_upload_does_not_overtake_work_on_the_same_memory(gpu):
    results = [af.asarray([number] * 9, af.int32, device=gpu) * 2 for number in range(200)]
    assert [each.tolist() for each in results] == [[2 * number] * 9 for number in range(200)]


def test_gradients_flow_back(gpu):
    x = af.asarray([1.0, 2.0], requires_grad=True)
    (x.astype("bf16", device=gpu) ** 2).sum().backward()
    assert x.grad.device == "cpu" and x.grad.tolist() == [2, 4]


@pytest.mark.parametrize("format", ["float32", "e2m3", "nvfp4"])
def test_files_and_pickles(format, gpu, tmp_path):
    x = af.linspace(-3, 3, 63, device=gpu).reshape(7, 9).astype(format).T
    af.save(tmp_path / "x.safetensors", {"x": x})
    for each in (
        af.load(tmp_path / "x.safetensors", gpu)["x"],
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
    ):
        assert each.device == gpu
        assert_same_bits(each, x)


def test_mixing_devices_says_what_to_do(gpu):
    here, there = af.ones((2, 2)), af.ones((2, 2), device=gpu)
    for call in (
        lambda: here + there,
        lambda: there @ here,
        lambda: there * np.ones(2, np.float32),
        lambda: af.exp(there, out=here),
        lambda: af.fuse(lambda x: x * there)(here),
        lambda: there.fill(here),
        lambda: af.asarray([here, there]),
        lambda: (there.detach().requires_grad_() * 2).backward(here),
        lambda: setattr(there.detach().requires_grad_(), "grad", here),
        lambda: af.zeros((2, 2), af.mxfp4, device=gpu).fill(here),
    ):
        with pytest.raises(af.DeviceError, match=f"cpu.* and .*{gpu}; (move .* with to_device|give device=)"):
            call()
    there[0] = np.array([0.5, 3])
    assert there.tolist() == [[0.5, 3], [1, 1]]


def test_lists_and_numbers_follow_their_tensors(gpu):
    x = af.arange(2.0, device=gpu)
    for result in (af.asarray([x, x * 2]), af.grad(lambda scale, x: (scale * x).sum())(2.0, x)):
        assert result.device == gpu
    assert af.asarray([x, x * 2], device="cpu").tolist() == [[0, 1], [0, 2]]


def test_random_parameters_choose_the_device(gpu):
    samples = af.random.default_rng(0).normal(af.asarray([0.0, 100.0], device=gpu), 0.01)
    assert samples.device == gpu and samples.tolist() == pytest.approx([0, 100], abs=0.1)


def test_memory_is_counted_and_reused(gpu):
    af.memory.empty_cache(gpu)
    before, x = af.memory.info(gpu).allocated, af.ones(1 << 21, "e2m1", device=gpu)
    assert af.memory.info(gpu).allocated - before == 1 << 20
    cached = af.memory.info(gpu).cached
    del x
    assert af.memory.info(gpu).cached - cached == 1 << 20
    assert af.zeros(1 << 18, device=gpu).sum().item() == 0
    af.memory.empty_cache(gpu)
    assert af.memory.info(gpu).cached == cached


def test_several_threads_share_a_device(gpu):
    totals = {}

    def work(number):
        x = af.zeros(1000, af.int32, device=gpu)
        for _ in range(100):
            x = x + af.asarray(number, af.int32, device=gpu)
        totals[number] = x.sum().item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert totals == {number: 100_000 * number for number in range(4)}
