"""Faults that a kernel finds. The CPU raises them at once, and a GPU when it is next waited for.

That is at the latest before a backward pass or an optimizer's step, so that no fault reaches a weight.
"""

import ctypes

from anyfloat.core import capture
from anyfloat.core.copies import copy
from anyfloat.core.host_calls import host_call
from anyfloat.core.tensor import Tensor
from anyfloat.core.transfers import moved
from anyfloat.process.locks import Lock
from anyfloat.runtime import batches
from anyfloat.runtime.devices import CPU, Device

#: A GPU that has been left with so many kinds of fault to look for is waited for.
_MOST_PENDING = 256
_joining = Lock()
_checked_devices: set[Device] = set()


def _is_set(flag: Tensor) -> bool:
    return ctypes.c_bool.from_address(flag._fields[0] + flag._fields[1]).value


class _Check:
    def __init__(self, flag: Tensor, error: type[Exception], text: str) -> None:
        self.flag = flag
        self._error = error
        self._text = text

    def __call__(self) -> None:
        with capture.paused():
            flag = moved(self.flag, CPU)
        if _is_set(flag):
            raise self._error(self._text)


def raise_if(flag: Tensor, error: type[Exception], text: str) -> None:
    """`flag` has one bool, or is a whole tensor of one integer that is 0 or 1."""
    while batch := batches.of(flag):
        flag = batch.any(flag)
    if recorder := capture.current():
        recorder.checked(flag, error, text)
        with capture.paused():
            raise_if(flag if flag.device is CPU else copy(flag), error, text)
        return
    device = flag._spec.device
    if device is CPU:
        if _is_set(flag):
            raise error(text)
        return
    with _joining:
        _checked_devices.add(device)
        earlier = device._checks.get(text)
        device._checks[text] = _Check(
            flag | earlier.flag if isinstance(earlier, _Check) else flag, error, text
        )
    if len(device._checks) >= _MOST_PENDING:
        device._settle()


def settle() -> None:
    """Raise any fault that a GPU has found. It waits only for a GPU that has been looking for one."""
    if not _checked_devices:
        return
    recorder = capture.current()
    if recorder is None:
        _settle_all()
    elif recorder.close_checks():
        host_call("jit", _settle_all)


def _settle_all() -> tuple[()]:
    for device in list(_checked_devices):
        device._settle()
    return ()
