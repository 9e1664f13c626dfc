"""The speed of the main kernels, each beside what it could reach at best."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import anyfloat as af
from anyfloat.check.probe import Probe
from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional import scaled_dot_product_attention

#: Calls are timed in bunches that last this long, so that the wait for the device counts for little.
_BUNCH_SECONDS = 0.05
_BUNCHES = 3


class Timing(NamedTuple):
    #: This gives the rate in `unit`, or None if the library that it times is not installed.
    measure: Callable[[Probe], float | None]
    unit: str
    #: The timings that it is compared with. The first that was measured counts.
    against: tuple[str, ...] = ()


def _seconds(probe: Probe, function: Callable[[], object]) -> float:
    def bunch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        af.synchronize(probe.device)
        return (time.perf_counter() - start) / calls

    bunch(1)  # compiles
    calls = math.ceil(_BUNCH_SECONDS / bunch(1))
    return min(bunch(calls) for _ in range(_BUNCHES))


def _shrinkage(probe: Probe) -> int:
    """What the sides of a GPU's operands are divided by, to suit the device's speed and memory."""
    if probe.capabilities.is_software:
        return 16
    free, _ = probe.device._driver.memory()
    if probe.device == "cpu" or (probe.capabilities.largest_buffer or math.inf) < 1 << 30:
        return 4
    return 1 if free is not None and free >= 4 << 30 else 2


def _normal(probe: Probe, shape: tuple[int, ...], format: str) -> Tensor:
    return af.random.default_rng(0).standard_normal(shape, dtype=format, device=probe.device)


def _copy(probe: Probe) -> float:
    x = _normal(probe, ((1 << 27) // _shrinkage(probe) ** 2,), "f32")
    return 2 * x.nbytes / _seconds(probe, x.copy) / 1e9


def _add(probe: Probe, format: str) -> float:
    count = (1 << 32) // af.dtype(format).bits // _shrinkage(probe) ** 2
    x, y = (_normal(probe, (count,), format) for _ in range(2))
    return 3 * x.nbytes / _seconds(probe, lambda: x + y) / 1e9


def _gemm(probe: Probe, format: str) -> float:
    side = 4096 // _shrinkage(probe)
    x, y = (_normal(probe, (side, side), format) for _ in range(2))
    return 2 * side**3 / _seconds(probe, lambda: x @ y.T) / 1e9


def _vendor_gemm(probe: Probe, format: str) -> float | None:
    x = _normal(probe, (256, 256), format)
    is_taken = any(kernel.groups == 0 for kernel in af.explain(af.matmul, x, x.T))
    return _gemm(probe, format) if is_taken else None


def _numpy_gemm(probe: Probe) -> float:
    side = 4096 // _shrinkage(probe)
    x, y = probe.random.standard_normal((2, side, side), np.float32)
    return 2 * side**3 / _seconds(probe, lambda: x @ y.T) / 1e9


def _gemv(probe: Probe, format: str) -> float:
    side = 16384 // _shrinkage(probe)
    weight = _normal(probe, (side, side), format)
    x = _normal(probe, (side,), "bf16")
    return weight.nbytes / _seconds(probe, lambda: x @ weight.T) / 1e9


def _attention(probe: Probe) -> float:
    heads = 32 // _shrinkage(probe)
    tokens = 4096 // _shrinkage(probe)
    query, key, value = (_normal(probe, (1, heads, tokens, 128), "bf16") for _ in range(3))
    seconds = _seconds(probe, lambda: scaled_dot_product_attention(query, key, value, is_causal=True))
    return 2 * heads * tokens**2 * 128 / seconds / 1e9


_HALVES = ("f16", "bf16")
TIMINGS = {
    "copy": Timing(_copy, "GB/s"),
    **{
        f"add-{each}": Timing(partial(_add, format=each), "GB/s", ("copy",))
        for each in ("f32", "bf16", "e4m3")
    },
    **{f"gemv-{each}": Timing(partial(_gemv, format=each), "GB/s", ("copy",)) for each in ("q4_0", "mxfp4")},
    "attention-bf16": Timing(_attention, "GFLOP/s", ("vendor-gemm-bf16", "gemm-bf16")),
    **{f"vendor-gemm-{each}": Timing(partial(_vendor_gemm, format=each), "GFLOP/s") for each in _HALVES},
    **{
        f"gemm-{each}": Timing(
            partial(_gemm, format=each), "GFLOP/s", (f"vendor-gemm-{each}", "numpy-gemm-f32")
        )
        for each in _HALVES
    },
    # This is last, since the threads of NumPy's BLAS spin for a while after it.
    "numpy-gemm-f32": Timing(_numpy_gemm, "GFLOP/s"),
}
