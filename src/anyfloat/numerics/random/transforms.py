"""Samples that are a formula of one or two standard samples."""

import math

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.numerics import elementary
from anyfloat.numerics.random.sampling import cauchy, exponential, nearer_end, normal
from anyfloat.numerics.random.trials import every_lane, first_accepted, open_uniform


def laplace(type: Type, key: Value, position: Value, centre: Value, scale: Value) -> Value:
    is_upper, tail = nearer_end(type, key, position)
    below = elementary.log(tail * 2)
    return centre + ir.select(is_upper, -below, below) * scale


def logistic(type: Type, key: Value, position: Value, centre: Value, scale: Value) -> Value:
    is_upper, tail = nearer_end(type, key, position)
    above = elementary.log1p((1 - tail * 2) / tail)
    return centre + ir.select(is_upper, above, -above) * scale


def gumbel(type: Type, key: Value, position: Value, mode: Value, scale: Value) -> Value:
    return mode - elementary.log(exponential(type, key, position)) * scale


def pareto(type: Type, key: Value, position: Value, shape: Value) -> Value:
    return elementary.expm1(exponential(type, key, position) / shape)


def weibull(type: Type, key: Value, position: Value, shape: Value) -> Value:
    return ir.select(shape > 0, elementary.power(exponential(type, key, position), 1 / shape), 0)


def rayleigh(type: Type, key: Value, position: Value, scale: Value) -> Value:
    return ir.sqrt(exponential(type, key, position) * 2) * scale


def power(type: Type, key: Value, position: Value, shape: Value) -> Value:
    return elementary.exp(-exponential(type, key, position) / shape)


def triangular(type: Type, key: Value, position: Value, left: Value, mode: Value, right: Value) -> Value:
    """A triangular sample. It is computed in halves, since the whole span may overflow."""
    is_upper, tail = nearer_end(type, key, position)
    before = ir.select(is_upper, 1 - tail, tail)
    after = ir.select(is_upper, tail, 1 - tail)
    half = right * 0.5 - left * 0.5
    rising = (mode * 0.5 - left * 0.5) / half
    falling = (right * 0.5 - mode * 0.5) / half
    is_rising = before < rising
    step = ir.select(is_rising, ir.sqrt(before * rising), -ir.sqrt(after * falling)) * half
    return ir.minimum(ir.maximum(ir.select(is_rising, left, right) + step + step, left), right)


def wald(type: Type, key: Value, position: Value, mean: Value, scale: Value) -> Value:
    """A Wald sample, by Michael, Schucany and Haas's choice of two roots, written so neither cancels."""
    unit = normal(type, key, position)
    y = unit * unit * 0.5 * mean / scale
    factor = 1 + y + ir.sqrt(y) * ir.sqrt(y + 2)
    return ir.select(open_uniform(type, key + 1, position) * (1 + factor) < 1, mean * factor, mean / factor)


def vonmises(type: Type, key: Value, position: Value, mode: Value, concentration: Value) -> Value:
    """A von Mises sample, by Best and Fisher's rejection method.

    It works in the tangent of half the angle, which holds at any concentration.
    """
    least = 0.5 + 0.25 / (elementary.hypot(concentration, concentration.like(0.5)) + concentration)
    spread = ir.sqrt(least * 0.5) / ir.sqrt(least * 0.5 + concentration)

    def trial(key: Value) -> tuple[Value, Value]:
        tangent = cauchy(type, key, position) * spread
        c = least + concentration * tangent * (2 * tangent / (1 + tangent * tangent))
        return tangent, exponential(type, key + 1, position) < c - 1 - elementary.log(c)

    angle = mode + elementary.atan(first_accepted(type, key, every_lane(position), trial)) * 2
    return ir.clamp(angle - ir.round_even(angle * (0.5 / math.pi)) * (2 * math.pi), -math.pi, math.pi)
