"""Prints each case beside its fastest peer, as a Markdown table."""

import argparse
import math
import os

import anyfloat as af

GROUPS = ("matmul", "matvec", "elementwise", "total", "overhead", "startup")


def _time(seconds):
    return (
        ""
        if math.isnan(seconds)
        else f"{seconds * 1e3:.3g} ms"
        if seconds > 1e-4
        else f"{seconds * 1e6:.3g} µs"
    )


def _row(result):
    ratio = "" if math.isnan(result.ratio) else f"{result.ratio:.2f}"
    verdict = (
        ""
        if not result.target
        else f"{result.target:.3g}{'' if result.ratio >= result.target else ' missed'}"
    )
    cells = (
        result.case,
        result.format,
        _time(result.seconds),
        result.rate,
        result.against,
        _time(result.other_seconds),
    )
    return f"| {' | '.join((*cells, ratio, verdict))} |"


def _on_cpu(threads):
    from benchmarks import cases, peers, startup

    af.set_num_threads(threads)
    peers.set_threads(threads)
    versions = ", ".join(f"{name} {version}" for name, version in peers.VERSIONS.items())
    print(f"{threads} threads; anyfloat {af.__version__}, {versions}")
    return {group: getattr(startup if group == "startup" else cases, group) for group in GROUPS}


def _on_gpu(name):
    from benchmarks.gpu import GpuCases

    cases = GpuCases(name)
    print(f"{cases.label}; anyfloat {af.__version__}")
    return {group: getattr(cases, group) for group in GROUPS if hasattr(cases, group)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; by default all"
    )
    parser.add_argument("--threads", type=int, default=af.get_num_threads(), help="for every library")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--device", default="cpu", help="where to run (default: cpu)")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()}")
    if hasattr(os, "sched_setaffinity"):  # before JAX sizes its pool
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    try:
        groups = _on_cpu(options.threads) if options.device == "cpu" else _on_gpu(options.device)
    except af.DeviceError as error:
        parser.error(str(error))
    if missing := set(options.groups) - set(groups):
        parser.error(f"{missing.pop()} is measured only on the CPU")
    for group in options.groups or groups:
        print("\n| Case | Format | Time | Rate | Against | Its time | Ratio | Target |\n" + "|---" * 8 + "|")
        for result in groups[group](options.rounds):
            print(_row(result), flush=True)


if __name__ == "__main__":
    main()
