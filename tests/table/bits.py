"""Logical and bitwise ops."""

import operator

import numpy as np

from tests.table.rows import ANY, Elementwise


def _logical(name, function):
    reference = getattr(np, name)

    def integer(*operands):
        return function(*map(bool, operands))

    return Elementwise(name, reference, "bool", domains=(ANY,) * reference.nin, integer=integer)


def _bitwise(name, function, operands=2):
    return Elementwise(name, None, kinds="biu", domains=(ANY,) * operands, integer=function)


ROWS = [
    _logical("logical_and", operator.and_),
    _logical("logical_or", operator.or_),
    _logical("logical_xor", operator.xor),
    _logical("logical_not", operator.not_),
    _bitwise("bitwise_and", operator.and_),
    _bitwise("bitwise_or", operator.or_),
    _bitwise("bitwise_xor", operator.xor),
    _bitwise("bitwise_invert", lambda x: not x if isinstance(x, bool) else ~x, operands=1),
    _bitwise("bitwise_left_shift", lambda x, count: x << count if 0 <= count < 64 else 0),
    _bitwise("bitwise_right_shift", lambda x, count: x >> count if 0 <= count < 64 else -(x < 0)),
]
