"""A narrow `accumulate=` is rounded once for each term, in index order. Fractions are the oracle."""

import math
from fractions import Fraction

import numpy as np
import pytest

import anyfloat as af
from tests.support import exact
from tests.support.devices import widest
from tests.support.values import values_of

WIDE_RANGE = af.FloatFormat(11, 4)
MANY_BITS = af.FloatFormat(5, 25)


def fractions(number):
    """The real and the imaginary part."""
    return Fraction(number.real), Fraction(number.imag)


def times(x, y):
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def nearest(format, parts):
    return tuple(map(Fraction, exact.rounded(format, parts)))


def running_sums(format, *vectors):
    """Of the products of some lists' elements."""
    total, totals = fractions(0), []
    for factors in zip(*vectors, strict=True):
        term = fractions(1)
        for factor in factors:
            term = times(term, fractions(factor))
        total = nearest(format, (total[0] + term[0], total[1] + term[1]))
        totals.append(complex(*total))
    return totals


def running_products(format, vector):
    total, totals = fractions(1), []
    for factor in vector:
        total = nearest(format, times(total, fractions(factor)))
        totals.append(complex(*total))
    return totals


def near_ties(format, source, factors, generator):
    """For each row of factors, numbers whose products with them take a total as near to a tie as can be."""
    format, source = af.dtype(format), af.dtype(source)
    rows = []
    for own in factors:
        total, row = Fraction(0), []
        for factor in map(Fraction, own):
            steps = int(generator.integers(2**format.mantissa_bits, 2**format.precision))
            tie = Fraction(2 * steps + 1, 2**format.precision) * int(generator.choice([-2, -1, 1, 2]))
            row.append(exact.rounded(source, [(tie - total) / factor])[0])
            (total,) = nearest(format, [total + Fraction(row[-1]) * factor])
        rows.append(row)
    return np.array(rows)


def tensor(values, format, device):
    return af.asarray(values, format).to_device(device)


@pytest.mark.parametrize(
    "product",
    [
        af.vecdot,
        af.matmul,
        lambda x, y, **options: af.einsum("i,i", x, y, **options),
        lambda x, y, **options: af.tensordot(x.reshape(2, 1), y.reshape(2, 1), **options),
    ],
)
def test_a_sum_just_past_a_tie_is_not_rounded_to_the_tie_first(product, device):
    x = tensor([2048, 1 + 20 / 1024], "f16", device)
    y = tensor([1, 1 - 39 / 2048], "f16", device)
    assert product(x, y, accumulate="f16").item() == 2050


@pytest.mark.parametrize(
    ("source", "format"),
    [
        ("f16", "e4m3"),
        ("f32", "f16"),
        ("f32", "bf16"),
        ("f32", "e5m2fnuz"),
        ("f64", "f16"),
        ("f64", MANY_BITS),
        ("f64", af.FloatFormat(10, 52)),
    ],
)
def test_each_term_of_a_product_rounds_once(source, format, device):
    generator = np.random.default_rng(0)
    right = values_of(af.asarray(generator.uniform(0.5, 2, (24, 6)), source))
    left = near_ties(format, source, right, generator)
    expected = [running_sums(af.dtype(format), *rows)[-1].real for rows in zip(left, right, strict=True)]
    x, y = (tensor(each, source, device) for each in (left, right))
    options = {"accumulate": format, "dtype": widest(device)}
    assert af.vecdot(x, y, **options).tolist() == expected
    assert np.diag(values_of(af.matmul(x, y.T, **options))).tolist() == expected
    folded = af.einsum("aij,aij->a", x.reshape(24, 2, 3), y.reshape(24, 2, 3).mT.copy().mT, **options)
    assert folded.tolist() == expected


@pytest.mark.parametrize(
    ("source", "format"), [("f32", "f16"), ("f32", "e4m3"), ("f64", "bf16"), ("f64", MANY_BITS)]
)
def test_each_element_of_a_sum_rounds_once(source, format, device):
    generator = np.random.default_rng(1)
    rows = near_ties(format, source, np.ones((20, 8)), generator)
    type = np.float32 if source == "f32" else np.float64
    rows = np.nextafter(rows.astype(type), generator.choice([-np.inf, np.inf], rows.shape).astype(type))
    expected = np.array([running_sums(af.dtype(format), row.tolist()) for row in rows]).real
    x, options = tensor(rows, source, device), {"accumulate": format, "dtype": widest(device)}
    assert af.cumsum(x, 1, **options).tolist() == expected.tolist()
    assert af.sum(x, 1, **options).tolist() == expected[:, -1].tolist()
    assert af.einsum("ij->i", x, **options).tolist() == expected[:, -1].tolist()
    assert af.mean(x, 1, **options).tolist() == (expected[:, -1] / 8).tolist()


@pytest.mark.parametrize(("source", "format"), [("f32", "f16"), ("f64", "bf16"), ("f64", MANY_BITS)])
def test_each_factor_of_a_running_product_rounds_once(source, format, device):
    generator, own = np.random.default_rng(2), af.dtype(format)
    firsts = values_of(af.asarray(generator.uniform(1, 2, 40), format))
    ties = (2 * generator.integers(2**own.mantissa_bits, 2**own.precision, 40) + 1) / 2**own.precision
    rows = values_of(af.asarray(np.stack([firsts, ties / firsts], 1), source))
    expected = np.array([running_products(own, row) for row in rows.tolist()]).real
    x, options = tensor(rows, source, device), {"accumulate": format, "dtype": widest(device)}
    assert af.cumprod(x, 1, **options).tolist() == expected.tolist()
    assert af.prod(x, 1, **options).tolist() == expected[:, -1].tolist()


