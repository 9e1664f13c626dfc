"""Finding an adapter, and what it can do."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from anyfloat.backends.driver import Capabilities
from anyfloat.backends.webgpu import subgroups
from anyfloat.backends.webgpu.targets import BASELINE, WebTarget, with_subgroups
from anyfloat.errors import DeviceError

#: What adapters call each optional feature. "subgroups" is the standard's name, and the others are wgpu's.
_FEATURES = {"float64": {"shader-f64"}, "int64": {"shader-int64"}, "subgroups": {"subgroups", "subgroup"}}
BINDING_LIMIT = "max-storage-buffer-binding-size"
#: The standard's defaults for the limits that matter here.
_LIMITS = {
    "max-buffer-size": 256 << 20,
    BINDING_LIMIT: 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16 << 10,
}
_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


@cache
def adapters() -> list[Any]:
    """The machine's adapters, best first: real GPUs before software, and OpenGL last."""
    try:
        import wgpu
    except ImportError:
        raise DeviceError(
            'webgpu: the wgpu package is missing; add the extra with pip install "anyfloat[webgpu]"'
        ) from None

    def rank(adapter: Any) -> tuple[bool, bool, int]:
        kind = adapter.info["adapter_type"]
        return (
            kind == "CPU",
            "OpenGL" in adapter.info["backend_type"],
            _PREFERENCE.index(kind if kind in _PREFERENCE else "Unknown"),
        )

    # wgpu warns of each graphics interface that it tries in vain.
    log = logging.getLogger("wgpu")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        return sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank)
    except RuntimeError as error:
        raise DeviceError(f"webgpu: wgpu cannot list adapters ({error}); check the GPU's driver") from None
    finally:
        log.setLevel(level)


@dataclass(frozen=True)
class Opened:
    device: Any
    target: WebTarget
    capabilities: Capabilities


def _disabled_features() -> set[str]:
    names = {name.strip() for name in os.environ.get("ANYFLOAT_WEBGPU_WITHOUT", "").lower().split(",")} - {""}
    if unknown := names - {*_FEATURES, "limits"}:
        raise DeviceError(
            f"ANYFLOAT_WEBGPU_WITHOUT lists any of {', '.join(_FEATURES)} and limits; got {unknown.pop()!r}"
        )
    return names | {"float64"} if "int64" in names else names


def open_adapter(number: int) -> Opened:
    found = adapters()
    if not found:
        raise DeviceError(
            "webgpu: no adapter was found; install the GPU's Vulkan, Metal or Direct3D 12 driver, or a "
            'software one such as Mesa\'s lavapipe, or use device="cpu"'
        )
    if number >= len(found):
        raise DeviceError(
            f"there is no device 'webgpu:{number}'; this machine has {len(found)} adapters, counted from 0"
        )
    adapter = found[number]
    disabled = _disabled_features()
    offered = {name: spellings & set(adapter.features) for name, spellings in _FEATURES.items()}
    has = {name for name, spellings in offered.items() if spellings} - disabled
    if "int64" not in has:
        has.discard("float64")  # WGSL gives a float64's bits only as a 64-bit integer
    limits = {
        name: min(default, adapter.limits[name]) if "limits" in disabled else adapter.limits[name]
        for name, default in _LIMITS.items()
    }
    try:
        device = adapter.request_device_sync(
            required_features=[each for name in has for each in offered[name]], required_limits=limits
        )
    except RuntimeError as error:
        raise DeviceError(
            f"webgpu: the adapter {adapter.info['device']} cannot be opened ({error})"
        ) from None
    if "subgroups" in has and not _compiles(device, subgroups.PROBE):
        has.remove("subgroups")
    target = replace(
        BASELINE,
        instructions=BASELINE.instructions | (has - {"subgroups"}),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        max_buffers=limits["max-storage-buffers-per-shader-stage"],
    )
    if "subgroups" in has:
        target = with_subgroups(target)
    info = adapter.info
    capabilities = replace(
        capabilities_with(has),
        description=f"{info['device']} through {info['backend_type']}",
        is_software=info["adapter_type"] == "CPU",
        largest_buffer=min(limits["max-buffer-size"], limits[BINDING_LIMIT], 1 << 31) & -256,
        details={
            "interface": info["backend_type"],
            "driver": info["description"] or "unknown",
            "subgroups": "yes" if "subgroups" in has else "no",
            "bindings": str(target.max_buffers),
        },
    )
    return Opened(device, target, capabilities)


def _compiles(device: Any, source: str) -> bool:
    """Whether the device accepts a shader.

    wgpu 0.33 offers subgroups, but refuses the directive that WGSL requires of a shader that uses them.
    """
    import wgpu

    try:
        device.create_shader_module(code=source)
    except wgpu.GPUValidationError:
        return False
    return True


def capabilities_with(features: Collection[str]) -> Capabilities:
    """The capabilities of an adapter with some optional features, and the standard's default limits."""
    return Capabilities(
        "a WebGPU adapter",
        float64="float64" in features,
        native_int64="int64" in features,
        exact_arithmetic=False,
        largest_buffer=_LIMITS[BINDING_LIMIT],
        buffer_limit=BINDING_LIMIT,
        has_few_bindings=True,
    )
