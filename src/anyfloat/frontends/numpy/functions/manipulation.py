"""Reshaping, joining and splitting."""

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import Arrays
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "diag diagonal expand_dims flip matrix_transpose moveaxis roll squeeze swapaxes transpose")
delegate(np, af, "tril triu unstack diff pad")


@implements(np.concatenate)
def concatenate(arrays: Arrays, axis: int | None = 0) -> Tensor:
    return af.concat(arrays, axis=axis)


@implements(np.stack)
def stack(arrays: Arrays, axis: int = 0) -> Tensor:
    return af.stack(arrays, axis)
