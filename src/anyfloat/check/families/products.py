"""Products of matrices. Sides are no multiples of a tile, so that every kernel meets its edges."""

from functools import partial
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import SUM_ROUNDOFFS, Mismatch, close, roundoff, same, values_of
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BUILT_IN
from anyfloat.nn import functional
from anyfloat.ops.contraction.masked import masked_product

#: A product's M, K and N.
Sizes = tuple[int, int, int]
_TILED = (150, 256, 136)
_RAGGED = (67, 101, 45)
#: Few tiles and a long K, for which a GPU takes split-K.
_SPLIT = (40, 4096, 48)
_VECTOR = (1, 1280, 70)


def _matrix(probe: Probe, shape: tuple[int, int], format: str, transposed: bool) -> tuple[Tensor, Array]:
    x, values = probe.normal(shape[::-1] if transposed else shape, format)
    return (x.T, values.T) if transposed else (x, values)


def _product(
    probe: Probe,
    sizes: Sizes,
    left: str,
    right: str,
    *,
    layout: str = "NT",
    dtype: str | None = None,
    compute: str | None = None,
) -> None:
    """As in BLAS, `layout` has a T for an operand that is transposed. NT is that of a linear layer."""
    x, first = _matrix(probe, sizes[:2], left, layout[0] == "T")
    y, second = _matrix(probe, sizes[1:], right, layout[1] == "T")
    result = af.matmul(x, y, dtype=dtype, compute=compute)
    if result.dtype.is_integer:
        same("matmul", result, first @ second)
        return
    if compute:
        first = values_of(x.to_device("cpu").astype(compute))
        second = second if y.dtype.is_block else values_of(y.to_device("cpu").astype(compute))
    magnitudes = np.abs(second)
    if "offsets" in y.dtype.parts:  # their share may be added apart
        magnitudes = magnitudes + magnitudes.max(0)
    close("matmul", result, first @ second, np.abs(first) @ magnitudes)


def _positive(probe: Probe, format: str, depth: int) -> None:
    """Tensor cores add toward zero. Terms of both signs hide that, and positive ones come out low."""
    x, first = probe.put(probe.random.uniform(0.5, 1.5, (72, depth)), format)
    y, second = probe.put(probe.random.uniform(0.5, 1.5, (64, depth)), format)
    exact = first @ second.T
    result = af.matmul(x, y.T, dtype=af.float32)
    bias = np.mean(values_of(result) / exact - 1)
    bound = SUM_ROUNDOFFS * roundoff(af.float32)
    if not abs(bias) <= bound:
        raise Mismatch(f"matmul: the mean relative error is {bias:.2g}, and the bound {bound:.2g}")
    close("matmul", result, exact, exact, 2 * np.sqrt(depth))  # errors to nearest add up as a random walk


def _batched(probe: Probe, format: str) -> None:
    x, first = probe.normal((3, 70, 72), format)
    y, second = probe.normal((3, 72, 80), format)
    close("matmul", x @ y, first @ second, np.abs(first) @ np.abs(second))


def _folded(probe: Probe) -> None:
    spec = "akbl,lck->cab"
    x, first = probe.normal((9, 7, 8, 11), af.float32)
    y, second = probe.normal((11, 37, 7), af.float32)
    close(
        spec, af.einsum(spec, x, y), np.einsum(spec, first, second), np.einsum(spec, abs(first), abs(second))
    )


def _repaired(probe: Probe) -> None:
    """Zeros hide a row of NaN. The plain product is then all NaN, and a repair sums it again."""
    x, first = probe.put(probe.random.standard_normal((67, 101)) * (np.arange(101) != 9), af.float32)
    _, second = probe.normal((101, 45), af.float32)
    spoiled = second.copy()
    spoiled[9] = np.nan if probe.capabilities.exact_arithmetic else 1e30
    y, _ = probe.put(spoiled, af.float32)
    result = masked_product("ik,kj->ij", x, y, af.float32, masks=(0,))
    close("masked product", result, first @ second, np.abs(first) @ np.abs(second))


