"""`anyfloat sweep file.py:function`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from anyfloat.cli import main

HEADER = """\
import numpy as np, anyfloat as af
A = np.random.default_rng(0).normal(size=(8, 32))
B = A[::-1].copy()
"""
SWEEP = ("file.py:work", "--formats", "f16")
PRODUCT = "def work(a, b): return a * b\n"


def relative(result, reference):
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)


def write(text):
    Path("file.py").write_text(HEADER + text)


@pytest.mark.parametrize(
    "text",
    [
        PRODUCT + "def inputs(): return A, B",
        PRODUCT + "def inputs(): return [A, B]",
        PRODUCT + "def make_inputs(): return {'b': B, 'a': A}",
        PRODUCT + "inputs = af.asarray(A), B",
        PRODUCT + "inputs = A, A\nwork_inputs = A, B",
        PRODUCT + "a, b = A, B",
        "def work(pair): return pair[0] * pair[1]\ninputs = [A, B]",
        "def work(named): return named['a'] * named['b']\ninputs = {'a': A, 'b': B}",
        "def work(*both): return both[0] * both[1]\ninputs = A, B",
        "@af.fuse\n" + PRODUCT + "inputs = A, B",
        "from anyfloat import multiply as work\ninputs = A, B",
        "def work(a, *, b=B): return a * b\ninputs = A",
        "def work(steps=1, a=A, b=af.asarray(B)): return a * b",
        "def work(dtype, a, b): return (a * b).astype(dtype)\ninputs = A, B",
        "def work(dtype): return af.asarray(A, dtype) * af.asarray(B, dtype)\ninputs = A",
        "def work(kind): return af.asarray(A, kind) * af.asarray(B, kind)",
        "def work(n=1, dtype=af.float32): return af.asarray(A, dtype) * af.asarray(B, dtype)",
        "def work(): return af.multiply, (A, B)",
        "def work(): return (lambda a, b: a * b), A, B",
        PRODUCT + "inputs = A, B\nif __name__ == '__main__': raise SystemExit(1)",
    ],
)
def test_each_way_to_give_inputs(command, text):
    write(text)
    a = np.random.default_rng(0).normal(size=(8, 32))
    exact, half = a * a[::-1], a.astype(np.float16)
    (row,) = command.rows(*SWEEP)
    assert row["error"] == pytest.approx(np.linalg.norm(half * half[::-1] - exact) / np.linalg.norm(exact))
    assert row["bytes"] == 1024


def test_the_file_runs_as_a_script_would(command):
    Path("folder").mkdir()
    Path("folder/swept_neighbour.py").write_text("import numpy\nvalues = numpy.ones(3)")
    Path("folder/file.py").write_text(
        "from __future__ import annotations\n"
        "import argparse, dataclasses\n"
        "from swept_neighbour import values as inputs\n"
        "argparse.ArgumentParser().parse_args()\n"
        "@dataclasses.dataclass\nclass Settings:\n    steps: int\n"
        "def work(x): return x"
    )
    assert command.rows("folder/file.py:work", "--formats", "f16")[0]["bytes"] == 6


def test_prints_do_not_corrupt_the_json(command):
    write("import os\nprint('top')\ninputs = A\ndef work(a): print('inner'); os.write(1, b'raw'); return a")
    printed = command.output("sweep", *SWEEP, "--json")
    assert len(json.loads(printed.out)["rows"]) == 1
    assert all(word in printed.err for word in ("top", "inner", "raw"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def other(): pass", "no function 'work'; the file defines other"),
        ("def work(:", "SyntaxError"),
        ("import not_installed", "file.py, line 4: ModuleNotFoundError"),
        ("raise SystemExit(0)", "file.py, line 4: SystemExit"),
        (PRODUCT, "add `def inputs(): return a, b`"),
        ("def work(x): return af.exp(x)", "add `def inputs(): return x`"),
        ("def work(): return A", "def work(dtype)"),
        (PRODUCT + "inputs = A", "missing 1 required positional argument"),
        (PRODUCT + "inputs = A, B, A", "takes 2 positional arguments"),
        (PRODUCT + "def inputs(): raise ValueError('two\\nlines')", "line 5: ValueError: two lines"),
        (PRODUCT + "inputs = A, B.T", "line 4: multiply"),
        ("def work(a=A): return af.zeros(1 << 50)", "line 4"),
        ("def work(dtype): assert dtype is af.float64; return A", "failed in every format"),
    ],
)
def test_a_bad_file_gives_one_line(command, text, message):
    write(text)
    assert message in command.complaint("sweep", *SWEEP)


def test_a_file_without_a_function_lists_its_own(command):
    write(PRODUCT)
    assert "file.py:function; the file defines work" in command.complaint("sweep", "file.py")


def test_an_interrupt_is_quiet(command, capfd):
    write(
        "import signal\n"
        "def work(dtype):\n"
        "    if dtype is af.float16: signal.default_int_handler(signal.SIGINT, None)\n"
        "    return A"
    )
    assert main(["sweep", *SWEEP]) == 130
    assert capfd.readouterr() == ("", "")


SCRIPT = """\
from numpy import roll
import matplotlib.pyplot as plt
u = 1 + A[0] / 8
for step in range(3):
    u = u + (roll(u, 1) - u) / 4
