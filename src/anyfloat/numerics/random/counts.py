"""Samples of counts, as whole floats."""

import math
from collections.abc import Callable

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.numerics import elementary
from anyfloat.numerics.random.sampling import exponential, nearer_end
from anyfloat.numerics.random.trials import every_lane, first_accepted, log_remainder, open_uniform

#: From this mean up Hörmann's hats hold. Below it, a count passes `_LONGEST_SEARCH` less than once in 2^130.
_LARGE_MEAN = 10
_LONGEST_SEARCH = 80


def _stirling_error(count: Value) -> Value:
    """log(count!) less Stirling's formula, from 1 up."""
    inverse = 1 / count
    square = inverse * inverse
    error = inverse * (
        1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    )
    for k in range(1, 16):
        exact = math.lgamma(k + 1) - (k * math.log(k) - k + math.log(2 * math.pi * k) / 2)
        error = ir.select(count == k, exact, error)
    return error


def _log_poisson(count: Value, mean: Value, excess: Value) -> Value:
    """The logarithm of a Poisson probability, in Loader's form, where no large terms cancel.

    `excess` is `count - mean`, which the caller knows better than that subtraction would. Binomial and
    hypergeometric probabilities are products of these.
    """
    k = ir.maximum(count, 1)
    deviance = k * log_remainder(-excess / k, ir.maximum(mean / k, 2.0**-120), 1)
    return ir.select(
        count < 1, -mean, deviance - _stirling_error(k) - elementary.log(k * (2 * math.pi)) * 0.5
    )


def _by_inversion(
    type: Type,
    key: Value,
    position: Value,
    is_wanted: Value,
    log_p_zero: Value,
    ratio: Callable[[Value], Value],
) -> Value:
    """Sample by inversion, from the log probability of 0 and the `ratio` of each count's to the one before.

    The counts from 1 up lie near 0 in the uniform number, where it is finest, so a tiny mean is not lost.
    """
    some = -elementary.expm1(log_p_zero)
    first = elementary.exp(log_p_zero) * ratio(log_p_zero.like(1))

    def trial(key: Value) -> tuple[Value, Value]:
        unit = open_uniform(type, key, position)
        is_some = is_wanted & (unit < some)
        count = ir.Variable(ir.select(is_some, unit.like(1), 0))
        left = ir.Variable(ir.select(is_some, unit - first, 0))
        probability = ir.Variable(first.spread(unit.lanes))
        with ir.loop(1, _LONGEST_SEARCH):
            goes_on = left.value > 0
            ir.exit_if(~ir.any_lane(goes_on))
            count.value = ir.select(goes_on, count.value + 1, count.value)
            probability.value = probability.value * ratio(ir.maximum(count.value, 1))
            left.value = ir.select(goes_on, left.value - probability.value, 0)
        return count.value, left.value > 0  # rounding may leave the probabilities' sum short

    return first_accepted(type, key, is_wanted, trial)


def _by_transformed_rejection(
    type: Type,
    key: Value,
    position: Value,
    is_wanted: Value,
    mean: Value,
    hat: tuple[Value, Value, float, Value],
    log_probability: Callable[[Value, Value], Value],
    most: Value,
) -> Value:
    """Sample by Hörmann's transformed rejection (1993).

    `log_probability` takes a count and its excess over the mean.
    """
    a, b, shift, height = hat
    base = ir.floor(mean)

    def trial(key: Value) -> tuple[Value, Value]:
        is_upper, tail = nearer_end(type, key, position)
        # Beyond this bound no count has any probability, and the square would underflow.
        tail = ir.maximum(tail, 2.0**-40)
        distance = (2 * a / tail + b) * (0.5 - tail)
        offset = ir.floor(ir.select(is_upper, distance, -distance) + ((mean - base) + shift))
        count = base + offset
        level = elementary.log(height / (a / (tail * tail) + b)) - exponential(type, key + 1, position)
        return count, (count < 0) | (count > most) | (level > log_probability(count, offset - (mean - base)))

    return first_accepted(type, key, is_wanted, trial)


def poisson(type: Type, key: Value, position: Value, mean: Value) -> Value:
    is_large = every_lane(position) & (mean >= _LARGE_MEAN)
    few = _by_inversion(type, key, position, ~is_large, -mean, lambda k: mean / k)
    b = 0.931 + 2.53 * ir.sqrt(mean)
    hat = (0.02483 * b - 0.059, b, 0.43, 1.1239 + 1.1328 / (b - 3.4))
    many = _by_transformed_rejection(
        type, key, position, is_large, mean, hat, lambda k, excess: _log_poisson(k, mean, excess), mean * 64
    )
    return ir.select(is_large, many, few)


