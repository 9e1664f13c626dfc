"""Tests of whether tensors are close, or equal."""

from collections.abc import Sequence
from typing import Any

from anyfloat import ir
from anyfloat.core.apply import as_tensor
from anyfloat.core.expressions import Expression, Signature
from anyfloat.core.formulas import evaluate
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import OperandError
from anyfloat.formats import (
    catalogue,
    real_part,
)
from anyfloat.numerics import floats, ordering
from anyfloat.numerics.complex import functions as complex_math
from anyfloat.numerics.number import Complex, Number, each_part
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.comparisons import isnan
from anyfloat.ops.elementwise.define import inner_op
from anyfloat.ops.operands import beside
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.scaling import difference


def _closeness(name: str, operands: Sequence[Expression]) -> Signature:
    if any(each.format.kind == "c" for each in operands[2:4]):
        raise OperandError(f"{name}: rtol and atol must be real, got a complex one")
    numbers = rules.arithmetic(name, operands[:2]).operands
    part = real_part(rules.inexact(name, operands[:2]).wide)
    return Signature((*numbers, part, part, catalogue.bool), catalogue.bool, catalogue.bool)


def _is_close(a: Number, b: Number, rtol: ir.Value, atol: ir.Value, equal_nan: ir.Value) -> ir.Value:
    gap = each_part(lambda x, y: difference(x, y, rtol.type), a, b)
    distance, size = (
        complex_math.absolute(each) if isinstance(each, Complex) else abs(each.convert(rtol.type))
        for each in (gap, b)
    )
    is_near = (distance <= atol + rtol * size) & floats.is_finite(size)
    is_nan = ordering.is_nan(a)
    other_is_nan = ordering.is_nan(b)
    return ir.select(is_nan | other_is_nan, equal_nan & is_nan & other_is_nan, is_near | ordering.equal(a, b))


_ISCLOSE = inner_op("isclose", _is_close, _closeness, 12)
_ALLCLOSE = inner_op("allclose", _is_close, _closeness, 12)


def isclose(
    a: TensorLike, b: TensorLike, /, rtol: TensorLike = 1e-5, atol: TensorLike = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close to itself only.

    The default tolerances are NumPy's in every format.

    >>> import anyfloat as af
    >>> af.isclose(af.asarray([0.3, 5.0], dtype="e4m3"), 0.3, rtol=af.finfo("e4m3").eps).tolist()
    [True, False]
    """
    return _ISCLOSE(a, b, rtol, atol, bool(equal_nan))


def allclose(
    a: TensorLike, b: TensorLike, /, rtol: TensorLike = 1e-5, atol: TensorLike = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool.

    >>> import anyfloat as af
    >>> af.allclose(af.sqrt(af.arange(9)) ** 2, af.arange(9))
    True
    """
    return bool(reductions.all(_ALLCLOSE(a, b, rtol, atol, bool(equal_nan))))


def array_equal(a: Tensor, b: Any, /, equal_nan: bool = False) -> bool:
    """Whether the shapes and all values are equal, as a Python bool. Formats may differ, and `b` be a list.

    >>> import anyfloat as af
    >>> af.array_equal(af.arange(3, dtype="e2m1"), af.arange(3)), af.array_equal(af.ones(2), af.ones(1))
    (True, False)
    """
    a = as_tensor("array_equal", a)
    b = beside("array_equal", b, a)
    if a.shape != b.shape:
        return False
    is_same = evaluate(lambda a, b: (a == b) | (isnan(a) & isnan(b)), a, b) if equal_nan else a == b
    return bool(reductions.all(is_same))
