"""Sorting and searching, against NumPy."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives
from tests.support.grid import FORMATS, sampled
from tests.support.tensors import assert_values, sample
from tests.support.values import anywhere, edges, part_of, values_of

SHAPES = [((3, 7), 1), ((50, 4), 0), ((2, 333), -1), ((2, 150, 3), 1), ((9, 11), None)]


def hard(format, shape, device):
    """With ties, both zeros, infinities and NaNs of both signs, as far as the format has them."""
    generator = np.random.default_rng(0)
    if isinstance(format, af.BlockFormat):
        return sample(format, shape, generator, device)[0]
    pool = np.concatenate([edges(part_of(format)), anywhere(part_of(format), generator, 40)])
    values = generator.choice(pool, (*shape, 2))
    values = values.view(complex)[..., 0] if format.kind == "c" else values[..., 0]
    x = af.asarray(values, format)
    return (af.where(x < 0, x, -x) if format is af.float32 else x).to_device(device)


def stable_order(values, axis, descending):
    if descending:
        values = ~values if values.dtype.kind in "biu" else -values
    return np.argsort(values, axis, stable=True)


def assert_same(x, expected):
    got = values_of(x)
    assert got.shape == expected.shape
    np.testing.assert_array_equal(got.real, expected.real)
    np.testing.assert_array_equal(got.imag, expected.imag)


@pytest.mark.parametrize(("case", "format"), sampled(SHAPES, FORMATS, 1))
def test_every_format(case, format, device):
    shape, axis = case
    x = hard(format, shape, device)
    values = values_of(x.astype(af.result_type(x, x)))
    for descending in (False, True):
        order = stable_order(values, axis, descending)
        assert af.argsort(x, axis=axis, descending=descending).tolist() == order.tolist()
        result = af.sort(x, axis=axis, descending=descending)
        assert result.dtype is af.result_type(x, x)
        assert_same(result, np.take_along_axis(values, order, axis))


@pytest.mark.parametrize("format", [af.float32, af.bfloat16, af.float8_e4m3fn, af.int64], ids=str)
@pytest.mark.parametrize(
    "shape", [(0, 3), (3, 0), (1,), (17, 65), (3, 1025), (2, 70_001), (300_000,)], ids=str
)
def test_lengths(format, shape, device):
    values = np.random.default_rng(1).normal(size=shape).astype(np.float32) * 100
    x = af.asarray(values, format, device=device)
    values = x.numpy().astype(float)
    np.testing.assert_array_equal(af.argsort(x).numpy(), np.argsort(values, stable=True))
    assert_values(af.sort(x), np.sort(values))


@pytest.mark.parametrize("format", [af.float32, af.int32, af.float64], ids=str)
def test_inputs_with_a_pattern(format, device):
    rising = np.arange(100_000)
    for values in (
        rising,
        rising[::-1],
        rising * 0,
        rising % 3,
        np.minimum(rising, rising[::-1]),
        rising**2 % 977,
    ):
        x = af.asarray(values, format, device=device)
        assert_values(af.sort(x), np.sort(values))
        np.testing.assert_array_equal(af.argsort(x).numpy(), np.argsort(values, stable=True))


@pytest.mark.parametrize("mode", ["largest", "smallest"])
def test_top_k(mode, device):
    x = hard(af.bfloat16, (40, 30), device)
    for k, axis in ((5, 0), (30, -1), (0, 1), (1, None)):
        order = stable_order(values_of(x), axis, mode == "largest").take(range(k), axis)
        values, indices = af.top_k(x, k, axis=axis, mode=mode)
        assert indices.tolist() == order.tolist()
        assert_same(values, np.take_along_axis(values_of(x), order, axis))


SEARCHED = [af.float32, af.float8_e5m2, af.float4_e2m1fn, af.uint64, af.int4, af.bool, af.mxfp4]


@pytest.mark.parametrize("format", SEARCHED, ids=str)
def test_searching(format, device):
    x = hard(format, (5, 37), device)
    values, ordered = values_of(x), af.sort(x[0])
    for side in ("left", "right"):
        expected = np.searchsorted(values_of(ordered), values, side).tolist()
        assert af.searchsorted(ordered, x, side=side).tolist() == expected
        assert af.searchsorted(x[0], x, side=side, sorter=af.argsort(x[0])).tolist() == expected
        assert af.searchsorted(ordered, values[1, 2].item(), side=side).tolist() == expected[1][2]
    assert af.isin(x, x[0, :9]).tolist() == np.isin(values, values[0, :9]).tolist()
    assert af.isin(x, x[:0], invert=True).all()
    assert [each.tolist() for each in af.nonzero(x)] == [each.tolist() for each in np.nonzero(values)]


@pytest.mark.parametrize("format", [*SEARCHED, af.complex64], ids=str)
@pytest.mark.parametrize("shape", [(9, 21), (0, 2)], ids=str)
def test_distinct_values(format, shape, device):
    x = hard(format, shape, device)
    expected = np.unique(values_of(x), True, True, True, equal_nan=False)
    found = (*af.unique_all(x), af.unique_values(x), *af.unique_counts(x), *af.unique_inverse(x))
    for got, number in zip(found, (0, 1, 2, 3, 0, 0, 3, 0, 2), strict=True):
        assert_same(got, expected[number])


def test_numbers_and_mixed_formats(device):
    x = af.asarray([1, 2, 2**53 + 1], device=device)
    assert af.isin(x, 2**53).tolist() == [False] * 3 and af.isin(2, x).item()
    assert af.isin(x, [2, 9], invert=True).tolist() == [True, False, True]
    assert af.searchsorted(x, af.asarray([1.5, 2.0], "e4m3", device=device)).tolist() == [1, 1]
    assert af.searchsorted(x[:0], 1).item() == 0


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: af.sort(x, axis=2), IndexError, "sort: axis 2"),
        (lambda x: af.top_k(x, 4), ValueError, "from 0 to 3"),
        (lambda x: af.top_k(x, 1, mode="best"), ValueError, "mode must be"),
        (lambda x: af.nonzero(x[0, 0]), ValueError, "at least one axis"),
        (lambda x: af.searchsorted(x, 1), ValueError, "one axis"),
        (lambda x: af.searchsorted(x[0], 1, sorter=[0, 1, 3]), IndexError, "out of range"),
        (lambda x: af.isin(1, 2), TypeError, "at least one tensor"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call(af.ones((2, 3)))
    assert isinstance(caught.value, af.Error)


@pytest.mark.needs_float64
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: af.sort(x, axis=0), lambda x: np.sort(x, 0)),
        (lambda x: af.top_k(x, 2).values, lambda x: np.sort(x)[:, :-3:-1]),
        (af.unique_values, np.unique),
    ],
)
def test_derivatives(ours, theirs, device):
    assert_derivatives(ours, theirs, np.random.default_rng(2).permutation(12).reshape(3, 4) / 5, device)


@pytest.mark.parametrize("format", ["float64", "float16", "e4m3", "uint64"])
def test_a_list_compares_as_its_numbers_would(format, device):
    numbers = [2**63 + 1, 2**63 + 2] if format == "uint64" else [0.1, 2.0]
    x = af.asarray(numbers, format, device=device)
    assert af.isin(x, numbers).tolist() == [(x == each).any().item() for each in numbers]
    assert af.searchsorted(x, numbers).tolist() == [(x < each).sum().item() for each in numbers]
