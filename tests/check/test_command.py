"""`anyfloat check`: its options, and how it deals with wrong results, crashes, hangs and signals."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from anyfloat.check.catalogue import CASES, FAMILIES, bars_vendor
from anyfloat.check.outcomes import Machine, Outcome
from anyfloat.check.report import Report
from anyfloat.formats import BUILT_IN


def is_running(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_every_format_has_a_case(check):
    status, printed = check("cpu", ["formats", "blocks/*"], "--list")
    assert status == 0
    assert {line.partition("/")[2] for line in printed.out.split()} >= set(BUILT_IN)


def test_timing_can_be_left_out(check):
    assert check("cpu", [], "--list", "--json")[1]["cases"] == list(CASES)
    families = {name.partition("/")[0] for name in check("cpu", [], "--list", "--no-timing")[1].out.split()}
    assert families == set(FAMILIES)
    assert bars_vendor("speed/gemm-f16") and not bars_vendor("speed/vendor-gemm-f16")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "status", "message"),
    [
        ("tpu", [], 1, "there is no device 'tpu'; this version of anyfloat has cpu, cuda"),
        pytest.param("cuda:99", [], 1, "cuda", marks=pytest.mark.whole_grid),
        ("cpu", ["--only", "gem"], 2, "no case matches 'gem'; see --list. The families are transfers,"),
        ("cpu", ["--timeout", "0"], 2, "--timeout must be a positive number"),
    ],
)
def test_bad_arguments_give_one_line(check, name, options, status, message):
    got, printed = check(name, [], *options)
    (line,) = printed.err.splitlines()
    assert (got, printed.out) == (status, "")
    assert line.startswith("anyfloat: ") and message in line


@pytest.mark.slow
def test_faults_are_named_and_hide_no_other_case(check, plant, tmp_path):
    marker = tmp_path / "worker"
    plant(
        "from tests.check import faults\n"
        f"faults.skew('reduce_sum'); faults.crash('scan'); faults.hang('sort', {str(marker)!r})\n"
        "faults.error('map_up_to')"
    )
    cases = ["reductions/rows-f32", "scans/rows-int32", "sorts/rows-int64", "gemv/f32", "random/bits"]
    status, printed = check("cpu", ["transfers/bytes", *cases], "--timeout", "3")
    assert (status, printed.err) == (1, "anyfloat: check: 4 of 6 cases failed on cpu\n")
    for pattern in (
        r"reductions/rows-f32 failed\n  sum: \d+ of 37 wrong; at \[\d+\], got [^:]*\n  kernels: .*reduce_sum",
        r"scans/rows-int32 crashed\n  Segmentation fault",
        r"sorts/rows-int64 hung\n  no answer in 3 s",
        r"random/bits raised\n  ZeroDivisionError",
        r"\ngemv +1 +0 +0 ",
        r"\n2 passed, 4 failed, 0 refused in",
    ):
        assert re.search(pattern, printed.out), printed.out
    assert not is_running(marker.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.whole_grid)]
)
def test_no_process_is_left_behind(plant, tmp_path, number):
    marker = tmp_path / "worker"
    plant(f"from tests.check import faults; faults.hang('sort', {str(marker)!r})")
    with subprocess.Popen(
        [sys.executable, "-m", "anyfloat", "check", "--only", "transfers/bytes", "--only", "sorts"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as command:
        try:
            wait_until(marker.exists)
        finally:
            command.send_signal(number)
        printed, complaints = command.communicate(timeout=60)
    wait_until(lambda: not is_running(marker.read_text()))
    if number == signal.SIGINT:
        assert (command.returncode, complaints) == (130, "")
        assert "1 passed, 0 failed, 0 refused, 4 not run" in printed


def test_the_report_has_refusals_and_ratios():
    outcomes = [
        Outcome("formats/float64", "refused", 0, "float64"),
        Outcome("formats/float32", "passed", 1),
        Outcome("speed/vendor-gemm-f16", "passed", 1, rate=8000),
        Outcome("speed/vendor-gemm-bf16", "passed", 1),
        Outcome("speed/gemm-f16", "passed", 1, rate=2000),
    ]
    report = Report(Machine("cuda", "A GPU", {"driver": "13.0"}, {"anyfloat": "1"}, True), 5, outcomes)
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert lines[:3] == ["device cuda: A GPU", "driver 13.0", "anyfloat 1"]
    assert "formats 1 0 1 1.0 refuses float64" in lines
    assert "gemm-f16 2,000 GFLOP/s 0.25 of vendor-gemm-f16" in lines
    assert lines[-1] == "1 passed, 0 failed, 1 refused in 0 s"
    assert report.as_json()["passed"]
