"""What a new process waits for. These are times against aims, not against peers."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.results import Result

_PROGRAM = """
import time
start = time.perf_counter()
import anyfloat as af
imported = time.perf_counter()
x = af.ones(1000, dtype="e4m3")
ready = time.perf_counter()
af.exp(x)
times = [imported - start, ready - imported, time.perf_counter() - ready]
import functools, json, statistics, timeit
shapes = [timeit.timeit(functools.partial(af.exp, x[:size]), number=1) for size in range(900, 999)]
print(json.dumps([*times, statistics.median(shapes)]))
"""


def _run(cache, bytecode):
    """Python's bytecode is cached, as it is after an install."""
    environment = {
        **os.environ,
        "ANYFLOAT_CACHE_DIR": cache,
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return json.loads(subprocess.check_output([sys.executable, "-c", _PROGRAM], env=environment))


def startup(rounds):
    runs = []
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(rounds + 2):
            with tempfile.TemporaryDirectory() as cache:
                runs.append(_run(cache, bytecode) + _run(cache, bytecode))
    _, _, cold, _, imported, loaded, warm, planned = map(min, zip(*runs, strict=True))
    yield Result("`import anyfloat`, with NumPy", "", imported, "aim", 0.3, 1.0)
    yield Result("The first op, which loads LLVM", "e4m3", loaded, "none", float("nan"), None)
    yield Result("A new op (`exp` in e4m3), compiled", "e4m3", cold, "aim", 0.05, 1.0)
    yield Result("That op, from the disk cache", "e4m3", warm, "aim", 0.005, 1.0)
    yield Result("That op on a new shape", "e4m3", planned, "none", float("nan"), None)
