"""Whether a sweep fits in memory, which is asked before it starts."""

from __future__ import annotations

from pathlib import Path

from anyfloat import memory
from anyfloat.backends.cpu.system import _cgroups, _read
from anyfloat.errors import AllocationError
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
from anyfloat.sweep.tables import bytes_text

#: In each version of cgroups, these name the limit, the usage, and the page cache in `memory.stat`.
_CGROUP_NAMES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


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
    if resolve(device) is CPU:
        rooms = map(_cgroup_room, _cgroups("memory"))
        bounds += [room + info.cached for room in rooms if room is not None]
    return min(bounds, default=None)


def _cgroup_room(group: Path) -> int | None:
    """What is left of a cgroup's limit. The page cache counts as free, since the kernel gives it up."""
    for limit_name, usage_name, cache_names in _CGROUP_NAMES:
        limit = _read(group / limit_name)
        usage = _read(group / usage_name)
        if limit.isdigit() and usage.isdigit():
            statistics = (line.partition(" ") for line in _read(group / "memory.stat").splitlines())
            cache = sum(int(count) for name, _, count in statistics if name in cache_names)
            return max(int(limit) - int(usage) + cache, 0)
    return None
