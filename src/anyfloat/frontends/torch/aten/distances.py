"""Distances between rows, with their backward ops."""

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import pull_back, widened
from anyfloat.frontends.torch.aten.table import op
from anyfloat.nn.functional.conv.windows import table


@op("_cdist_forward")
def all_distances(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    """It subtracts in every mode, since a GEMM would cancel for rows that are close."""
    return af.linalg.vector_norm(widened(x1)[..., None, :] - x2[..., None, :, :], axis=-1, ord=p)


@op("_cdist_backward")
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    rows = af.broadcast_to(x1, (*grad.shape[:-2], *x1.shape[-2:]))
    return pull_back(lambda x: all_distances(x, x2, p, None), grad, rows)[0]


@op("_pdist_forward")
def pair_distances(self: Tensor, p: float = 2.0) -> Tensor:
    first, second = (table(each, af.int64, self.device) for each in np.triu_indices(self.shape[0], 1))
    return af.linalg.vector_norm(widened(af.take(self, first, 0)) - af.take(self, second, 0), axis=-1, ord=p)


@op("_pdist_backward")
def pdist_backward(grad: Tensor, self: Tensor, p: float, pdist: Tensor) -> Tensor:
    return pull_back(lambda x: pair_distances(x, p), grad, self)[0]


@op("dist")
def dist(self: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return af.linalg.vector_norm(widened(self) - other, ord=p)