def _epilogue(probe: Probe, format: str, *, is_residual: bool, rows: int = 136) -> None:
    x, first = probe.normal((rows, 192), format)
    weight, second = probe.normal((144, 192), format)
    addend, third = probe.normal((rows, 144) if is_residual else (144,), format)
    if is_residual:
        result = af.einsum("ik,jk->ij", x, weight, beta=1, addend=addend)
    else:
        result = functional.linear(x, weight, addend)
    close("linear", result, first @ second.T + third, np.abs(first) @ np.abs(second.T) + np.abs(third))


def _case(sizes: Sizes, left: str, right: str | None = None, **options: Any) -> partial[None]:
    return partial(_product, sizes=sizes, left=left, right=right or left, **options)


GEMM: Cases = {
    "f32": _case(_RAGGED, "f32", layout="NN"),
    "f32-transposed": _case(_RAGGED, "f32", layout="TT"),
    "f32-large-tiles": _case((520, 24, 516), "f32"),
    "f32-split-k": _case(_SPLIT, "f32"),
    "f64": _case(_RAGGED, "f64"),
    "complex64": _case(_RAGGED, "complex64"),
    "int32": _case(_RAGGED, "int32"),
    "f32-batched": partial(_batched, format="f32"),
    "f32-folded": _folded,
    "f32-repaired": _repaired,
    "f32-thin": _case((301, 77, 3), "f32", layout="NN"),
}
NARROW_GEMM: Cases = {
    **{name: _case(_TILED, name, dtype="f32") for name in ("f16", "bf16", "e4m3", "e5m2")},
    "f16-ragged": _case(_RAGGED, "f16", layout="NN"),
    "bf16-transposed": _case(_TILED, "bf16", layout="TN"),
    "bf16-batched": partial(_batched, format="bf16"),
    "bf16-bias": partial(_epilogue, format="bf16", is_residual=False),
    **{f"{name}-split-k": _case(_SPLIT, name, dtype="f32") for name in ("f16", "bf16", "e4m3", "mxfp4")},
    **{f"{name}-positive": partial(_positive, format=name, depth=1024) for name in ("f16", "e4m3")},
    "f16-positive-split-k": partial(_positive, format="f16", depth=8192),
    **{name: _case(_TILED, name) for name in ("mxfp8", "mxfp4", "nvfp4")},
    **{f"bf16-{name}": _case(_TILED, "bf16", name) for name in ("mxfp4", "nvfp4", "q4_0", "q8_0", "q4_k")},
    "f32-q4_0": _case(_TILED, "f32", "q4_0"),
    "compute-bf16": _case(_TILED, "f32", compute="bf16"),
    "compute-q8_0": _case(_TILED, "f32", "q4_0", compute="q8_0"),
    "int8": _case(_TILED, "int8", dtype="int32"),
    "int8-split-k": _case(_SPLIT, "int8", dtype="int32"),
}
GEMV: Cases = {
    **{name: _case(_VECTOR, "f32", name) for name in ("f32", "f16", "e4m3", "e2m1")},
    **{name: _case(_VECTOR, "f32", name) for name, format in BUILT_IN.items() if format.is_block},
    **{f"bf16-{name}": _case(_VECTOR, "bf16", name) for name in ("bf16", "mxfp4", "q4_0")},
    "four-rows-q4_0": _case((4, 1280, 70), "f32", "q4_0"),
    "compute-q8_0": _case(_VECTOR, "f32", "q4_0", compute="q8_0"),
    "across-bf16": _case(_VECTOR, "bf16", layout="NN"),
    "bf16-residual": partial(_epilogue, format="bf16", is_residual=True, rows=1),
}
VENDOR_GEMM: Cases = {
    **{name: _case((136, 192, 144), name) for name in ("f16", "f32", "f64", "complex64")},
    "bf16-transposed": _case((136, 192, 144), "bf16", layout="TN"),
    "f16-batched": partial(_batched, format="f16"),
    "compute-tf32": _case((136, 192, 144), "f32", compute="tf32"),
    **{f"{name}-bias": partial(_epilogue, format=name, is_residual=False) for name in ("f16", "f32")},
    "bf16-residual": partial(_epilogue, format="bf16", is_residual=True),
}
