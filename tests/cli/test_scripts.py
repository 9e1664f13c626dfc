"""`anyfloat sweep file.py:function`."""

import json
from pathlib import Path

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
        return u if judged == "u" else np.concatenate([a.ravel(), a.ravel(), u])

    write(SCRIPT)
    report = json.loads(command.output("sweep", target, "--formats", "f16", "--json").out)
    a = np.random.default_rng(0).normal(size=(8, 32))
    error = np.linalg.norm(final(a.astype(np.float16)) - final(a)) / np.linalg.norm(final(a))
    assert f"judged by {judged}, with every op" in report["title"]
    assert report["rows"][0]["error"] == pytest.approx(error) and report["rows"][0]["escapes"] == []
    np.testing.assert_array_equal(np.load("u.npy"), final(a)[-32:])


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
