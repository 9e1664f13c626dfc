"""Reductions along any axes, at any length and in any precision."""

import itertools

import numpy as np
import pytest

import anyfloat as af
from tests.support import blocks, oracle
from tests.support.devices import capabilities
from tests.support.grid import sampled
from tests.support.values import assert_equal, values_of

#: On both sides of a vector, a run, a strip of outputs and a task.
LENGTHS = [
    1,
    2,
    3,
    *(2**power + step for power in (3, 5, 6, 7, 9, 10, 11, 14, 16, 17) for step in (-1, 0, 1)),
]
VIEWS = {
    "whole": lambda x: x,
    "permuted": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[::-1, 1:, ::2],
}


def whole_numbers(shape):
    """Their sums are exact in any order, so a lost or doubled element shows."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def noise(shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


@pytest.fixture
def threads():
    before = af.get_num_threads()
    yield af.set_num_threads
    af.set_num_threads(before)


@pytest.mark.parametrize(("view", "format"), sampled(VIEWS, ["f32", "e2m1", "mxfp4"], 1))
def test_every_set_of_axes(view, format, device):
    whole = af.asarray(whole_numbers((5, 6, 37)), format, device=device)
    x, values = VIEWS[view](whole), VIEWS[view](values_of(whole))
    for axes in (each for count in range(4) for each in itertools.combinations(range(3), count)):
        for keepdims in (False, True):
            result = af.sum(x, axes[::-1], af.float32, keepdims=keepdims)
            assert_equal(result, values.sum(axes, keepdims=keepdims) + 0.0)
    for axis in (None, 0, 1, 2):
        assert_equal(af.argmax(x, axis), values.argmax(axis))


@pytest.mark.parametrize("name", ["sum", "max", "argmin"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 5), (5, -1)], ids=str)
def test_lengths_around_boundaries(name, shape, device):
    for length in LENGTHS:
        values = whole_numbers([length if size < 0 else size for size in shape])
        values.flat[-1], values.flat[-2 % values.size] = 9, -9
        for axis in range(len(shape)):
            result = getattr(af, name)(af.asarray(values, device=device), axis)
            np.testing.assert_array_equal(result.numpy(), getattr(np, name)(values, axis))


@pytest.mark.parametrize(("shape", "axis"), [((2**25,), 0), ((2**22, 8), 0), ((2**11, 3, 2**12), (0, 2))])
def test_a_long_float32_sum_does_not_stall(shape, axis, device):
    """Added one by one, these would be off by a tenth or more. Runs of up to 64 cost an ulp or so each."""
    x = af.broadcast_to(af.full((), 0.1, device=device), shape)
    total = af.sum(x, axis)
    np.testing.assert_allclose(values_of(total), float(np.float32(0.1)) * x.size / total.size, rtol=2.0**-18)


@pytest.mark.parametrize("name", ["sum", "mean", "argmax"])
def test_the_same_bits_at_any_thread_count(name, threads, device):
    x, results = af.asarray(noise((1500, 701)), device=device), []
    for count in (1, 2, 5):
        threads(count)
        results.append([getattr(af, name)(x, axis).numpy().tobytes() for axis in (None, 0, 1)])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    ("source", "numbers", "options", "format", "expected"),
    [
        ("f16", [60000] * 2, {}, "f16", np.inf),
        ("f16", [60000, 60000, -60000], {}, "f16", 60000),
        ("f16", [60000] * 2, {"dtype": "f32"}, "f32", 120000),
        ("f32", [1, 2**-30], {"dtype": "f64"}, "f64", 1 + 2**-30),
        ("f32", [1, 2**-30, -1], {"accumulate": "f64"}, "f32", 2**-30),
        ("f64", [1, 2**-30], {"accumulate": "f32"}, "f64", 1),
        ("f64", [1, 2**-30], {"compute": "f32"}, "f64", 1),
        ("f32", [0.3] * 100, {"dtype": "e4m3"}, "e4m3", 30),
        ("f32", [0.3] * 100, {"compute": "e4m3"}, "f32", 31.25),
        ("f32", [0.75] * 3, {"dtype": "int32"}, "int32", 2),
        ("f32", [0.75, 1.5], {"compute": "int8"}, "f32", 1),
        ("f32", [2e9] * 4, {"compute": "int32"}, "f32", 8e9),
        ("f64", [2**62] * 4, {"compute": "int64"}, "f64", 2**64),
        ("f32", [1, 2], {"dtype": "complex64"}, "complex64", 3),
        ("complex64", [0.3 + 0.3j] * 4, {"compute": "e4m3"}, "complex64", 1.25 + 1.25j),
        ("bool", [True] * 300, {}, "int64", 300),
        ("int8", [100] * 3, {}, "int64", 300),
        ("int8", [100] * 3, {"dtype": "int8"}, "int8", 44),
        ("int8", [100] * 3, {"accumulate": "int8"}, "int64", 44),
        ("int32", [2**31 - 1] * 3, {}, "int64", 3 * 2**31 - 3),
        ("int32", [2**31 - 1] * 3, {"compute": "int32"}, "int64", 3 * 2**31 - 3),
        ("int64", [2**62, 1, 2**62], {}, "int64", 1 - 2**63),
        ("uint64", [2**63, 1], {}, "uint64", 2**63 + 1),
        ("int32", [2**24, 1, -(2**24)], {"dtype": "f64"}, "f64", 1),
        ("int32", [2**24 + 1, -(2**24)], {"dtype": "f32", "accumulate": "int64"}, "f32", 1),
    ],
)
def test_the_formats_of_a_sum(source, numbers, options, format, expected, device):
    result = af.sum(af.asarray(numbers, source, device=device), **options)
    assert (result.dtype, result.item()) == (af.dtype(format), expected)


@pytest.mark.parametrize(("total", "axis"), sampled(["bf16", "f16", "e4m3", "tf32"], [0, 1, None], 1))
def test_a_narrow_total_is_rounded_after_every_addition_in_index_order(total, axis, device):
    format = af.dtype(total)
    x = af.asarray(noise((40, 9)), format, device=device).T
    values = values_of(x)
    expected = 0.0
    for each in values.ravel() if axis is None else np.moveaxis(values, axis, 0):
        expected = oracle.rounded(format, expected + each)
    assert_equal(af.sum(x, axis, af.float32, accumulate=format), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_block_compute_blocks_along_the_summed_axis(axis, device):
    x = af.asarray(noise((40, 70)), device=device)
    expected = blocks.quantized(values_of(x), af.mxfp4, axes=(axis,))[2].sum(axis)
    assert_equal(af.sum(x, axis, compute=af.mxfp4), expected)
    already = x.astype(af.mxfp6)
    assert_equal(af.sum(already, axis, compute=af.mxfp4), values_of(already).sum(axis))


def test_a_result_in_a_block_format(device):
    values = whole_numbers((7, 40))
    result = af.sum(af.asarray(values, device=device), 0, af.mxfp4)
    assert_equal(result, blocks.quantized(values.sum(0, np.float64), af.mxfp4)[2])


@pytest.mark.parametrize(
    ("format", "number", "expected"),
    [
        ("f32", 2.0**127, 2.0**127),
        ("bf16", -(2.0**127), -(2.0**127)),
        ("f64", 2.0**1023, 2.0**1023),
        ("f32", 2.0**-149, 2.0**-149),
        ("complex64", 2.0**127 + 1j, 2.0**127 + 1j),
        ("f32", np.inf, np.inf),
        ("int64", 2**62, 2.0**62),
        ("uint32", 2**32 - 1, 2.0**32),
    ],
)
def test_a_mean_does_not_overflow(format, number, expected, device):
    x = af.full(64, number, format, device=device)
    may_flush = abs(expected) < 2.0**-126 and not capabilities(device).exact_arithmetic
    assert af.mean(x).item() == af.mean(x, compute=format).item() in (expected, *[0] * may_flush)


def test_integer_products_do_not_wrap_on_the_way_to_a_float(device):
    x = af.full(4, 2.0**14, device=device) * 1.5
    assert af.matmul(x, x, compute=af.int16).item() == 9 * 2.0**28


@pytest.mark.parametrize("length", [5, 100, 70_000])
def test_nan_wins_and_the_first_of_a_tie(length, device):
    values = np.zeros((4, length), np.float32)
    values[0, [2, -1]], values[1, [1, -1]], values[2] = np.nan, np.inf, -np.inf
    values[0, 0], values[3, -1] = np.inf, np.nan
    for array, axis in ((values, 1), (values.T.copy(), 0), (values, None)):
        for name in ("max", "min", "argmax", "argmin"):
            result = getattr(af, name)(af.asarray(array, device=device), axis)
            np.testing.assert_array_equal(values_of(result), getattr(np, name)(array, axis))


@pytest.mark.parametrize("format", ["f64", "bf16", "e2m3"])
def test_out_may_be_strided_and_of_another_format(format, device):
    values, whole = whole_numbers((3, 21)), af.ones(43, format, device=device)
    out = whole[1::2]
    assert af.sum(af.asarray(values, device=device), 0, out=out) is out
    assert_equal(out, oracle.rounded(out.dtype, values.sum(0)))
    assert whole[::2].tolist() == [1] * 22


def test_out_may_overlap_the_input(device):
    values = whole_numbers((50, 50))
    x = af.asarray(values, device=device, copy=True)
    af.sum(x, 1, out=x[-1])
    assert_equal(x[-1], values.sum(1))


@pytest.mark.parametrize(
    ("source", "options", "error"),
    [
        ("f32", {"accumulate": "mxfp4"}, af.FormatError),
        ("f32", {"accumulate": "bool"}, af.FormatError),
        ("complex64", {"dtype": "f32"}, af.OperandError),
        ("complex64", {"compute": "int8"}, af.OperandError),
        ("complex64", {"accumulate": "int32"}, af.OperandError),
        ("f32", {"out": ((3,), "f32")}, af.ShapeError),
        ("f32", {"out": ((), "int32")}, af.OperandError),
    ],
)
def test_bad_options_are_refused(source, options, error, device):
    if "out" in options:
        options = {"out": af.zeros(*options["out"], device=device)}
    with pytest.raises(error, match=r"^sum: "):
        af.sum(af.ones(4, source, device=device), **options)
