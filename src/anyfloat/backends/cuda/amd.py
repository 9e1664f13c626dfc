"""The "hip" back end: AMD's HIP runtime, through ctypes."""

from __future__ import annotations

import re
import threading
from ctypes import CDLL, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p, create_string_buffer
from functools import cache
from typing import Any

from anyfloat.backends.cuda import hiprtc, vendor
from anyfloat.backends.cuda.driver import CudaDriver
from anyfloat.backends.cuda.printer import print_kernel
from anyfloat.backends.cuda.targets import amd_target
from anyfloat.errors import DeviceError
from anyfloat.ir import Target

__all__ = ["device_count", "named_target", "open_device", "print_kernel"]

_NO_DRIVER = 'hip: {}; install ROCm and AMD\'s driver on a machine with its GPU, or use device="cpu"'
_P = c_void_p
#: The arguments of each function, from hip_runtime_api.h.
SIGNATURES = {
    "hipInit": (c_uint,),
    "hipRuntimeGetVersion": (_P,),
    "hipGetDeviceCount": (_P,),
    "hipDeviceGetName": (_P, c_int, c_int),
    "hipGetDeviceProperties": (_P, c_int),
    "hipGetDevice": (_P,),
    "hipSetDevice": (c_int,),
    "hipGetLastError": (),
    "hipMemGetInfo": (_P, _P),
    "hipModuleLoadData": (_P, _P),
    "hipModuleGetFunction": (_P, _P, _P),
    "hipModuleUnload": (_P,),
    "hipModuleLaunchKernel": (_P, *[c_uint] * 7, _P, _P, _P),
    "hipMalloc": (_P, c_size_t),
    "hipFree": (_P,),
    "hipHostMalloc": (_P, c_size_t, c_uint),
    "hipMemcpyHtoDAsync": (_P, _P, c_size_t, _P),
    "hipMemcpyDtoHAsync": (_P, _P, c_size_t, _P),
    "hipDeviceCanAccessPeer": (_P, c_int, c_int),
    "hipDeviceEnablePeerAccess": (c_int, c_uint),
    "hipMemcpyPeerAsync": (_P, c_int, _P, c_int, c_size_t, _P),
    "hipDeviceSynchronize": (),
    "hipStreamCreateWithFlags": (_P, c_uint),
    "hipEventCreateWithFlags": (_P, c_uint),
    "hipEventRecord": (_P, _P),
    "hipStreamWaitEvent": (_P, _P, c_uint),
    "hipEventQuery": (_P,),
    "hipEventSynchronize": (_P,),
    "hipEventElapsedTime": (_P, _P, _P),
    "hipStreamBeginCapture": (_P, c_int),
    "hipStreamEndCapture": (_P, _P),
    "hipGraphInstantiate": (_P, _P, _P, _P, c_size_t),
    "hipGraphLaunch": (_P, _P),
    "hipGraphDestroy": (_P,),
    "hipGraphExecDestroy": (_P,),
    "hipGetErrorString": (c_int,),
}


@cache
def _runtime() -> CDLL:
    library = hiprtc.find_library("amdhip64")
    if library is None:
        raise DeviceError(_NO_DRIVER.format("the HIP runtime (amdhip64) was not found"))
    for name, arguments in SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    library.hipGetErrorString.restype = c_char_p
    vendor.note_start()
    count = c_int()
    if status := library.hipInit(0) or library.hipGetDeviceCount(byref(count)):
        raise DeviceError(
            _NO_DRIVER.format(f"the runtime finds no GPU ({library.hipGetErrorString(status).decode()})")
        )
    return library


def _call(name: str, *arguments: Any, accepted: tuple[int, ...] = ()) -> int:
    library = _runtime()
    status = int(getattr(library, name)(*arguments))
    if status:
        library.hipGetLastError()  # or another library would take this error for its own
        if status == vendor.OUT_OF_MEMORY:
            raise vendor.out_of_memory_error("hip", name)
        if status not in accepted:
            raise DeviceError(
                f"hip: {name} failed with code {status}: {library.hipGetErrorString(status).decode()}"
            )
    return status


def _get(type: Any, name: str, *arguments: Any) -> Any:
    """Call a function whose first argument receives its result, and return that result."""
    result = type()
    _call(name, byref(result), *arguments)
    return result.value or 0


class _Thread(threading.local):
    def __init__(self) -> None:
        #: For each `with` that is open, the GPU that was current before it.
        self.before: list[int] = []


