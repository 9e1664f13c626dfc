"""A sample of the random programs, and proof that the guard pages would catch a stray access."""

import signal
import subprocess
import sys

import pytest

from tests.fuzz.programs import FAMILY, failure


@pytest.mark.parametrize("family", range(12))
def test_random_programs_agree_with_numpy_and_gfloat(family, device):
    for seed in range(family * FAMILY, family * FAMILY + (8 if device == "cpu" else 2)):
        assert not (text := failure(seed, device)), text


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 5)])
def test_guard_pages_stop_a_read_of_one_byte_too_many(side, offset):
    code = (
        f"from tests.support import guards; guards.install({side!r}); import anyfloat as af, ctypes;"
        "x = af.ones(9, dtype='e2m1'); print(len(ctypes.string_at(x._fields[0], 5)), flush=True);"
        f"ctypes.string_at(x._fields[0] + {offset}, 1)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "5\n" and -done.returncode in (signal.SIGSEGV, signal.SIGBUS)
