"""Devices by name. A back end is imported when its device is first used."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

from anyfloat.backends.driver import Driver
from anyfloat.errors import ArgumentError, DeviceError
from anyfloat.ir import Target
from anyfloat.runtime.allocator import Allocator


class Device:
    """Where a tensor lives. It equals its name."""

    def __init__(self, name: str, load: Callable[[], Driver]) -> None:
        self.name = name
        self._load = load

    @cached_property
    def _driver(self) -> Driver:
        return self._load()

    @cached_property
    def _allocator(self) -> Allocator:
        return Allocator(self.name, self._driver)

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve, (self.name,)


def _load_cpu() -> Driver:
    from anyfloat.backends.cpu.driver import CpuDriver

    return CpuDriver()


CPU = Device("cpu", _load_cpu)
_DEVICES = {"cpu": CPU}
DeviceLike: TypeAlias = Device | str | None


def resolve(device: DeviceLike) -> Device:
    if device is None or isinstance(device, Device):
        return device or CPU
    if not isinstance(device, str) or device not in _DEVICES:
        raise DeviceError(
            f"there is no device {device!r}; this version of anyfloat has {', '.join(_DEVICES)}"
        )
    return _DEVICES[device]


def resolve_target(name: str) -> tuple[Driver, Target]:
    """A device's own target ("cpu"), or another of its back end's ("cpu:neon")."""
    device, _, variant = str(name).partition(":")
    driver = resolve(device)._driver
    return driver, driver.other_target(variant) if variant else driver.target


def devices() -> tuple[Device, ...]:
    """The devices that tensors can live on.

    >>> import anyfloat as af
    >>> af.devices()[0]
    cpu
    """
    return tuple(_DEVICES.values())


def synchronize(device: DeviceLike = None) -> None:
    """Wait until a device has done all that was asked of it. A CPU op is done when it returns.

    >>> import anyfloat as af
    >>> af.synchronize("cpu")
    """
    resolve(device)


def get_num_threads() -> int:
    """How many threads a CPU op may use. By default, one for each core that the process may run on.

    >>> import anyfloat as af
    >>> af.get_num_threads() >= 1
    True
    """
    from anyfloat.backends.cpu import pool

    return pool.thread_count()


def set_num_threads(count: int, /) -> None:
    """Set how many threads a CPU op may use, the caller's included. Results do not depend on it.

    >>> import anyfloat as af
    >>> af.set_num_threads(af.get_num_threads())
    """
    from anyfloat.backends.cpu import pool

    if not hasattr(count, "__index__") or not 1 <= count <= pool.MOST_THREADS:
        raise ArgumentError(
            f"set_num_threads: expected an integer from 1 to {pool.MOST_THREADS}, got {count!r}"
        )
    pool.set_thread_count(operator.index(count))
