"""What the table cannot say of `nextafter`, `clip`, `round` and `nan_to_num`, and corners of gradients."""

import numpy as np
import pytest

import anyfloat as af
from tests.support import exact, oracle
from tests.support.grid import FLOATS, sampled
from tests.support.values import anywhere, assert_equal, edges, values_of

inf, nan = np.inf, np.nan


@pytest.mark.parametrize("format", [each for each in FLOATS if each.bits <= 16], ids=str)
def test_nextafter_walks_through_every_value(format, device):
    values = oracle.decode(format, np.arange(1 << format.bits, dtype=np.uint64))
    values = values[~np.isnan(values)]
    line = np.unique(values)
    x, places = af.asarray(values, format, device=device), np.searchsorted(line, values)
    for goal, step in ((inf, 1), (-inf, -1)):
        result = af.nextafter(x, goal)
        assert result.dtype is format
        np.testing.assert_array_equal(values_of(result), line[np.clip(places + step, 0, line.size - 1)])


@pytest.mark.parametrize("format", [af.float16, af.float32, af.float64], ids=str)
def test_nextafter_equals_numpy(format, device):
    numbers = np.concatenate([edges(format), anywhere(format, np.random.default_rng(0), 20)])
    with np.errstate(all="ignore"):
        x, goal = np.meshgrid(*[numbers.astype(format.name)] * 2)
        expected = np.where(x == goal, goal, np.nextafter(x, goal))  # NumPy's float16 keeps the first zero
    assert_equal(af.nextafter(af.asarray(x, device=device), af.asarray(goal, device=device)), expected)


def test_nextafter_across_formats(device):
    one = af.ones(1, af.float8_e4m3fn, device=device)
    assert af.nextafter(one, af.asarray([1.001, 0.999, 1.0], device=device)).tolist() == [1.125, 0.9375, 1]
    assert af.nextafter(0, one).tolist() == [2.0**-9]
    assert af.nextafter(one.astype(af.int8), 2).tolist() == [1 + 2.0**-23]
    assert af.nextafter(one.astype(af.mxfp4), 2).tolist() == [1 + 2.0**-23]
    assert af.fuse(lambda x: af.nextafter(x * 1.01, 0))(one).tolist() == [0.9375]
    assert af.grad(lambda x: af.nextafter(x, 2).sum())(one).tolist() == [1]
    with pytest.raises(af.OperandError, match=r"^nextafter: .*complex"):
        af.nextafter(one, 1j)


def test_a_nan_without_a_sign_is_positive(device):
    x = af.full(40, nan, af.float8_e4m3fn, device=device)
    assert af.signbit(x).tolist() == [False] * 40
    assert af.copysign(2, x).tolist() == [2] * 40
    assert af.signbit(af.copysign(x.astype(af.float32), -1)).tolist() == [True] * 40


@pytest.mark.parametrize("sides", [(0, 1), (0,), (1,), ()], ids=str)
def test_clip_between_tensors(sides, device):
    numbers = np.array([-inf, -2, 0.5, 3, inf, nan], np.float32)
    x, bounds = numbers[:, None, None], [numbers[:, None], numbers]
    given = [bounds[n] if n in sides else None for n in (0, 1)]
    tensors = [None if each is None else af.asarray(each, af.bfloat16, device=device) for each in (x, *given)]
    result = af.clip(*tensors)
    assert result.dtype is af.bfloat16 and result is not tensors[0]
    assert_equal(result, np.clip(x, *given) if sides else x)


def test_clip_of_integers(device):
    x = af.asarray([0, 7, 255], af.uint8, device=device)
    assert af.clip(x, -1, 300).tolist() == [0, 7, 255]
    assert af.clip(x, min=5, max=2**70).dtype is af.uint8
    assert af.clip(x, 0.5, 7.5).tolist() == [0.5, 7, 7.5]
    with pytest.raises(af.RangeError, match=r"^clip: .*300"):
        af.clip(x, 300)


