"""Products, variances, softmax and norms, against NumPy in extended precision."""

import math
from fractions import Fraction

import numpy as np
import pytest

import anyfloat as af
from anyfloat.ops.reduction.norms import vector_norm
from tests.support.derivatives import assert_derivatives
from tests.support.devices import capabilities
from tests.support.grid import FORMATS, sampled
from tests.support.values import arithmetic_type, assert_equal, assert_rounded, ordinary, values_of
from tests.table.checks import LAYOUTS


def _logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def _norms(order):
    return (
        lambda x, **options: vector_norm(x, ord=order, **options),
        lambda x, **options: np.linalg.vector_norm(x, ord=order, **options),
    )


#: Each op with its reference.
OPS = {
    "prod": (af.prod, np.prod),
    "count_nonzero": (af.count_nonzero, np.count_nonzero),
    "var": (af.var, np.var),
    "std": (
        lambda x, **options: af.std(x, correction=0.5, **options),
        lambda x, **options: np.std(x, ddof=0.5, **options),
    ),
    "logsumexp": (af.logsumexp, _logsumexp),
    "softmax": (af.softmax, lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True)),
    "log_softmax": (af.log_softmax, lambda x, axis: x - _logsumexp(x, axis, True)),
    **{f"norm {order}": _norms(order) for order in (0, 1, 2, 3, 0.5, -1, math.inf, -math.inf)},
}


def takes(name, format):
    return format.kind != "c" or not ("softmax" in name or name == "logsumexp")


