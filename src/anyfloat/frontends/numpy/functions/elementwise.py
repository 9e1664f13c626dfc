"""Elementwise functions that are no ufuncs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import real_part
from anyfloat.frontends.numpy.operands import (
    Array,
    Exact,
    Indices,
    Masks,
    Operand,
    Operands,
    Unsupported,
    as_indices,
    as_operand,
)
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "real imag round")


@implements(np.around)
def around(a: Array, decimals: int = 0) -> Tensor:
    return af.round(a, decimals)


@implements(np.fix)
def fix(x: Array) -> Tensor:
    return af.trunc(x)


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Tensor:
    return _angle_in_degrees(z) if deg else af.angle(z)


@af.fuse
def _angle_in_degrees(z: Tensor) -> Tensor:
    return af.angle(z) * (180 / math.pi)


@implements(np.sinc)
@operation
def sinc(x: Array) -> Tensor:
    return _sinc(x)


@af.fuse
def _sinc(x: Tensor) -> Tensor:
    angle = math.pi * af.where(x == 0, 1, x)
    return af.where(x == 0, 1, af.sin(angle) / angle)


@implements(np.where)
def where(condition: Indices, x: Operand = None, y: Operand = None) -> Any:
    if (x is None) != (y is None):
        raise Unsupported("None")
    return af.where(condition, x, y)


@implements(np.select)
def select(condlist: Masks, choicelist: Operands, default: Operand = 0) -> Tensor:
    if not condlist or len(condlist) != len(choicelist):
        raise af.ArgumentError(
            f"numpy.select: needs a choice for each condition, got {len(choicelist)} for {len(condlist)}"
        )
    result = default
    if not isinstance(default, Tensor):  # two numbers that meet first would take a format of their own
        result = af.asarray(default, af.result_type(*choicelist, default), device=condlist[0].device)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = af.where(condition, choice, result)
    return af.asarray(result)


@implements(np.piecewise)
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    """Each function sees only its own elements, so it cannot put NaN into the gradients of others."""
    conditions = af.astype(as_indices(condlist, x), af.bool)
    if conditions.ndim == x.ndim:
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~af.any(conditions, 0))
    if len(funclist) != len(masks):
        raise af.ArgumentError(
            f"numpy.piecewise: {len(masks)} conditions need as many pieces, or one more; got {len(funclist)}"
        )
    result = af.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = as_operand(piece, x)
        elif (values := x[mask]).size:
            result[mask] = as_operand(piece(values, *args, **kw), x)
    return result


@implements(np.clip)
def clip(
    a: Operand, a_min: Operand = None, a_max: Operand = None, min: Operand = None, max: Operand = None
) -> Tensor:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise af.ArgumentError("numpy.clip: give a_min and a_max, or min and max, and not both")
    return af.clip(a, a_min if min is None else min, a_max if max is None else max)


@implements(np.nan_to_num)
def nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if any(map(np.ndim, (nan, posinf, neginf))):
        raise Unsupported("arrays to fill with")
    return af.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf, out=None if copy else x)


@implements(np.isclose)
def isclose(a: Exact, b: Exact, rtol: Exact = 1e-5, atol: Exact = 1e-8, equal_nan: bool = False) -> Tensor:
    return af.isclose(a, b, rtol, atol, equal_nan)


@implements(np.allclose)
def allclose(a: Exact, b: Exact, rtol: Exact = 1e-5, atol: Exact = 1e-8, equal_nan: bool = False) -> bool:
    return af.allclose(a, b, rtol, atol, equal_nan)


@implements(np.array_equal)
def array_equal(a1: Exact, a2: Exact, equal_nan: bool = False) -> bool:
    if np.shape(a1) != np.shape(a2):
        return False
    is_same = af.equal(a1, a2)
    return bool(af.all(is_same | ((a1 != a1) & (a2 != a2)) if equal_nan else is_same))


@implements(np.array_equiv)
def array_equiv(a1: Exact, a2: Exact) -> bool:
    try:
        return bool(af.all(af.equal(a1, a2)))
    except af.ShapeError:
        return False


def _register_test(function: Callable[..., Any], test: Callable[[Tensor], Tensor]) -> None:
    @implements(function)
    def tested(x: Array) -> Tensor:
        return test(x)


_register_test(np.isposinf, lambda x: af.isinf(x) & (x > 0))
_register_test(np.isneginf, lambda x: af.isinf(x) & (x < 0))
_register_test(np.isreal, lambda x: af.imag(x) == 0)
_register_test(np.iscomplex, lambda x: af.imag(x) != 0)


@implements(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Tensor:
    if a.dtype.kind != "c":
        return a
    limit = tol * af.finfo(real_part(a.dtype)).eps if tol > 1 else tol
    return af.real(a) if af.all(abs(af.imag(a)) < limit) else a
