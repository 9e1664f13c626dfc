"""The cases on a CUDA or HIP GPU, beside PyTorch on the same GPU and the bandwidth of a plain copy."""

from functools import cached_property, partial

import torch

import anyfloat as af
from anyfloat.runtime.devices import resolve
from benchmarks.results import Result, normal
from benchmarks.timing import race

FORMATS = (
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "e4m3",
    "e5m2",
    "e2m3",
    "e2m1",
    "mxfp8",
    "mxfp4",
    "e5m6",
)
#: Large enough that no operand stays in the GPU's cache, and that launching takes a small part of the time.
ELEMENTS = 1 << 28
SIDES = (4096, 8192)
MATRICES = ((16384, 16384), (65536, 8192))
#: Calls between two waits for the GPU.
CALLS = 10


class GpuCases:
    def __init__(self, name):
        self._device = resolve(name)
        if not torch.cuda.is_available():
            raise af.DeviceError(f"the benchmark on {name} needs a PyTorch that can use the GPU")
        self._place = torch.device("cuda", self._device._number)
        torch.set_float32_matmul_precision("highest")
        # The widest case holds about 40 bytes for each element.
        self._elements = min(ELEMENTS, 1 << (af.memory.info(self._device).free // 48).bit_length() - 1)
        x = af.ones((256, 256), af.float16, device=self._device)
        self.label = (
            f"{self._device}: {self._device._driver.capabilities.description}; PyTorch {torch.__version__}; "
            f"float16 products by {af.explain(af.matmul, x, x)[0].name}"
        )

    def _normal(self, shape, format, seed=0):
        return normal(shape, format, seed, self._device)

    def _torch(self, shape, format):
        return torch.randn(shape, dtype=getattr(torch, format), device=self._place)

    def _times(self, rounds, **functions):
        def bunch(function):
            for _ in range(CALLS):
                function()
            af.synchronize(self._device)
            torch.cuda.synchronize(self._place)

        bunches = {name: partial(bunch, function) for name, function in functions.items()}
        return {
            name: seconds / CALLS for name, seconds in race(bunches, {}, rounds=rounds, seconds=0.05).items()
        }

    @cached_property
    def _copy_bandwidth(self):
        source = self._torch(self._elements, "float32")
        seconds = self._times(3, copy=partial(torch.empty_like(source).copy_, source))["copy"]
        nbytes = source.nbytes
        del source
        torch.cuda.empty_cache()
        return 2 * nbytes / seconds

    def _against_copy(self, case, format, function, operands, rounds):
        moved = sum(each.nbytes for each in (*operands, function(*operands)))
        seconds = self._times(rounds, ours=partial(function, *operands))["ours"]
        return Result(
            case,
            format,
            seconds,
            "a copy",
            moved / self._copy_bandwidth,
            0.85,
            f"{moved / seconds / 1e9:.0f} GB/s",
        )

    def elementwise(self, rounds):
        source = self._normal(self._elements, "float32", 2)
        for format in FORMATS:
            x, y = (self._normal(self._elements, format, seed) for seed in (0, 1))
            yield self._against_copy("add", format, af.add, (x, y), rounds)
            yield self._against_copy("exp", format, af.exp, (x,), rounds)
            yield self._against_copy("cast", format, lambda x, to=format: x.astype(to), (source,), rounds)
            af.memory.empty_cache(self._device)

    def total(self, rounds):
        for format in FORMATS:
            yield self._against_copy("sum", format, af.sum, (self._normal(self._elements, format),), rounds)

    def matmul(self, rounds):
        for format in ("float16", "bfloat16", "float32", "float64", "e4m3", "mxfp4"):
            theirs = format if hasattr(torch, format) else "bfloat16"
            for side in SIDES[: 1 if format == "float64" else None]:  # most GPUs are slow in it
                ours = partial(af.matmul, *(self._normal((side, side), format, seed) for seed in (0, 1)))
                peer = partial(torch.matmul, *(self._torch((side, side), theirs) for _ in range(2)))
                times = self._times(rounds, ours=ours, peer=peer)
                target = 0.95 if theirs == format else None
                rate = f"{2 * side**3 / times['ours'] / 1e12:.3g} TFLOP/s"
                yield Result(
                    f"matmul {side}", format, times["ours"], f"PyTorch {theirs}", times["peer"], target, rate
                )

    def matvec(self, rounds):
        for shape in MATRICES:
            x = self._normal(shape[1], "bfloat16", 1)
            peer = partial(torch.mv, self._torch(shape, "bfloat16"), self._torch(shape[1], "bfloat16"))
            for format, target in (("bfloat16", None), ("e4m3", None), ("mxfp4", 2.0)):
                w = self._normal(shape, format)
                times = self._times(rounds, ours=partial(af.matmul, x, w.T), peer=peer)
                rate = f"{w.nbytes / times['ours'] / 1e9:.0f} GB/s"
                case = "vector @ {} x {}".format(*shape)
                yield Result(case, format, times["ours"], "PyTorch bfloat16", times["peer"], target, rate)
