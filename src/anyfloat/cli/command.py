"""The command line, and the one place where a failure becomes a line and an exit status."""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from anyfloat.cli import check
from anyfloat.cli.bench import options as bench
from anyfloat.cli.info import description
from anyfloat.cli.models import options as models
from anyfloat.cli.sweep import options as sweep
from anyfloat.errors import ArgumentError
from anyfloat.sweep.trials import reason
from anyfloat.version import __version__

#: A shell reports these statuses for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    """The parser of all commands. Each has a default `run`, which takes the options."""
    parser = _Parser(prog="anyfloat", description="Tensors in any number format.")
    parser.add_argument("--version", action="version", version=f"anyfloat {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")
    for each in (sweep, bench, models, check):
        each.add_to(commands.add_parser)
    info = commands.add_parser("info", help="show the version, devices, kernel cache and formats")
    info.set_defaults(run=lambda options: print(description()))
    parser.set_defaults(run=lambda options: parser.print_help())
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
    except Exception as error:
        if _is_closed_pipe(error):
            _drop_output()
            return _PIPE_CLOSED
        print(f"anyfloat: {_explained(error)}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return 2 if isinstance(error, ArgumentError) else 1
    return 0


def _run(arguments: Sequence[str] | None) -> None:
    given = sweep.with_script_arguments(sys.argv[1:] if arguments is None else arguments)
    given = bench.with_factors_joined(given)
    try:
        options = _parser().parse_args(given)
    except SystemExit:  # after --help or --version
        return
    options.run(options)


def _is_closed_pipe(error: Exception) -> bool:
    """Whether an error is a write to a closed pipe, which Windows calls an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def _drop_output() -> None:
    """Send stdout to the null device.

    Python flushes it once more when it exits, and would complain of what cannot be written.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return " ".join((f"{error.filename}: {error.strerror}" if error.filename else error.strerror).split())
    return "out of memory" if isinstance(error, MemoryError) and not str(error) else reason(error)
