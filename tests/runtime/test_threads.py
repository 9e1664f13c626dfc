"""The thread pool."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anyfloat as af
from tests.support.processes import run_python


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = af.get_num_threads()
    yield
    af.set_num_threads(count)


def work():
    generator = af.random.default_rng(0)
    x = generator.standard_normal((700, 700))
    results = [x, x.sum(), x.sum(0), x @ x[:, :100], x[0] @ x, x.T.astype("e2m3"), x.astype("nvfp4")]
    return [each.numpy().tobytes() for each in results]


def test_the_same_bits_at_any_thread_count():
    found = []
    for count in (1, 2, 5):
        af.set_num_threads(count)
        af.random.seed(3)
        found.append([*work(), af.full(1 << 19, 0.3).astype("e2m1", rounding="stochastic").numpy().tobytes()])
    assert found[0] == found[1] == found[2]
    assert all(kernel.groups > 1 for kernel in af.explain(af.exp, af.empty((700, 700))))


def test_python_threads_share_the_pool_while_its_size_changes():
    expected = work()

    def task(number):
        af.set_num_threads(1 + number % 3)
        return work() == expected

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(task, range(16)))


def test_python_threads_compile_at_once_and_never_draw_the_same_numbers():
    def task(number):
        return af.asarray(np.float32([1.5])).astype(f"e6m{3 + number % 4}").item(), generator.integers(
            1 << 62
        ).item()

    generator = af.random.default_rng(0)
    with ThreadPoolExecutor(4) as threads:
        values, draws = zip(*threads.map(task, range(200)), strict=True)
    assert (set(values), len(set(draws))) == ({1.5}, 200)


@pytest.mark.slow
def test_an_idle_pool_uses_no_cpu_and_a_busy_one_lets_the_process_end():
    program = """
        import threading, time
        x = af.ones(1 << 22)
        x + x
        workers = sum(thread.name == "anyfloat" for thread in threading.enumerate())
        time.sleep(0.3)
        start = time.process_time()
        time.sleep(0.3)
        print(af.get_num_threads(), workers, time.process_time() - start < 0.03)

        def forever():
            while True:
                x + x

        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
    """
    assert run_python(program, ANYFLOAT_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1) == "3 2 True"


@pytest.mark.slow
def test_a_child_process_multiplies_as_its_parent_did():
    """It is forked wherever the system can fork."""
    program = """
        import concurrent.futures, multiprocessing, os, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        x = af.random.default_rng(0).standard_normal((700, 700))
        expected = (x @ x).numpy().copy()
        context = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as child:
            theirs = child.submit(af.matmul, x, x).result()
        print(np.array_equal(theirs.numpy(), expected), np.array_equal((x @ x).numpy(), expected))
    """
    assert run_python(program, ANYFLOAT_NUM_THREADS=3) == "True True"


def test_the_default_count_keeps_to_the_cores():
    assert 1 <= int(run_python("print(af.get_num_threads())", ANYFLOAT_NUM_THREADS="")) <= os.cpu_count()


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", None, 1 << 20, af.asarray(2.0), af.asarray([1, 2])])
def test_bad_thread_counts(count):
    with pytest.raises(af.ArgumentError, match=r"^set_num_threads: "):
        af.set_num_threads(count)


@pytest.mark.parametrize("name", ["ANYFLOAT_NUM_THREADS", "ANYFLOAT_CPU", "ANYFLOAT_CPU_WITHOUT"])
def test_a_bad_variable_is_named_in_the_error(name):
    program = """
        try:
            af.ones(1 << 22)
        except af.Error as error:
            print(error)
    """
    assert run_python(program, **{name: "many"}).startswith(name)
