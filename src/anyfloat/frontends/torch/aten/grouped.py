"""Grouped GEMMs, which a mixture of experts runs on tokens that are sorted by expert.

The groups' sizes are data, so the host reads them. That is a host call, which each replay of `jit` repeats.
Each group then meets its own expert's weight alone, where it lies.
"""

from itertools import pairwise
from typing import Any

import anyfloat as af
from anyfloat.autograd import Function
from anyfloat.core.host_calls import host_call
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.operands import cast
from anyfloat.frontends.torch.aten.table import op

_OP = "grouped_mm"


def _groups(offsets: Tensor, length: int) -> list[slice]:
    ends = [0, *offsets.tolist()]
    if ends != sorted(ends) or ends[-1] > length:
        raise af.IndexingError(f"{_OP}: offs must rise from 0 to at most {length}, got {ends[1:]}")
    return [slice(start, end) for start, end in pairwise(ends)]


def _along_m(rows: Tensor, weights: Tensor, offsets: Tensor) -> list[Tensor]:
    """Rows that follow the last group give zeros."""
    format = af.result_type(rows.dtype, weights.dtype)
    result = af.zeros((rows.shape[0], weights.shape[2]), format, device=rows.device)
    for expert, group in enumerate(_groups(offsets, rows.shape[0])):
        if group.stop > group.start:
            af.matmul(rows[group], weights[expert], out=result[group])
    return [result]


def _along_k(left: Tensor, right: Tensor, offsets: Tensor) -> list[Tensor]:
    return [af.stack([left[:, group] @ right[group] for group in _groups(offsets, right.shape[0])])]


class _GroupedAlongM(Function):
    """(M, K) times (groups, K, N) gives (M, N)."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        ctx.save_for_backward(*inputs)
        return host_call(_OP, _along_m, *inputs)[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        rows, weights, offsets = ctx.saved_tensors
        (gradient,) = gradients
        return (
            grouped_mm(gradient, weights.mT, offsets) if ctx.needs_input_grad[0] else None,
            grouped_mm(rows.T, gradient, offsets) if ctx.needs_input_grad[1] else None,
            None,
        )


class _GroupedAlongK(Function):
    """(M, K) times (K, N) gives (groups, M, N)."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        ctx.save_for_backward(*inputs)
        return host_call(_OP, _along_k, *inputs)[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        left, right, offsets = ctx.saved_tensors
        (gradient,) = gradients
        return grouped_mm(gradient, right.T, offsets), grouped_mm(left.T, gradient, offsets), None


@op("_grouped_mm")
def grouped_mm(
    self: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: Format | None = None,
) -> Tensor:
    if bias is not None:
        raise af.ArgumentError(f"{_OP}: takes no bias, as in PyTorch; add it to the result")
    if offs is None:
        return af.matmul(self, mat2, dtype=out_dtype)
    if self.ndim == 3:
        return grouped_mm(mat2.T, self.mT, offs, None, out_dtype).T
    product = _GroupedAlongM if mat2.ndim == 3 else _GroupedAlongK
    return cast(product.apply(self, mat2, offs), out_dtype)


@op("transformers::grouped_mm_fallback")
def grouped_mm_fallback(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    return grouped_mm(input, weight, offs)


@op("transformers::grouped_mm_fallback_backward")
def grouped_mm_fallback_backward(
    input: Tensor, weight: Tensor, offs: Tensor, grad_output: Tensor
) -> tuple[Any, Any]:
    return lambda: grouped_mm(grad_output, weight.mT, offs), lambda: grouped_mm(input.T, grad_output, offs)
