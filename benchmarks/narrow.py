"""Products that compute in narrow formats: integers, blocks under an 8-bit `compute=`, and bfloat16."""

from functools import partial

import numpy as np
import torch

import anyfloat as af
from anyfloat.runtime.devices import CPU
from benchmarks.results import Result, normal
from benchmarks.timing import race

SQUARES = (256, 512, 1000, 2048)
BLOCKS = ("q8_0", "q4_0", "iq4_nl", "q4_k", "mxfp4")
BLOCK_SHAPES = ((128, 2048, 2048), (512, 1536, 576), (1024, 1024, 1024))
BFLOAT16_SHAPES = (
    *((rows, 4096, 4096) for rows in (8, 32, 128)),
    *((size, size, size) for size in SQUARES),
)
FEW_ROWS = (2, 4, 5, 8, 16, 32, 64)


def _rate(m, n, k, seconds):
    return f"{2e-9 * m * n * k / seconds:.0f} GOP/s"


def _orders(x, y):
    """A right operand in both orders, as a tensor of ours and of PyTorch's."""
    return {"x @ w": (x, y), "x @ w.T": (x.T.copy().T, y.T.contiguous().T)}


def _integers(rounds):
    for size in SQUARES:
        arrays = np.random.default_rng(0).integers(-128, 128, (2, size, size), np.int8)
        x, w = (af.asarray(each, copy=True) for each in arrays)
        a, b = map(torch.tensor, arrays)
        for name, (ours, theirs) in _orders(w, b).items():
            products = {
                "ours": partial(af.matmul, x, ours, dtype="int32"),
                "peer": partial(torch._int_mm, a, theirs),
            }
            times = race(products, {}, rounds=2 * rounds, seconds=0.05)
            rate = _rate(size, size, size, times["ours"])
            yield Result(name, "int8", times["ours"], "torch._int_mm", times["peer"], 0.9, rate)


def _blocks(rounds):
    target = 2 if CPU._driver.target.has("vnni") else 1.3
    for m, n, k in BLOCK_SHAPES:
        x, w = normal((m, k), "float32", 1), normal((n, k), "float32")
        products = {each: partial(af.matmul, x, w.astype(each).T, compute="q8_0") for each in BLOCKS}
        times = race({"float32": partial(af.matmul, x, w.T), **products}, {}, rounds=2 * rounds, seconds=0.05)
        for each in BLOCKS:
            rate = _rate(m, n, k, times[each])
            yield Result(
                "x @ w.T, compute=q8_0", each, times[each], "our float32", times["float32"], target, rate
            )


def _bfloat16(rounds):
    has_products = any(map(CPU._driver.target.has, ("amx", "bf16_dot")))
    for m, n, k in BFLOAT16_SHAPES:
        x, w = normal((m, k), "bfloat16", 1), normal((k, n), "bfloat16")
        a, b = (torch.from_dlpack(each).clone() for each in (x, w))
        for name, (ours, theirs) in _orders(w, b).items():
            products = {"ours": partial(af.matmul, x, ours), "peer": partial(torch.matmul, a, theirs)}
            times = race(products, {}, rounds=2 * rounds, seconds=0.05)
            rate = _rate(m, n, k, times["ours"])
            yield Result(
                name, "bfloat16", times["ours"], "PyTorch", times["peer"], 1 if has_products else None, rate
            )


def _few_rows(rounds):
    """A row costs no more among many than among half as many."""
    for format, compute in (("float16", "float32"), ("q4_0", "q8_0")):
        w = normal((4096, 4096), format).T
        products = {rows: partial(af.matmul, normal((rows, 4096), compute), w) for rows in (1, *FEW_ROWS)}
        times = race(products, {}, rounds=2 * rounds, seconds=0.05)
        for rows in FEW_ROWS:
            fewer = max(each for each in times if 2 * each <= rows)
            against = "our half as many rows"
            yield Result(
                "2 to 64 rows, for each", format, times[rows] / rows, against, times[fewer] / fewer, 1
            )


def narrow(rounds):
    for part in (_integers, _blocks, _bfloat16, _few_rows):
        yield from part(rounds)
