"""Dropout, with its backward op."""

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Fused, Thunk
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional


@preserved("dropout")
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return functional.dropout(input, p) if train and p else input


@op("native_dropout")
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor | Thunk]:
    if train is False or not p:
        return input, lambda: af.ones(input.shape, af.bool, device=input.device)
    is_kept = af.random.bernoulli(1 - p, input.shape, dtype=af.bool, device=input.device)
    return native_dropout_backward(input, is_kept, 1 / (1 - p) if p < 1 else 0.0), is_kept


_kept: Fused = af.fuse(lambda x, mask, scale: x * af.astype(mask, af.int8) * scale)


@preserved("native_dropout_backward")
def native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    return _kept(grad_output, mask, scale)
