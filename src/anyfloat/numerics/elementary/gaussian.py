"""The error function and its complement."""

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.elementary.coefficients import ERF, ERFC, ERFC_CENTRE
from anyfloat.numerics.elementary.exponential import exp, exp_of_pair
from anyfloat.numerics.elementary.pairs import Pair
from anyfloat.numerics.elementary.steps import polynomial

#: From here erfc is 0 in float64, and erf is 1.
_ERFC_LIMIT = 28
_ERF_LIMIT = 6


def erf(x: Value) -> Value:
    size = ir.minimum(_ERF_LIMIT, abs(x))
    # The complement is below 1/6 here, so its own last places hardly show.
    tail = exp(-size * size) * (_excess(size) + 1) / ir.multiply_add(size, 2, 1)
    return ir.select(size < 1, _small_erf(x), ir.copy_sign(1 - tail, x))


def erfc(x: Value) -> Value:
    size = ir.minimum(_ERFC_LIMIT, abs(x))
    ratio = Pair.ordered_sum(1, _excess(size)) / Pair.ordered_sum(size + size, size.like(1))
    decay = exp_of_pair(Pair.product(-size, size))
    tail = ir.multiply_add(decay, ratio.high, decay * ratio.low)
    return ir.select(size < 0.5, 1 - _small_erf(x), ir.select(x < 0, 2 - tail, tail))


def _small_erf(x: Value) -> Value:
    excess = polynomial(x * x, ERF[x.type.bits])
    # Near the smallest normal number, a machine that flushes subnormals would lose x * excess.
    return ir.multiply_add(x, excess, x) if ir.target().is_exact else x * (excess + 1)


def _excess(x: Value) -> Value:
    """(1 + 2 x) exp(x^2) erfc(x) - 1 (Shepherd and Laframboise)."""
    return polynomial((x - ERFC_CENTRE) / (x + ERFC_CENTRE), ERFC[x.type.bits])


def normal_cdf(x: Value) -> Value:
    """The share of a standard normal distribution below `x`.

    Its relative error grows as x^2, as that of `x` does.
    """
    size = ir.minimum(_ERFC_LIMIT, abs(x) * 0.5**0.5)
    tail = exp(x * x * -0.5) * (_excess(size) + 1) / ir.multiply_add(size, 4, 2)
    return ir.select(
        size < 0.5, ir.multiply_add(_small_erf(x * 0.5**0.5), 0.5, 0.5), ir.select(x < 0, tail, 1 - tail)
    )
