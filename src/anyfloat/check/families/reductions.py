"""Reductions, the row kernels that are several of them, and scans."""

from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import close, same
from anyfloat.check.probe import Cases, Probe
from anyfloat.nn import functional

#: A row kernel's error: that of its sums, and of the functions around them.
_ROW_ROUNDOFFS = 32


def _sum(probe: Probe, shape: tuple[int, ...], axis: int | tuple[int, ...] | None, format: str) -> None:
    x, values = probe.normal(shape, format)
    if x.dtype.is_integer:
        same("sum", x.sum(axis=axis), values.sum(axis))
    else:
        close("sum", x.sum(axis=axis), values.sum(axis), np.abs(values).sum(axis))


def _long_mean(probe: Probe) -> None:
    """A narrow or a sequential accumulator stalls on positive terms."""
    x, values = probe.put(probe.random.uniform(1, 2, 1_000_003), af.float16)
    close("mean", x.mean(dtype=af.float32), values.mean(), values.mean())


def _extremes(probe: Probe) -> None:
    values = probe.random.standard_normal((9, 5003))
    values[3, [4000, 4500]] = np.nan
    x, values = probe.put(values, af.float8_e4m3fn)
    same("max", x.max(axis=1), values.max(1))
    same("argmin", x.argmin(axis=1), values.argmin(1))


def _softmax(probe: Probe, shape: tuple[int, int], axis: int, format: str) -> None:
    x, values = probe.put(probe.random.standard_normal(shape) + 100, format)
    exact = np.exp(values) / np.exp(values).sum(axis, keepdims=True)
    close("softmax", functional.softmax(x, axis), exact, exact, _ROW_ROUNDOFFS)


def _layer_norm(probe: Probe) -> None:
    x, values = probe.normal((21, 777), af.float16)
    weight, gains = probe.normal((777,), af.float16)
    centred = values - values.mean(1, keepdims=True)
    exact = centred / np.sqrt(values.var(1, keepdims=True) + 1e-5) * gains
    result = functional.layer_norm(x, (777,), weight)
    close("layer_norm", result, exact, np.maximum(np.abs(exact), 1), _ROW_ROUNDOFFS)


def _rms_norm(probe: Probe) -> None:
    x, values = probe.normal((3, 4096), af.bfloat16)
    exact = values / np.sqrt(np.mean(values**2, 1, keepdims=True) + 1e-6)
    close("rms_norm", functional.rms_norm(x, (4096,), eps=1e-6), exact, np.abs(exact), _ROW_ROUNDOFFS)


def _variance(probe: Probe) -> None:
    """The mean's square would cancel all digits."""
    x, values = probe.put(probe.random.standard_normal((7, 3001)) + 1e4, af.float32)
    close("var", x.var(axis=1), values.var(1), values.var(1), _ROW_ROUNDOFFS)


def _cumsum(probe: Probe, shape: tuple[int, ...], axis: int, format: str) -> None:
    x, values = probe.normal(shape, format)
    if x.dtype.is_integer:
        same("cumsum", af.cumsum(x, axis), values.cumsum(axis))
    else:
        close("cumsum", af.cumsum(x, axis), values.cumsum(axis), np.abs(values).cumsum(axis))


REDUCTIONS: Cases = {
    "rows-f32": partial(_sum, shape=(37, 1001), axis=1, format="f32"),
    "columns-bf16": partial(_sum, shape=(1001, 37), axis=0, format="bf16"),
    "short-rows-f64": partial(_sum, shape=(501, 5), axis=1, format="f64"),
    "two-axes-complex64": partial(_sum, shape=(11, 13, 70), axis=(0, 2), format="complex64"),
    "all-int8": partial(_sum, shape=(70_001,), axis=None, format="int8"),
    "rows-mxfp4": partial(_sum, shape=(9, 300), axis=1, format="mxfp4"),
    "long-mean-f16": _long_mean,
    "extremes": _extremes,
}
ROWS: Cases = {
    "softmax-f32": partial(_softmax, shape=(19, 333), axis=1, format="f32"),
    "softmax-long-bf16": partial(_softmax, shape=(2, 50_257), axis=1, format="bf16"),
    "softmax-columns-f16": partial(_softmax, shape=(77, 45), axis=0, format="f16"),
    "layer-norm": _layer_norm,
    "rms-norm": _rms_norm,
    "variance": _variance,
}
SCANS: Cases = {
    "long-f32": partial(_cumsum, shape=(100_003,), axis=0, format="f32"),
    "columns-bf16": partial(_cumsum, shape=(45, 67), axis=0, format="bf16"),
    "rows-int32": partial(_cumsum, shape=(5, 3001), axis=1, format="int32"),
}
