"""The command line, and the one place where a failure becomes a line and an exit status."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from anyfloat._version import __version__
from anyfloat.cli.info import description
from anyfloat.cli.sweeping import run_sweep
from anyfloat.errors import ArgumentError
from anyfloat.sweep.trials import reason

#: What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141

_TARGETS = """\
TARGET is one of:
  (nothing)          a built-in transformer layer
  a checkpoint       .safetensors, a shard index, .npz, .npy, or a folder with one:
                     each weight matrix is multiplied in each format
  file.py:function   your own code, for example

      def inputs():
          return af.random.normal(size=(64, 512)), af.random.normal(size=(256, 512))

      def function(x, w):      # x and w arrive in each format
          return af.tanh(x @ w.T)

  or a function that is given the format: def function(dtype)
"""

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
    "--accumulate": ("F", "the format of the running total"),
    "--out-dtype": ("F", "the result's format (default: that of promotion)"),
    "--alpha": ("X", "the contraction's factor, such as 2 or 1+2j (default: 1)"),
    "--beta": ("X", "the factor of a random addend (default: 0)"),
    "--device": ("D", "where to run (default: cpu)"),
    "--search": ("S", "heuristic (the default), or measure to time the candidate kernels"),
    "--workspace-limit": ("BYTES", "such as 65536 or 64MiB"),
    "--threads": ("N", "how many CPU threads to use"),
    "--seed": ("N", "of the operands and of the slice that is checked (default: 0)"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="anyfloat", description="Tensors in any number format.")
    parser.add_argument("--version", action="version", version=f"anyfloat {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")
    sweep = commands.add_parser(
        "sweep",
        help="find out which format a computation can afford",
        description="Run a computation in each format; show its error, overflows, bytes and time.",
        epilog=_TARGETS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    sweep.add_argument("target", nargs="?", metavar="TARGET", help="what to run; see below")
    sweep.add_argument(
        "--formats", metavar="a,b", help="such as bf16,e4m3,mxfp4,e5m6 (default: float32 to fp4)"
    )
    sweep.add_argument("--device", metavar="D", help="where to run (default: cpu)")
    sweep.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    sweep.add_argument("--plot", metavar="FILE", help="draw error against size and time (.png, .svg, .pdf)")
    bench = commands.add_parser(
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
    commands.add_parser("info", help="show the version, devices, kernel cache and formats")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with some arguments, by default the process's own, and give its exit status.

    >>> main(["--version"])  # doctest: +ELLIPSIS
    anyfloat ...
    0
    """
    try:
        _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except Exception as error:
        print(f"anyfloat: {_explained(error)}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return 2 if isinstance(error, ArgumentError) else 1
    return 0


def _run(arguments: Sequence[str] | None) -> None:
    parser = _parser()
    try:
        options = parser.parse_args(_with_factors_joined(sys.argv[1:] if arguments is None else arguments))
    except SystemExit:  # after --help or --version
        return
    if options.command == "sweep":
        run_sweep(options.target, options.formats, options.device, options.json, options.plot)
    elif options.command == "bench":
        _bench(options)
    elif options.command == "info":
        print(description())
    else:
        parser.print_help()


def _with_factors_joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take a value such as -1e-3 or -1+2j for an option."""
    joined: list[str] = []
    for each in arguments:
        if joined and joined[-1] in ("--alpha", "--beta") and re.match(r"-[^-]", each):
            joined[-1] += f"={each}"
        else:
            joined.append(each)
    return joined


def _bench(options: argparse.Namespace) -> None:
    from anyfloat.cli.benching import run_bench

    target, sizes = options.target, options.sizes or []
    if target is None and len(sizes) > 1 and not sizes[-1][-1:].isdigit():  # --sizes took it too
        target = sizes.pop()
    if target is None:
        raise ArgumentError(
            'bench: give a spec such as "ij,jk->ik", or a YAML file; see anyfloat bench --help'
        )
    given = {name[2:]: getattr(options, name[2:].replace("-", "_")) for name in _BENCH_OPTIONS}
    given["sizes"] = " ".join(sizes) or None
    run_bench(target, {key: each for key, each in given.items() if each is not None}, options.json)


def _drop_output() -> None:
    """Python flushes stdout once more when it exits, and would complain of what cannot be written."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return " ".join((f"{error.filename}: {error.strerror}" if error.filename else error.strerror).split())
    return "out of memory" if isinstance(error, MemoryError) and not str(error) else reason(error)
