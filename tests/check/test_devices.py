"""`anyfloat check` on each device. `.ci/run` starts these side by side, under `--whole-grid`."""

import typing

import pytest

from anyfloat.check.catalogue import CASES, FAMILIES, SPEED, family_of
from anyfloat.check.worker import run_case
from anyfloat.kernels.problems import Problem
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.plans import Plan

pytestmark = pytest.mark.whole_grid

#: Compiling is slow for the stand-ins, so each of these kinds runs a different share of each family.
SHARES = {"cuda": slice(0, None, 4), "hip": slice(2, None, 8)}


@pytest.fixture
def start_up(request):
    return "from tests import emulation; emulation.install()\n" if request.config.getoption("emulate") else ""


def test_it_passes(check, plant, start_up, device):
    plant(start_up)
    share = SHARES.get(device.partition(":")[0], slice(None)) if start_up else slice(None)
    cases = [f"{family}/{name}" for family, names in FAMILIES.items() for name in list(names)[share]]
    status, report = check(device, cases, "--json", "--timeout", "240")
    assert [each for each in report["cases"] if each["status"] != "passed"] == []
    assert (status, [each["case"] for each in report["cases"]]) == (0, cases)


def test_a_fault_in_a_kernel_is_found(check, plant, start_up, device):
    plant(start_up + "from tests.check import faults; faults.skew('reduce_sum')")
    status, report = check(device, ["reductions/rows-f32", "random/bits"], "--json")
    assert (status, [each["status"] for each in report["cases"]]) == (1, ["failed", "passed"])


@pytest.mark.only_on("webgpu:*")
def test_a_format_that_is_not_held_is_refused(check, monkeypatch, device):
    monkeypatch.setenv("ANYFLOAT_WEBGPU_WITHOUT", "float64")
    status, report = check(device, ["formats/posit16", "gemm/f64", "formats/bool"], "--json")
    outcomes = [(each["status"], each["detail"]) for each in report["cases"]]
    assert (status, outcomes) == (0, [("passed", ""), ("refused", "posit16"), ("refused", "float64")])


@pytest.mark.only_on("cuda:2")
def test_the_vendor_takes_only_its_own_family(check, plant, start_up, device):
    plant(start_up)
    _, report = check(device, ["gemm/f32", "vendor-gemm/f32"], "--json")
    assert [bool(each["library_calls"]) for each in report["cases"]] == [False, True]


@pytest.mark.only_on("cpu")
def test_timings_have_their_ratios(check, device):
    status, report = check(device, [SPEED], "--json")
    against = {row["name"]: row["against"] for row in report["speeds"] if row["rate"] > 0}
    assert status == 0
    assert against.items() >= {"gemv-q4_0": "copy", "gemm-f16": "numpy-gemm-f32"}.items()


@pytest.mark.only_on("cpu")
def test_every_problem_is_stated(monkeypatch, device):
    """The worker schedules each plan that a case has launched, to name its kernels."""
    stated = set()
    schedule = Plan.schedule

    def noting(plan, target):
        stated.update(map(type, plan.problems))
        return schedule(plan, target)

    monkeypatch.setattr(Plan, "schedule", noting)
    for name in CASES:
        if family_of(name) not in (SPEED, "formats", "narrow-gemm", "gemv", "vendor-gemm"):
            run_case(name, CPU)
    assert stated == set(typing.get_args(Problem))
