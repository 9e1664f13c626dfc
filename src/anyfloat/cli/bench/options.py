"""The options of `bench`."""

import argparse
import re
from collections.abc import Callable, Sequence

from anyfloat.errors import ArgumentError

_CASES = """\
examples:
  anyfloat bench "abij,jc->abic" --sizes a=32,b=32,i=16,j=16,c=32 --dtype f32 --compute bf16
  anyfloat bench "abc->cab" --sizes 256 --alpha 2 --out-dtype f16
  anyfloat bench cases.yaml --threads 4

A YAML file is a list of cases, for which the options above are defaults:
  - spec: ij,jk->ik
    sizes: {i: 512, j: 64, k: 512}
    dtype: complex64
    beta: 1+2j
"""

_BENCH_OPTIONS = {
    "--dtype": ("F[,F]", "the operands' format, or one for each (default: float32)"),
    "--compute": ("F", "round the operands to this format first"),
    "--accumulate": ("F", "the format of the accumulator"),
    "--out-dtype": ("F", "the result's format (default: that of promotion)"),
    "--alpha": ("X", "the contraction's factor, such as 2 or 1+2j (default: 1)"),
    "--beta": ("X", "the factor of a random addend (default: 0)"),
    "--device": ("D", "where to run (default: cpu)"),
    "--search": ("S", "heuristic (the default), or measure to time the candidate kernels"),
    "--workspace-limit": ("BYTES", "such as 65536 or 64MiB"),
    "--threads": ("N", "how many CPU threads to use"),
    "--seed": ("N", "of the operands and of the slice that is checked (default: 0)"),
}


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    bench = add_parser(
        "bench",
        help="check and time tensor contractions",
        description="Run einsum on random operands; show its kernel, error and speed.",
        usage="%(prog)s SPEC --sizes a=32,b=16 [options]\n       %(prog)s FILE.yaml [options]",
        epilog=_CASES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    bench.add_argument(
        "target", nargs="?", metavar="SPEC", help='such as "ij,jk->ik", or a YAML file of cases'
    )
    bench.add_argument(
        "--sizes",
        nargs="+",
        action="extend",
        metavar="a=32",
        help="each label's size; a bare number is for the rest",
    )
    for name, (metavar, text) in _BENCH_OPTIONS.items():
        bench.add_argument(name, metavar=metavar, help=text)
    bench.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    bench.set_defaults(run=_bench)


def with_factors_joined(arguments: Sequence[str]) -> list[str]:
    """Join --alpha and --beta to their values, since argparse would take -1e-3 or -1+2j for an option."""
    joined: list[str] = []
    for each in arguments:
        if joined and joined[-1] in ("--alpha", "--beta") and re.match(r"-[^-]", each):
            joined[-1] += f"={each}"
        else:
            joined.append(each)
    return joined


def _bench(options: argparse.Namespace) -> None:
    from anyfloat.cli.bench.running import run_bench

    target = options.target
    sizes = options.sizes or []
    if target is None and len(sizes) > 1 and not sizes[-1][-1:].isdigit():  # --sizes took it too
        target = sizes.pop()
    if target is None:
        raise ArgumentError(
            'bench: give a spec such as "ij,jk->ik", or a YAML file; see anyfloat bench --help'
        )
    given = {name[2:]: getattr(options, name[2:].replace("-", "_")) for name in _BENCH_OPTIONS}
    given["sizes"] = " ".join(sizes) or None
    run_bench(target, {key: each for key, each in given.items() if each is not None}, options.json)
