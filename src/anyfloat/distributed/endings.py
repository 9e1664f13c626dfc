"""When one rank fails, the job ends. MPI alone would leave the others waiting."""

import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn

from anyfloat.distributed.agreement import ENDED, agree

#: A launcher drops the output that it has not yet passed on when a job is aborted.
_FLUSH_SECONDS = 0.2
_has_joined = threading.Event()


def watch_start() -> None:
    """Make a rank that fails before `init` die by a signal, since only then MPICH's launcher ends the job."""
    process = os.getpid()
    show = sys.excepthook

    def uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        if os.getpid() == process and not _has_joined.is_set():
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            time.sleep(_FLUSH_SECONDS)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = uncaught


def watch(communicator: Any) -> None:
    from mpi4py import MPI

    process = os.getpid()
    rank = communicator.rank
    show = sys.excepthook
    leave = sys.exit
    statuses: list[Any] = []

    def is_running() -> bool:
        return os.getpid() == process and not MPI.Is_finalized()  # a forked child is no rank

    def abort(cause: str, status: int) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        with suppress(OSError, ValueError):
            print(f"anyfloat: rank {rank} ends the job: {cause}", file=sys.stderr, flush=True)
        time.sleep(_FLUSH_SECONDS)
        MPI.COMM_WORLD.Abort(status)

    def uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            show(kind, error, trace)
        finally:
            if is_running():
                abort(f"{kind.__name__}: {error}", 1)

    class Exit(SystemExit):
        """A `SystemExit` that notes its status if it ends the program.

        No hook is told the exit status, but Python then reads it with no caller.
        """

        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name == "code" and sys._getframe().f_back is None:
                statuses.append(value)
            return value

    def exit(status: Any = None, /) -> NoReturn:
        if status in (None, 0) or threading.current_thread() is not threading.main_thread():
            leave(status)
        raise Exit(status)

    def ended() -> None:
        if statuses and is_running():
            status = statuses[0]
            abort(f"sys.exit({status!r})", (status % 256 or 1) if isinstance(status, int) else 1)
        while is_running():  # each call that another rank still makes is answered, and raises there
            with suppress(Exception):
                agree(communicator, "exit", ENDED)
                return

    sys.excepthook = uncaught
    sys.exit = exit
    atexit.register(ended)
    _has_joined.set()
