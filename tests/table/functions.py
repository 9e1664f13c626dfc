"""Powers, exponentials and their kin."""

import mpmath
import numpy as np

from tests.support import exact
from tests.table.rows import ANY, POSITIVE, Elementwise


def _integer_power(base, exponent):
    if exponent < 0:
        return base ** (exponent % 2) if abs(base) == 1 else 0
    return pow(base, exponent, 2**64)


ROWS = [
    Elementwise("sqrt", np.sqrt, "inexact", domains=(POSITIVE,), fraction=exact.square_root, complex_ulps=4),
    Elementwise("exp", np.exp, "inexact", ulps=2, complex_ulps=4),
    Elementwise("log", np.log, "inexact", domains=(POSITIVE,), ulps=2, complex_ulps=4),
    Elementwise("tanh", np.tanh, "inexact", ulps=2, complex_ulps=4),
    Elementwise("pow", np.power, domains=(POSITIVE, ANY), integer=_integer_power, ulps=4, complex_ulps=4),
]


def _precisely(function):
    """A reference from mpmath, for a real function that NumPy lacks."""

    def of_one(x):
        with mpmath.workprec(80):
            return np.longdouble(mpmath.nstr(function(mpmath.mpf(float(x))), 24))

    return lambda x: np.vectorize(of_one, [np.longdouble])(x).astype(x.dtype)


def _erfc(x):
    # mpmath takes no NaN, and from 30 on the result is below every float64.
    return x if mpmath.isnan(x) else mpmath.erfc(max(-30, min(x, 30)))


def _lgamma(x):
    is_pole = mpmath.isinf(x) or (x <= 0 and mpmath.isint(x))
    return x if mpmath.isnan(x) else mpmath.inf if is_pole else mpmath.loggamma(x).real


_erf = _precisely(lambda x: x if mpmath.isnan(x) else mpmath.erf(x))


def _log1p(x):
    """NumPy's complex log1p is log(1 + x), which loses a small x."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    near = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2 + 1j * np.arctan2(x.imag, 1 + x.real)
    return np.where(abs(x) < 0.5, near, np.log(1 + x))


def _sigmoid(x):
    """By way of tanh near the poles, where 1 + exp(-x) cancels."""
    left = np.where(x.real < 0, x, -x)
    return np.where(
        abs(x.real) < 1, (1 + np.tanh(x / 2)) / 2, np.where(x.real < 0, np.exp(left), 1) / (1 + np.exp(left))
    )


def _function(name, reference, *domains, ulps=4, kinds="biufc", **options):
    return Elementwise(
        name, reference, "inexact", kinds, domains or (ANY,), ulps=ulps, complex_ulps=4, **options
    )


_REAL, _UNIT = "biuf", (-0.9, 0.9)

ROWS += [
    _function("sin", np.sin, ulps=2),
    _function("cos", np.cos, ulps=2),
    _function("tan", np.tan, (-1.3, 1.3)),
    _function("asin", np.arcsin, _UNIT),
    _function("acos", np.arccos, _UNIT),
    _function("atan", np.arctan),
    _function("sinh", np.sinh),
    _function("cosh", np.cosh),
    _function("asinh", np.arcsinh),
    _function("acosh", np.arccosh, (1.2, 3.0)),
    _function("atanh", np.arctanh, _UNIT),
    _function("atan2", np.arctan2, ANY, ANY, kinds=_REAL),
    _function("hypot", np.hypot, ANY, ANY, kinds=_REAL),
    Elementwise("angle", np.angle, "inexact real", ulps=4, complex_ulps=4),
    _function("expm1", np.expm1),
    _function("exp2", np.exp2),
    _function("exp10", lambda x: np.power(10, x)),
    _function("log1p", _log1p, (-0.5, 3.0)),
    _function("log2", np.log2, POSITIVE),
    _function("log10", np.log10, POSITIVE),
    _function("logaddexp", np.logaddexp, ANY, ANY, kinds=_REAL, least_size=1),
    _function("sigmoid", _sigmoid),
    _function("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE),
    _function("reciprocal", lambda x: 1 / x, POSITIVE, ulps=0, fraction=lambda x: 1 / x),
    _function("erf", lambda x: np.copysign(_erf(x), x), kinds=_REAL),
    _function("erfc", _precisely(_erfc), kinds=_REAL),
    _function("lgamma", _precisely(_lgamma), POSITIVE, kinds=_REAL, least_size=1),
]
