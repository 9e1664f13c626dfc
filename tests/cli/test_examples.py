"""The examples run, and show what they set out to."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_softmax_overflows_in_float16_unless_it_is_shifted(capsys):
    runpy.run_path(str(EXAMPLES / "softmax_sweep.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    naive, shifted = (line.split()[1] for line in lines if line.startswith("float16"))
    assert naive == "inf" and float(shifted) < 0.01


def test_power_iteration(command):
    half, block = command.rows(
        f"{EXAMPLES / 'power_iteration.py'}:leading_eigenvector", "--formats", "f16,mxfp4"
    )
    assert 0 < half["error"] < 2**-11 < block["error"] < 0.25
