"""What a new class of formats gets from its base, shown on sign and magnitude, which no codec has."""

from dataclasses import dataclass

import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import Extent
from anyfloat.formats.real import RealFormat


@dataclass(frozen=True, eq=False, repr=False, init=False)
class SignMagnitude(RealFormat):
    __module__ = "anyfloat.formats"
    width: int
    codec = "sign_magnitude"
    min_positive = 1
    bits = property(lambda self: self.width)
    max = property(lambda self: 2 ** (self.width - 1) - 1)
    min = property(lambda self: -self.max)
    precision = property(lambda self: self.width - 1)
    extent = property(lambda self: Extent(self.precision, 0, self.precision))

    def __new__(cls, bits):
        return cls._instance(bits)

    def _describe(self):
        return f"sign_magnitude{self.width}"

    def value_of(self, code):
        return float(code) if code <= self.max else -float(code & self.max)

    def nearest(self, number):
        return float(round(number))


def test_it_sorts_by_value(device):
    codes = np.random.default_rng(0).integers(0, 256, 300, np.uint8)
    values = np.where(codes < 128, 1.0, -1.0) * (codes % 128)
    x = af.asarray(codes, device=device).view(SignMagnitude(8))
    assert af.argsort(x).tolist() == np.argsort(values, kind="stable").tolist()
    assert af.argsort(x, descending=True).tolist() == np.argsort(-values, kind="stable").tolist()


def test_a_wide_one_is_not_sorted_without_keys_of_its_own():
    with pytest.raises(af.FormatError, match="has no sort keys"):
        af.argsort(af.arange(4, dtype="uint32").view(SignMagnitude(32)))


def test_it_promotes():
    assert af.result_type(SignMagnitude(4), SignMagnitude(8)) is SignMagnitude(8)
    assert af.result_type(SignMagnitude(9), "e4m3") is af.bfloat16
    assert af.result_type(SignMagnitude(10), "e4m3") is af.float32


def test_one_that_leaves_out_an_answer_is_refused():
    with pytest.raises(af.FormatError, match=r"must define bits, max, .*_describe"):
        type("Mine", (RealFormat,), {"__module__": "anyfloat.formats", "codec": "mine"})
