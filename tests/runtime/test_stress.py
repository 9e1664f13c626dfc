"""Many threads and processes at once, kills and a full disk."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fuzz.programs import failure
from tests.support.processes import run_python

CHECKED = """
    x = af.asarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    found = [each.tolist() for each in (x.sum(0), x @ x.T, -x[0])]
    assert found == [[3, 5, 7], [[5, 14], [14, 50]], [0, -1, -2]]
"""
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.mark.slow
def test_eight_threads_run_random_programs_at_once():
    with ThreadPoolExecutor(8) as threads:
        assert not [text for text in threads.map(failure, range(8, 56), ["cpu"] * 48) if text]


@pytest.mark.slow
def test_several_processes_fill_one_cold_cache(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: run_python(CHECKED, ANYFLOAT_CACHE_DIR=tmp_path), range(4)))
    before = {each: each.stat().st_ino for each in tmp_path.iterdir()}
    run_python(CHECKED, ANYFLOAT_CACHE_DIR=tmp_path)
    assert before and {each: each.stat().st_ino for each in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_spawned_pool_computes_on_pickled_tensors():
    program = """
    import multiprocessing
    x = af.linspace(-3, 3, 64).astype("mxfp4")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print([each.item() for each in pool.map(af.max, [x, x[:32]])])
    """
    assert run_python(program) == "[3.0, -0.0]"


@needs_posix
def test_a_kill_in_the_middle_of_a_cache_write_harms_nothing(tmp_path):
    program = """
    import os, pathlib
    if not os.fork():
        whole = pathlib.Path.write_bytes
        pathlib.Path.write_bytes = lambda path, data: (whole(path, data[:200]), os.kill(os.getpid(), 9))
        af.asarray(np.zeros((2, 3), np.float32)).sum(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), len(os.listdir(os.environ["ANYFLOAT_CACHE_DIR"])))
    """
    assert run_python(program + CHECKED, ANYFLOAT_CACHE_DIR=tmp_path) == "-9 1"


@needs_posix
def test_with_no_room_on_disk_ops_work_and_a_save_keeps_the_old_file(tmp_path):
    program = f"""
    import os, resource
    os.chdir({str(tmp_path)!r})
    af.save("x.npy", np.arange(3))
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    {CHECKED}
    try:
        af.save("x.npy", np.arange(1000))
    except OSError:
        print(af.load("x.npy").tolist(), sorted(os.listdir()), os.listdir("cache"))
    """
    assert run_python(program, ANYFLOAT_CACHE_DIR=tmp_path / "cache") == "[0, 1, 2] ['cache', 'x.npy'] []"


@pytest.mark.whole_grid
@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size in Linux's unit")
def test_a_million_ops_on_ever_changing_shapes_leave_memory_flat():
    program = """
    import random, resource
    random.seed(0)
    source, peaks = af.ones((300, 300)), []
    for _ in range(10):
        for _ in range(20_000):
            x = source[: random.randint(1, 300), : random.randint(1, 300)]
            ((x + 1).T * 2).sum(0)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    print(*peaks)
    """
    megabytes = [*map(int, run_python(program, timeout=1200).split())]  # most of them are planned anew
    assert megabytes[-1] <= megabytes[2] + 10, megabytes
