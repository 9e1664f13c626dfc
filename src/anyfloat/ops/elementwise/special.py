"""The error function and the logarithm of the gamma function, of real numbers. Integers give float32."""

import math
from functools import cache, partial

from anyfloat.core.apply import apply
from anyfloat.core.elementwise import Single, single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.tensor import Tensor
from anyfloat.ir import Value
from anyfloat.numerics import elementary
from anyfloat.numerics.number import Number
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.define import unary
from anyfloat.ops.elementwise.exp_log import exp


def _erf_slope(x: Tensor) -> Tensor:
    return exp(-x * x) * (2 / math.sqrt(math.pi))


@unary(rules.real_inexact, lambda g, y, x: (g * _erf_slope(x),), cost=55)
def erf(x: Value) -> Number:
    """The error function.

    >>> import anyfloat as af
    >>> af.erf(af.asarray([0.0, 1.0, -10.0], dtype="bf16")).tolist()
    [0.0, 0.84375, -1.0]
    """
    return elementary.erf(x)


@unary(rules.real_inexact, lambda g, y, x: (-g * _erf_slope(x),), cost=75)
def erfc(x: Value) -> Number:
    """`1 - erf(x)`, which keeps its precision for large `x`.

    >>> import anyfloat as af
    >>> af.erfc(af.asarray([0.0, 1.0, -10.0], dtype="bf16")).tolist()
    [1.0, 0.1572265625, 2.0]
    """
    return elementary.erfc(x)


@cache
def _polygamma(order: int) -> Single:
    def gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
        return (g * apply(_polygamma(order + 1), (x,)),)

    definition = partial(elementary.polygamma, order)
    return single(ScalarOp("polygamma", rules.real_inexact, definition, gradient, cost=130))


@unary(rules.real_inexact, lambda g, y, x: (g * apply(_polygamma(0), (x,)),), cost=200)
def lgamma(x: Value) -> Number:
    """The logarithm of the magnitude of the gamma function. Its poles give infinity.

    >>> import anyfloat as af
    >>> af.lgamma(af.asarray([1.0, 3.0, -2.0], dtype="bf16")).tolist()
    [0.0, 0.69140625, inf]
    """
    return elementary.lgamma(x)
