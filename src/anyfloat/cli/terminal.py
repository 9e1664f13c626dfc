"""Keeping stdout for the answer, and showing progress beside it."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from anyfloat.sweep.trials import Progress, no_progress

_SECONDS_BETWEEN_FRAMES = 0.1


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr.

    The descriptor is moved too, for what C libraries and child processes print.
    """
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class _Terminated(KeyboardInterrupt):
    """A signal has asked the process to end. The argument is its number."""


@contextmanager
def unwinding_if_terminated() -> Iterator[None]:
    """SIGTERM and SIGHUP end the block as Ctrl-C does, so that it cleans up, and then end the process."""

    def unwind(number: int, frame: object) -> None:
        raise _Terminated(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    handled = [each for each in numbers if is_main and signal.getsignal(each) is signal.SIG_DFL]
    try:
        for each in handled:
            signal.signal(each, unwind)
        yield
    except _Terminated as terminated:
        signal.signal(terminated.args[0], signal.SIG_DFL)
        signal.raise_signal(terminated.args[0])
        raise
    finally:
        for each in handled:
            signal.signal(each, signal.SIG_DFL)


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Print warnings without their place in our source, which means nothing to the user of a command."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"anyfloat: {message}", file=sys.stderr)
        yield


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on stderr if that is a terminal. It is drawn between runs: a thread would spoil their times."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import console, progress, table

    bar = progress.Progress(
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn(
            "{task.description}", markup=False, table_column=table.Column(max_width=40, no_wrap=True)
        ),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task("starting")
    last_frame = 0.0

    def show(done: int, total: int, label: str) -> None:
        nonlocal last_frame
        if time.monotonic() - last_frame >= _SECONDS_BETWEEN_FRAMES:
            bar.update(task, completed=done, total=total, description=label, refresh=True)
            last_frame = time.monotonic()

    with bar:
        yield show
