"""What the operating system says about cores, caches and memory. Each answer has a portable default."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

#: In each version of cgroups, these name the limit, the usage, and the page cache in `memory.stat`.
_CGROUP_NAMES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders and their parents, in both versions of the hierarchy."""
    root = Path("/sys/fs/cgroup")
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / (controller if controllers else "") / folder


def usable_cores() -> int:
    """The cores that affinity and cgroup quotas leave to this process, counting hyperthreads once."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cpus = Path("/sys/devices/system/cpu")
        allowed = os.sched_getaffinity(0)
        cores = len({_read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})
    for group in _cgroups("cpu"):
        fields = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if len(fields) == 2 and all(field.isdigit() for field in fields):
            cores = min(cores, math.ceil(int(fields[0]) / int(fields[1])))
    return max(cores, 1)


def cache_sizes() -> dict[int, int]:
    """Bytes of data cache by level, where the system tells."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level = _read(folder / "level")
        size = _read(folder / "size").removesuffix("K")
        if _read(folder / "type") != "Instruction" and level.isdigit() and size.isdigit() and int(size):
            sizes[int(level)] = int(size) << 10
    return sizes


def has_arm_dot_products() -> bool:
    """On 64-bit Arm, whether there is SDOT. LLVM does not say, and all of Apple's CPUs have it."""
    if sys.platform != "linux":
        return sys.platform == "darwin"
    at_hwcap = 16
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(at_hwcap)) & 1 << 20)


def obtain_tiles() -> bool:
    """Ask Linux to let this process use AMX's tile registers, and return whether it may."""
    arch_prctl = 158
    request_permission = 0x1023
    tile_data = 18
    arguments = map(ctypes.c_long, (arch_prctl, request_permission, tile_data))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*arguments)


def total_memory() -> int | None:
    """Bytes of physical memory, or the cgroup's limit if that is lower."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for group in _cgroups("memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            limits.append(int(limit))
    return min(limits, default=None)


def available_memory() -> int | None:
    """Bytes that could still be touched without the process being killed, where the system tells."""
    fields = dict(line.split()[:2] for line in _read(Path("/proc/meminfo")).splitlines())
    if "MemAvailable:" not in fields:
        return None
    swap = int(fields.get("SwapFree:", 0)) << 10
    available = int(fields["MemAvailable:"]) << 10
    return min(available, total_memory() or available) + swap


def cgroup_room() -> int | None:
    """Bytes that are left in the fullest of this process's cgroups, if any has a limit."""
    rooms = map(_room_in, _cgroups("memory"))
    return min((each for each in rooms if each is not None), default=None)


def _room_in(group: Path) -> int | None:
    """What is left of a cgroup's limit. The page cache counts as free, since the kernel gives it up."""
    for limit_name, usage_name, cache_names in _CGROUP_NAMES:
        limit = _read(group / limit_name)
        usage = _read(group / usage_name)
        if limit.isdigit() and usage.isdigit():
            statistics = (line.partition(" ") for line in _read(group / "memory.stat").splitlines())
            cache = sum(int(count) for name, _, count in statistics if name in cache_names)
            return max(int(limit) - int(usage) + cache, 0)
    return None
