"""Contractions and permutations from published lists, beside TBLIS, NumPy and PyTorch.

Every result is row-major.
"""

import csv
import math
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import anyfloat as af
from benchmarks.results import Result, geometric_mean, normal
from benchmarks.timing import race

FORMATS = ("float32", "float64", "complex128")
#: Under `--quick`, extents are scaled so that a case has at most so many products, and a tensor so many
#: bytes.
QUICK_PRODUCTS = 1 << 32
QUICK_BYTES = 100 << 20


def _rows(name):
    with (Path(__file__).parent / "data" / name).open() as file:
        return list(csv.DictReader(file))


def _is_too_large(sizes, terms, format):
    largest = max(math.prod(sizes[label] for label in term) for term in terms)
    return math.prod(sizes.values()) > QUICK_PRODUCTS or largest * af.dtype(format).bits > 8 * QUICK_BYTES


def _contractions(format, quick):
    for row in _rows("tccg.csv"):
        pairs = (
            each.split("=") for each in row["sizes_f32" if format == "float32" else "sizes_f64"].split(";")
        )
        sizes = {label: int(size) for label, size in pairs}
        terms = row["einsum"].replace("->", ",").split(",")
        while quick and _is_too_large(sizes, terms, format):
            label = max(sizes, key=sizes.get)
            sizes[label] = sizes[label] * 3 // 16 * 4
        operands = [
            normal([sizes[label] for label in term], format, seed) for seed, term in enumerate(terms[:2])
        ]
        flops = math.prod(sizes.values()) * (8 if "complex" in format else 2)
        elements = sum(math.prod(sizes[label] for label in term) for term in terms)
        yield row["einsum"], operands, flops, elements * af.dtype(format).bits // 8


def _peers(spec, operands):
    import pytblis

    pytblis.set_num_threads(af.get_num_threads())
    arrays = [each.numpy() for each in operands]
    tensors = [torch.from_numpy(each) for each in arrays]
    return {
        "TBLIS": lambda: np.ascontiguousarray(pytblis.einsum(spec, *arrays)),
        "NumPy": lambda: np.ascontiguousarray(np.einsum(spec, *arrays, optimize=True)),
        "PyTorch": lambda: torch.einsum(spec, *tensors).contiguous(),
    }


@cache
def _own_rates(format):
    """Our flops a second in a large matrix product, and bytes a second in a copy."""
    a = normal((2048, 2048), format)
    x = normal((200 << 23) // af.dtype(format).bits, format)
    times = race({"matmul": lambda: a @ a, "copy": x.copy}, {}, rounds=3)
    return (8 if "complex" in format else 2) * 2048**3 / times["matmul"], 2 * x.nbytes / times["copy"]


def _against(case, format, times, target, rate=""):
    fastest = min((name for name in times if name not in ("ours", "copy")), key=times.get)
    return Result(case, format, times["ours"], fastest, times[fastest], target, rate)


def contraction(rounds, quick=False, formats=FORMATS):
    for format in formats:
        results = []
        for spec, operands, flops, moved in _contractions(format, quick):
            ours = partial(af.einsum, spec, *operands)
            times = race(
                {"ours": ours},
                _peers(spec, operands),
                rounds=rounds if flops < 1e11 else 1,
                warms_peers=False,
            )
            shares = [
                amount / times["ours"] / rate
                for amount, rate in zip((flops, moved), _own_rates(format), strict=True)
            ]
            rate = "{:.0f} GFLOP/s: {:.0%} of matmul, {:.0%} of a copy".format(
                flops / times["ours"] / 1e9, *shares
            )
            results.append(_against(spec, format, times, 0.9, rate))
            yield results[-1]
        yield geometric_mean(results, format, 1.3)
    a, b = (normal((10_000, 8, 8), "float32", seed) for seed in (0, 1))
    peer = partial(torch.bmm, *(torch.from_numpy(each.numpy()) for each in (a, b)))
    yield _against(
        "10,000 of 8 x 8",
        "float32",
        race({"ours": partial(af.einsum, "bij,bjk->bik", a, b)}, {"PyTorch": peer}, rounds=rounds),
        1,
    )


def permutation(rounds, quick=False):
    results = []
    copies = []
    for row in _rows("hptt.csv")[:: 4 if quick else 1]:
        axes, shape = ([int(each) for each in row[key].split()] for key in ("axes", "shape"))
        x = normal(shape, "float32")
        view = x.numpy().transpose(axes)
        tensor = torch.from_numpy(x.numpy()).permute(axes)
        ours = {"ours": partial(af.ascontiguousarray, x.transpose(axes)), "copy": x.copy}
        times = race(
            ours,
            {"NumPy": partial(np.ascontiguousarray, view), "PyTorch": tensor.contiguous},
            rounds=rounds,
            warms_peers=False,
        )
        rate = f"{2 * x.nbytes / times['ours'] / 1e9:.0f} GB/s: {times['copy'] / times['ours']:.0%} of a copy"
        results.append(_against(f"{shape} by {axes}", "float32", times, None, rate))
        copies.append(Result("", "", times["ours"], "", times["copy"], None))
        yield results[-1]
    yield geometric_mean(results, "float32", 2)
    yield geometric_mean(copies, "float32", 0.6, "our plain copy")


def choice(rounds, quick=False):
    """The cost model's method beside the one that measures best."""
    results = []
    for format in FORMATS:
        for spec, operands, *_ in _contractions(format, quick):
            plans = (af.plan_einsum(spec, *operands, search=search) for search in ("heuristic", "measure"))
            ours, best = plans
            if ours.steps[0].method == best.steps[0].method:
                times = dict.fromkeys(("ours", "best"), min(best.steps[0].seconds.values(), default=1))
            else:  # timed anew, so that the winner does not gain from the noise that chose it
                times = race(
                    {"ours": partial(ours, *operands), "best": partial(best, *operands)}, {}, rounds=rounds
                )
            results.append(
                Result(
                    spec,
                    format,
                    times["ours"],
                    best.steps[0].method,
                    min(times.values()),
                    None,
                    ours.steps[0].method,
                )
            )
            yield results[-1]
    yield geometric_mean(results, "all", 1 / 1.1, "the best method")
