"""A sample of the random programs, and proof that the guard pages would catch a stray access."""

import os
import signal
import subprocess
import sys

import pytest

from tests.fuzz.mirror import FAMILY
from tests.fuzz.programs import failure
from tests.support.processes import run_python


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


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_no_op_reads_past_the_end_of_a_mapped_file(tmp_path, whole_grid):
    """The file is put against a closed page, as one whose size is a multiple of a page may be."""
    program = f"""
    import ctypes
    from anyfloat.io import opened
    from tests.support import guards
    from tests.support.grid import FORMATS

    def mapped(file, size):
        address, owner = guards.allocate(size, "end")
        data = (ctypes.c_char * size).from_address(address)
        file.seek(0)
        data.raw, data.owner = file.read(), owner
        return data

    opened.mapped, path = mapped, {str(tmp_path / "x.safetensors")!r}
    for format in FORMATS if {whole_grid} else ("e2m3", "mxfp4"):
        for shape in ((1, 1), (3, 37), (33, 70)):
            x = af.linspace(1, 4, np.prod(shape)).reshape(shape).astype(format)
            af.save(path, dict(x=x))
            y = af.load(path, mmap=True)["x"]
            for op in (af.sum, lambda x: x * x, lambda x: x.T.copy(), lambda x: x @ x.T, lambda x: x @ x[-1]):
                np.testing.assert_array_equal(op(y).tolist(), op(x).tolist())
    """
    run_python(program, PYTHONPATH=os.pathsep.join(sys.path))
