"""Codebooks, offsets and K-quants beside the plain blocks of their width, and posits beside SoftPosit."""

import ctypes
import operator
from functools import partial

import numpy as np

import anyfloat as af
from benchmarks.results import Result, normal
from benchmarks.timing import race

#: A table such as k-means gives: float64 values in no order.
OWN = af.BlockFormat(af.TableFormat(np.random.default_rng(0).standard_normal(16)), 32, af.float16)
#: Each format, with the one that its GEMV is measured against and the ratio that it aims for.
WEIGHTS = {
    "iq4_nl": (af.iq4_nl, af.q4_0, 0.8),
    "nf4": (af.nf4, af.q4_0, 0.8),
    "q4_k": (af.q4_k, af.q4_0, 0.8),
    "your own 4-bit table": (OWN, af.q4_0, 0.8),
    "int4 with zero points": (af.BlockFormat(af.uint4, 128, af.float16, zero_point=af.uint4), af.q4_0, None),
    "q5_0": (af.q5_0, af.q8_0, 1.0),
    "q5_k": (af.q5_k, af.q8_0, None),
    "q6_k": (af.q6_k, af.q8_0, 1.0),
}
GEMV_SHAPES = ((2048, 2048), (4096, 4096), (4096, 14336), (32768, 4096))
GEMM_SHAPES = ((128, 2048, 2048), (1024, 1024, 1024))
POSITS = 1 << 20


def _gemv(rounds):
    for shape in GEMV_SHAPES:
        x, w = normal(shape[1], "float32", 1), normal(shape, "float32")
        formats = dict.fromkeys(each for format, plain, _ in WEIGHTS.values() for each in (format, plain))
        products = {format: partial(af.matmul, x, w.astype(format).T) for format in formats}
        times = race(products, {}, rounds=2 * rounds, seconds=0.05)
        for name, (format, plain, target) in WEIGHTS.items():
            yield Result("GEMV", name, times[format], f"our {plain}", times[plain], target)


def _gemm(rounds):
    for m, n, k in GEMM_SHAPES:
        x, w = normal((m, k), "float32", 1), normal((n, k), "float32")
        formats = (af.float32, *(format for format, _, _ in WEIGHTS.values()))
        times = race(
            {format: partial(af.matmul, x, w.astype(format).T) for format in formats}, {}, rounds=rounds
        )
        for name, (format, _, _) in WEIGHTS.items():
            yield Result("GEMM", name, times[format], "our float32", times[af.float32], 0.85)


def _softposit_loop(name, bits, operands):
    """SoftPosit's C function on every element, called from generated code so that Python adds nothing."""
    import _softposit

    from anyfloat import ir
    from anyfloat.backends.cpu import llvm, targets
    from anyfloat.backends.cpu.printer import print_kernel

    address = ctypes.cast(getattr(ctypes.CDLL(_softposit.__file__), f"pX2_{name}"), ctypes.c_void_p).value
    codes = np.stack([x.view(f"uint{bits}").numpy().astype(np.uint32) << (32 - bits) for x in operands])

    def body():
        with ir.loop(0, POSITS) as index:
            posits = [ir.buffer("codes", ir.u32).load(index + n * POSITS) for n in range(len(operands))]
            ir.effect("call", ir.constant(address, ir.i64), *posits, ir.constant(bits, ir.i32))

    target = targets.host()
    text = print_kernel(ir.trace("loop", target, body), target)
    library = llvm.Library(llvm.emit(text, llvm.host_triple(), target.model, target.features), "loop")
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    return lambda: loop(library.address)(ctypes.byref(ctypes.c_void_p(codes.ctypes.data)), 0, None)


def _posits(rounds):
    threads = af.get_num_threads()
    af.set_num_threads(1)  # as SoftPosit has
    ops = {"add": operator.add, "mul": operator.mul, "div": operator.truediv, "sqrt": af.sqrt}
    for format in (af.posit8, af.posit16):
        x, y = (normal(POSITS, format, seed) for seed in (0, 1))
        for name, op in ops.items():
            operands = (abs(x),) if name == "sqrt" else (x, y)
            peer = _softposit_loop(name, format.bits, operands)
            times = race({"ours": partial(op, *operands)}, {"SoftPosit": peer}, rounds=rounds)
            yield Result("+ * / sqrt", format.name, times["ours"], "SoftPosit", times["SoftPosit"], 20)
    af.set_num_threads(threads)


def formats(rounds):
    for part in (_gemv, _gemm, _posits):
        yield from part(rounds)
