"""Elementwise functions that are no ufuncs."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import Array, Exact, Indices, Operand
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "real imag round")


@implements(np.around)
def around(a: Array, decimals: int = 0) -> Tensor:
    return af.round(a, decimals)


@implements(np.where)
def where(condition: Indices, x: Operand = None, y: Operand = None) -> Any:
    if (x is None) != (y is None):
        raise af.ArgumentError("numpy.where: give both x and y, or neither")
    return af.where(condition, x, y)


@implements(np.clip)
def clip(
    a: Operand, a_min: Operand = None, a_max: Operand = None, min: Operand = None, max: Operand = None
) -> Tensor:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise af.ArgumentError("numpy.clip: give a_min and a_max, or min and max, and not both")
    return af.clip(a, a_min if min is None else min, a_max if max is None else max)


@implements(np.isclose)
def isclose(a: Exact, b: Exact, rtol: Exact = 1e-5, atol: Exact = 1e-8, equal_nan: bool = False) -> Tensor:
    return af.isclose(a, b, rtol, atol, equal_nan)


@implements(np.allclose)
def allclose(a: Exact, b: Exact, rtol: Exact = 1e-5, atol: Exact = 1e-8, equal_nan: bool = False) -> bool:
    return af.allclose(a, b, rtol, atol, equal_nan)
