"""What NVIDIA's compiler makes of the main kernels for an H100, which takes no GPU.

pip install -e '.[cuda]' nvidia-cuda-nvdisasm
python -m benchmarks.disassembly
"""

import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyfloat as af
import anyfloat.nn.functional as F
from anyfloat.backends.cuda import nvrtc

CAPABILITY = 90
NVDISASM = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/nvdisasm")
MOST_INSTRUCTIONS_FOR_4_BITS = 5
SCALED_FP8 = af.BlockFormat("e4m3", (128, 128), "float32")
GEMV_FORMATS = "q4_0 q4_k iq4_nl nf4 mxfp4 nvfp4 int4 e2m1 q5_0 q6_k mxfp6 q8_0 e4m3 bf16"


@dataclass
class Kernel:
    name: str
    registers: int
    #: The instructions that reach local memory.
    spills: int
    #: The opcodes of the loop that multiplies most, with their modifiers.
    loop: Counter

    def count(self, pattern):
        return sum(count for opcode, count in self.loop.items() if re.fullmatch(pattern, opcode))

    @property
    def products(self):
        return self.count(r"[HI]MMA\..*")

    @property
    def summary(self):
        return f"{self.loop.total()} instructions, {self.products} mma"


def disassembled(kernel):
    image = nvrtc.compile(kernel.source, nvrtc.options_for("GPU", CAPABILITY, 99_000)[0])
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        text = subprocess.run([NVDISASM, "-c", file.name], capture_output=True, text=True, check=True).stdout
    opcodes = []
    labels = {}
    loops = [[]]
    for line in text.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif found := re.search(r"\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)(.*);", line):
            opcodes.append(
                "NOP" if "@!PT" in line else found[1]
            )  # the compiler puts such loads before cp.async
            target = re.search(r"\.L\w+", found[2])
            if found[1].startswith("BRA") and target and target[0] in labels:
                loops.append(opcodes[labels[target[0]] :])
    work = lambda loop: (sum("MMA" in each for each in loop), loop.count("FFMA"), -len(loop))  # noqa: E731
    spills = sum(each.startswith(("LDL", "STL")) for each in opcodes)
    registers = 1 + max(map(int, re.findall(r"\bR(\d+)", text)))
    return Kernel(kernel.name, registers, spills, Counter(max(loops, key=work)))


def kernels_of(function, *operands):
    return af.explain(function, *operands, target=f"cuda:sm_{CAPABILITY}")


def _weights(format, size):
    return af.zeros((size, size)).astype(format)


def gemm(format, activations="bf16", compute=None, *, is_transposed=True):
    """A prefill of 128 tokens."""
    weights = _weights(format, 256)
    product = partial(af.matmul, compute=compute)
    found = kernels_of(product, af.zeros((128, 256), activations), weights.T if is_transposed else weights)
    return disassembled(next(each for each in found if each.name.startswith("gemm")))


def gemv(format, activations):
    """The kernel, and its instructions for each weight."""
    weights = af.zeros((64, 4096)).astype(format)
    (source,) = kernels_of(af.matmul, af.zeros(4096, activations), weights.T)
    kernel = disassembled(source)
    # The compiler may unroll the loop. Each weight has a multiply-add, as has each scale and offset.
    own = af.dtype(format)
    for_blocks = (1 + ("offsets" in own.parts)) / min(own.block_size, 32) if own.is_block else 0
    return kernel, kernel.loop.total() * (1 + for_blocks) / kernel.count("FFMA")


def attention(format, queries, keys, *, heads=32, kv_heads=32):
    q = af.zeros((heads, queries, 128), format)
    k = af.zeros((kv_heads, keys, 128), format)
    call = partial(F.scaled_dot_product_attention, is_causal=queries > 1, enable_gqa=True)
    return [*map(disassembled, kernels_of(call, q, k, k))]


def rows():
    """Each has a case, its kernel, a figure, and whether that meets its aim."""
    for format in ("bf16", "f16"):
        for is_transposed in (True, False):
            kernel = gemm(format, format, is_transposed=is_transposed)
            scalar = kernel.count(r"LDS(\.U?\d+)?")
            loads = f"{kernel.count('LDSM.*')} ldmatrix, {scalar} other shared loads"
            figure = f"{kernel.summary}; {loads}, {kernel.count('LDGSTS.*')} cp.async"
            yield f"{format} x @ w{'.T' * is_transposed}", kernel, figure, kernel.products and not scalar
    cases = [(each, None) for each in ("q4_0", "q4_k", "nvfp4", "mxfp4", "e4m3", SCALED_FP8)]
    for format, compute in [*cases, ("q4_0", "q8_0")]:
        kernel = gemm(format, compute=compute)
        name = "scaled fp8" if format is SCALED_FP8 else f"{format}{' with compute=q8_0' * bool(compute)}"
        wanted = kernel.count(r"IMMA\..*") if compute else kernel.products
        yield f"prefill in {name}", kernel, kernel.summary, wanted
    yield "float32 x @ w.T", gemm("float32", "float32"), "", True
    for format in GEMV_FORMATS.split():
        for activations in ("bf16", "float32"):
            kernel, each = gemv(format, activations)
            is_met = af.dtype(format).bits > 4 or each <= MOST_INSTRUCTIONS_FOR_4_BITS
            figure = f"{each:.1f} instructions a weight"
            yield (
                f"GEMV in {format}, of {activations}",
                kernel,
                figure,
                is_met and kernel.count(r"LDG\.E\.128.*"),
            )
    for format, queries in (("bf16", 4096), ("f16", 256), ("float32", 256), ("bf16", 1), ("float32", 1)):
        kernels = attention(format, queries, 4096 if queries in (1, 4096) else queries)
        for number, kernel in enumerate(kernels, 1):
            figure = f"{kernel.summary}; launch {number} of {len(kernels)}"
            yield f"attention in {format}, 32 heads, {queries} queries", kernel, figure, len(kernels) <= 3


def main():
    print("| Case | Kernel | Registers | Spills | Its inner loop | Aim |\n" + "|---" * 6 + "|")
    missed = 0
    for case, kernel, figure, is_met in rows():
        verdict = "met" if is_met and not kernel.spills else "missed"
        missed += verdict == "missed"
        print(
            f"| {case} | `{kernel.name}` | {kernel.registers} | {kernel.spills} | {figure} | {verdict} |",
            flush=True,
        )
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
