"""Naming devices, and what a user is told about those that cannot be used. None of this needs a GPU."""

import re
from pathlib import Path

import pytest

import anyfloat as af
from tests.support.processes import run_python
from tools.support_table import with_table

ASK = """
for call in (lambda: af.ones(1, device="webgpu"), lambda: af.ones(1).to_device("webgpu:0")):
    try:
        call()
    except af.DeviceError as error:
        print(error)
print(af.devices())
from anyfloat.cli import main
assert main(["info"]) == 0
"""


def test_a_missing_extra_is_named():
    lines = run_python("import sys; sys.modules['wgpu'] = None" + ASK).splitlines()
    assert all('pip install "anyfloat[webgpu]"' in line for line in lines[:2]) and lines[2] == "(cpu,)"
    assert "device webgpu: cannot be used" in lines


def test_a_machine_without_an_adapter_is_told_what_to_install():
    stand_in = "N = types.SimpleNamespace; sys.modules['wgpu'] = N(gpu=N(enumerate_adapters_sync=list))"
    lines = run_python(f"import sys, types; {stand_in}{ASK}").splitlines()
    assert all("no adapter" in line and "driver" in line for line in lines[:2]) and lines[2] == "(cpu,)"


@pytest.mark.parametrize("name", ["gpu", "cpu:1", "webgpu:x", "webgpu:-1", "", 0, ["cpu"]], ids=repr)
def test_unknown_devices(name):
    with pytest.raises(af.DeviceError, match=r"there is no device.*cpu, webgpu"):
        af.ones(1, device=name)


def test_shaders_are_explained_with_no_device():
    printed = run_python("""
        import sys
        x = af.ones((64, 64), "mxfp4")
        kernels = af.explain(lambda: af.exp(x @ x.T).sum(), target="webgpu")
        assert all("@compute" in each.source and " u64(" not in each.source for each in kernels)
        print(*(each.name for each in kernels), "wgpu" in sys.modules)
    """)
    assert printed == "matmul_tiled map_exp reduce_sum False"


def test_the_manual_has_the_support_table_of_the_capability_records():
    text = Path(__file__).parents[2].joinpath("docs/devices.md").read_text("utf-8")
    assert with_table(text) == text, "run python -m tools.support_table"
    assert re.search(r"^\| `float64` .*\| yes \| yes \| no \|$", text, re.MULTILINE)
