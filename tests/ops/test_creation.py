"""New tensors."""

import array
import enum
import math

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.tensors import TILES, assert_values


class Colour(enum.IntEnum):
    RED = 3


@pytest.mark.parametrize(
    ("given", "format", "values"),
    [
        (True, af.bool, True),
        (3, af.int64, 3),
        (0.5, af.float32, 0.5),
        (1j, af.complex64, 1j),
        ([], af.float32, []),
        ([[], []], af.float32, [[], []]),
        ([True, 2], af.int64, [1, 2]),
        (((1, 2.5), [3, math.inf]), af.float32, [[1, 2.5], [3, math.inf]]),
        ([range(2), range(2, 4)], af.int64, [[0, 1], [2, 3]]),
        ([Colour.RED], af.int64, [3]),
        ([2**70, 0.5], af.float32, [2**70, 0.5]),
        (np.float64(0.1), af.float64, 0.1),
        ([np.float64(0.1), 1.0], af.float64, [0.1, 1]),
        ([1.0, np.float64(0.1)], af.float64, [1, 0.1]),
        ([np.float16(1), 2.0**40], af.float32, [1, 2**40]),
        ([np.int8(1), 300], af.int64, [1, 300]),
        ([ml_dtypes.bfloat16(3), np.float16(0.5)], af.float32, [3, 0.5]),
        ([ml_dtypes.bfloat16(3)] * 2, af.bfloat16, [3, 3]),
        ([np.ones(2, np.int8)] * 2, af.int8, [[1, 1]] * 2),
        (array.array("h", [1, 2]), af.int16, [1, 2]),
        (memoryview(b"ab"), af.uint8, [97, 98]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_asarray_of_whatever_a_user_has(given, format, values):
    x = af.asarray(given)
    assert (x.dtype, x.tolist()) == (format, values)


@pytest.mark.parametrize("name", ["float32", "bf16", "e2m1", "e5m6", "int4", "complex32", "bool"])
def test_a_list_of_tensors_keeps_their_format(name):
    x = af.asarray([[1, 0], [0, 1]], name)
    for given in (list(x), [list(row) for row in x]):
        assert (af.asarray(given).dtype, af.asarray(given).tolist()) == (x.dtype, [[1, 0], [0, 1]])


def test_python_integers_are_exact_or_rounded_once():
    assert af.asarray([2**64 - 1, 0], "uint64").tolist() == [2**64 - 1, 0]
    assert af.asarray([2**53 + 1, 2.5], "int64").tolist() == [2**53 + 1, 2]
    assert af.asarray([2**24 + 2**16 + 1], "bf16").item() == 2**24 + 2**17
    for power in (60, 100):
        above_a_tie, expected = 2**power + 2 ** (power - 24) + 1, 2**power + 2 ** (power - 23)
        assert af.asarray([above_a_tie, 0.5], "float32").tolist() == [expected, 0.5]
        assert af.asarray(above_a_tie, "complex64").item() == expected
        assert af.full((), above_a_tie, "float32").item() == expected
    assert af.asarray([10**400, -(10**400)], "float64").tolist() == [math.inf, -math.inf]
    assert af.asarray([10**400], "e4m3").tolist() == [448]
    assert af.asarray([10**400, 0], "bool").tolist() == [True, False]


def test_copy_says_whether_memory_is_shared():
    data = np.zeros(3, np.float32)
    x = af.asarray(data, copy=False)
    copies = [af.asarray(data, copy=True), af.asarray(x, copy=True), af.asarray(x, "float64")]
    data[:] = 1
    assert af.asarray(x) is x
    assert (x.tolist(), [each.tolist() for each in copies]) == ([1] * 3, [[0] * 3] * 3)


@pytest.mark.parametrize(
    "format", ["bool", "int4", "e2m3", "bf16", "complex32", "mxfp4", "nvfp4", TILES], ids=str
)
def test_constants(format, device):
    for shape in [(), (0, 3), (3, 35)]:
        like = af.empty(shape, format, device=device)
        for x, value in [
            (af.zeros(shape, format, device=device), 0),
            (af.ones(shape, format, device=device), 1),
            (af.zeros_like(like), 0),
            (af.full_like(like, True), 1),
        ]:
            assert (x.dtype, x.device) == (af.dtype(format), like.device)
            assert_values(x, np.full(shape, value))


def test_full_takes_its_format_from_the_value():
    values = (True, 1, 1.0, 1j, np.float64(0.1), np.ones(2, np.int8), af.ones((), "e4m3"))
    formats = ("bool", "int64", "float32", "complex64", "float64", "int8", "e4m3")
    assert [af.full(2, value).dtype for value in values] == [af.dtype(each) for each in formats]


def test_like_keeps_the_block_axis():
    x = af.quantize(af.ones((64, 3)), af.mxfp4, axis=0)
    for like in (af.ones_like(x), af.ones_like(x, af.mxfp4, device="cpu")):
        assert like.scales.shape == (2, 3)
    assert af.ones_like(x, "int8").tolist() == [[1] * 3] * 64


@pytest.mark.parametrize(
    "bounds", [(5,), (0,), (5, 2), (10, -7, -3), (2**62, 2**62 + 5), (0, 1, 0.1), (1.5, -2, -0.25)]
)
def test_arange(bounds):
    expected, x = np.arange(*bounds), af.arange(*bounds)
    assert x.dtype is (af.int64 if expected.dtype.kind == "i" else af.float32)
    assert x.tolist() == expected.astype(x.dtype.name).tolist()


def test_ranges_are_computed_wide_and_rounded_once():
    assert_values(af.arange(1000, dtype="bf16"), oracle.rounded(af.bfloat16, np.arange(1000)))
    assert_values(
        af.linspace(-3, 7, 999, dtype="e4m3"), oracle.rounded(af.float8_e4m3fn, np.linspace(-3, 7, 999))
    )
    assert af.arange(2**64 - 2, 2**64, dtype="uint64").tolist() == [2**64 - 2, 2**64 - 1]
    assert af.arange(7, -9, -1, dtype="int4").tolist() == list(range(7, -9, -1))


def test_linspace():
    for count in (0, 1, 2, 50):
        for endpoint in (False, True):
            x = af.linspace(0.1, -7, count, endpoint=endpoint, dtype="float64")
            assert_values(x, np.linspace(0.1, -7, count, endpoint=endpoint))
    assert af.linspace(0, 2 + 4j, 3).tolist() == [0, 1 + 2j, 2 + 4j]
    assert af.linspace(-1.5e308, 1.5e308, 3, dtype="float64").tolist() == [-1.5e308, 0, 1.5e308]


def test_eye(device):
    for rows, columns, k in [(3, None, 0), (2, 5, 2), (5, 2, -1), (0, 3, 0), (3, 3, 99)]:
        assert_values(af.eye(rows, columns, k=k, dtype="e2m1", device=device), np.eye(rows, columns, k))


def holding_itself():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: af.Tensor([1]), TypeError),
        (lambda: af.asarray(None), TypeError),
        (lambda: af.asarray("1.0"), TypeError),
        (lambda: af.asarray([1, "2"]), TypeError),
        (lambda: af.asarray([1, None]), TypeError),
        (lambda: af.asarray({1: 2}), TypeError),
        (lambda: af.asarray(iter([1])), TypeError),
        (lambda: af.asarray(np.zeros(1, "datetime64[s]")), TypeError),
        (lambda: af.asarray(np.ma.masked_array([1], [True])), TypeError),
        (lambda: af.asarray([np.ma.masked_array([1], [True])]), TypeError),
        (lambda: af.asarray([1j], "float32"), TypeError),
        (lambda: af.asarray([1j, 2**70], "int8"), TypeError),
        (lambda: af.asarray([[1], [2, 3]]), ValueError),
        (lambda: af.asarray([np.ones(2), [2]]), ValueError),
        (lambda: af.asarray(holding_itself()), ValueError),
        (lambda: af.asarray([1], copy=False), ValueError),
        (lambda: af.asarray(np.ones(2), "bf16", copy=False), ValueError),
        (lambda: af.asarray([1], device="tpu"), ValueError),
        (lambda: af.asarray([1], requires_grad=True), ValueError),
        (lambda: af.asarray(2**63), OverflowError),
        (lambda: af.asarray([2**64]), OverflowError),
        (lambda: af.asarray([-1], "uint8"), OverflowError),
        (lambda: af.full(2, 8, "int4"), OverflowError),
        (lambda: af.full(2, "1"), TypeError),
        (lambda: af.zeros(-1), ValueError),
        (lambda: af.zeros(2.0), TypeError),
        (lambda: af.zeros(2, 3), TypeError),
        (lambda: af.zeros((0, 1 << 70)), ValueError),
        (lambda: af.arange(0, 1, 0), ValueError),
        (lambda: af.arange(math.nan), ValueError),
        (lambda: af.arange(10**400, 0.5), ValueError),
        (lambda: af.arange(200, dtype="int8"), OverflowError),
        (lambda: af.linspace(0, 1, -1), ValueError),
        (lambda: af.linspace(0, 1, 2.5), TypeError),
        (lambda: af.linspace(0, 10**400), ValueError),
        (lambda: af.eye(-1), ValueError),
        (lambda: af.eye(2, k=()), TypeError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error) as caught:
        call()
    assert isinstance(caught.value, af.Error)


def test_ranges_in_a_block_format(device):
    expected = af.quantize(af.asarray(np.arange(40.0) / 4), "mxint8").tolist()
    assert af.linspace(0, 9.75, 40, dtype="mxint8", device=device).tolist() == expected
    assert af.arange(0, 10, 0.25, dtype="mxint8", device=device).tolist() == expected


def test_a_list_of_tensors_is_stacked_without_reading_them(caplog):
    def field(p):
        return af.asarray([[p[0] * p[1], 1], (0.5, p[1])])

    points = af.asarray([[2.0, 3.0], [4.0, 5.0]])
    assert af.vmap(field)(points).tolist() == [[[6, 1], [0.5, 3]], [[20, 1], [0.5, 5]]]
    assert af.grad(lambda p: field(p).sum())(points[0]).tolist() == [3, 3]
    with caplog.at_level("INFO", "anyfloat.jit"):
        last, _ = af.scan(lambda p, _: (af.asarray([p[1], p[0] + p[1]]), None), points[0], length=6)
    assert (last.tolist(), caplog.messages) == ([34, 55], [])
    with pytest.raises(af.ShapeError, match="ragged"):
        af.asarray([points[0], 1.0])
