"""Softmax and its logarithms. None overflows or cancels where its result is representable."""

import math
from functools import partial

from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import (
    Format,
    arithmetic_format,
    catalogue,
    is_inexact,
    promote,
)
from anyfloat.numerics import elementary
from anyfloat.numerics.reducers import Excess, Extreme, Sum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.define import inner_op
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.ops.elementwise.masking import chained
from anyfloat.ops.operands import real_tensor
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.basic import Axes
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.reduction.scaling import integer_gap

_log1p = inner_op("log1p", elementary.log1p, cost=30)


def _minus_max(x: Tensor, largest: Tensor) -> Tensor:
    return x - largest if is_inexact(x.dtype) else integer_gap(x, largest)


def _normalized(x: Tensor, over: RowAxes, format: Format, keepdims: bool = True) -> Tensor:
    """Compute `softmax`, `log_softmax` or `logsumexp`, whichever `over.op` names."""

    def normalized(fold: Fold, x: Tensor) -> Tensor:
        exact = catalogue.int32 if x.dtype.kind == "b" else arithmetic_format(x.dtype)
        wide = arithmetic_format(format)
        largest = fold(Extreme(exact, largest=True), x)
        shifted = _minus_max(x, largest)
        if over.op == "softmax":
            return astype(exp(shifted) / fold(Sum(wide), exp(shifted)), format)
        is_largest = astype(x, largest.dtype) == largest
        logarithm = _log1p(fold(Excess(wide), is_largest, where(is_largest, 0, exp(shifted))))
        return astype(shifted - logarithm if over.op == "log_softmax" else largest + logarithm, format)

    return over.differentiable(
        lambda x: over.evaluate(normalized, x, key=format), x, partial(_normalized_gradient, over), keepdims
    )


def _normalized_gradient(over: RowAxes, gradient: Tensor, x: Tensor) -> Tensor:
    """The VJP of `_normalized`.

    An entry of minus infinity has no weight, and a row that gets no gradient passes none on.
    """
    weights = _normalized(x, over._replace(op="softmax"), gradient.dtype)
    if over.op == "logsumexp":
        return evaluate(
            lambda g, weights, x: where(x == -math.inf, 0, chained(g, weights)), gradient, weights, x
        )
    if over.op == "softmax":
        mean = reductions.sum(chained(gradient, weights), over.axes, keepdims=True)
        return evaluate(lambda g, weights, mean: chained(g - mean, weights), gradient, weights, mean)
    gradient_sum = reductions.sum(gradient, over.axes, keepdims=True)
    return evaluate(
        lambda g, weights, gradient_sum: g - chained(gradient_sum, weights), gradient, weights, gradient_sum
    )


def _checked_normalized(op: str, x: Tensor, axis: Axes, keepdims: bool = True) -> Tensor:
    x = real_tensor(op, x)
    return _normalized(x, RowAxes.of(op, x, axis), promote([x.dtype], [float]), keepdims)


@operation
def logsumexp(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along some axes, by default all.

    >>> import anyfloat as af
    >>> af.logsumexp(af.asarray([1000.0, -af.inf])).item()
    1000.0
    """
    return _checked_normalized("logsumexp", x, axis, keepdims)


@operation
def softmax(x: Tensor, /, axis: Axes = -1) -> Tensor:
    """`exp(x)` over its sum along some axes, by default the last.

    >>> import anyfloat as af
    >>> af.softmax(af.asarray([1, 2], dtype="e4m3")).tolist()
    [0.28125, 0.75]
    """
    return _checked_normalized("softmax", x, axis)


@operation
def log_softmax(x: Tensor, /, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, which is right even where that would round to 0 or 1.

    >>> import anyfloat as af
    >>> af.log_softmax(af.asarray([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """
    return _checked_normalized("log_softmax", x, axis)
