"""What is measured, and the ratio that each case aims for."""

import math
import time

import anyfloat as af
from benchmarks import peers
from benchmarks.results import Result, geometric_mean, normal
from benchmarks.timing import race

ELEMENTS = 1 << 24
NARROW = ("float16", "bfloat16", "e4m3", "e5m2", "e2m3", "e2m1")
WITHOUT_PEER = ("mxfp8", "mxfp4", "e5m6")


def _against_peers(case, format, times, target, rate=""):
    others = {name: seconds for name, seconds in times.items() if name in peers.VERSIONS}
    fastest = min(others, key=others.get, default=None)
    return Result(
        case,
        format,
        times["anyfloat"],
        fastest or "none",
        others.get(fastest, math.nan),
        target if fastest else None,
        rate,
    )


def matmul(rounds):
    for format in ("float32", "float64", "complex64", "complex128", *NARROW, *WITHOUT_PEER):
        is_wide = af.dtype(format).bits >= 32
        slow = set()
        for size in (512, 777, 1024, 1531, 2048) if is_wide else (512, 1001, 2048):
            a, b = (normal((size, size), format, seed) for seed in (0, 1))
            ours = {"anyfloat": lambda a=a, b=b: a @ b}
            if not is_wide:
                ours["float32"] = lambda a=a.astype("float32"), b=b.astype("float32"): a @ b  # noqa: B008
            others = peers.contenders("matmul", (a, b), a.dtype, without=slow)
            times = race(ours, others, rounds=rounds)
            slow |= {name for name in others if times[name] > 10 * min(times[each] for each in others)}
            rate = f"{(8 if a.dtype.kind == 'c' else 2) * size**3 / times['anyfloat'] / 1e9:.0f} GFLOP/s"
            if others:
                yield _against_peers(f"matmul {size}", format, times, 0.95 if is_wide else 1.1, rate)
            if not is_wide:
                yield Result(
                    f"matmul {size}", format, times["anyfloat"], "our float32", times["float32"], 0.85, rate
                )


def matvec(rounds):
    """`x @ W` reads the matrix along its rows, and `x @ W.T`, as a linear layer has it, along the sum."""
    for case, is_transposed in (("vector @ W", False), ("vector @ W.T", True)):

        def operands(format, vector_format, is_transposed=is_transposed):
            matrix = normal((8192, 4096), format)
            return normal(
                4096 if is_transposed else 8192, vector_format, 1
            ), matrix.T if is_transposed else matrix

        halves = {}
        for format in ("float32", "float16", "bfloat16"):
            x, w = operands(format, format)
            others = peers.contenders("matmul", (x, w), w.dtype)
            times = race({"anyfloat": lambda x=x, w=w: x @ w}, others, rounds=rounds)
            yield (result := _against_peers(case, format, times, 1.0, _bandwidth(times, w)))
            if format != "float32":
                halves[result.other_seconds] = (f"{result.against} {format}", others[result.against])
        name, best_half = halves[min(halves)]
        for format, target in (
            ("e4m3", 1.25),
            ("e5m2", 1.25),
            ("mxfp8", 1.25),
            ("mxfp6", None),
            ("mxfp4", 1.5),
            ("nvfp4", None),
        ):
            x, w = operands(format, "bfloat16")
            times = race({"anyfloat": lambda x=x, w=w: x @ w}, {name: best_half}, rounds=rounds)
            yield Result(case, format, times["anyfloat"], name, times[name], target, _bandwidth(times, w))


def _bandwidth(times, *tensors):
    return f"{sum(each.nbytes for each in tensors) / times['anyfloat'] / 1e9:.0f} GB/s"


def elementwise(rounds):
    results = []
    source = normal(ELEMENTS, "float32", 2)
    for format in ("float64", "float32", *NARROW, *WITHOUT_PEER):
        x, y = (normal(ELEMENTS, format, seed) for seed in (0, 1))
        work = {
            "add": (af.add, (x, y)),
            "exp": (af.exp, (x,)),
            "cast": (lambda x, to=format: x.astype(to), (source,)),
        }
        for op, (function, operands) in work.items():
            if op != "cast" or format != "float32":
                ours = {"anyfloat": lambda function=function, operands=operands: function(*operands)}
                times = race(ours, peers.contenders(op, operands, x.dtype), rounds=rounds)
                rate = _bandwidth(times, *operands, function(*operands))
                results.append(
                    _against_peers(f"{op} 2^24", format, times, 10 if x.dtype.bits < 8 else 0.9, rate)
                )
                yield results[-1]
    yield geometric_mean([each for each in results if each.target], "all with a peer", 2.0)


def total(rounds):
    for format in ("float64", "float32", *NARROW, *WITHOUT_PEER):
        x = normal(ELEMENTS, format)
        times = race({"anyfloat": x.sum}, peers.contenders("sum", (x,), x.dtype), rounds=rounds)
        yield _against_peers(
            "sum 2^24", format, times, 20 if x.dtype.bits <= 8 else 0.9, _bandwidth(times, x)
        )


def overhead(rounds):
    x, y = (normal(16, "float32", seed) for seed in (0, 1))
    others = peers.contenders("add", (x, y), x.dtype, without=("NumPy", "JAX"))
    yield _against_peers("add 16", "float32", race({"anyfloat": lambda: x + y}, others, rounds=rounds), 0.4)
    calls = {"anyfloat": lambda: x + y, **others}
    kept = []
    best = dict.fromkeys(calls, math.inf)
    for _ in range(10 * rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            kept.append([call() for _ in range(1000)])
            best[name] = min(best[name], (time.perf_counter() - start) / 1000)
    yield _against_peers("add 16, results kept", "float32", best, 0.4)
