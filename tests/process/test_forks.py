"""A child that is forked while another thread is inside the library finds no lock held."""

import os

import pytest

from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

#: `in_child(work)` gives the status of a child that calls `work`. One that hangs is ended by its alarm.
FORK = """
    import os, signal, threading, time, warnings
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    inside, leave = threading.Event(), threading.Event()

    def pause():
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            leave.wait()

    def in_child(work):
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(0 if work() else 1)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def while_paused(work):
        thread = threading.Thread(target=work)
        thread.start()
        inside.wait()
        print(in_child(work))
        leave.set()
        thread.join()
"""


def test_inside_a_jitted_function():
    program = """
    @af.jit
    def doubled(x):
        pause()
        return x * 2

    while_paused(lambda: doubled(af.ones(2)).tolist() == [2, 2])
    """
    assert run_python(FORK + program) == "0"


def test_inside_a_random_draw():
    program = """
    from anyfloat.runtime.plans import listening
    generator = af.random.default_rng(0)

    def draw():
        with listening(lambda *launch: pause()):
            return generator.random() < 1

    while_paused(draw)
    """
    assert run_python(FORK + program) == "0"


def test_inside_a_cached_property():
    program = """
    from anyfloat.runtime import views
    extent = views.extent
    views.extent = lambda layout: pause() or extent(layout)
    x = af.empty(12345)
    while_paused(lambda: x._spec.extent == (0, 12344))
    """
    assert run_python(FORK + program) == "0"


@pytest.mark.slow
def test_at_any_moment_of_first_calls_and_first_imports(tmp_path):
    program = """
    def first_calls():
        x = af.nn.functional.relu(af.random.random(1 << 18).astype("e5m3"))
        return af.linalg.norm(x, ord=af.inf).item() <= 1

    thread = threading.Thread(target=first_calls)
    thread.start()
    statuses = set()
    for delay in (0.001, 0.02, 0.05, 0.1):
        time.sleep(delay)
        statuses.add(in_child(first_calls))
    thread.join()
    print(statuses)
    """
    assert run_python(FORK + program, ANYFLOAT_CACHE_DIR=tmp_path) == "{0}"
