"""Arithmetic, extremes and the parts of complex numbers."""

import operator

import numpy as np

from tests.table.rows import ANY, POSITIVE, Elementwise


def _operation(name, function, **options):
    reference = getattr(np, name)
    return Elementwise(name, reference, domains=(ANY,) * reference.nin, integer=function, **options)


def _floor_divide(x, y):
    """With an infinity, the Array API standard differs from NumPy."""
    return np.where(np.isinf(x) | np.isinf(y), x / y, np.floor_divide(x, y))


def _division(name, reference, function):
    def integer(x, y):
        return function(x, y) if y else 0

    return Elementwise(name, reference, kinds="biuf", domains=(ANY, POSITIVE), integer=integer, divides=True)


ROWS = [
    _operation("add", operator.add, fraction=operator.add),
    _operation("subtract", operator.sub, fraction=operator.sub),
    _operation("multiply", operator.mul, fraction=operator.mul, complex_ulps=4),
    Elementwise(
        "divide", np.divide, "inexact", domains=(ANY, POSITIVE), fraction=operator.truediv, complex_ulps=4
    ),
    _division("floor_divide", _floor_divide, operator.floordiv),
    _division("remainder", np.remainder, operator.mod),
    _operation("negative", operator.neg),
    _operation("positive", operator.pos),
    _operation("square", lambda x: x * x, fraction=lambda x: x * x, complex_ulps=4),
    _operation("sign", lambda x: (x > 0) - (x < 0), complex_ulps=4),
    _operation("abs", abs, result="real", complex_ulps=4),
    _operation("maximum", max, signs_zeros=False),
    _operation("minimum", min, signs_zeros=False),
    _operation("conj", operator.pos),
    Elementwise("real", np.real, "real", integer=operator.pos),
    Elementwise("imag", np.imag, "real", integer=lambda x: 0),
]
