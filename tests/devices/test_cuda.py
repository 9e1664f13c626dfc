"""What only CUDA and HIP have: instructions of the GPU's own, the vendor's library, and a process's life."""

import os
import re
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import anyfloat as af
from tests.kernels.gemm.test_matmul import check, operand
from tests.support.devices import assert_same_bits
from tests.support.processes import run_python
from tests.support.values import assert_equal, values_of

pytestmark = pytest.mark.only_on("cuda:*", "hip:*")


def target_of(gpu):
    return af.ones(1, device=gpu).device._driver.target


def all_codes(format):
    return af.asarray(np.arange(1 << format.bits).astype(f"uint{format.bits}")).view(format)


@pytest.mark.parametrize("format", [af.float16, af.bfloat16, af.float8_e4m3fn, af.float8_e5m2], ids=str)
@pytest.mark.parametrize("saturate", [None, True, False])
def test_hardware_conversions_equal_the_general_codec(format, saturate, gpu):
    """On every code, and beside every midpoint, the one past the largest value included."""
    with np.errstate(all="ignore"):
        values = np.unique(values_of(all_codes(format)))
        top = values[np.isfinite(values)][-2:]
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1.5 * top[1] - top[0] / 2]]).astype(
            np.float32
        )
        x = af.asarray(
            np.concatenate([points, -points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
        )
    assert_same_bits(x.to_device(gpu).astype(format, saturate=saturate), x.astype(format, saturate=saturate))
    assert_same_bits(
        all_codes(format).to_device(gpu).astype(af.float32), all_codes(format).astype(af.float32)
    )


@pytest.mark.parametrize(("format", "kind"), [(af.float16, "half"), (af.bfloat16, "bfloat")])
@pytest.mark.parametrize("is_native", [False, True])
def test_half_arithmetic_both_ways(format, kind, is_native, gpu):
    x = all_codes(format)
    y = af.asarray(np.random.default_rng(0).permutation(x.numpy()))
    function = af.fuse(
        lambda x, y: (x * y + x - y, (x + y) * (x - y) / 3), compute=format if is_native else None
    )
    there = x.to_device(gpu), y.to_device(gpu)
    for got, expected in zip(function(*there), function(x, y), strict=True):
        assert_equal(got, values_of(expected))
    used = set(re.findall(rf"\b(add|subtract|multiply)_{kind}\(", af.explain(function, *there)[0].source))
    assert len(used) == 3 * (is_native and target_of(gpu).has(f"{kind}_arithmetic"))


def test_a_product_of_halves_keeps_the_sign_of_zero(gpu):
    x = af.full(70, -1, af.float16, device=gpu)
    for each in (x, x[::2]):
        assert_equal(each * af.zeros_like(each), np.full(each.shape, -0.0))


LIBRARY_FORMATS = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


def plain_products(x, y):
    return [
        (x, y.mT),
        (x.mT, y),
        (x[1, 3:30, 1:42], y[2, :, 7:]),
        (x[0, :, :41], y),
        (x[:, :, :41], y[0]),
        (x[0, 5], y[1].T),
        (x[0].T, y[1, :, 4]),
    ]


@pytest.mark.only_on("cuda")
@pytest.mark.parametrize("format", LIBRARY_FORMATS)
def test_products_that_a_library_may_take(format, gpu):
    generator = np.random.default_rng(0)
    for left, right in plain_products(*(operand(generator, (3, 41, 50), format, gpu) for _ in range(2))):
        check(left, right)


@pytest.mark.parametrize("side", [20, 70])
def test_ten_bits_when_asked_for_and_only_then(side, gpu):
    x = af.full((side, side), 1 + 3 * 2.0**-12, device=gpu)
    for product, value in ((x @ x, 1 + 3 * 2.0**-12), (af.matmul(x, x.T, compute="tf32"), 1 + 2.0**-10)):
        np.testing.assert_allclose(product.numpy(), side * value**2, rtol=2.0**-14)


def test_functions_give_the_bits_of_a_processor_with_fma(gpu):
    x = af.random.default_rng(0).uniform(0.01, 9, 5000)
    function = af.fuse(lambda x: (x * x + x, af.exp(x), af.log(x), af.tanh(x), x**x / af.sqrt(x)))
    results = zip(function(x), function(x.to_device(gpu)), strict=True)
    for here, there in results if target_of("cpu").has("fma") else [next(results)]:
        assert_same_bits(here, there)


@pytest.mark.emulated  # other processes share a real GPU
def test_the_cache_counts_as_free_and_makes_room_for_code(gpu):
    from tests.emulation import counter

    small, x = af.ones(3, device=gpu), af.ones(1 << 22, device=gpu)
    free = af.memory.info(gpu).free
    del x
    info = af.memory.info(gpu)
    assert info.cached >= 1 << 24 and info.free >= free + (1 << 24)
    counter("capacity").value = info.total - info.free + info.cached
    try:
        assert af.fuse(lambda x: x * x * x * x * x + x + x)(small).tolist() == [3] * 3
        assert af.memory.info(gpu).cached <= info.cached - (1 << 24)
    finally:
        counter("capacity").value = info.total


def test_a_full_gpu_says_the_sizes_and_lives(gpu):
    info = af.memory.info(gpu)
    with pytest.raises(MemoryError, match=rf"on {gpu}: .* are in tensors .* are free"):
        af.empty(info.total + 1, af.uint8, device=gpu)
    assert af.ones(3, device=gpu).sum().item() == 3


def test_nothing_waits_for_the_gpu_while_a_graph_is_captured(gpu):
    """Neither the capturing thread, whose workspaces may make the cache shrink, nor another."""
    queues, jobs = af.ones(1 << 22, device=gpu).device._queues, []

    def work():
        af.memory.empty_cache(gpu)
        jobs.append(pool.submit(af.synchronize, gpu))
        assert not wait(jobs, timeout=0.2).done

    with ThreadPoolExecutor(1) as pool:
        queues.captured(work, {})
    jobs[0].result()
    assert not queues.driver._unused_addresses


@pytest.fixture
def run(request):
    start = (
        "from tests import emulation; emulation.install()\n" if request.config.getoption("emulate") else ""
    )
    return lambda program: run_python(start + program, PYTHONPATH=request.config.rootpath)


def test_a_process_ends_cleanly_with_live_tensors_and_streams(gpu, run):
    program = (
        f"with af.Stream('{gpu}') as s: x = af.ones(9, device='{gpu}'); e = af.Event().record()\nprint(1)"
    )
    assert run(program) == "1"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(gpu, run):
    printed = run(
        f"import os, warnings; warnings.simplefilter('ignore'); x = af.ones(2, device='{gpu}')\n"
        "if not os.fork():\n"
        "    for call in (lambda: x + x, x.tolist):\n"
        "        try: call()\n"
        "        except af.DeviceError as error: print('spawn' in str(error), flush=True)\n"
        "    raise SystemExit\n"
        "print(os.wait()[1], (x + x).tolist())"
    )
    assert printed.splitlines() == ["True", "True", "0 [2.0, 2.0]"]


@pytest.mark.only_on("cuda")
@pytest.mark.emulated
def test_gpus_are_touched_only_when_used_and_left_as_they_were(gpu, run):
    printed = run(
        "contexts = emulation.counter('contexts'); streams = [af.Event(f'cuda:{n}') for n in range(3)]\n"
        "af.synchronize(); print(contexts.value)\n"
        "from cuda.bindings import driver\n"
        "current = lambda: int(driver.cuCtxGetCurrent()[1])\n"
        "af.ones(1, device='cuda:1'); print(current()); af.ones(1, device='cuda'); before = current()\n"
        "af.ones(1, device='cuda:1').item(); print(contexts.value, current() == before)"
    )
    assert printed.split() == ["0", "0", "2", "True"]
