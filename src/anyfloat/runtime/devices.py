"""Devices by name. A back end is imported when its device is first used."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, cast

from anyfloat.backends.driver import Backend, Capabilities, Driver, StreamDriver
from anyfloat.errors import DeviceError
from anyfloat.formats import Format, arithmetic_format, float64, real_part
from anyfloat.ir import Target
from anyfloat.process.interrupts import imported, uninterrupted
from anyfloat.process.locks import Lock, cached_property
from anyfloat.runtime.allocator import Allocator
from anyfloat.runtime.queues import Queues
from anyfloat.runtime.size_classes import ClassAllocator
from anyfloat.runtime.spans import SpanAllocator

_BACKENDS = {"cpu": "cpu.driver", "cuda": "cuda.nvidia", "hip": "cuda.amd", "webgpu": "webgpu.driver"}
KINDS = _BACKENDS.keys()


def _backend(kind: str) -> Backend:
    module: Backend = imported(f"anyfloat.backends.{_BACKENDS[kind]}")
    return module


class Device:
    """Where a tensor lives. It equals its name."""

    def __init__(self, kind: str, number: int) -> None:
        self.name = f"{kind}:{number}" if number else kind
        self._kind = kind
        self._number = number
        #: Each fault that kernels may have found has a function here, which raises it if they have.
        self._checks: dict[str, Callable[[], None]] = {}

    def _settle(self) -> None:
        """Raise any fault that kernels have found. Call this after waiting for the device."""
        checks = []
        with suppress(KeyError):
            while True:
                checks.append(self._checks.popitem()[1])
        for check in reversed(checks):
            check()

    @cached_property
    def _backend(self) -> Backend:
        return _backend(self._kind)

    @cached_property
    def _driver(self) -> Driver:
        return self._backend.open_device(self._number)

    @cached_property
    def _allocator(self) -> Allocator:
        if self._queues:
            return SpanAllocator(self.name, self._queues)
        return ClassAllocator(self.name, self._driver)

    @cached_property
    def _queues(self) -> Queues | None:
        return Queues(cast(StreamDriver, self._driver)) if self._driver.capabilities.has_streams else None

    def _holds(self, format: Format) -> bool:
        return self is CPU or holds(self._driver.capabilities, format)

    def _check_holds(self, format: Format) -> None:
        if not self._holds(format):
            needs = "" if format is float64 else f", which {format} is computed in"
            raise DeviceError(
                f"{self}: {self._driver.capabilities.description} has no float64{needs}; "
                'use astype for a format such as float32, or stay on device="cpu"'
            )

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return other is self or (
            isinstance(other, str) and other in (self.name, f"{self._kind}:{self._number}")
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve, (self.name,)


def holds(capabilities: Capabilities, format: Format) -> bool:
    return capabilities.float64 or all(
        real_part(arithmetic_format(each)) is not float64 for each in (format, *format.components)
    )


CPU = Device("cpu", 0)
DeviceLike: TypeAlias = Device | str | None
#: The devices that have been opened, under each name that they were asked for by.
_open = {"cpu": CPU}
_opening = Lock()


def resolve(device: DeviceLike) -> Device:
    if device is None or isinstance(device, Device):
        return device or CPU
    return (_open.get(device) if isinstance(device, str) else None) or _opened(device)


def _opened(name: object) -> Device:
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,4}))?", name) if isinstance(name, str) else None
    if not match or match[1] not in _BACKENDS or (match[1] == "cpu" and int(match[2] or 0)):
        raise DeviceError(f"there is no device {name!r}; this version of anyfloat has {', '.join(_BACKENDS)}")
    return uninterrupted(_opened_once, Device(match[1], int(match[2] or 0)), match[0])


def _opened_once(device: Device, alias: str) -> Device:
    with _opening:
        device = _open.get(device.name, device)
        device._allocator  # noqa: B018 (opens it, or raises)
        _open[device.name] = _open[alias] = device
    return device


def resolve_target(name: str) -> tuple[Backend, Target]:
    """A back end's usual machine ("cpu"), or another ("cpu:neon").

    Only a numbered one ("cuda:1") needs a device.
    """
    kind, _, variant = str(name).partition(":")
    if variant.isdecimal():
        return resolve(name)._backend, resolve(name)._driver.target
    if kind not in _BACKENDS:
        raise DeviceError(f"there is no target {name!r}; this version of anyfloat has {', '.join(_BACKENDS)}")
    return _backend(kind), _backend(kind).named_target(variant)


def devices() -> tuple[Device, ...]:
    """The devices that tensors can live on: the CPU, and the GPUs whose extra is installed.

    >>> import anyfloat as af
    >>> af.devices()[0]
    cpu
    """
    return tuple(each for each in survey().values() if isinstance(each, Device))


def survey() -> dict[str, Device | DeviceError]:
    """Each device by its name, or why it cannot be used."""
    found: dict[str, Device | DeviceError] = {}
    for kind in _BACKENDS:
        count = 1
        with suppress(DeviceError):  # opening the first will say why
            count = max(_backend(kind).device_count(), 1)
        for name in (Device(kind, number).name for number in range(count)):
            try:
                found[name] = resolve(name)
            except DeviceError as error:
                found[name] = error
    return found


def synchronize(device: DeviceLike = None) -> None:
    """Wait until a device, by default every one in use, has done all that was asked of it.

    >>> import anyfloat as af
    >>> af.synchronize("cpu")
    """
    for each in set(_open.values()) if device is None else [resolve(device)]:
        each._driver.synchronize()
        each._settle()
