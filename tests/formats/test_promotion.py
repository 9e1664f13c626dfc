"""Which format a result has, and which it is computed in."""

import functools
import itertools

import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import arithmetic_format
from tests.support import oracle
from tests.support.grid import BLOCKS, FLOATS, FORMATS, INTEGERS
from tests.support.values import arithmetic_type

#: Within each of these groups, NumPy follows the table of the Array API standard.
STANDARD = [
    ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))],
    ["float16", "float32", "float64", "complex64", "complex128"],
]
EVERY_FLOAT = [*FLOATS, *(each for each in oracle.random_formats(24, seed=2) if each.bits <= 12)]


@pytest.mark.parametrize("names", STANDARD, ids=["integers", "floats"])
def test_the_standard_table(names):
    for pair in itertools.product(names, repeat=2):
        assert af.result_type(*pair) is af.dtype(np.result_type(*pair)), pair


@functools.cache
def values_in(format):
    return oracle.decode(format, oracle.sample_codes(format, np.random.default_rng(0), limit=1 << 12))


@functools.cache
def holds(format, other):
    return np.array_equal(oracle.rounded(format, values_in(other)), values_in(other), equal_nan=True)


@pytest.mark.parametrize("first", EVERY_FLOAT, ids=str)
def test_floats_meet_in_a_format_that_holds_both(first):
    for second in EVERY_FLOAT:
        candidates = [first, second, af.bfloat16, af.float32, af.float64]
        expected = next(each for each in candidates if holds(each, first) and holds(each, second))
        assert af.result_type(first, second) is expected, second


def test_the_order_of_operands_makes_no_difference():
    for first, second in itertools.combinations(FORMATS, 2):
        assert af.result_type(first, second) is af.result_type(second, first)


def test_an_integer_takes_the_format_of_a_float():
    for exact, format in itertools.product([af.bool, *INTEGERS], [*FLOATS, af.complex32]):
        assert af.result_type(exact, format) is format


def test_a_block_takes_a_float_of_16_bits_or_more():
    for block, other in itertools.product(BLOCKS, [*FLOATS, *BLOCKS, af.int64]):
        if other in FLOATS and other.bits >= 16:
            assert af.result_type(block, other) is other
        else:
            is_beyond = other in FLOATS and not holds(af.float32, other)
            assert af.result_type(block, other) is (af.float64 if is_beyond else af.float32)


@pytest.mark.parametrize(
    "names",
    [
        "int4 uint4 int8",
        "uint4 uint8 uint8",
        "e2m1 e4m3 e5m2 bf16",
        "e4m3 e5m2 f16 f16",
        "complex32 bf16 complex64",
        "complex32 e4m3 complex32",
        "complex32 mxfp4 complex32",
    ],
)
def test_beyond_the_standard(names):
    *operands, expected = names.split()
    assert af.result_type(*operands) is af.dtype(expected)


@pytest.mark.parametrize("format", [*EVERY_FLOAT, *BLOCKS], ids=str)
def test_the_arithmetic_type(format):
    assert arithmetic_format(format) is af.dtype(arithmetic_type(format))
