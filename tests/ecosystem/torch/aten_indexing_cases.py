"""Calls of the ATen ops for indexing, products and linear algebra."""

from math import inf, nan

from tests.ecosystem.torch.aten_cases import (
    cube,
    divisors,
    empty,
    mask,
    point,
    special,
    truths,
    waves,
    whole,
    x,
    y,
)
from tests.ecosystem.torch.aten_support import both_ways, case, constant, floats, ints, torch

tensor = torch.tensor

# Indexing.
rows = tensor([2, -1, 0])
for _key in (
    [rows % 2],
    [None, rows],
    [tensor([[1], [0]]), None, rows],
    [None, mask],
    [tensor(1), None, tensor(2)],
):
    case("index.Tensor", cube, _key)
    case("index_put", cube, _key, point, True)
case("_unsafe_index.Tensor", cube, [None, rows, rows])
case("index.Tensor", cube, [None, tensor(1)])
case("index_put _unsafe_index_put", cube, [None, tensor([2, 0])], floats(2, 1, 4))
case("index_put", cube, [None, tensor(1)], floats(2, 4))
case("index_put", x, [mask], point)
case("index_put", x, [mask[:, 0]], point, True)
case("index_put", x, [mask], floats(int(mask.sum())))
case("index_put", truths, [rows], mask, True)
case("index_select", cube, -1, rows % 4)
case("index_select", x, 0, tensor(1))
case("index_select", point, 0, tensor([0]))
case("index_add", x, 0, rows % 3, y, alpha=2)
case("index_copy", x, -1, tensor([3, 1]), floats(3, 2))
case("put", x, rows, y[0, :3], True)
case("gather", cube, 1, ints(0, 3, 2, 5, 3))
case("gather", point, 0, tensor(0))
case("gather", x, 0, ints(0, 1, 0, 4))
case("nonzero", special)
case("nonzero", point)
case("masked_select", x, mask[0])
both_ways("masked_scatter", x, mask[0], cube)
both_ways("slice.Tensor", cube, 2, 1, 9, 2)
case("slice_scatter", cube, floats(2, 3, 2), -1, 1, 2**63 - 1, 2)
case("slice_scatter", x, y)
case("select_scatter", cube, floats(2, 4), 1, -1)
case("diagonal_scatter", cube, floats(3, 2), -1, 2, 0)
_distinct = tensor([[3, 0], [1, 2]])
_repeated = ints(0, 3, 2, 7)
case("scatter.src scatter_add", x, -1, _distinct, floats(2, 2))
case("scatter.src", whole, 1, _distinct, whole)
case("scatter.src scatter_add", point, 0, tensor(0), floats())
case("scatter.value", x, 1, _repeated, -inf)
case("scatter.value", truths, 1, _distinct, True)
case("scatter_add", x, 1, _repeated, floats(2, 7))
for _reduce in ("sum", "prod", "mean", "amax", "amin"):
    case("scatter_reduce.two", x[:2], 1, _repeated, floats(2, 7), _reduce, include_self=False)
    case("scatter_reduce.two", whole, 1, _repeated, ints(-3, 4, 3, 8), _reduce)
case("scatter_reduce.two", torch.ones(2, 4), 1, _repeated, ints(0, 3, 2, 7).float(), "amax")
case("index_reduce", x, 0, rows % 3, y, "amax", include_self=False)

# Products, decompositions and transforms.
matrix = floats(4, 5)
stacked = floats(2, 4, 5)
square = floats(2, 3, 3) + 3 * torch.eye(3)
definite = square @ square.mT
case("mm matmul", x, matrix)
case("mm", whole, whole.T)
case("mm", floats(3, 0), empty)
case("bmm matmul", cube, stacked)
case("mv matmul", x, y[0])
case("dot matmul", x[0], y[0])
case("matmul", cube, matrix)
case("linear", cube, matrix.T, floats(5))
case("linear", x[0], matrix.T)
case("linear", x, y[0])
case("addmm", floats(5), x, matrix)
case("addmm", floats(3, 1), x, matrix, beta=0.5, alpha=-2)
case("addmm", tensor(nan), x, matrix, beta=0, gradient=False)
case("baddbmm addbmm", floats(3, 5), cube, stacked, beta=2, alpha=0.5)
case("addmv", divisors[:3], whole, divisors, beta=2.5, alpha=-1.5)
case("einsum", "b i j, b j k -> k i", [cube, stacked])
case("einsum", "...j,jk", [cube, matrix])
case("einsum", "...j,jk->k", [cube, matrix])
_offsets = tensor([2, 2, 7, 8], dtype=torch.int32)
case("_grouped_mm", floats(8, 4), floats(4, 4, 8), _offsets)
case("_grouped_mm", floats(4, 8, 4), floats(4, 8), _offsets, gradient=False)
case("_grouped_mm", floats(4, 8), floats(8, 4), tensor([4, 4, 8], dtype=torch.int32))
case("_grouped_mm", floats(2, 4, 4), floats(2, 4, 8))
case("transformers::grouped_mm_fallback", floats(9, 3), floats(4, 3, 5), _offsets)
case(
    "transformers::grouped_mm_fallback_backward",
    floats(9, 3),
    floats(4, 3, 5),
    _offsets,
    floats(9, 5),
    gradient=False,
)
case("_trilinear", x, floats(2, 4, 5), floats(3, 5), [1, 3], [0], [1, 2], [2, -1])
case("linalg_det linalg_slogdet linalg_inv", square)
case("linalg_solve", square, cube.mT, left=False)
case("linalg_cholesky", definite, upper=True)
case("_linalg_det linalg_inv_ex", square, results=[0])
case("_linalg_slogdet", square, results=[0, 1])
case("_linalg_solve_ex", square, cube, results=[0, 3])
case("_linalg_solve_ex", square, floats(2, 3), results=[0])
case("_linalg_solve_ex", square, cube.mT, left=False, results=[0])
case("_linalg_check_errors", tensor(0, dtype=torch.int32), "inv", is_matrix=True)
case("linalg_solve_triangular", square, cube, upper=True)
case("linalg_solve_triangular", square, cube.mT, upper=False, left=False, unitriangular=True)
case("linalg_cholesky_ex", definite)
case("linalg_cholesky_ex", definite, upper=True)
case("cholesky_solve", cube, constant(square.clone()), True)
case("linalg_cross", square, floats(1, 3, 3), dim=1)
case("linalg_pinv.atol_rtol_tensor", x)
case("linalg_pinv.atol_rtol_tensor", definite, atol=tensor(6.0), hermitian=True, gradient=False)
# The signs of singular vectors and eigenvectors are free.
case("linalg_qr", x.T, seen=abs)
case("linalg_qr", x, "r", seen=abs, gradient=False)
case("_linalg_svd", x, seen=abs)
case("_linalg_svd", x, False, False, gradient=False)
case("_linalg_eigh", square, "U", seen=abs, gradient=False)
case("_linalg_eigh", definite, "L", False, gradient=False)
case("linalg_eig", square[0].triu(), seen=abs, gradient=False)
for _normalization in range(3):
    case("_fft_r2c", cube, [1, 2], _normalization, _normalization != 1)
    case("_fft_c2r", torch.fft.rfft2(floats(3, 5)), [0, 1], _normalization, 5)
    case("_fft_c2c", waves, [0], _normalization, _normalization == 2)
for _p in (2.0, 1.0, inf):
    both_ways("_cdist_forward", cube, floats(2, 5, 4), _p, None)
    both_ways("_pdist_forward", x, _p)
case("dist", x, y[0], 3)
