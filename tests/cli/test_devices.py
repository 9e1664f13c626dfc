"""The command on a GPU."""

from pathlib import Path

import pytest

import anyfloat as af

FORMATS = ("--formats", "bf16,e4m3,mxfp4")
SCRIPT = """
import anyfloat as af

def inputs():
    return af.linspace(0, 9, 640, dtype="f64").reshape(10, 64)

def given(x):
    return af.sqrt(x) @ x.T

def made(dtype, device):
    return af.sqrt(af.linspace(0, 9, 64, dtype=dtype, device=device))

def on_the_cpu(dtype):
    return af.ones(3, dtype)
"""


@pytest.mark.parametrize("target", [(), ("model.npy",), ("work.py:given",), ("work.py:made",)], ids=str)
def test_a_sweep_finds_what_it_does_on_the_cpu(target, gpu, command, monkeypatch):
    af.save("model.npy", af.random.default_rng(0).normal(size=(48, 96), dtype=af.float64))
    Path("work.py").write_text(SCRIPT)
    expected, driver, waits = command.rows(*target, *FORMATS), af.ones(1, device=gpu).device._driver, []
    monkeypatch.setattr(driver, "download", lambda *where, real=driver.download: waits.append(real(*where)))
    for row, wanted in zip(command.rows(*target, *FORMATS, "--device", gpu), expected, strict=True):
        assert row["bytes"] == wanted["bytes"] and row["error"] == pytest.approx(wanted["error"], rel=0.02)
    assert waits


def test_a_function_that_would_ignore_the_device_is_refused(gpu, command):
    Path("work.py").write_text(SCRIPT)
    assert "parameter named device" in command.complaint("sweep", "work.py:on_the_cpu", "--device", gpu)


def test_info_describes_the_device(gpu, command):
    record = af.ones(1, device=gpu).device._driver.capabilities
    section = next(each for each in command.output("info").out.split("\n\n") if f"device {gpu}: " in each)
    assert record.description in section and ("all but float64" in section) != record.float64
