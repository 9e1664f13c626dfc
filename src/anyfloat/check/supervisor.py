"""Running cases in a worker process, which is replaced when one crashes, hangs or leaves it in doubt."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, Self

from anyfloat.check.catalogue import SPEED, VENDOR_GEMM, bars_vendor
from anyfloat.check.outcomes import Machine, Outcome, Status
from anyfloat.errors import DeviceError

#: Starting Python and opening a device get at least this long, whatever a case gets.
_START_SECONDS = 120
#: A process that is stuck in a driver may outlast even a kill.
_KILL_SECONDS = 10
#: Waits are cut this short, since Ctrl-C does not end one on Windows.
_POLL_SECONDS = 0.2
_PRINTED_LINES = 4


class _Lost(Exception):
    """A worker gave no answer."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class _Worker:
    def __init__(self, device: str, without_vendor: bool) -> None:
        self.without_vendor = without_vendor
        variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
        if without_vendor:
            variables["ANYFLOAT_CUBLAS"] = "0"
        self._printed = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (`stop` closes it)
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # In a session of its own it gets no Ctrl-C, and can be killed with all that it has started.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "anyfloat.check.worker", device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            env=os.environ | variables,
            start_new_session=True,
        )
        threading.Thread(target=self._read_replies, daemon=True).start()

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(b"{"):  # a site's own start-up code may print
                    self._replies.put(line)
        self._replies.put(b"")

    def ask(self, name: str) -> None:
        assert self._process.stdin
        self._printed.truncate(0)
        with suppress(OSError):  # `reply` will find that it has ended
            self._process.stdin.write(f"{name}\n".encode())
            self._process.stdin.flush()

    def reply(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                if line := self._replies.get(timeout=min(_POLL_SECONDS, seconds)):
                    return json.loads(line)
                raise _Lost("crashed", self._ending())
        raise _Lost("hung", f"no answer in {seconds:g} s")

    def _ending(self) -> str:
        """How the process has ended, and what it printed about that."""
        self._kill()
        status = self._process.returncode
        cause = (signal.strsignal(-status) if status and status < 0 else None) or f"exit status {status}"
        self._printed.seek(0)
        before, _, fault = self._printed.read().decode(errors="replace").partition("Fatal Python error")
        frames = [line for line in fault.splitlines() if line.startswith("  File")]
        lines = [*before.strip().splitlines()[-_PRINTED_LINES:], *frames[:1]]
        return "\n".join([cause, *map(str.strip, lines)])

    def _kill(self) -> None:
        if self._process.returncode is not None:
            return
        if sys.platform == "win32":
            self._process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a zombie
                os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)

    def stop(self) -> None:
        assert self._process.stdin
        self._kill()
        with suppress(OSError):
            self._process.stdin.close()
        self._printed.close()


class Supervisor:
    """Runs cases on a device, which this process never opens. Each may take `timeout` seconds."""

    machine: Machine

    def __init__(self, device: str, timeout: float) -> None:
        self._device = device
        self._timeout = timeout
        self._worker: _Worker | None = None

    def __enter__(self) -> Self:
        try:
            self._started(without_vendor=False)
        except BaseException as error:
            self._stop()
            if isinstance(error, _Lost):
                raise DeviceError(f"check: opening {self._device} {error.status}: {error}") from None
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _stop(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None

    def _started(self, without_vendor: bool) -> _Worker:
        if self._worker is None or self._worker.without_vendor != without_vendor:
            self._stop()
            self._worker = _Worker(self._device, without_vendor)
            greeting = self._worker.reply(max(self._timeout, _START_SECONDS))
            if "error" in greeting:
                raise DeviceError(greeting["error"])
            if not without_vendor:
                self.machine = Machine(**greeting)
        return self._worker

    def can_run(self, name: str) -> bool:
        """Whether the device has what a case times. NumPy is a peer only of the CPU."""
        if name.startswith(f"{SPEED}/{VENDOR_GEMM}"):
            return self.machine.has_library
        return self.machine.device == "cpu" or not name.startswith(f"{SPEED}/numpy")

    def run(self, name: str) -> Outcome:
        start = time.monotonic()
        try:
            worker = self._started(self.machine.has_library and bars_vendor(name))
            worker.ask(name)
            outcome = Outcome(**worker.reply(self._timeout))
        except _Lost as lost:
            outcome = Outcome(name, lost.status, time.monotonic() - start, str(lost))
        except DeviceError as error:
            outcome = Outcome(
                name, "raised", time.monotonic() - start, f"the device no longer opens: {error}"
            )
        if outcome.status in ("raised", "crashed", "hung"):  # after a fault, a GPU's context refuses all work
            self._stop()
        return outcome
