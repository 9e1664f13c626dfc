"""`Stream` and `Event`. They work on every device; only CUDA and HIP have more than one stream."""

from __future__ import annotations

import time
from contextvars import ContextVar
from functools import partial
from typing import Self

from anyfloat.errors import ArgumentError, DeviceError, OperandError
from anyfloat.process.interrupts import Finalized
from anyfloat.process.scopes import Scope, Values
from anyfloat.runtime.devices import CPU, Device, DeviceLike, resolve
from anyfloat.runtime.queues import Mark, Queue

#: The streams whose `with` blocks are open, innermost last.
_entered: ContextVar[tuple[Stream, ...]] = ContextVar("streams", default=())


def _device(given: DeviceLike) -> Device:
    """The given device, else that of the innermost stream, else the first GPU with streams, else the CPU."""
    if given is not None:
        return resolve(given)
    if entered := _entered.get():
        return entered[-1].device
    for name in ("cuda", "hip"):
        try:
            return resolve(name)
        except DeviceError:
            continue
    return CPU


def _check(op: str, given: object, expected: type[Stream | Event]) -> None:
    if not isinstance(given, expected):
        wanted = "a Stream" if expected is Stream else "an Event"
        raise OperandError(f"{op}: expected {wanted}, got {type(given).__name__}")


class Stream(Finalized, Scope):
    """A queue of work on a device. Ops inside `with stream:` go to it, and may overlap those of other
    streams.

    An op waits by itself for work on other streams that touches the same tensors.

    >>> import anyfloat as af
    >>> with af.Stream("cpu") as stream:
    ...     y = af.ones(3) * 2
    >>> stream.synchronize()
    >>> stream.query()
    True
    """

    _queue: Queue | None = None

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = _device(device)
        if self.device._queues:
            self._queue = self.device._queues.take()
            self._finalizer = partial(self.device._queues.spare.append, self._queue)

    @classmethod
    def current(cls, device: DeviceLike = None) -> Stream:
        """The stream that this thread's ops on a device go to now."""
        place = _device(device)
        for stream in reversed(_entered.get()):
            if stream.device is place:
                return stream
        default = object.__new__(cls)
        default.device = place
        default._queue = place._queues.current() if place._queues else None
        return default

    def _values(self) -> Values:
        handle = {self._queue.owner.driver.stream: self._queue.handle} if self._queue else {}
        return {_entered: (*_entered.get(), self), **handle}

    def __repr__(self) -> str:
        return f"Stream({self.device})"

    def record_event(self, event: Event | None = None) -> Event:
        """An event after all the work that the stream has been given so far."""
        event = Event() if event is None else event
        _check("record_event", event, Event)
        return event.record(self)

    def wait_event(self, event: Event) -> None:
        """Make later work on this stream wait for an event.

        The host does not wait, if the devices are alike.
        """
        _check("wait_event", event, Event)
        if self._queue and event._mark and event._device and event._device._kind == self.device._kind:
            self._queue.wait(event._mark)
        else:
            event.synchronize()

    def wait_stream(self, stream: Stream) -> None:
        """Make later work on this stream wait for all that another has been given so far."""
        _check("wait_stream", stream, Stream)
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        """Whether all the stream's work is done."""
        return self.record_event().query()

    def synchronize(self) -> None:
        """Wait until all the stream's work is done."""
        self.record_event().synchronize()


class Event:
    """A point in a stream's work, to wait for or to time. On a device with one stream, recording it waits.

    >>> import anyfloat as af
    >>> start = af.Event("cpu").record()
    >>> y = af.ones(3) * 2
    >>> start.elapsed_time(af.Event("cpu").record()) > 0
    True
    """

    def __init__(self, device: DeviceLike = None, *, enable_timing: bool = True) -> None:
        self._wanted = None if device is None else resolve(device)
        self._is_timed = enable_timing
        self._device: Device | None = None
        self._mark: Mark | None = None
        self._time = 0.0

    def record(self, stream: Stream | None = None) -> Self:
        """Record the event after all the work that a stream, by default the current one, has been given."""
        stream = Stream.current(self._wanted) if stream is None else stream
        _check("record", stream, Stream)
        self._device = stream.device
        self._mark = Mark(stream._queue, is_timed=self._is_timed) if stream._queue else None
        if not self._mark:
            stream.device._driver.synchronize()
            self._time = time.perf_counter()
        return self

    def wait(self, stream: Stream | None = None) -> None:
        """Make later work on a stream, by default the current one, wait for the event."""
        stream = Stream.current(self._device) if stream is None else stream
        _check("wait", stream, Stream)
        stream.wait_event(self)

    def query(self) -> bool:
        """Whether the work before the event is done."""
        return not self._mark or self._mark.is_done()

    def synchronize(self) -> None:
        """Wait until the work before the event is done."""
        if self._mark:
            self._mark.finish()
        if self._device:
            self._device._settle()

    def elapsed_time(self, end: Event) -> float:
        """Milliseconds from this event to another on the same device. It waits for both."""
        if not (
            isinstance(end, Event)
            and self._device
            and end._device is self._device
            and self._is_timed
            and end._is_timed
        ):
            raise ArgumentError(
                "elapsed_time: both events must be timed, and have been recorded on one device"
            )
        if not (self._mark and end._mark):
            return 1e3 * (end._time - self._time)
        self.synchronize()
        end.synchronize()
        return self._mark.queue.owner.driver.milliseconds(self._mark.event, end._mark.event)
