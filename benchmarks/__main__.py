"""Prints each case beside its fastest peer, as a Markdown table."""

import argparse
import dataclasses
import json
import os
import sys
from importlib import import_module

import anyfloat as af
from benchmarks.results import GROWTH_HEADING, HEADING, MEMORY_HEADING, row

#: Each group's module, which has a function of its name.
GROUPS = {
    **dict.fromkeys(("matmul", "matvec", "elementwise", "total"), "cases"),
    **dict.fromkeys(("ops", "fused"), "ops"),
    "formats": "formats",
    "narrow": "narrow",
    "rounding": "rounding",
    "factorizations": "factorizations",
    "transformations": "transformations",
    **dict.fromkeys(("attention", "convolution"), "layers"),
    "jit": "jit",
    "sizes": "sizes",
    **dict.fromkeys(("contraction", "permutation", "choice"), "contractions"),
    **dict.fromkeys(("training", "memory"), "training"),
    "models": "models",
    "contexts": "contexts",
    "pytorch": "pytorch",
    "mpi": "distributed",
    "overhead": "cases",
    "startup": "startup",
    "growth": "growth",
}
HEADINGS = {"memory": MEMORY_HEADING, "growth": GROWTH_HEADING}
WITH_QUICK = ("contraction", "permutation", "choice", "memory")


def _on_cpu(threads, quick):
    from benchmarks import peers

    af.set_num_threads(threads)
    peers.set_threads(threads)
    versions = ", ".join(f"{name} {version}" for name, version in peers.VERSIONS.items())
    print(f"{threads} threads; anyfloat {af.__version__}, {versions}", file=sys.stderr)

    def runner(group):
        options = {"quick": quick} if group in WITH_QUICK else {}
        return lambda rounds: getattr(import_module(f"benchmarks.{GROUPS[group]}"), group)(rounds, **options)

    return {group: runner(group) for group in GROUPS}


def _on_gpu(name):
    if name.startswith("webgpu"):
        from benchmarks.webgpu import AdapterCases as Cases
    else:
        from benchmarks.cuda import GpuCases as Cases

    cases = Cases(name)
    print(f"{cases.label}; anyfloat {af.__version__}", file=sys.stderr)
    return {group: getattr(cases, group) for group in GROUPS if hasattr(cases, group)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; by default all"
    )
    parser.add_argument("--threads", type=int, default=af.get_num_threads(), help="for every library")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--device", default="cpu", help="where to run (default: cpu)")
    parser.add_argument(
        "--quick", action="store_true", help="smaller contractions, fewer permutations and fewer steps"
    )
    parser.add_argument("--json", action="store_true", help="print each case as a line of JSON")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()}")
    if hasattr(os, "sched_setaffinity"):  # before JAX sizes its pool
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    try:
        groups = (
            _on_cpu(options.threads, options.quick) if options.device == "cpu" else _on_gpu(options.device)
        )
    except af.DeviceError as error:
        parser.error(str(error))
    if missing := set(options.groups) - set(groups):
        parser.error(f"{missing.pop()} is measured only on the CPU")
    for group in options.groups or groups:
        if not options.json:
            print(f"\n{HEADINGS.get(group, HEADING)}")
        for result in groups[group](options.rounds):
            if options.json:
                print(json.dumps(result, default=dataclasses.asdict), flush=True)
            else:
                print(result if isinstance(result, str) else row(result), flush=True)


if __name__ == "__main__":
    main()