def check(name, x, **options):
    function, reference = OPS[name]
    result, values, wide = function(x, **options), values_of(x), arithmetic_type(x.dtype)
    if name == "count_nonzero" or (name == "prod" and x.dtype.kind in "biu"):
        assert result.dtype is (af.uint64 if name == "prod" and x.dtype.kind == "u" else af.int64)
        assert_equal(result, reference(values, **options))
        return
    format = af.result_type(x, 1.0)
    assert result.dtype is (format.part if format.kind == "c" and name != "prod" else format)
    with np.errstate(divide="ignore"):
        true = np.asarray(reference(values.astype(np.result_type(values, np.longdouble)), **options))
    size = np.maximum(np.abs(true), "log" in name)
    roundings = 16 + (x.size // max(result.size, 1) if name == "prod" else 0)
    assert_rounded(result, true, roundings * np.finfo(wide).eps * size, wide)


@pytest.mark.parametrize(("name", "format"), sampled(OPS, FORMATS, 2, where=takes))
def test_in_every_format(name, format, device):
    x = af.asarray(ordinary(format, np.random.default_rng(0), (11, 37)), format, device=device)
    check(name, x, axis=len(str(format)) % 2)


@pytest.mark.parametrize(("name", "layout"), sampled(OPS, [each for each in LAYOUTS if each != "empty"], 1))
def test_of_views(name, layout, device):
    whole = af.asarray(np.random.default_rng(1).uniform(0.5, 1.6, (6, 70)), af.float32, device=device)
    check(name, LAYOUTS[layout](whole), axis=None, **({} if "softmax" in name else {"keepdims": True}))


@pytest.mark.parametrize("name", ["var", "logsumexp", "norm 2", "count_nonzero"])
@pytest.mark.parametrize(("shape", "axis"), [((200_003,), 0), ((9001, 5), 0), ((40, 3, 900), (0, 2))])
def test_long_axes(name, shape, axis, device):
    check(
        name, af.asarray(np.random.default_rng(2).normal(5, 1, shape), af.float32, device=device), axis=axis
    )


@pytest.mark.needs_float64
@pytest.mark.parametrize(
    ("name", "format"),
    sampled([name for name in OPS if name != "count_nonzero"], [af.float64, af.complex128], 2, where=takes),
)
def test_derivatives(name, format, device):
    (function, reference), values = OPS[name], np.array([[0.7, -1.3, 1.9], [-0.4, 1.1, 0.8]])
    values = values + 1j * values[::-1] ** 2 if format.kind == "c" else values
    assert_derivatives(lambda x: function(x, axis=1), lambda x: reference(x, axis=1), values, device)


@pytest.mark.needs_float64
def test_derivatives_of_products_with_zeros(device):
    values = np.array([[[0.0, 2.0], [0.0, 0.0]], [[3.0, 0.5], [1.5, 2.0]], [[1.0, 2.0], [3.0, -1.0]]])
    assert_derivatives(lambda x: af.prod(x, (0, 2)), lambda x: np.prod(x, (0, 2)), values, device)


@pytest.mark.parametrize(
    ("name", "format"), sampled(["prod", "std", "softmax", "norm 3"], ["e4m3", "mxfp4"], 1)
)
def test_narrow_formats_have_wide_gradients(name, format, device):
    x = af.asarray([[1.0, -1.5, 3.0]], format, device=device)
    gradient = af.grad(lambda x: OPS[name][0](x, axis=1).reshape(-1)[0])
    np.testing.assert_allclose(gradient(x).numpy(), gradient(x.astype(af.float32)).numpy(), rtol=1e-6)


def test_gradients_at_corners(device):
    x = af.asarray([[0.0, 0.0], [-2.0, 2.0]], device=device)
    for function in (af.std, OPS["norm inf"][0]):
        assert_equal(
            af.grad(lambda x, function=function: function(x, axis=1).sum())(x) + 0, [[0, 0], [-0.5, 0.5]]
        )
    for order in (0.5, 1, 2, 3):
        assert af.grad(lambda x, order=order: vector_norm(x, ord=order))(x[0]).tolist() == [0, 0]


@pytest.mark.parametrize("scale", [2.0**70, 2.0**125, 2.0**-100])
def test_nothing_leaves_the_range_on_the_way(scale, device):
    x = af.asarray([3 * scale, -4 * scale], device=device)
    results = [vector_norm(x, ord=order) for order in (2, 5, -2)] + [af.std(x), vector_norm(x * 1j)]
    expected = [5, 1267**0.2, 2.4, 3.5, 5]
    np.testing.assert_allclose([each.item() / scale for each in results], expected, rtol=1e-6)
    np.testing.assert_allclose(af.grad(vector_norm)(x).numpy(), [0.6, -0.8], rtol=1e-6)
    np.testing.assert_allclose(af.grad(af.std)(x).numpy(), [0.5, -0.5], rtol=1e-6)
    if capabilities(device).exact_arithmetic:
        assert results[0].item() == 5 * scale


def test_a_small_power_counts_small_elements(device):
    norm = vector_norm(af.asarray([2.0**-100, 2.0**60], device=device), ord=1 / 32)
    assert norm.item() == pytest.approx(2.0**60 * (33 / 32) ** 32, rel=1e-4)


def test_a_product_stays_in_range_in_any_order(device):
    factors = af.asarray([2.0**120, 2.0**-120] * 40_000 + [-3.0], device=device)
    assert af.prod(factors).item() == -3
    assert (af.prod(factors[::2]).item(), af.prod(factors[1::2]).item()) == (-math.inf, 0)
    assert af.prod(af.full(3, 1.125, "e4m3", device=device), dtype="f32", accumulate="e4m3").item() == 1.375
    assert af.prod(af.full(3, 100, af.int8, device=device)).item() == 10**6


@pytest.mark.parametrize(("format", "base"), [("float32", 2**24 - 9), ("int64", -(2**62)), ("uint64", 2**63)])
def test_a_variance_does_not_cancel(format, base, device):
    numbers = [base] * 30_000 + [base + 1]
    expected = Fraction(len(numbers) - 1, len(numbers) ** 2)
    for x in (af.asarray(each, format, device=device) for each in (numbers, numbers[::-1])):
        assert af.var(x).item() == pytest.approx(float(expected), rel=2e-5)
    assert af.var(af.full(1001, 0.1, device=device), ddof=1).item() == 0


def test_small_terms_beside_the_largest_are_kept(device):
    x = af.asarray([0.0, -40.0], device=device)
    assert af.logsumexp(x).item() == pytest.approx(math.exp(-40), rel=1e-6, abs=0)
    assert af.log_softmax(x + 500).tolist() == pytest.approx([-math.exp(-40), -40], rel=1e-6, abs=0)
    assert af.softmax(af.asarray([1, 2], "e4m3", device=device)).tolist() == [0.28125, 0.75]


def test_large_integers_are_subtracted_exactly(device):
    x = af.asarray([2**60, 2**60 + 1], device=device)
    assert af.softmax(x).tolist() == pytest.approx([1 / (1 + math.e), math.e / (1 + math.e)], rel=1e-6)


def test_special_values():
    inf, nan = math.inf, math.nan
    values = np.array(
        [[inf, 1], [-inf, 1], [-inf, -inf], [nan, inf], [0, inf], [-0.0, 2], [2.0**-149, 0]], "f4"
    )
    x = af.asarray(values)
    with np.errstate(all="ignore"):
        for name in ("prod", "count_nonzero", "std", "logsumexp", *(each for each in OPS if "norm" in each)):
            function, reference = OPS[name]
            expected = reference(values.astype(np.float64), axis=1).astype(np.float32)
            np.testing.assert_allclose(function(x, axis=1).numpy(), expected, rtol=1e-6, err_msg=name)
    assert_equal(af.softmax(x[1:4]), [[0, 1], [nan, nan], [nan, nan]])
    assert_equal(af.var(x[5], correction=2), nan)


def test_no_elements(device):
    x = af.zeros((2, 0), device=device)
    for name, value in {"prod": 1, "count_nonzero": 0, "var": math.nan, "logsumexp": -math.inf}.items():
        assert_equal(OPS[name][0](x, axis=1), [value] * 2)
    for order, value in {2: 0, 3: 0, math.inf: 0, -1: math.inf}.items():
        assert_equal(vector_norm(x, 1, ord=order), [value] * 2)
    assert (af.softmax(x).shape, af.std(x, 0).shape) == ((2, 0), (0,))
    assert af.grad(lambda x: af.prod(x, 1).sum() + af.prod(x, 0).sum())(x).shape == (2, 0)


@pytest.mark.parametrize(
    "function",
    [af.prod, af.count_nonzero, af.var, af.std, af.logsumexp, af.softmax, af.log_softmax, vector_norm],
)
def test_bad_arguments(function):
    x, start = af.zeros((2, 3)), f"^{function.__name__}: "
    for arguments, error in (((x, 2), af.AxisError), ((x, 0.5), af.OperandError), (([1],), af.OperandError)):
        with pytest.raises(error, match=start):
            function(*arguments)
    with pytest.raises(af.OperandError, match="only elementwise"):
        af.fuse(function)(x)


def test_bad_options():
    with pytest.raises(af.ArgumentError, match=r"^var: ddof"):
        af.var(af.zeros(3), correction=1, ddof=1)
    with pytest.raises(af.OperandError, match=r"^softmax: .*complex64"):
        af.softmax(af.zeros(3, af.complex64))
    with pytest.raises(af.OperandError, match=r"^vector_norm: .*'fro'"):
        vector_norm(af.zeros(3), ord="fro")


def test_an_infinity_anywhere_makes_the_variance_nan():
    assert af.isnan(af.var(af.where(af.eye(31) == 1, af.inf, 1), 1)).all()
