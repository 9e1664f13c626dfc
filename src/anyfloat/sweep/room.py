"""Whether a sweep fits in memory, which is asked before it starts."""

from __future__ import annotations

from anyfloat import memory
from anyfloat.backends.cpu.system import cgroup_room
from anyfloat.errors import AllocationError
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
from anyfloat.sweep.tables import bytes_text


def check_fits(
    needed_bytes: int, what: str, device: DeviceLike = None, *, remedy: str = "sweep narrower formats"
) -> None:
    """Raise `AllocationError` if a device has less memory available than `what` needs.

    A device that does not tell how much it has, as WebGPU does not, is not refused.
    """
    available = available_bytes(device)
    if available is not None and needed_bytes > available:
        raise AllocationError(
            f"sweep: {what} needs about {bytes_text(needed_bytes)} of memory on {resolve(device)}, and "
            f"{bytes_text(available)} is available; {remedy}, or free some memory"
        )


def available_bytes(device: DeviceLike = None) -> int | None:
    """The bytes that tensors could still take on a device. On the CPU, every cgroup must have the room."""
    info = memory.info(device)
    bounds = [] if info.free is None else [info.free]
    if resolve(device) is CPU and (room := cgroup_room()) is not None:
        bounds.append(room + info.cached)
    return min(bounds, default=None)
