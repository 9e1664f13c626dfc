"""The logarithm of the gamma function, and its derivatives."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.elementary.coefficients import BERNOULLI, LGAMMA, LGAMMA_SLOPE, LOG_PI, LOG_TWO
from anyfloat.numerics.elementary.hyperbolic import dominant
from anyfloat.numerics.elementary.logarithm import log, log_as_pair
from anyfloat.numerics.elementary.pairs import Pair, choose
from anyfloat.numerics.elementary.steps import polynomial
from anyfloat.numerics.elementary.trigonometric import sin_cos_pi
from anyfloat.numerics.floats import is_infinite

#: Numbers that round to more than this take Stirling's series.
_LAST_SHIFTED = 8


def lgamma(x: Value) -> Value:
    """log |gamma(x)|. The steps are in pairs, since the reflection of a negative number cancels."""
    size = abs(x)
    large = dominant(x.type)
    positive, logarithm = _lgamma_of_positive(size)
    result = ir.Variable(
        ir.select(size > large, size * ((logarithm.high - 1) + logarithm.low), positive.rounded())
    )
    is_reflected = x < -1 / large  # nearer to 0, both sides are -log |x|
    with ir.when(ir.any_lane(is_reflected)):
        sine = abs(sin_cos_pi(size)[0])
        reflected = Pair.constant(LOG_PI, x) - _log(Pair.product(size, sine)) - positive
        result.value = ir.select(
            is_reflected, ir.select(sine == 0, math.inf, reflected.rounded()), result.value
        )
    return ir.select((x == 0) | is_infinite(x), math.inf, ir.select(ir.is_nan(x), x, result.value))


def _lgamma_of_positive(x: Value) -> tuple[Pair, Pair]:
    """lgamma(x), and the logarithm that it took, which for a large `x` is that of `x`."""
    width = x.type.bits
    zero = x.like(0)
    one = x.like(1)
    nearest = ir.round_even(x)
    rest = x - nearest
    is_far = nearest > _LAST_SHIFTED
    # gamma(x) is gamma(2 + rest), times or over the numbers between. Each of those is exact.
    product = Pair(ir.select(nearest == 2, 1, ir.select(nearest > 2, x - 1, x)), zero)
    for step in range(2, _LAST_SHIFTED - 1):
        product *= ir.select(nearest > step + 1, x - step, 1)
    product = choose(nearest == 0, Pair.ordered_sum(1, x) * x, product)
    is_alone = is_far | (x < 1 / dominant(x.type))  # a subnormal would not survive a product everywhere
    logarithm = _log(choose(is_alone, Pair(x, zero), product))
    near = (Pair.constant(LGAMMA_SLOPE, x) + Pair.product(rest, polynomial(rest, LGAMMA[width]))) * rest
    near += choose(nearest < 2, -logarithm, logarithm)

    inverse = 1 / x
    terms = [each / ((2 * n + 1) * (2 * n + 2)) for n, each in enumerate(BERNOULLI[width])]
    constant = (Pair.constant(LOG_PI, x) + Pair.constant(LOG_TWO, x)) * x.like(0.5)
    series = Pair.sum(x.like(-0.5), inverse * polynomial(inverse * inverse, terms))
    far = (logarithm - Pair(one, zero)) * Pair.ordered_sum(x, x.like(-0.5)) + (constant + series)
    return choose(is_far, far, near), logarithm


def _log(x: Pair) -> Pair:
    logarithm = log_as_pair(x.high)
    # Only a product can be inexact, and a subnormal `high` that was flushed would give 0 / 0.
    return Pair(logarithm.high, logarithm.low + ir.select(x.low == 0, 0, x.low / x.high))


def polygamma(order: int, x: Value) -> Value:
    """The derivative of lgamma of `order` + 1. Near its zeros the error is absolute."""
    is_reflected = x < 0
    start = ir.select(is_reflected, 1 - x, x)
    shift = _LAST_SHIFTED + 2 + order
    inverse = 1 / (start + shift)
    terms = [
        each * math.factorial(2 * n + 1 + order) / math.factorial(2 * n + 2)
        for n, each in enumerate(BERNOULLI[x.type.bits])
    ]
    weight = float(math.factorial(order))
    series = inverse * ir.multiply_add(inverse, polynomial(inverse * inverse, terms), weight / 2)
    series = (series + weight / order) * _raised(inverse, order) if order else series - log(start + shift)
    for step in reversed(range(shift)):
        series += _raised(1 / (start + step), order + 1) * weight
    sine, cosine = sin_cos_pi(x)
    pole = polynomial(cosine / sine, _cotangent_derivative(order)) * math.pi ** (order + 1)
    reflected = ir.select(sine == 0, x.like(math.inf if order % 2 else math.nan), -series - pole)
    return ir.select(is_reflected, reflected, series if order % 2 else -series)


def _raised(x: Value, count: int) -> Value:
    return math.prod([x] * (count - 1), start=x)


def _cotangent_derivative(order: int) -> list[float]:
    """A derivative of the cotangent c, as a polynomial in c, whose own derivative is -(1 + c^2)."""
    coefficients = [0.0, 1.0]
    for _ in range(order):
        slope = [degree * each for degree, each in enumerate(coefficients)][1:]
        coefficients = [-low - high for low, high in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return coefficients
