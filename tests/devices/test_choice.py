"""Naming devices, and what a user is told about those that cannot be used. None of this needs a GPU."""

import re
from pathlib import Path

import pytest

import anyfloat as af
from anyfloat.backends.cuda import nvrtc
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
    assert all('pip install "anyfloat[webgpu]"' in line for line in lines[:2]) and "webgpu" not in lines[2]
    assert "device webgpu: cannot be used" in lines


def test_a_machine_without_an_adapter_is_told_what_to_install():
    stand_in = "N = types.SimpleNamespace; sys.modules['wgpu'] = N(gpu=N(enumerate_adapters_sync=list))"
    lines = run_python(f"import sys, types; {stand_in}{ASK}").splitlines()
    assert all("no adapter" in line and "driver" in line for line in lines[:2]) and "webgpu" not in lines[2]


@pytest.mark.parametrize("name", ["gpu", "cpu:1", "webgpu:x", "webgpu:-1", "", 0, ["cpu"]], ids=repr)
def test_unknown_devices(name):
    with pytest.raises(af.DeviceError, match=r"there is no device.*cpu, cuda, hip, webgpu"):
        af.ones(1, device=name)


@pytest.mark.parametrize("name", ["cuda", "hip:1"])
def test_a_machine_without_a_driver_gets_one_clear_error(name):
    printed = run_python(
        f"""
        import sys
        assert not [name for name in sys.modules if "cuda" in name or "wgpu" in name]
        try:
            af.ones(1, device="{name}")
        except af.DeviceError as error:
            print(error, error.__context__ is None or error.__suppress_context__)
        """,
        CUDA_VISIBLE_DEVICES="",
        HIP_VISIBLE_DEVICES="-1",
    )
    assert printed.startswith(name.split(":")[0] + ": ") and "driver" in printed and printed.endswith(" True")


@pytest.mark.parametrize(
    ("target", "words"),
    [("cuda:sm_90", "mma.sync"), ("cuda:sm_75", "m16n8k8"), ("hip:gfx942", "mfma"), ("hip:gfx1100", "fmaf")],
)
def test_cuda_is_explained_with_no_device(target, words):
    x = af.ones((64, 64), "e4m3")
    (kernel,) = af.explain(af.matmul, x, x, target=target)
    assert kernel.target == target and "__global__" in kernel.source and words in kernel.source


@pytest.mark.parametrize("target", ["cuda:sm_50", "cuda:90x", "hip:sm_90", "webgpu:metal", "tpu"])
def test_unknown_targets(target):
    with pytest.raises(af.DeviceError, match=target.split(":")[-1]):
        af.explain(af.exp, af.ones(1), target=target)


@pytest.mark.parametrize(
    ("capability", "known", "driver", "expected"),
    [
        (86, [75, 80, 86], 13000, "sm_86"),
        (89, [75, 80, 86], 13020, "sm_86"),
        (120, [75, 90], 13000, "compute_90"),
        (61, [50, 61, 90], 13000, "sm_61"),
        (61, [75, 90], 13000, r"begins at 7.5.*anyfloat\[cuda12\]"),
        (52, [50, 90], 13000, "5.2, and anyfloat needs 6.0"),
        (90, [75, 90], 12080, "update the driver"),
    ],
)
def test_gpus_older_and_newer_than_the_compiler(capability, known, driver, expected, monkeypatch):
    monkeypatch.setattr(nvrtc, "_call", {"nvrtcGetSupportedArchs": known, "nvrtcVersion": (13, 0)}.get)
    if "_" in expected:
        assert nvrtc.options_for("GPU", capability, driver)[0][:2] == (
            f"--gpu-architecture={expected}",
            "--fmad=false",
        )
    else:
        with pytest.raises(af.DeviceError, match=expected):
            nvrtc.options_for("GPU", capability, driver)


def test_shaders_are_explained_with_no_device():
    printed = run_python("""
        import sys
        x = af.ones((64, 64), "mxfp4")
        kernels = af.explain(lambda: af.exp(x @ x.T).sum(), target="webgpu")
        assert all("@compute" in each.source and " u64(" not in each.source for each in kernels)
        print(*(each.name for each in kernels), "wgpu" in sys.modules)
    """)
    assert printed == "gemm_simt map_exp reduce_sum False"


def test_the_manual_has_the_support_table_of_the_capability_records():
    text = Path(__file__).parents[2].joinpath("docs/devices.md").read_text("utf-8")
    assert with_table(text) == text, "run python -m tools.support_table"
    assert re.search(r"^\| `float64` .*\| yes \| yes \| yes \| no \|$", text, re.MULTILINE)
