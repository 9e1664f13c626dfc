"""`af.sweep`, against NumPy and ml_dtypes."""

import collections
import math
import random
import time

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af

X = np.random.default_rng(0).normal(size=(8, 32))


def relative(result, reference):
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)


def rounded(x, dtype=np.float16):
    return x.astype(dtype).astype(np.float64)


def only_row(function, *arguments, format="float16"):
    (row,) = af.sweep(function, *arguments, formats=[format]).rows
    assert row.failure is None
    return row


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e4m3fn])
def test_the_error_is_that_of_real_arithmetic_in_the_format(dtype):
    row = only_row(lambda x: x * x, X, format=dtype)
    assert row.format is af.dtype(dtype)
    assert row.error == pytest.approx(relative(rounded(rounded(X, dtype) ** 2, dtype), X * X), rel=1e-12)
    assert row.bytes == X.astype(dtype).nbytes


def test_the_default_ladder():
    rows = {row.format.name: row for row in af.sweep(lambda x: x, X).rows}
    assert {"float32", "bfloat16", "float4_e2m1fn", "mxfp8", "mxfp6", "mxfp4", "nvfp4"} <= rows.keys()
    assert all(0 < row.error < 0.2 and row.seconds > 0 for row in rows.values())
    sizes = [rows[name].bytes for name in ("float32", "mxfp6", "float4_e2m1fn", "mxfp4", "nvfp4")]
    assert sizes == [1024, 192 + 8, 128, 128 + 8, 128 + 16 + 4]


def test_nested_floats_are_cast_and_the_rest_is_not():
    Pair = collections.namedtuple("Pair", "first second")
    seen = []

    def function(tree, indices, mask, text):
        pair = tree["pairs"][0]
        seen.append((pair.first.dtype, pair.second, indices.tolist(), indices.dtype, type(mask), text))
        return pair.first

    row = only_row(function, {"pairs": [Pair(X, 0.1)]}, af.asarray([70001]), np.array([True]), "text")
    assert seen[0] == (af.float64, 0.1, [70001], af.int64, np.ndarray, "text")
    assert seen[-1] == (af.float16, *seen[0][1:])
    assert row.bytes == 512


def test_several_results_count_together():
    row = only_row(lambda x: {"x": x, "more": (np.asarray(x * x), 3.0, None, "text")}, X)
    reference = np.concatenate([X.ravel(), X.ravel() ** 2, [3]])
    result = np.concatenate([rounded(X).ravel(), rounded(rounded(X) ** 2).ravel(), [3]])
    assert row.error == pytest.approx(relative(result, reference), rel=1e-12)


def test_complex_inputs_get_the_complex_format_and_real_ones_stay_real():
    seen = set()

    def function(z, x):
        seen.add((z.dtype, x.dtype))
        return z

    z = X + 1j * X[::-1]
    plain, named, block = af.sweep(function, z, X, formats=["float16", "complex32", "mxfp4"]).rows
    assert seen == {(af.complex128, af.float64), (z.dtype, X.dtype), (af.complex32, af.float16)}
    assert plain.error == named.error == pytest.approx(relative(rounded(z.real) + 1j * rounded(z.imag), z))
    assert "mxfp4 cannot hold complex" in block.failure


def test_saturation_is_counted_in_inputs_and_in_results():
    x = np.array([1000.0, 30.0, 2.0, 0.02, 1e-5])
    row = only_row(lambda x: x * x, x, format="e4m3")
    assert (row.overflow, row.underflow) == (1 + 2, 1 + 2)
    row = only_row(lambda x: x * x, x)
    assert (row.overflow, row.error) == (1, math.inf)


@pytest.mark.parametrize("format", ["float64", "float16"])
def test_writes_reach_neither_the_inputs_nor_the_next_run(format):
    array, tensor, counts, indices, log = X.copy(), af.asarray(X.copy()), af.arange(3), np.arange(3), []
    firsts = []

    def function(array, tensor, counts, indices, log):
        firsts.append((counts.tolist(), indices.tolist(), len(log)))
        array *= array
        tensor *= tensor
        counts += 1
        indices += 1
        log.append(1)
        return array, tensor

    row = only_row(function, array, tensor, counts, indices, log, format=format)
    assert np.array_equal(array, X) and np.array_equal(tensor.numpy(), X)
    assert (counts.tolist(), indices.tolist(), log) == ([0, 1, 2], [0, 1, 2], [])
    assert all(first == ([0, 1, 2], [0, 1, 2], 0) for first in firsts)
    assert row.error == pytest.approx(relative(rounded(rounded(X, format) ** 2, format), X * X))


