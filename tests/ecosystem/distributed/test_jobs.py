"""Real jobs on this machine. Starting one is dear, so each makes many checks; see jobs/."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytest.importorskip("mpi4py")

ROOT = Path(__file__).parents[3]
MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
)
TOPICS = ["collectives", "contractions", "training"]
START = "import os, sys, time, anyfloat as af\nworld = af.distributed.init()\n"
ALL_CHECKS = """
    import importlib
    for name, check in vars(importlib.import_module("tests.ecosystem.distributed.jobs.{}")).items():
        if name.startswith("check_"):
            check("{}")
            af.distributed.barrier()
            world.rank or print(name)
"""


def run(ranks, program, *, start=START, arguments=(), **variables):
    """Without `ranks`, there is no launcher. `MPIEXEC_TIMEOUT` has the launcher end a job that hangs."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    environment = os.environ | {"MPIEXEC_TIMEOUT": "400"} | variables
    command = [*launcher, sys.executable, *(arguments or ("-c", start + textwrap.dedent(program)))]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=420)


def assert_passes(topic, ranks, device, folder, start=START):
    done = run(ranks, ALL_CHECKS.format(topic, device), start=start, JOB_FOLDER=str(folder))
    assert done.returncode == 0, done.stderr
    source = (Path(__file__).parent / "jobs" / f"{topic}.py").read_text()
    assert len(done.stdout.split()) == source.count("def check_")


@pytest.mark.parametrize("topic", TOPICS)
def test_two_ranks(topic, device, tmp_path, pytestconfig):
    emulated = "from tests import emulation\nemulation.install()\n" * pytestconfig.getoption("emulate")
    assert_passes(topic, 2, device, tmp_path, emulated + START)


@pytest.mark.parametrize("topic", TOPICS)
def test_three_ranks(topic, tmp_path):
    assert_passes(topic, 3, "cpu", tmp_path)


@pytest.mark.parametrize("start", ["import os, anyfloat\n", "import os, anyfloat, mpi4py.MPI\n"])
def test_an_exception_before_init_ends_the_job(start):
    done = run(
        2, "{'0': anyfloat}[os.environ['PMI_RANK']].distributed.init()", start=start, MPIEXEC_TIMEOUT="30"
    )
    assert done.returncode != 0 and "KeyError: '1'" in done.stderr
    assert "TIMED OUT" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("fault", "others", "cause"),
    [
        ("raise KeyError('lost')", "time.sleep(999)", "rank 1 ends the job: KeyError: 'lost'"),
        ("sys.exit(3)", "time.sleep(999)", "rank 1 ends the job: sys.exit(3)"),
        ("os.kill(os.getpid(), 9)", "af.distributed.barrier()", "signal 9"),
        ("pass", "af.distributed.barrier()", "rank 0 calls barrier; rank 1 has ended"),
    ],
)
def test_one_rank_ends_the_job_with_its_cause(fault, others, cause):
    done = run(2, f"if world.rank == 1:\n    {fault}\nelse:\n    {others}", MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0 and cause in done.stdout + done.stderr
    assert "TIMED OUT" not in done.stdout + done.stderr


def test_ranks_share_the_host_and_may_catch_an_exit():
    start = """if True:
        from anyfloat.backends.cpu import system
        from anyfloat.runtime import devices
        import types
        system.usable_cores = lambda: 7
    """
    program = """
        try:
            sys.exit(2)
        except SystemExit as error:
            assert error.code == 2
        assert (af.get_num_threads(), world.local_rank, world.local_size) == (3, world.rank, 2)
        af.set_num_threads(5)
        world._share_host()
        assert af.get_num_threads() == 5
        af.set_num_threads(7)
        os.sched_getaffinity = lambda process: {world.rank}  # as when the launcher binds them
        world._share_host()
        assert af.get_num_threads() == 7
        devices._backend, devices.resolve = lambda kind: types.SimpleNamespace(device_count=lambda: 4), str
        assert world.device == f"cuda:{world.rank}"
    """
    done = run(2, program, start=start.rstrip() + "\n" + START, ANYFLOAT_NUM_THREADS="")
    assert done.returncode == 0, done.stderr


def test_the_launcher_of_another_mpi_is_an_error():
    assert "started 4 ranks (OMPI_COMM_WORLD_SIZE)" in run(None, "", OMPI_COMM_WORLD_SIZE="4").stderr


def test_the_example_learns():
    done = run(2, "", arguments=["examples/data_parallel.py"])
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and losses[-1] < losses[0] / 2, done.stderr


@pytest.mark.whole_grid
def test_messages_over_2_gib():
    """It takes about 11 GiB of memory."""
    program = """
        import numpy as np
        size = (1 << 31) + 12345
        x = af.full(size, world.rank + 1, dtype="uint8")
        x[-1] = 100 + world.rank
        for call, most, last in ((af.distributed.broadcast, 1, 100), (af.distributed.all_reduce, 3, 201)):
            result = np.asarray(call(x))
            assert (result[:-1].min(), result[:-1].max(), result[-1], len(result)) == (most, most, last, size)
            del result
    """
    done = run(2, program)
    assert done.returncode == 0, done.stderr
