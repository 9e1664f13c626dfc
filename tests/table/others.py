"""One call of each op that is neither elementwise nor in the table of reductions.

Their families test the values.
"""

from functools import partial
from typing import NamedTuple

import anyfloat as af
from tests.table.references import find

EVERY, REAL = "biufc", "biuf"


class Call(NamedTuple):
    """`function` takes a symmetric, positive definite 3 x 3 matrix. For an array it gives the reference.

    `kinds` are those for which it has a meaning.
    """

    name: str
    function: object
    kinds: str = EVERY

    def __str__(self):
        return self.name


def _with(names, *arguments, kinds=EVERY, operands=1, **keywords):
    return [
        Call(name, lambda x, name=name: find(name, x)(*[x] * operands, *arguments, **keywords), kinds)
        for name in names.split()
    ]


def _indices(x):
    return find("asarray", x)([[2], [0], [2]], device=x.device)


def _changed(function, x):
    function(y := x.copy())
    return y


def _on_copy(name, function):
    return Call(name, partial(_changed, function))


OTHERS = [
    *_with(
        "ascontiguousarray asarray zeros_like ones_like diagonal flip tril triu matrix_transpose transpose "
        "squeeze unstack"
    ),
    *_with(
        "prod var std count_nonzero cumsum cumprod sort argsort nonzero unique_all unique_counts "
        "unique_inverse unique_values"
    ),
    *_with(
        "nansum nanprod nanmean nanvar nanstd nanmin nanmax nanargmin nanargmax nancumsum nancumprod diff"
    ),
    *_with("softmax log_softmax logsumexp", kinds=REAL),
    *_with("average cov corrcoef ptp trace diag trapezoid unique argwhere flatnonzero"),
    *_with("median nanmedian", kinds=REAL),
    *_with("quantile nanquantile percentile nanpercentile", [0.3, 1], axis=1, kinds=REAL),
    *_with("histogram", 3, kinds=REAL),
    *_with("digitize", [0.5, 2], kinds=REAL),
    *_with("array_equal kron outer", operands=2),
    *_with("fma", operands=3),
    Call("bincount", lambda x: find("bincount", x)(find("argsort", x)(x[0]) // 2, x[1])),
    Call("convolve", lambda x: find("convolve", x)(x[1], x[2, :2])),
    Call("interp", lambda x: find("interp", x)([0.25, 3], [0, 1, 2], x[0])),
    *_with("cumulative_sum cumulative_prod", axis=1),
    *_with("array_split repeat roll tile pad top_k full_like", 2),
    *_with("split", 3),
    *_with("expand_dims", 1),
    *_with("moveaxis swapaxes", 0, 1),
    *_with("permute_dims", (1, 0)),
    *_with("reshape", 9),
    *_with("broadcast_to", (2, 3, 3)),
    *_with("sliding_window_view", (2, 2)),
    *_with("take", [2, 0], axis=1),
    *_with("astype", af.complex64),
    *_with("quantize", af.mxfp8, kinds=REAL),
    *_with("dot matmul tensordot vecdot isclose allclose isin broadcast_arrays", operands=2),
    *(
        Call(name, lambda x, name=name: find(name, x)([x, x]))
        for name in ("concat", "concatenate", "stack", "vstack", "hstack", "column_stack")
    ),
    Call("empty_like", lambda x: find("empty_like", x)(x).shape),
    Call("einsum", lambda x: find("einsum", x)("ij,kj->ki", x, x)),
    Call("plan_einsum", lambda x: find("plan_einsum", x)("ij,ji", x, x)(x, x)),
    Call("meshgrid", lambda x: find("meshgrid", x)(x[0], x[1])),
    Call("searchsorted", lambda x: find("searchsorted", x)(find("sort", x)(x[0]), x)),
    Call("take_along_axis", lambda x: find("take_along_axis", x)(x, _indices(x))),
    Call("scatter_add", lambda x: find("scatter_add", x)(x, _indices(x), x[:, :1])),
    Call("x[indices]", lambda x: x[_indices(x), 1:]),
    Call("x[mask]", lambda x: x[x > 1.5]),
    _on_copy("axpy", lambda y: find("axpy", y)(True, y, y, beta=True)),
    *_with(
        "linalg.cholesky linalg.det linalg.slogdet linalg.inv linalg.pinv linalg.qr linalg.svd "
        "linalg.svdvals linalg.matrix_rank"
    ),
    *_with(
        "linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.trace linalg.diagonal "
        "linalg.matrix_transpose"
    ),
    *_with("linalg.norm linalg.vector_norm linalg.matrix_norm"),
    *_with("linalg.matrix_power", 2),
    *_with("linalg.solve linalg.lstsq linalg.matmul linalg.tensordot linalg.vecdot linalg.cross", operands=2),
    *_with("linalg.lu_factor"),
    *_with("linalg.solve_triangular", operands=2),
    Call(
        "linalg.lu_solve", lambda x: find("linalg.lu_solve", x)((x, find("arange", x)(3, device=x.device)), x)
    ),
    Call("linalg.cho_solve", lambda x: find("linalg.cho_solve", x)((x, True), x)),
    Call("linalg.outer", lambda x: find("linalg.outer", x)(x[0], x[1])),
    *_with("fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft fft.fftshift fft.ifftshift"),
    *_with("fft.fft2 fft.ifft2 fft.irfft2"),
    *_with("fft.rfft fft.rfft2 fft.rfftn fft.ihfft", kinds=REAL),
]
#: Writes through indices. A block format takes them only for whole blocks, which
#: `tests/ops/indexing/test_advanced.py` has.
WRITES = [
    _on_copy("put_along_axis", lambda y: find("put_along_axis", y)(y, _indices(y), y[:, 1:2], axis=-1)),
    _on_copy("add.at", lambda y: find("add.at", y)(y, ([0, 2, 0], 1), y[1])),
    _on_copy("x[indices] = y", lambda y: y.__setitem__([2, 0], y[:2])),
]
