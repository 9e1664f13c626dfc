"""Sine, cosine and tangent."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.elementary.coefficients import COS, SIN
from anyfloat.numerics.elementary.quadrants import reduce_angle
from anyfloat.numerics.elementary.steps import (
    flip_sign,
    nearest_integer,
    odd_polynomial,
    polynomial,
    sign_word,
)


def sin_cos(x: Value) -> tuple[Value, Value]:
    sine, cosine = _turned(*reduce_angle(abs(x)))
    return flip_sign(sine, sign_word(x)), cosine


def sin(x: Value) -> Value:
    return sin_cos(x)[0]


def cos(x: Value) -> Value:
    return sin_cos(x)[1]


def tan(x: Value) -> Value:
    sine, cosine = sin_cos(x)
    return sine / cosine


def sin_cos_pi(x: Value) -> tuple[Value, Value]:
    """The sine and cosine of pi * x. They are exact at the multiples of 1/2."""
    size = abs(x)
    within_turn = ir.multiply_add(ir.round_even(size * 0.5), -2, size)
    count, quadrant = nearest_integer(within_turn, 2)
    sine, cosine = _turned(ir.multiply_add(count, -0.5, within_turn) * math.pi, quadrant)
    # Adding 0 turns -0 into +0, which gives the zeros the signs that IEEE 754 asks for.
    return flip_sign(sine + 0, sign_word(x)), cosine + 0


def _turned(angle: Value, quadrant: Value) -> tuple[Value, Value]:
    """The sine and cosine of a small angle plus some quarter turns."""
    width = angle.type.bits
    sine = odd_polynomial(angle, SIN[width])
    cosine = polynomial(angle * angle, (1, *COS[width]))
    even = (quadrant & 1) == 0
    return (
        flip_sign(ir.select(even, sine, cosine), (quadrant & 2) << (width - 2)),
        flip_sign(ir.select(even, cosine, sine), ((quadrant + 1) & 2) << (width - 2)),
    )
