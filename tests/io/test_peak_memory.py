"""Loading and converting hold one tensor at a time beyond the result, by the system's own count."""

import json
import sys

import pytest

import anyfloat as af
from tests.support.models import write_llama
from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

#: Each piece of work runs on a small model first, which compiles its kernels.
PROGRAM = """
import contextlib, gc, io, json, os
from anyfloat.cli import main

os.chdir({folder!r})

def kibibytes(name):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(name))

def command(*arguments):
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        assert main(list(arguments)) == 0

def peak(work):
    work("small")
    gc.collect()
    af.memory.empty_cache()
    before = kibibytes("VmRSS")
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    work("large")
    return (kibibytes("VmHWM") - before) << 10

def converting(source, target):
    return lambda name: command("convert", name + source, name + target, "--dtype", "bf16")

print(json.dumps({{
    "load": peak(lambda name: af.load(name + "/model.safetensors")),
    "load npz": peak(lambda name: af.load(name + "/model.npz")),
    "load_weights": peak(af.models.load_weights),
    "models.load": peak(af.models.load),
    "models.load in e4m3": peak(lambda name: af.models.load(name, dtype="e4m3")),
    "convert a folder": peak(converting("", "-folder")),
    "convert a file": peak(converting("/model.npz", ".safetensors")),
    "sweep": peak(lambda name: command("sweep", name + "/model.safetensors", "--formats", "bf16")),
}}))
"""


@pytest.mark.slow
def test_one_tensor_at_a_time(tmp_path):
    for name, depth in (("small", 1), ("large", 12)):
        folder = write_llama(
            tmp_path / name, hidden_size=512, intermediate_size=1024, num_hidden_layers=depth
        )
        af.save(folder / "model.npz", af.load(folder / "model.safetensors"))
    size = (tmp_path / "large/model.safetensors").stat().st_size
    peaks = json.loads(run_python(PROGRAM.format(folder=str(tmp_path)), MALLOC_TRIM_THRESHOLD_=0))
    results = {
        "models.load in e4m3": size / 4,
        "convert a folder": size / 2,
        "convert a file": size / 2,
        "sweep": 0,
    }
    beyond = {name: peak - results.get(name, size) for name, peak in peaks.items()}
    # A tensor is a fiftieth of the file. The rest is for huge pages and the checks of convert.
    assert {name: extra for name, extra in beyond.items() if not -size / 8 < extra < size / 4} == {}