def binomial(type: Type, key: Value, position: Value, trials: Value, success: Value, failure: Value) -> Value:
    """A binomial sample. Both probabilities are given, since the smaller cannot be found from the larger."""
    p = ir.minimum(success, failure)
    mean = trials * p
    odds = p / (1 - p)
    is_large = every_lane(position) & (mean >= _LARGE_MEAN)
    log_p_zero = trials * elementary.log1p(-p)
    few = _by_inversion(
        type, key, position, ~is_large, log_p_zero, lambda k: odds * ir.maximum(trials - k + 1, 0) / k
    )

    def log_weight(count: Value, excess: Value) -> Value:
        return _log_poisson(count, mean, excess) + _log_poisson(trials - count, trials - mean, -excess)

    deviation = ir.sqrt(mean * (1 - p))
    mode = ir.floor(mean + p)
    b = 1.15 + 2.53 * deviation
    peak = log_weight(mode, mode - mean)
    hat = (0.0248 * b + 0.01 * p - 0.0873, b, 0.5, (2.83 + 5.1 / b) * deviation)
    many = _by_transformed_rejection(
        type, key, position, is_large, mean, hat, lambda k, excess: log_weight(k, excess) - peak, trials
    )
    count = ir.select(is_large, many, few)
    return ir.select(success > failure, trials - count, count)


def hypergeometric(type: Type, key: Value, position: Value, taken: Value, good: Value, bad: Value) -> Value:
    """Stadlober's ratio of uniforms (1989), for the rarer kind within the smaller side of the cut."""
    population = good + bad
    rare = ir.minimum(good, bad)
    common = ir.maximum(good, bad)
    side = ir.minimum(taken, population - taken)
    share = side / ir.maximum(population, 1)
    most = ir.minimum(rare, side)
    mean = rare * share
    variance = mean * (1 - share) * (common / ir.maximum(population - 1, 1))
    width = ir.sqrt(variance + 0.5) * math.sqrt(8 / math.e) + (3 - math.sqrt(12 / math.e))

    def log_weight(k: Value) -> Value:
        excess = k - mean
        inside = _log_poisson(k, mean, excess) + _log_poisson(side - k, side - mean, -excess)
        outside = _log_poisson(rare - k, rare - mean, -excess)
        return inside + outside + _log_poisson(common - side + k, common - side + mean, excess)

    peak = log_weight(ir.floor((side + 1) * (rare + 1) / (population + 2)))
    base = ir.floor(mean)

    def trial(key: Value) -> tuple[Value, Value]:
        below = open_uniform(type, key, position)
        above = open_uniform(type, key + 1, position) - 0.5
        count = base + ir.floor((mean - base) + 0.5 + width * above / below)
        return count, (count < 0) | (count > most) | (elementary.log(below) * 2 > log_weight(count) - peak)

    count = first_accepted(type, key, every_lane(position) & (most > 0), trial)
    count = ir.select(good > bad, side - count, count)
    return ir.select(side < taken, good - count, count)


def zipf(type: Type, key: Value, position: Value, excess: Value) -> Value:
    """Devroye's rejection from a Pareto number, for the exponent `1 + excess`, and cut off at 2^63."""
    log_beyond = excess * (-63 * math.log(2))
    beyond = elementary.exp(log_beyond)
    mass = -elementary.expm1(log_beyond)
    bound = -elementary.expm1(excess * -math.log(2))

    def trial(key: Value) -> tuple[Value, Value]:
        is_upper, tail = nearer_end(type, key, position)
        passed = ir.select(is_upper, 1 - tail, tail) * mass
        decay = -ir.select(passed > 0.5, elementary.log(beyond + tail * mass), elementary.log1p(-passed))
        count = ir.floor(elementary.exp(decay / excess))
        weight = count * -elementary.expm1(-excess * elementary.log1p(1 / count))
        return count, open_uniform(type, key + 1, position) * weight > bound

    return first_accepted(type, key, every_lane(position), trial)


def logseries(type: Type, key: Value, position: Value, log_rest: Value) -> Value:
    """Kemp's mixture of geometric counts. `log_rest` is log(1 - p)."""
    x = log_rest * open_uniform(type, key, position)
    near = elementary.log(ir.maximum(-elementary.expm1(x), 2.0**-120))
    rate = -ir.select(x > -math.log(2), near, elementary.log1p(-elementary.exp(x)))
    return ir.floor(exponential(type, key + 1, position) / rate) + 1