@pytest.mark.parametrize(
    ("format", "left", "right"),
    [
        # Integers with more bits than the floats that they would be converted to.
        ("bf16", ("int32", [2**30 + 2**22 + 1]), ("int8", [1])),
        ("bf16", ("int64", [2**62 + 2**54 + 1]), ("f16", [1])),
        ("bf16", ("uint64", [2**63 + 2**55, 2**64 - 1]), ("int64", [2**50, 0])),
        ("bf16", ("int64", [2**61 + 1, 2**61 - 1, 2**53]), ("int64", [2**61 + 1, 1, 2**61])),
        # Products that overflow or underflow in the operands' own arithmetic type.
        ("bf16", ("bf16", [-1.5 * 2.0**127, 2.0**64]), ("bf16", [1, 2.0**64])),
        ("bf16", ("f32", [2.0**-67 * (1 + 2.0**-23)]), ("f32", [2.0**-67])),
        ("f16", ("f64", [2.0**1000, 1 + 2.0**-52]), ("f64", [2.0**-989, 1 - 2.0**-53])),
        (WIDE_RANGE, ("f64", [-1.5 * 2.0**1023, 2.0**512]), ("f64", [1, 2.0**512])),
        (WIDE_RANGE, ("f64", [2.0**-527 * (1 + 2.0**-52)]), ("f64", [2.0**-500])),
        (WIDE_RANGE, ("f64", [2.0**-1020, 33 * 2.0**500]), ("f64", [1, 2.0**500])),
        # Each part of a complex product is two products.
        ("f16", ("complex32", [2048, 1 + 2.0**-14 * 1j]), ("complex32", [1, 1 - 2.0**-14 * 1j])),
        ("f16", ("complex64", [2049 + 2.0**-60 * 1j]), ("complex64", [1 - 2.0**-60 * 1j])),
        ("f16", ("complex128", [2049j + 2.0**-600]), ("complex128", [1 + 2.0**-200 * 1j])),
        ("f16", ("complex64", [2048j, 1j + 2.0**-20 * 1j]), ("f16", [1, 1])),
        # Element times scale is past a tie by less than float32 holds.
        ("f16", ("block[e4m3:1:f32]", [2049]), ("f32", [1])),
        ("f16", ("block[e4m3:1:f32]", [2053]), ("f32", [1])),
    ],
)
def test_no_operand_or_product_is_rounded_first(format, left, right, device):
    x, y = (tensor(values, source, device) for source, values in (left, right))
    is_complex = x.dtype.kind == "c"
    decoded = x.tolist()
    if isinstance(x.dtype, af.BlockFormat):
        decoded = (values_of(x.codes) * values_of(x.scales)).tolist()
    expected = running_sums(af.dtype(format), decoded, y.tolist())[-1]
    options = {"accumulate": format, "dtype": widest(device, "c" if is_complex else "f")}
    assert af.matmul(x, y, **options).item() == expected
    assert af.einsum("i,i", y, x, **options).item() == expected


def test_complex_sums_and_products_round_each_part_once(device):
    values = [2048 + 1j, 1 + 2.0**-20 + 2.0**-30 * 1j]
    x = tensor(values, "complex64", device)
    assert af.cumsum(x, accumulate="f16").tolist() == running_sums(af.float16, values)
    values = [1 + 2.0**-14 * 1j, 2049 - 2.0**-40 * 1j]
    x = tensor(values, "complex64", device)
    assert af.prod(x, accumulate="f16").item() == running_products(af.float16, values)[-1]


def test_a_product_of_three_operands_is_one_term(device):
    vectors = [[2048, 1 + 2.0**-10], [1, 1 - 2.0**-11], [1, 1]]
    operands = [tensor(each, "f16", device) for each in vectors]
    total = af.einsum("i,i,i", *operands, accumulate="f16", optimize=False)
    assert total.item() == running_sums(af.float16, *vectors)[-1] == 2050


def test_a_total_that_several_launches_carry_rounds_once_too(device):
    x = tensor([2048] + [0] * 20_000 + [1 + 2.0**-20], "f32", device)
    assert af.vecdot(x, af.ones_like(x), accumulate="f16").item() == 2050
    assert af.cumsum(x, accumulate="f16")[-1].item() == 2050


@pytest.mark.parametrize("source", ["f16", "f32", "f64", "int64"])
def test_infinities_nan_and_zeros_pass_as_through_a_fused_multiply_add(source, device):
    wide = "f64" if source == "f64" else "f32"
    x = tensor([[1, 1], [1, 0], [1, 1], [1, -1], [1, 1], [0, -1], [1, 1]], source, device)
    rows = [
        [math.inf, 1],
        [1, math.inf],
        [math.inf, -math.inf],
        [3, 3],
        [6e4, 6e4],
        [0, 1e-30],
        [math.nan, 1],
    ]
    totals = af.vecdot(x, tensor(rows, wide, device), accumulate="f16", dtype="f16")
    assert list(map(str, totals.tolist())) == ["inf", "nan", "nan", "0.0", "inf", "-0.0", "nan"]
