"""The products and norms. Small integers make most results exact."""

import math

import numpy as np
import pytest

import anyfloat as af
from anyfloat import linalg
from tests.linalg.support import assert_gradients, assert_rounded_once, exact_values, sample

CALLS = [
    ("tensordot", [(2, 3, 4), (3, 4, 2)], {}),
    ("tensordot", [(2, 3, 4), (4, 3, 2)], {"axes": ([0, -1], [2, 0])}),
    ("tensordot", [(2,), ()], {"axes": 0}),
    ("vecdot", [(2, 1, 3), (4, 3)], {}),
    ("vecdot", [(3, 2), (4, 3, 1)], {"axis": -2}),
    ("cross", [(2, 1, 3), (4, 3)], {}),
    ("cross", [(3, 2), (3, 2)], {"axis": -2}),
    ("outer", [(2,), (3,)], {}),
    ("trace", [(2, 3, 4)], {"offset": 1}),
    ("diagonal", [(2, 3, 4)], {"offset": -1}),
]
EMPTY = [
    ("tensordot", [(2, 0), (0, 3)], {"axes": 1}),
    ("vecdot", [(2, 0), (0,)], {}),
    ("cross", [(0, 3), (3,)], {}),
    ("trace", [(2, 2)], {"offset": 5}),
]
ORDERS = ["fro", 1, -1, math.inf, -math.inf]


def small(shape, format, device, seed=0):
    values = np.round(sample(shape, af.dtype(format).kind, seed) * 2)
    return af.asarray(np.asarray(values)).astype(format, device=device)


@pytest.mark.parametrize(
    ("given", "format"),
    [("e4m3", "e4m3"), ("complex64", "complex64"), ("int64", "int64"), ("mxfp4", "float32")],
)
def test_products_are_rounded_once(device, given, format):
    for name, shapes, options in CALLS + EMPTY:
        operands = [small(shape, given if shape else format, device, n) for n, shape in enumerate(shapes)]
        exact = getattr(np.linalg, name)(*map(exact_values, operands), **options)
        assert_rounded_once(getattr(linalg, name)(*operands, **options), exact, af.dtype(format), device)


@pytest.mark.parametrize(
    "function", [af.vecdot, lambda *operands, **options: af.tensordot(*operands, 1, **options)]
)
def test_precision_keywords(device, function):
    x, ones = af.full(600, 1.0625, device=device), af.ones(600, device=device)
    assert function(x, ones).item() == 637.5
    assert function(x, ones, compute="e4m3").item() == 600
    assert function(ones, ones, accumulate="bf16").item() == 256
    assert_rounded_once(function(x, ones, dtype="bf16"), 637.5, af.bfloat16, device)


def test_a_block_result_and_a_block_operand_that_is_cut():
    x = af.ones((2, 3, 32))
    result = af.tensordot(x, x.T, 1, dtype=af.mxfp8)
    assert (result.dtype, result.scales.shape, result.tolist()) == (
        af.mxfp8,
        (2, 3, 3, 1),
        [[[[32] * 2] * 3] * 3] * 2,
    )
    result = af.tensordot(af.ones((3, 40), af.mxfp4), af.ones((3, 40), "bf16"))
    assert (result.dtype, result.item()) == (af.bfloat16, 120)


def test_a_cross_product_keeps_its_terms_wide(device):
    x, y = (af.asarray(values, dtype="f16", device=device) for values in ([300, 301, 0], [301, 302, 0]))
    assert linalg.cross(x, y).tolist() == [0, 0, -1]


@pytest.mark.parametrize("format", ["bf16", "int8"])
def test_powers(device, format):
    array = np.array([[[1, 1], [1, 0]], [[2, 1], [-3, -1]]])
    x = af.asarray(array).astype(format, device=device)
    for n in (0, 1, 2, 5, 15):
        assert_rounded_once(linalg.matrix_power(x, n), np.linalg.matrix_power(array, n), x.dtype, device)
    for n in (-1, -3):
        result = linalg.matrix_power(x, n)
        assert result.dtype == (af.bfloat16 if format == "bf16" else af.float32)
        np.testing.assert_allclose(exact_values(result), np.linalg.matrix_power(array, n), atol=1e-6)


