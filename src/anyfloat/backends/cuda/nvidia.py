"""The "cuda" back end: NVIDIA's driver, through cuda-bindings."""

from __future__ import annotations

import re
import threading
from functools import cache
from typing import Any

from anyfloat.backends.cuda import cublas, nvrtc, vendor
from anyfloat.backends.cuda.driver import CudaDriver
from anyfloat.backends.cuda.printer import print_kernel
from anyfloat.backends.cuda.targets import OLDEST_CAPABILITY, nvidia_target
from anyfloat.backends.driver import LibraryCall, PlainGemm
from anyfloat.errors import DeviceError
from anyfloat.ir import Target
from anyfloat.process.locks import cached_property

__all__ = ["device_count", "named_target", "open_device", "print_kernel"]

_NO_DRIVER = 'cuda: {}; install NVIDIA\'s driver on a machine with its GPU, or use device="cpu"'


@cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError(
            'cuda: the cuda-bindings package is missing; add the extra with pip install "anyfloat[cuda]". '
            "NVIDIA's driver is needed too"
        ) from None
    vendor.note_start()
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise DeviceError(_NO_DRIVER.format("no driver was found")) from None
    if status:
        raise DeviceError(_NO_DRIVER.format(f"the driver cannot start ({getattr(status, 'name', status)})"))
    return driver


def _call(name: str, *arguments: Any, accepted: tuple[int, ...] = ()) -> Any:
    """The call's results without its status; or the status, if others than success are `accepted`."""
    driver = _driver()
    status, *results = getattr(driver, name)(*arguments)
    if status and status not in accepted:
        if status == vendor.OUT_OF_MEMORY:
            raise vendor.out_of_memory_error("cuda", name)
        reason = driver.cuGetErrorString(status)[1] or b"unknown"
        raise DeviceError(f"cuda: {name} failed with {getattr(status, 'name', status)}: {reason.decode()}")
    if accepted:
        return int(status)
    return results[0] if len(results) == 1 else results


class _Thread(threading.local):
    def __init__(self) -> None:
        #: For each `with` that is open, whether it pushed a context.
        self.pushed: list[bool] = []


