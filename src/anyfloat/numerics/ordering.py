"""Comparing numbers of any machine type. Complex ones are ordered by real part first, as in NumPy."""

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.number import Complex, Number, choose, parts_of


def is_nan(x: Number) -> Value:
    if isinstance(x, Complex):
        return ir.is_nan(x.real) | ir.is_nan(x.imag)
    return ir.is_nan(x) if x.type.is_float else ir.constant(False, ir.boolean.vector(x.lanes))


def equal(x: Number, y: Number) -> Value:
    same = [first == second for first, second in zip(parts_of(x), parts_of(y), strict=True)]
    return same[0] & same[1] if len(same) == 2 else same[0]


def less(x: Number, y: Number) -> Value:
    if isinstance(x, Complex) and isinstance(y, Complex):
        return ((x.real < y.real) | ((x.real == y.real) & (x.imag < y.imag))) & ~is_nan(x) & ~is_nan(y)
    return parts_of(x)[0] < parts_of(y)[0]


def less_equal(x: Number, y: Number) -> Value:
    return less(x, y) | equal(x, y) if isinstance(x, Complex) else x <= parts_of(y)[0]


def maximum(x: Number, y: Number) -> Number:
    """The larger, or NaN if either is."""
    larger = choose(less(y, x), x, y) if isinstance(x, Complex) else ir.maximum(x, parts_of(y)[0])
    return choose(is_nan(x), x, larger)


def minimum(x: Number, y: Number) -> Number:
    """The smaller, or NaN if either is."""
    smaller = choose(less(x, y), x, y) if isinstance(x, Complex) else ir.minimum(x, parts_of(y)[0])
    return choose(is_nan(x), x, smaller)