def test_a_result_in_a_buffer_that_is_used_again_is_still_compared():
    buffer = af.zeros(X.shape, dtype=af.float64)

    def function(x):
        buffer[...] = x
        return buffer

    assert only_row(function, X).error == pytest.approx(relative(rounded(X), X))


def test_gradients_can_be_swept_and_leave_the_inputs_alone():
    x = af.asarray(X, requires_grad=True)

    def gradient(x):
        (x * x).sum().backward()
        return x.grad

    assert only_row(gradient, x).error == pytest.approx(relative(rounded(X), X))
    assert x.grad is None


def test_every_run_has_the_same_seed_and_the_callers_streams_go_on():
    def draws(ours, numpys):
        shared = af.random.integers(1 << 40).item(), np.random.random(), random.random()
        return (*shared, ours.integers(1 << 40).item(), numpys.random())

    def start():
        for seed in (af.random.seed, np.random.seed, random.seed):
            seed(5)
        return af.random.default_rng(1), np.random.default_rng(1)

    expected, seen = draws(*start()), []
    generators = start()
    only_row(lambda x, *generators: seen.append(draws(*generators)) or x, X, *generators)
    assert len(seen) >= 3 and len(set(seen)) == 1
    assert draws(*generators) == expected


def test_the_time_leaves_out_the_first_run_and_slow_work_is_timed_once(monkeypatch):
    only_row(lambda x: x, X)  # so that nothing is left to compile
    clock, durations = [0.0], iter([1000, 1000, 100, 7])
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def function(x):
        clock[0] += next(durations)
        return x

    assert only_row(function, X).seconds == 7


def test_a_failure_in_one_format_is_a_row():
    def function(x):
        if x.dtype is af.float8_e4m3fn:
            raise ZeroDivisionError("no\nluck")
        return x[0] if x.dtype is af.bfloat16 else x

    raised, reshaped, fine = af.sweep(function, X, formats="e4m3, bf16, f16").rows
    assert raised.failure == "ZeroDivisionError: no luck" and math.isnan(raised.error)
    assert "[(32,)] in this format and [(8, 32)] in float64" in reshaped.failure
    assert fine.error == pytest.approx(relative(rounded(X), X))


def test_a_function_of_the_format():
    def work(dtype):
        x = af.asarray(X, dtype=dtype)
        return (x * x).astype("float64")

    row = only_row(work)
    assert row.error == pytest.approx(relative(rounded(rounded(X) ** 2), X * X))
    assert row.bytes == 512


@pytest.mark.parametrize("x", [np.zeros((0, 3)), np.array(1.5), np.zeros(4)])
@pytest.mark.parametrize("format", ["float16", "mxfp4"])
def test_empty_scalar_and_zero_inputs(x, format):
    row = only_row(lambda x: x, x, format=format)
    assert (row.error, row.overflow, row.underflow) == (0, 0, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.sweep(X), af.OperandError, "expected a function"),
        (lambda: af.sweep(abs, X, formats=["fp7"]), af.FormatError, "unknown format 'fp7'"),
        (lambda: af.sweep(abs, X, formats=[]), af.ArgumentError, "empty"),
        (lambda: af.sweep(abs, [1.5]), af.ArgumentError, "no argument is a float tensor"),
        (lambda: af.sweep(lambda x: None, X), af.OperandError, "returned NoneType"),
        (lambda: af.sweep(lambda x: 1 / 0, X), ZeroDivisionError, "by zero"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("packed", "names"),
    [
        (lambda *both: both, ["result[1]", "result[0]"]),
        (lambda large, small: {"large": large, "small": small, "name": "text"}, ["small", "large"]),
        (collections.namedtuple("Pair", "large small"), ["small", "large"]),
    ],
)
def test_a_small_result_s_error_is_shown_beside_a_large_one(packed, names):
    def work(x):
        return packed(x * 1024, (x + 64) - 64)

    report = af.sweep(work, X, formats="f16")
    errors = [relative(*pair) for pair in zip(leaves(work(X.astype("f2"))), leaves(work(X)), strict=True)]
    (row,) = report.rows
    assert row.worst == tuple(zip(names, map(pytest.approx, errors[::-1]), strict=True))
    assert row.error < errors[1] / 20 and names[0] in str(report)


def leaves(results):
    return [
        x.astype(float)
        for x in (results.values() if type(results) is dict else results)
        if type(x) is not str
    ]