def test_the_gradient_of_clip_is_that_of_pytorch(device):
    cases = {
        (0, 1, 3): (0, 1, 0),
        (1, 1, 3): (1, 0, 0),
        (2, 1, 3): (1, 0, 0),
        (3, 1, 3): (1, 0, 0),
        (4, 1, 3): (0, 0, 1),
        (0, 3, 1): (0, 0, 1),
        (nan, 1, 3): (0, 0, 0),
    }
    operands = [af.asarray(each, af.float32, device=device) for each in zip(*cases, strict=True)]
    found = af.grad(lambda *xs: af.clip(*xs).sum(), (0, 1, 2))(*operands)
    assert list(zip(*(each.tolist() for each in found), strict=True)) == list(cases.values())


@pytest.mark.parametrize(("format", "decimals"), sampled([af.float32, af.float64], [-2, 1, 5], 1))
def test_round_to_decimals_equals_numpy(format, decimals, device):
    x = np.append(np.random.default_rng(1).normal(0, 30, 200), [250, 0.25, -0.0, -1e-9, inf, nan])
    x = x.astype(format.name)
    assert_equal(af.round(af.asarray(x, device=device), decimals=decimals), np.round(x, decimals))


def test_round_to_far_decimals_does_not_overflow(device):
    x = af.asarray([3e38, -1.5, 0.0], device=device)
    for decimals in (3, 50, 10**9):
        assert_equal(af.round(x, decimals), values_of(x))
    assert_equal(af.round(x, -(10**9)), [0.0, -0.0, 0.0])
    with pytest.raises(af.OperandError, match=r"^round: decimals must be an integer, got 1\.0"):
        af.round(x, 1.0)


@pytest.mark.parametrize(
    ("format", "decimals"), sampled([af.int8, af.int32, af.int64, af.uint64], [2, -1, -9, -10, -19, -20], 2)
)
def test_round_of_integers_is_exact(format, decimals, device):
    numbers = [*edges(format).tolist(), 5, 15, 25, *anywhere(format, np.random.default_rng(2), 99).tolist()]
    result = af.round(af.asarray(numbers, format, device=device), decimals)
    assert result.dtype is format
    assert result.tolist() == [exact.wrapped(format, round(each, decimals)) for each in numbers]


@pytest.mark.parametrize(
    ("format", "largest"), [(af.bfloat16, 255 * 2.0**120), (af.float64, np.finfo(float).max)], ids=str
)
def test_nan_to_num_gives_the_ends_of_the_format(format, largest, device):
    assert af.nan_to_num(af.asarray([nan, 2, inf, -inf], format, device=device)).tolist() == [
        0,
        2,
        largest,
        -largest,
    ]


def test_nan_to_num_of_complex_numbers(device):
    z = af.asarray([complex(nan, 2), complex(1, -inf)], af.complex32, device=device)
    assert af.nan_to_num(z, nan=3).tolist() == [3 + 2j, 1 - 65504j]
    with pytest.raises(af.OperandError, match=r"^nan_to_num: .*complex"):
        af.nan_to_num(z, nan=1j)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (af.nan_to_num, [nan, inf, 2.0], [0, 0, 1]),
        (lambda x: af.clip(x, 0), [-1.0, 0.0, 1.0], [0, 1, 1]),
        (lambda x: af.clip(x, max=0), [-1.0, 0.0, 1.0], [1, 1, 0]),
        (lambda x: af.hypot(x, 0), [0.0, -(2.0**100)], [0, -1]),
        (lambda x: af.atan2(x, 0), [0.0, 2.0**100], [0, 0]),
        (lambda x: af.logaddexp(x, -inf), [-inf, 0.0], [0.5, 1]),
        (af.sigmoid, [-1000.0, 0.0, 1000.0], [0, 0.25, 0]),
        (af.asinh, [2.0**100], [2.0**-100]),
        (af.expm1, [-1000.0, 0.0], [0, 1]),
    ],
)
def test_gradients_at_corners(function, at, expected, device):
    assert af.grad(lambda x: function(x).sum())(af.asarray(at, device=device)).tolist() == expected
