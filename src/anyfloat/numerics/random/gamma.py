"""Samples of the gamma distribution, and of those that are made from it."""

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.numerics import elementary
from anyfloat.numerics.random import counts as random_counts
from anyfloat.numerics.random.sampling import exponential, normal
from anyfloat.numerics.random.trials import every_lane, first_accepted, log_remainder, part


def _factors(type: Type, key: Value, position: Value, shape: Value) -> tuple[Value, Value]:
    """`body` and `decay`, of which a sample is `body * exp(-decay / shape)`. Neither underflows.

    This is Marsaglia and Tsang's method (2000). The terms of its test that grow with the shape are cancelled
    by hand, so that it holds for any shape in float32.
    """
    centre = ir.select(shape < 1, shape + 2 / 3, shape - 1 / 3)
    step = (1 / 3) / ir.sqrt(centre)

    def trial(key: Value) -> tuple[Value, Value]:
        t = normal(type, key, position) * step
        root = ir.maximum(1 + t, 2.0**-40)
        log_acceptance = centre * log_remainder(t, root, 3) * 3
        body = ir.select(t < -0.125, centre * root * root * root, centre + centre * (t * (3 + t * (3 + t))))
        return body, (t <= -1) | (exponential(type, key + 1, position) < -log_acceptance)

    body = first_accepted(type, key + 1, every_lane(position), trial)
    decay = ir.Variable(body.like(0).spread(body.lanes))
    with ir.when(ir.any_lane(shape < 1)):
        decay.value = ir.select(shape < 1, exponential(type, key, position), 0)
    return body, decay.value


def _log_boost(decay: Value, shape: Value) -> Value:
    return -decay / ir.maximum(shape, 2.0**-120 if shape.type.bits == 32 else 2.0**-1016)


def standard_gamma(type: Type, key: Value, position: Value, shape: Value) -> Value:
    body, decay = _factors(type, key, position, shape)
    return body * elementary.exp(_log_boost(decay, shape))


def gamma(type: Type, key: Value, position: Value, shape: Value, scale: Value) -> Value:
    """A gamma sample times `scale`.

    The boost is shared between the factors, since a large scale may lift a sample that would underflow.
    """
    body, decay = _factors(type, key, position, shape)
    root = elementary.exp(_log_boost(decay, shape) * 0.5)
    return (body * root) * (scale * root)


def log_gamma(type: Type, key: Value, position: Value, shape: Value, unit: Value) -> Value:
    """The logarithm of a sample over `unit`. It is finite, and lowest by far for a shape of 0."""
    body, decay = _factors(type, key, position, shape)
    lowest = -(2.0**127) if type.bits == 32 else -(2.0**1023)
    found = ir.maximum(elementary.log(body / unit) + _log_boost(decay, shape), lowest)
    return ir.select(shape > 0, found, lowest)


def chisquare(type: Type, key: Value, position: Value, freedom: Value) -> Value:
    return standard_gamma(type, key, position, freedom * 0.5) * 2


def _quotient(type: Type, key: Value, position: Value, a: Value, b: Value) -> tuple[Value, Value, Value]:
    """The quotient of two samples, as `above / below * exp(exponent)`."""
    above, first = _factors(type, key, position, a)
    below, second = _factors(type, part(key, 1), position, b)
    least = ir.minimum(a, b)
    return above, below, (second * (least / b) - first * (least / a)) / least


def beta(type: Type, key: Value, position: Value, a: Value, b: Value) -> Value:
    above, below, exponent = _quotient(type, key, position, a, b)
    shrunk = elementary.exp(-abs(exponent))
    above = above * ir.select(exponent < 0, shrunk, 1) * 0.5
    below = below * ir.select(exponent < 0, 1, shrunk) * 0.5
    share = ir.minimum(above, below) / (above + below)
    return ir.select(above < below, share, 1 - share)


def _variance_ratio(type: Type, key: Value, position: Value, a: Value, b: Value, extra: Value) -> Value:
    above, below, exponent = _quotient(type, key, position, a + extra, b)
    root = elementary.exp(exponent * 0.5)
    return (above * root / a) * (b * root / below)


def f(type: Type, key: Value, position: Value, above: Value, below: Value) -> Value:
    return _variance_ratio(type, key, position, above * 0.5, below * 0.5, above.like(0))


def standard_t(type: Type, key: Value, position: Value, freedom: Value) -> Value:
    shape = freedom * 0.5
    body, decay = _factors(type, key, position, shape)
    spread = ir.sqrt(shape / body) * elementary.exp(_log_boost(decay, shape) * -0.5)
    unit = normal(type, part(key, 1), position)
    return ir.select(unit == 0, unit, unit * spread)


def noncentral_chisquare(type: Type, key: Value, position: Value, freedom: Value, shift: Value) -> Value:
    extra = random_counts.poisson(type, part(key, 2), position, shift * 0.5)
    return standard_gamma(type, key, position, freedom * 0.5 + extra) * 2


def noncentral_f(type: Type, key: Value, position: Value, above: Value, below: Value, shift: Value) -> Value:
    extra = random_counts.poisson(type, part(key, 2), position, shift * 0.5)
    return _variance_ratio(type, key, position, above * 0.5, below * 0.5, extra)


def negative_binomial(type: Type, key: Value, position: Value, successes: Value, odds: Value) -> Value:
    return random_counts.poisson(type, part(key, 1), position, gamma(type, key, position, successes, odds))