class AmdGpu(vendor.Gpu):
    def __init__(self, number: int) -> None:
        self._number = number
        self._thread = _Thread()
        name = create_string_buffer(256)
        properties = create_string_buffer(1 << 14)
        _call("hipDeviceGetName", name, len(name), number)
        # The layout of this record changes between releases. The architecture is the only text after the
        # name.
        _call("hipGetDeviceProperties", properties, number)
        found = re.search(rb"gfx[0-9a-f]+(:[a-z]+[+-])*", properties.raw[256:])
        if not found:
            raise DeviceError(f"hip: the runtime does not tell the architecture of GPU {number}; update ROCm")
        self.target = amd_target(found[0].decode())
        self.name = name.value.decode() or self.target.architecture
        self._options = hiprtc.options_for(self.target)
        version = _get(c_int, "hipRuntimeGetVersion")
        self.compiler = f"{hiprtc.name()} {version} {' '.join(self._options)}"
        self.details = {
            "target": self.target.architecture,
            "runtime": f"HIP {version // 10**7}.{version // 10**5 % 100}",
            "compiler": hiprtc.name(),
        }

    def __enter__(self) -> None:
        vendor.refuse_after_fork()
        before = _get(c_int, "hipGetDevice")
        if before != self._number:
            _call("hipSetDevice", self._number)
        self._thread.before.append(before)

    def __exit__(self, *error: object) -> None:
        if (before := self._thread.before.pop()) != self._number:
            _call("hipSetDevice", before)

    def compile(self, source: str) -> bytes:
        return hiprtc.compile(source, self._options)

    def memory(self) -> tuple[int, int]:
        total = c_size_t()
        return _get(c_size_t, "hipMemGetInfo", byref(total)), total.value

    def load(self, image: bytes, name: str) -> tuple[Any, Any]:
        module = _get(_P, "hipModuleLoadData", image)
        function = _get(_P, "hipModuleGetFunction", module, name.encode())
        return (module, image), function  # the runtime may read the image later

    def unload(self, module: Any) -> None:
        _call("hipModuleUnload", module[0])

    def launch(self, function: Any, grid: tuple[int, int], threads: int, stream: int, arguments: int) -> None:
        _call("hipModuleLaunchKernel", function, *grid, 1, threads, 1, 1, 0, stream, arguments, None)

    def allocate(self, nbytes: int) -> int:
        return int(_get(_P, "hipMalloc", nbytes))

    def free(self, address: int) -> None:
        _call("hipFree", address)

    def allocate_pinned(self, nbytes: int) -> int:
        return int(_get(_P, "hipHostMalloc", nbytes, vendor.PORTABLE))

    def copy_in(self, address: int, pinned: int, nbytes: int, stream: int) -> None:
        _call("hipMemcpyHtoDAsync", address, pinned, nbytes, stream)

    def copy_out(self, pinned: int, address: int, nbytes: int, stream: int) -> None:
        _call("hipMemcpyDtoHAsync", pinned, address, nbytes, stream)

    def connect(self, peer: AmdGpu) -> None:
        if _get(c_int, "hipDeviceCanAccessPeer", self._number, peer._number):
            _call("hipDeviceEnablePeerAccess", peer._number, 0, accepted=(vendor.PEER_ACCESS_IS_ON,))

    def copy_from(self, address: int, peer: AmdGpu, source: int, nbytes: int, stream: int) -> None:
        _call("hipMemcpyPeerAsync", address, self._number, source, peer._number, nbytes, stream)

    def synchronize(self) -> None:
        _call("hipDeviceSynchronize")

    def new_stream(self) -> int:
        return int(_get(_P, "hipStreamCreateWithFlags", vendor.NON_BLOCKING))

    def new_event(self, flags: int) -> int:
        return int(_get(_P, "hipEventCreateWithFlags", flags))

    def record(self, event: int, stream: int) -> None:
        _call("hipEventRecord", event, stream)

    def wait(self, stream: int, event: int) -> None:
        _call("hipStreamWaitEvent", stream, event, 0)

    def is_done(self, event: int) -> bool:
        return not _call("hipEventQuery", event, accepted=(vendor.NOT_READY,))

    def finish(self, event: int) -> None:
        _call("hipEventSynchronize", event)

    def milliseconds(self, start: int, end: int) -> float:
        return float(_get(c_float, "hipEventElapsedTime", start, end))

    def begin_capture(self, stream: int) -> None:
        _call("hipStreamBeginCapture", stream, vendor.RELAXED)

    def end_capture(self, stream: int) -> Any:
        graph = _P()
        _call("hipStreamEndCapture", stream, byref(graph))
        try:
            return _get(_P, "hipGraphInstantiate", graph, None, None, 0)
        finally:
            _call("hipGraphDestroy", graph)

    def launch_graph(self, graph: Any, stream: int) -> None:
        _call("hipGraphLaunch", graph, stream)

    def destroy_graph(self, graph: Any) -> None:
        _call("hipGraphExecDestroy", graph)


def device_count() -> int:
    return int(_get(c_int, "hipGetDeviceCount"))


def open_device(number: int) -> CudaDriver:
    vendor.refuse_after_fork()
    if number >= (count := device_count()):
        raise DeviceError(
            f"there is no device 'hip:{number}'; this process sees {count} AMD GPUs, counted from 0"
        )
    return CudaDriver(AmdGpu(number))


def named_target(variant: str) -> Target:
    if not re.fullmatch(r"gfx[0-9a-f]{3,4}(:[a-z]+[+-])*", variant or "gfx942"):
        raise DeviceError(f"no HIP target is called {variant!r}; name an architecture, as in 'hip:gfx942'")
    return amd_target(variant or "gfx942")