print(u.max())
np.save("u.npy", u)
plt.plot(u)
plt.show()
"""


@pytest.mark.parametrize(("target", "judged"), [("file.py:u", "u"), ("file.py", "A, B, u")])
def test_a_whole_script_is_swept_and_its_files_are_left_as_it_writes_them(command, target, judged):
    def final(a):
        u = 1 + a[0] / 8
        for _ in range(3):
            u = u + (np.roll(u, 1) - u) / 4
        return u

    write(SCRIPT)
    report = json.loads(command.output("sweep", target, "--formats", "f16", "--json").out)
    a = np.random.default_rng(0).normal(size=(8, 32))
    error = relative(final(a.astype(np.float16)), final(a))
    if judged != "u":
        error = max(error, relative(a.astype(np.float16), a))
    assert f"judged by {judged}, with every op" in report["title"]
    assert report["rows"][0]["error"] == pytest.approx(error) and report["rows"][0]["escapes"] == []
    np.testing.assert_array_equal(np.load("u.npy"), final(a))


WITH_MAIN = """\
import sys
import numpy as np
table = np.full(500, 1024.0)
def main():
    "It cancels all but the last digits."
    print("running")
    u = np.linspace(1, 1.01, 16)
    for step in range(int(sys.argv[-1])):
        u = u + 0.25
    u = u - 1.5
    return 0
if __name__ == "__main__":
    {}
"""


@pytest.mark.parametrize("call", ["main()", "sys.exit(main())", "raise SystemExit(main())"])
@pytest.mark.parametrize("target", ["file.py", "file.py:main", "file.py:u"])
def test_a_script_is_judged_by_the_worst_array_of_its_main(command, target, call):
    Path("file.py").write_text(WITH_MAIN.format(call))
    printed = command.output("sweep", target, "--formats", "f16", "--json", "--", "--steps", "2")
    (row,) = json.loads(printed.out)["rows"]
    u = np.linspace(1, 1.01, 16)
    error = relative(u.astype(np.float16) + 0.25 + 0.25 - 1.5, u + 0.25 + 0.25 - 1.5)
    assert error > 0.01 and row["error"] == pytest.approx(error) and row["escapes"] == []
    if target != "file.py:u":
        assert row["worst"] == [{"name": "u", "error": row["error"]}, {"name": "table", "error": 0}]
    assert "running" not in printed.err


def test_what_a_script_prints_is_dropped_when_a_variable_is_named(command):
    write("print('running')\nu = A * 3")
    assert "running" not in command.output("sweep", "file.py:u", "--formats", "f16").out


@pytest.mark.parametrize("default", ["np.float64", "float", "np.dtype('f8')"])
def test_a_parameter_for_numpy_s_dtype_keeps_its_default(command, default):
    write(f"def work(n=8, dtype={default}): return np.linspace(1, 2, n).astype(dtype) / 3")
    (row,) = command.rows("file.py:work", "--formats", "bf16")
    x = np.linspace(1, 2, 8)
    narrow = (x.astype(ml_dtypes.bfloat16).astype(float) / 3).astype(ml_dtypes.bfloat16).astype(float)
    assert row["error"] == pytest.approx(relative(narrow, x / 3))


def test_a_format_that_reaches_numpy_is_explained(command):
    write("def work(dtype): return np.linspace(1, 2, 8).astype(dtype)")
    printed = command.output("sweep", "file.py:work", "--formats", "f16,e5m6").out
    assert "NumPy takes only its own dtypes" in printed


def test_a_module_in_a_file_is_searched_and_plotted(command):
    write("work = af.nn.Linear(32, 4)\ninputs = A")
    arguments = ("sweep", "file.py:work", "--formats", "q8_0,q4_0", "--plot", "mix.png")
    mix = json.loads(command.output(*arguments, "--max-error", 0.02, "--json").out)["mix"]
    assert mix["verified"] and mix["formats"] == {"weight": "q8_0"} and Path("mix.png").stat().st_size
    assert "outliers" not in command.output(*arguments, "--layers").out
    assert main([*arguments, "--max-bytes", "10"]) == 1


def test_a_size_that_no_mix_reaches_asks_for_narrower_formats(command):
    Path("work.py").write_text("import numpy as np\ndef work(x=np.ones(64)):\n    return x * 3\n", "utf-8")
    printed = command.failed("sweep", "work.py:work", "--formats", "f16", "--max-size", 10)
    assert "no mix is that small" in printed.err and "narrower" in printed.err
