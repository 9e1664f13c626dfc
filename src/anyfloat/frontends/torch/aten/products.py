"""Matrix products. Each reads its operands where they lie, so packed weights stay packed."""

from collections.abc import Sequence
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Ints, Scalar
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional


@preserved("linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return functional.linear(input, weight, bias)
    product = af.matmul(input, af.transpose(weight))
    return product if bias is None else product + bias


@preserved("matmul")
def matmul(self: Tensor, other: Tensor) -> Tensor:
    return af.matmul(self, other)


@op("mm", "bmm")
def mm(self: Tensor, mat2: Tensor) -> Tensor:
    return af.matmul(self, mat2)


@preserved("mv")
def mv(self: Tensor, vec: Tensor) -> Tensor:
    return af.matmul(self, vec)


@preserved("dot")
def dot(self: Tensor, tensor: Tensor) -> Tensor:
    return af.matmul(self, tensor)


def _with_epilogue(spec: str, a: Tensor, b: Tensor, addend: Tensor, alpha: Any, beta: Any) -> Tensor:
    """`alpha * product + beta * addend` in one GEMM. For integers, ATen truncates the factors first."""
    if addend.dtype.kind in "iu":
        alpha = int(alpha)
        beta = int(beta)
    return af.einsum(spec, a, b, alpha=alpha, beta=beta, addend=addend)


@op("addmm")
def addmm(self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    if alpha == beta == 1 and self.shape == mat2.shape[1:]:
        return functional.linear(mat1, mat2.T, self)
    return _with_epilogue("mk,kn->mn", mat1, mat2, self, alpha, beta)


@preserved("baddbmm")
def baddbmm(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    return _with_epilogue("bmk,bkn->bmn", batch1, batch2, self, alpha, beta)


@preserved("addbmm")
def addbmm(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    return _with_epilogue("bmk,bkn->mn", batch1, batch2, self, alpha, beta)


@preserved("addmv")
def addmv(self: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    return _with_epilogue("mk,k->m", mat, vec, self, alpha, beta)


@op("_trilinear")
def trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Ints,
    expand2: Ints,
    expand3: Ints,
    sumdim: Ints,
    unroll_dim: int = 1,
) -> Tensor:
    """The product of three tensors, each of which lacks some of the axes, summed over some axes."""
    rank = i1.ndim + len(expand1)

    def without(axes: Ints) -> list[int]:
        return sorted(set(range(rank)) - {axis % rank for axis in axes})

    return af.einsum(i1, without(expand1), i2, without(expand2), i3, without(expand3), without(sumdim))


@preserved("einsum")
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Ints | None = None) -> Tensor:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or "..." in output or "..." not in inputs:
        return af.einsum(equation, *tensors)
    # Unlike NumPy, ATen sums over an ellipsis that the output lacks.
    result = af.einsum(f"{inputs}->...{output}", *tensors)
    return af.sum(result, tuple(range(result.ndim - len(output))))
