"""The main job, in a Python that lacks what macOS or Windows lacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

LACKING = [
    *(f"os.{name}" for name in ("sched_getaffinity", "sched_setaffinity")),
    *(f"mmap.MADV_{name}" for name in ("HUGEPAGE", "NOHUGEPAGE", "DONTNEED")),
    *(f"os.{name}" for name in ("fork", "register_at_fork", "sysconf", "getuid")),
    *(f"signal.{name}" for name in ("SIGKILL", "SIGPIPE", "SIGALRM", "pthread_sigmask")),
    "fcntl",
    "resource",
    "termios",
]
PROGRAM = """
import importlib, pkgutil, sys, warnings
import numpy.testing

sys.modules["torch"] = sys.modules["transformers"] = None  # they are not made for such a Python

warnings.filterwarnings("error", category=EncodingWarning, module="anyfloat")
for name in sys.argv[2:]:
    module, _, attribute = name.partition(".")
    if attribute:
        vars(importlib.import_module(module)).pop(attribute, None)
    else:
        sys.modules[module] = None

def hide_linux(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(arguments[0])

sys.addaudithook(hide_linux)
sys.path.insert(0, sys.argv[1])
import pytest
import anyfloat, main_job

for module in pkgutil.walk_packages(anyfloat.__path__, "anyfloat.", lambda name: None):
    try:
        importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        assert error.name.partition(".")[0] in ("wgpu", "torch", "transformers"), error  # an extra
for job in main_job.JOBS:
    job()
sys.exit(anyfloat.cli.main(["info"]))
"""


@pytest.mark.slow
def test_every_module_imports_and_the_main_job_runs(tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", PROGRAM, Path(__file__).parent, *LACKING],
        env={**os.environ, "ANYFLOAT_NUM_THREADS": "2", "PYTHONIOENCODING": "cp1252"},
        cwd=tmp_path,
        capture_output=True,
        encoding="cp1252",
    )
    assert done.returncode == 0, done.stderr
    assert "device cpu: " in done.stdout
