"""Proves a real CUDA or HIP GPU in about 9 minutes: `anyfloat check`, the benchmarks and the tests.

It runs from a checkout that is not installed, needs no network, and ends with a short table.
"""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from importlib.util import find_spec
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[1]
#: Seconds from the start by which each stage must have ended.
_CHECK_END = 240
_BENCHMARKS_END = 450
_TESTS_END = 530
_GROUPS = ("dlpack", "matmul", "matvec", "attention", "models", "total", "elementwise")
_TEST_PACKAGES = ("pytest", "xdist", "gfloat", "hypothesis", "mpmath", "safetensors")


def _use_checkout(cache_folder):
    """Have this process and its children import the checkout's anyfloat, and fill a cache of their own.

    Without that folder, anyfloat would need platformdirs to find one.
    """
    source = str(_CHECKOUT / "src")
    sys.path.insert(0, source)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [source, os.environ.get("PYTHONPATH")]))
    os.environ.setdefault("ANYFLOAT_CACHE_DIR", cache_folder)


def _run(module, arguments, seconds):
    """A module's exit status, which is None if its time ran out, and what it printed."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(
        command, cwd=_CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            printed = process.communicate(timeout=seconds)[0]
            status = process.returncode
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)  # it sums up
            printed = process.communicate()[0]
            status = None
    print(printed, flush=True)
    return status, printed


def _outcome(status, printed):
    last = (printed.strip().splitlines() or ["nothing was printed"])[-1]
    return f"out of time: {last}" if status is None else last


def _tests(device, seconds):
    """Whether none failed, and pytest's last line. They run for as long as there is time."""
    import anyfloat as af

    if missing := [name for name in _TEST_PACKAGES if not find_spec(name)]:
        return True, f"not run, for lack of {', '.join(missing)}"
    af.memory.empty_cache(device)
    # Each worker has a context and a cache on the GPU.
    workers = max(min(af.get_num_threads(), af.memory.info(device).free >> 31, 12), 1)
    options = f"-q --tb=short -n {workers} --one-in {math.ceil(12 / workers)} --ignore=tests/ecosystem"
    status, printed = _run(
        "pytest", [*options.split(), "--device", device, "--only-devices", "tests"], seconds
    )
    outcome = _outcome(status, printed)
    return status in (0, None) and "failed" not in outcome and "error" not in outcome, outcome


def _benchmarks(cases, rounds, end):
    """Each group's results, and the groups that raised. Those that are left share the time that is left."""
    from benchmarks.results import HEADING, row

    results = {group: [] for group in _GROUPS}
    failed = []
    print(HEADING)
    for number, (group, found) in enumerate(results.items()):
        deadline = time.monotonic() + (end - time.monotonic()) / (len(_GROUPS) - number)
        try:
            for result in getattr(cases, group)(rounds):
                found.append(result)
                print(row(result), flush=True)
                if time.monotonic() > deadline:
                    print(f"| the rest of {group} is left out, for lack of time |")
                    break
        except Exception:  # the other groups still count
            traceback.print_exc()
            failed.append(group)
    return results, failed


def summary(group, results):
    """A row for a group: for its cases that have a target, if there are any."""
    aimed = sorted((each for each in results if each.target), key=lambda each: each.ratio / each.target)
    ratios = [each.ratio for each in aimed or results]
    if not ratios:
        return f"| {group} | not measured | | | |"
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    if not aimed:
        return f"| {group} | | {spread} | | |"
    met = sum(each.ratio >= each.target for each in aimed)
    worst = aimed[0]
    return f"| {group} | {met} of {len(aimed)} | {spread} | {worst.target:g} | {worst.case}, {worst.format} |"


def _prove(device, is_rehearsal):
    start = time.monotonic()
    options = ["--only", "transfers"] if is_rehearsal else []
    status, printed = _run("anyfloat", ["check", device, *options], _CHECK_END)

    import anyfloat as af
    from benchmarks.cuda import FULL, TINY, GpuCases

    try:
        cases = GpuCases(device, TINY if is_rehearsal else FULL)
    except af.DeviceError as error:
        return f"no benchmarks: {error}"
    results, failed = _benchmarks(cases, 1 if is_rehearsal else 2, start + _BENCHMARKS_END)
    if is_rehearsal:
        tests_passed, tests = True, "not run in a rehearsal"
    else:
        tests_passed, tests = _tests(device, max(start + _TESTS_END - time.monotonic(), 30))
    print(f"\n{cases.label}\nCheck: {_outcome(status, printed)}\nTests: {tests}")
    print(f"Benchmarks that raised: {', '.join(failed) or 'none'}\n")
    print("| Work | Targets met | Ratios | Target | Worst |\n" + "|---" * 5 + "|")
    print(*(summary(*each) for each in results.items()), sep="\n")
    return 0 if status == 0 and tests_passed and not failed else 1


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proof", description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda", help="cuda (the default), cuda:1, hip, ...")
    parser.add_argument(
        "--rehearse", action="store_true", help="only try the steps out, at tiny sizes; the device may be cpu"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        _use_checkout(folder)
        return _prove(options.device, options.rehearse)


if __name__ == "__main__":
    sys.exit(main())
