"""Gathers, scatters and sorts."""

from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import Mismatch, close, same
from anyfloat.check.probe import Cases, Probe


def _gather(probe: Probe, format: str) -> None:
    x, values = probe.normal((50, 96), format)
    rows, numbers = probe.put(probe.random.integers(-50, 50, (7, 11)), af.int64)
    same("x[rows]", x[rows], values[numbers])


def _scatter(probe: Probe) -> None:
    x, values = probe.normal((1001,), af.float4_e2m1fn)
    y, written = probe.normal((700,), af.float4_e2m1fn)
    positions, numbers = probe.put(probe.random.permutation(1001)[:700], af.int32)
    x[positions] = y
    values[numbers] = written
    same("x", x, values)


def _scatter_add(probe: Probe) -> None:
    x, initial = probe.normal((40,), af.float32)
    y, terms = probe.normal((2001,), af.float32)
    positions, numbers = probe.put(probe.random.integers(0, 40, 2001), af.int64)
    exact = initial + np.bincount(numbers, terms, 40)
    size = np.abs(initial) + np.bincount(numbers, np.abs(terms), 40)
    close("scatter_add", af.scatter_add(x, positions, y), exact, size)


def _mask(probe: Probe) -> None:
    x, values = probe.normal((3001,), af.float32)
    same("x[x > 0]", x[x > 0], values[values > 0])


def _out_of_range(probe: Probe) -> None:
    x, _ = probe.normal((50, 96), af.float32)
    rows, _ = probe.put(np.arange(77).reshape(7, 11), af.int64)
    try:
        x[rows].numpy()
    except IndexError:
        return
    raise Mismatch("an index beyond the end raised no IndexError")


def _sort(probe: Probe, shape: tuple[int, ...], format: str) -> None:
    values = probe.random.standard_normal(shape) * 50
    if af.dtype(format).has_nan:
        values[..., 5::97] = np.nan
    x, values = probe.put(values, format)
    same("argsort", af.argsort(x), np.argsort(values, stable=True))


def _sorted_values(probe: Probe) -> None:
    x, values = probe.normal((2001,), af.float32)
    y, wanted = probe.normal((301,), af.float32)
    ordered = af.sort(x)
    same("sort", ordered, np.sort(values))
    same("searchsorted", af.searchsorted(ordered, y), np.searchsorted(np.sort(values), wanted))


INDEXING: Cases = {
    **{f"gather-{name}": partial(_gather, format=name) for name in ("f32", "q4_0")},
    "scatter-e2m1": _scatter,
    "scatter-add": _scatter_add,
    "mask": _mask,
    "out-of-range": _out_of_range,
}
SORTS: Cases = {
    "short-rows-f32": partial(_sort, shape=(33, 21), format="f32"),
    "long-bf16": partial(_sort, shape=(20_011,), format="bf16"),
    "rows-int64": partial(_sort, shape=(3, 701), format="int64"),
    "values-and-search": _sorted_values,
}
