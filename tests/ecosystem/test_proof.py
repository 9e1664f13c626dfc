"""The proof of a GPU, rehearsed on the CPU."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")


def test_it_runs_without_the_packages_that_a_bare_machine_lacks(request, tmp_path):
    for name in ("platformdirs", "gfloat", "hatchling"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    variables = {name: value for name, value in os.environ.items() if name != "ANYFLOAT_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.proof", "cpu", "--rehearse"],
        cwd=request.config.rootpath,
        env=variables | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Check: 3 passed, 0 failed" in done.stdout
    assert "not measured" not in done.stdout
