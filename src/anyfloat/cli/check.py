"""`anyfloat check`."""

import argparse
import json
import math
import time
from collections.abc import Callable

from anyfloat.cli.terminal import progress_bar, unwinding_if_terminated
from anyfloat.errors import ArgumentError, DeviceError

_EXAMPLES = """\
examples:
  anyfloat check cuda
  anyfloat check webgpu --no-timing
  anyfloat check cuda:1 --only attention --only "*/q4_0"
"""


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    check = add_parser(
        "check",
        help="check and time a device",
        description="Run every kernel family and built-in format on a device, and compare with NumPy.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    check.add_argument(
        "device",
        nargs="?",
        default="cpu",
        metavar="DEVICE",
        help="cpu (the default), cuda, hip:1, webgpu, ...",
    )
    check.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="CASES",
        help="a family, a case or a shell pattern; may be given several times",
    )
    check.add_argument("--list", action="store_true", help="name the cases, and run none")
    check.add_argument("--no-timing", action="store_true", help="leave out the family 'speed'")
    check.add_argument(
        "--timeout", type=float, default=60, metavar="S", help="seconds that one case may take (default: 60)"
    )
    check.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    check.set_defaults(run=_check)


def _check(options: argparse.Namespace) -> None:
    from anyfloat.check.catalogue import selected
    from anyfloat.check.report import Report
    from anyfloat.check.supervisor import Supervisor

    if not 0 < options.timeout < math.inf:
        raise ArgumentError(f"check: --timeout must be a positive number of seconds, got {options.timeout:g}")
    names = selected(options.only, with_timing=not options.no_timing)
    if options.list:
        print(json.dumps({"cases": names}) if options.json else "\n".join(names))
        return
    start = time.monotonic()
    with unwinding_if_terminated(), Supervisor(options.device, options.timeout) as supervisor:
        names = [name for name in names if supervisor.can_run(name)]
        if not names:
            raise ArgumentError(f"check: those cases time a library that {options.device} does not use")
        report = Report(supervisor.machine, len(names))
        try:
            with progress_bar() as show:
                for done, name in enumerate(names):
                    show(done, len(names), name)
                    report.outcomes.append(supervisor.run(name))
        finally:  # what was found before a Ctrl-C still counts
            report.seconds = time.monotonic() - start
            print(json.dumps(report.as_json(), indent=2) if options.json else report, flush=True)
    if report.failures:
        raise DeviceError(f"check: {len(report.failures)} of {len(names)} cases failed on {options.device}")