class NvidiaGpu(vendor.Gpu):
    def __init__(self, number: int) -> None:
        self._device = _call("cuDeviceGet", number)
        self._thread = _Thread()
        self._is_first = number == 0
        self._cublas = cublas.Handle()
        self.name = _call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        major, minor, multiprocessors = map(
            self._attribute, ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        version = _call("cuDriverGetVersion")
        self._options, capability = nvrtc.options_for(self.name, 10 * major + minor, version)
        self.target = nvidia_target(capability)
        self.compiler = f"{nvrtc.name()} {' '.join(self._options)}"
        self.details = {
            "capability": f"{major}.{minor}, {multiprocessors} multiprocessors",
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "compiler": nvrtc.name(),
        }

    def _attribute(self, name: str) -> int:
        return int(
            _call(
                "cuDeviceGetAttribute",
                getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                self._device,
            )
        )

    @cached_property
    def _context(self) -> Any:
        """The primary context, which PyTorch and others use too. It takes memory, so it is made late."""
        return _call("cuDevicePrimaryCtxRetain", self._device)

    def __enter__(self) -> None:
        vendor.refuse_after_fork()
        current = int(_call("cuCtxGetCurrent"))
        is_other = current != int(self._context)
        # CUDA's runtime takes a thread with no context to be on GPU 0, so that GPU's context may stay.
        stays = not current and self._is_first
        if is_other:
            _call("cuCtxSetCurrent" if stays else "cuCtxPushCurrent", self._context)
        self._thread.pushed.append(is_other and not stays)

    def __exit__(self, *error: object) -> None:
        if self._thread.pushed.pop():
            _call("cuCtxPopCurrent")

    def compile(self, source: str) -> bytes:
        return nvrtc.compile(source, self._options)

    def memory(self) -> tuple[int, int]:
        free, total = _call("cuMemGetInfo")
        return free, total

    def load(self, image: bytes, name: str) -> tuple[Any, Any]:
        module = _call("cuModuleLoadData", image)
        return module, _call("cuModuleGetFunction", module, name.encode())

    def unload(self, module: Any) -> None:
        _call("cuModuleUnload", module)

    def launch(self, function: Any, grid: tuple[int, int], threads: int, stream: int, arguments: int) -> None:
        _call("cuLaunchKernel", function, *grid, 1, threads, 1, 1, 0, stream, arguments, 0)

    def allocate(self, nbytes: int) -> int:
        return int(_call("cuMemAlloc", nbytes))

    def free(self, address: int) -> None:
        _call("cuMemFree", address)

    def allocate_pinned(self, nbytes: int) -> int:
        return int(_call("cuMemHostAlloc", nbytes, vendor.PORTABLE))

    def copy_in(self, address: int, pinned: int, nbytes: int, stream: int) -> None:
        _call("cuMemcpyHtoDAsync", address, pinned, nbytes, stream)

    def copy_out(self, pinned: int, address: int, nbytes: int, stream: int) -> None:
        _call("cuMemcpyDtoHAsync", pinned, address, nbytes, stream)

    def connect(self, peer: NvidiaGpu) -> None:
        if _call("cuDeviceCanAccessPeer", self._device, peer._device):
            _call(
                "cuCtxEnablePeerAccess",
                peer._context,
                0,
                accepted=(vendor.PEER_ACCESS_IS_ON, vendor.TOO_MANY_PEERS),
            )

    def copy_from(self, address: int, peer: NvidiaGpu, source: int, nbytes: int, stream: int) -> None:
        _call("cuMemcpyPeerAsync", address, self._context, source, peer._context, nbytes, stream)

    def synchronize(self) -> None:
        _call("cuCtxSynchronize")

    def new_stream(self) -> int:
        return int(_call("cuStreamCreate", vendor.NON_BLOCKING))

    def new_event(self, flags: int) -> int:
        return int(_call("cuEventCreate", flags))

    def record(self, event: int, stream: int) -> None:
        _call("cuEventRecord", event, stream)

    def wait(self, stream: int, event: int) -> None:
        _call("cuStreamWaitEvent", stream, event, 0)

    def is_done(self, event: int) -> bool:
        return not _call("cuEventQuery", event, accepted=(vendor.NOT_READY,))

    def finish(self, event: int) -> None:
        _call("cuEventSynchronize", event)

    def milliseconds(self, start: int, end: int) -> float:
        return float(_call("cuEventElapsedTime", start, end))

    def begin_capture(self, stream: int) -> None:
        _call("cuStreamBeginCapture", stream, _driver().CUstreamCaptureMode(vendor.RELAXED))

    def end_capture(self, stream: int) -> Any:
        graph = _call("cuStreamEndCapture", stream)
        try:
            return _call("cuGraphInstantiate", graph, 0)
        finally:
            _call("cuGraphDestroy", graph)

    def launch_graph(self, graph: Any, stream: int) -> None:
        _call("cuGraphLaunch", graph, stream)

    def destroy_graph(self, graph: Any) -> None:
        _call("cuGraphExecDestroy", graph)

    def library_gemm(self, product: PlainGemm) -> LibraryCall | None:
        return self._cublas.prepare(product, self) if cublas.is_wanted() else None


def device_count() -> int:
    return int(_call("cuDeviceGetCount"))


def open_device(number: int) -> CudaDriver:
    vendor.refuse_after_fork()
    if number >= (count := device_count()):
        raise DeviceError(
            f"there is no device 'cuda:{number}'; this process sees {count} NVIDIA GPUs, counted from 0"
        )
    return CudaDriver(NvidiaGpu(number))


def named_target(variant: str) -> Target:
    match = re.fullmatch(r"sm_([0-9]{2,3})[af]?", variant or "sm_90")
    if not match or int(match[1]) < OLDEST_CAPABILITY:
        raise DeviceError(f"no CUDA target is called {variant!r}; name one from sm_{OLDEST_CAPABILITY} up")
    return nvidia_target(int(match[1]))
