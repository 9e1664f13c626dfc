"""Posits against SoftPosit, whose posit8, posit16 and posit32 have 0, 1 and 2 exponent bits."""

from functools import cache

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle

softposit = pytest.importorskip("softposit")

FORMATS = [*map(af.PositFormat, (3, 5, 8, 11, 16, 24, 32)), af.PositFormat(8, 0), af.PositFormat(16, 1)]
each_format = pytest.mark.parametrize("format", FORMATS, ids=str)


class Theirs:
    """SoftPosit's functions on the codes of one format. With es=2, it keeps those at the top of 32 bits."""

    def __init__(self, format):
        self._name = {0: "8", 1: "16", 2: "32" if format.bits == 32 else "X2"}[format.es]
        self._width = (format.bits,) if self._name == "X2" else ()
        self._shift = 32 - format.bits if self._width else 0
        self._type = softposit.posit_2_t if self._width else getattr(softposit, f"posit{self._name}_t")

    def _posit(self, code):
        posit = self._type()
        posit.v = int(code) << self._shift
        return posit

    def decode(self, code):
        value = getattr(softposit, f"convertP{self._name}ToDouble")(self._posit(code))
        return value if np.isfinite(value) else np.nan

    def encode(self, number):
        return getattr(softposit, f"convertDoubleToP{self._name}")(number, *self._width).v >> self._shift

    def compute(self, op, *codes):
        function = getattr(softposit, f"p{self._name}_{op}")
        return function(*map(self._posit, codes), *self._width).v >> self._shift


def tensor(format, codes):
    return af.asarray(np.asarray(codes, np.uint64), f"uint{format.storage_bits}").view(format)


def codes_of(x):
    return x.view(f"uint{x.dtype.storage_bits}").tolist()


@cache
def codes_for(format):
    return oracle.sample_codes(format, np.random.default_rng(0))


@each_format
def test_every_code(format):
    codes = codes_for(format)
    oracle.assert_same(tensor(format, codes).tolist(), [*map(Theirs(format).decode, codes)], codes)


@each_format
def test_every_midpoint_and_its_neighbours(format):
    theirs = Theirs(format)
    codes = codes_for(format).astype(np.int64)
    codes = codes[(codes > 0) & (codes < format.nan_code - 1)]
    low, high = (np.array([*map(theirs.decode, each)]) for each in (codes, codes + 1))
    # A midpoint is the mean of two neighbours, or their geometric mean where exponent bits are cut off.
    points = np.concatenate([low, (low + high) / 2, np.sqrt(low * high)[high >= 4 * low], [1e-300, 1e300, 0]])
    points = np.concatenate([points, points * (1 + 2.0**-40), points * (1 - 2.0**-40), [np.inf, np.nan]])
    points = np.concatenate([points, -points])
    assert codes_of(af.asarray(points).astype(format)) == [*map(theirs.encode, points.tolist())]


@each_format
def test_arithmetic(format):
    theirs = Theirs(format)
    if format.bits <= 8:
        first, second = (each.ravel() for each in np.meshgrid(*[codes_for(format)] * 2))
    else:
        first, second = np.random.default_rng(1).choice(codes_for(format), (2, 20_000))
    x, y = tensor(format, first), tensor(format, second)
    for op, result in {"add": x + y, "sub": x - y, "mul": x * y, "div": x / y}.items():
        assert codes_of(result) == [theirs.compute(op, *pair) for pair in zip(first, second, strict=True)], op
    codes = codes_for(format)
    assert codes_of(af.sqrt(tensor(format, codes))) == [theirs.compute("sqrt", code) for code in codes]