def test_norms(device):
    x = small((2, 3, 4), "complex64", device)
    calls = [("matrix_norm", x, {"ord": ord, "keepdims": keep}) for ord in ORDERS for keep in (True, False)]
    calls += [("norm", x, {"ord": ord, "axis": (2, 0), "keepdims": True}) for ord in (None, 1, 2, "nuc")]
    calls += [
        ("norm", x, {}),
        ("norm", x[0], {"ord": 1}),
        ("norm", x[0, 0], {"ord": 1}),
        ("norm", x, {"axis": 1}),
    ]
    for name, operand, options in calls:
        result = getattr(linalg, name)(operand, **options)
        exact = getattr(np.linalg, name)(exact_values(operand), **options)
        assert (result.dtype, result.shape, result.device) == (af.float32, exact.shape, device)
        np.testing.assert_allclose(result.numpy(), exact, rtol=1e-6)
    for ord in ("fro", "nuc", 1, 2, math.inf, -math.inf):
        assert linalg.matrix_norm(x[..., :0], ord=ord).tolist() == [0, 0]


@pytest.mark.parametrize(("name", "shapes", "options"), CALLS, ids=str)
def test_gradients_of_products(name, shapes, options):
    arrays = [np.asarray(sample(shape, "cf"[n], n)) for n, shape in enumerate(shapes)]
    assert_gradients(lambda *operands: getattr(linalg, name)(*operands, **options), *arrays)


def test_gradients_of_powers_and_norms():
    array = sample((2, 3, 3)) / 4 + np.eye(3)
    assert_gradients(lambda x: tuple(linalg.matrix_power(x, n) for n in (-2, -1, 0, 1, 3)), array)
    assert_gradients(lambda x: tuple(linalg.matrix_norm(x, ord=ord) for ord in ORDERS), array)


@pytest.mark.parametrize(
    ("name", "shapes", "options", "error"),
    [
        ("tensordot", [(2, 3), (3, 2)], {}, af.ShapeError),
        ("tensordot", [(2,), (2,)], {}, af.AxisError),
        ("tensordot", [(2,), (2,)], {"axes": [0]}, af.AxisError),
        ("tensordot", [(2, 2), (2, 2)], {"axes": ([0, 0], [0, 1])}, af.AxisError),
        ("vecdot", [(1,), (2,)], {}, af.ShapeError),
        ("vecdot", [(2, 1), (3, 1)], {}, af.ShapeError),
        ("vecdot", [(2,), (2,)], {"accumulate": "int32"}, af.OperandError),
        ("vecdot", [(), ()], {}, af.AxisError),
        ("cross", [(2,), (2,)], {}, af.ShapeError),
        ("outer", [(2, 1), (2,)], {}, af.ShapeError),
        ("trace", [(2,)], {}, af.ShapeError),
        ("matrix_power", [(2, 2)], {"n": 0.5}, af.OperandError),
        ("matrix_power", [(2, 2)], {"n": -2}, np.linalg.LinAlgError),
        ("matrix_norm", [(2, 2)], {"ord": 3}, af.ArgumentError),
        ("matrix_norm", [(2, 0)], {"ord": -2}, af.ShapeError),
        ("norm", [(2,)], {"ord": "fro"}, af.ArgumentError),
        ("norm", [(2, 2, 2)], {"ord": 2}, af.AxisError),
    ],
)
def test_bad_input(name, shapes, options, error):
    operands = [*map(af.ones, shapes), *options.values()] if name == "matrix_power" else map(af.ones, shapes)
    with pytest.raises(error, match=f"^{name}: "):
        getattr(linalg, name)(*operands, **({} if name == "matrix_power" else options))
