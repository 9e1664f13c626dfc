"""Proves a real CUDA or HIP GPU within 8 minutes: the op table, then the benchmarks, then a short table."""

import argparse
import math
import signal
import subprocess
import sys
import time
import traceback

import anyfloat as af

#: Seconds by which the tests, and then everything, must have ended.
_TESTS_END = 290
_ALL_END = 450
_GROUPS = ("matmul", "matvec", "total", "elementwise")


def _tests(device):
    """Whether they passed, and pytest's last line. A small machine runs a sample."""
    # Each worker has a context and a cache on the GPU.
    workers = max(min(af.get_num_threads(), af.memory.info(device).free >> 31, 12), 1)
    options = (
        f"-q --tb=short -n {workers} --one-in {math.ceil(4 / workers)} --device {device} --only-devices tests"
    )
    command = [sys.executable, "-m", "pytest", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as tests:
        try:
            printed = tests.communicate(timeout=_TESTS_END)[0]
            late = ""
        except subprocess.TimeoutExpired:
            tests.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)  # it then sums up
            printed = tests.communicate()[0]
            late = f"stopped after {_TESTS_END} s: "
    print(printed)
    return tests.returncode == 0, late + (printed.strip().splitlines() or ["pytest did not start"])[-1]


def summary(group, results):
    """A row for the cases of a group that have a target."""
    aimed = sorted((each for each in results if each.target), key=lambda each: each.ratio / each.target)
    if not aimed:
        return f"| {group} | not measured | | | |"
    met = sum(each.ratio >= each.target for each in aimed)
    worst = aimed[0]
    ratios = [each.ratio for each in aimed]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"| {group} | {met} of {len(aimed)} | {spread} | {worst.target:g} | {worst.case}, {worst.format} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proof", description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda", help="cuda (the default), cuda:1, hip, ...")
    device = parser.parse_args().device
    start = time.monotonic()
    from benchmarks.cuda import GpuCases
    from benchmarks.results import HEADING, row

    try:
        cases = GpuCases(device)
    except af.DeviceError as error:
        parser.error(str(error))
    passed, outcome = _tests(device)
    results = {group: [] for group in _GROUPS}
    print(HEADING)
    for group, found in results.items():
        measured = getattr(cases, group)(2)
        try:
            while time.monotonic() - start < _ALL_END and (result := next(measured, None)):
                found.append(result)
                print(row(result), flush=True)
        except Exception:  # the other groups still count
            traceback.print_exc()
            passed = False
            outcome = f"{outcome}; the benchmark of {group} failed"
    print(
        f"\n{cases.label}\nTests: {outcome}\n\n| Work | Targets met | Ratios | Target | Worst |\n"
        + "|---" * 5
        + "|"
    )
    print(*(summary(*each) for each in results.items()), sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
