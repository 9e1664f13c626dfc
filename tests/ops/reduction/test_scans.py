"""Running sums and products, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.derivatives import assert_derivatives
from tests.support.grid import FORMATS, sampled
from tests.support.tensors import assert_values, random_view, read, sample
from tests.support.values import arithmetic_type, assert_rounded, ordinary, values_of

SHAPES = [((70,), 0), ((3, 9001), 1), ((4200, 5), 0), ((130, 67), 0), ((2, 66, 3), 1), ((500, 3), 1)]


@pytest.mark.parametrize(("case", "format"), sampled(SHAPES, FORMATS, 1))
def test_sums_in_every_format(case, format, device):
    shape, axis = case
    x = af.asarray(ordinary(format, np.random.default_rng(0), shape, 0.1, 3), format, device=device)
    result, values = af.cumulative_sum(x, axis=axis), values_of(x)
    assert result.dtype is af.sum(x).dtype
    if format.kind in "biu":
        assert result.tolist() == np.cumsum(values, axis).tolist()
    else:
        wide = arithmetic_type(format)
        error = 16 * np.finfo(wide).eps * np.cumsum(np.abs(values), axis)
        assert_rounded(result, np.cumsum(values * np.longdouble(1), axis), error, wide)


@pytest.mark.parametrize("format", [af.float32, af.bfloat16, af.int8, af.complex64, af.mxfp4], ids=str)
def test_products(format, device):
    x = af.asarray(ordinary(format, np.random.default_rng(1), (9, 14), 0.5, 2), format, device=device)
    for axis in (0, 1):
        result = af.cumulative_prod(x, axis=axis, include_initial=True)
        expected = np.cumulative_prod(values_of(x), axis=axis, include_initial=True)
        if format.kind == "i":
            assert_values(result, expected)
        else:
            assert_rounded(result, expected, 2.0**-19 * np.abs(expected), np.float32)


def test_products_do_not_overflow_on_the_way(device):
    x = af.asarray([2.0**-100, 1, 1, 1, 2.0**100, 2.0**100, 2.0**-99, 1] * 9, device=device)
    assert_values(af.cumprod(x), np.cumprod(read(x)))


@pytest.mark.parametrize("format", [af.float32, af.int4], ids=str)
def test_views(format, device):
    generator = np.random.default_rng(2)
    for _ in range(8):
        x, values, steps = random_view(*sample(format, (6, 40), generator, device), generator)
        axis = int(generator.integers(x.ndim)) if x.ndim else None
        assert_values(af.cumsum(x, axis), np.cumsum(values, axis), steps)


def test_a_long_sum_does_not_stall(device):
    count, step = 3_000_000, float(np.float32(0.1))
    result = af.cumsum(af.broadcast_to(af.asarray(step, device=device), count))
    np.testing.assert_allclose(result.numpy(), np.arange(1, count + 1) * step, rtol=2.0**-18)


def test_a_narrow_total_is_rounded_at_every_step(device):
    values = np.random.default_rng(3).normal(size=(20_000, 2)).astype(ml_dtypes.bfloat16)
    expected, total = [], np.zeros(2, values.dtype)
    for row in values:
        expected.append(total := total + row)
    x = af.asarray(values, device=device)
    assert_values(af.cumsum(x, 0, accumulate="bf16"), np.array(expected, float))
    assert_values(af.cumsum(x[:, 1], accumulate="bf16"), np.array(expected, float)[:, 1])


def test_options(device):
    x = af.asarray([[0.3, 1.3], [2.2, 5.1]], device=device)
    assert_values(af.cumsum(x, 1, compute="e2m1"), np.cumsum(oracle.rounded(af.float4_e2m1fn, read(x)), 1))
    assert af.cumsum(x, dtype="mxfp4").dtype is af.mxfp4
    counts = af.arange(1, 5, device=device)
    assert af.cumsum(counts[::-1], out=counts) is counts and counts.tolist() == [4, 7, 9, 10]
    out = af.empty(3, af.int8, device=device)
    assert af.cumulative_sum(counts[:2], include_initial=True, out=out).tolist() == [0, 4, 11]
    assert af.cumulative_prod(x[:0, 0], include_initial=True).tolist() == [1]
    with pytest.raises(ValueError, match="cumulative_sum: a tensor of 2 axes needs an axis"):
        af.cumulative_sum(x)


@pytest.mark.needs_float64
@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
@pytest.mark.parametrize("unit", [1, 1 + 0.5j])
def test_derivatives(name, unit, device):
    values = np.array([[0.5, -1.2, 0, 1.5, 0.7], [1.1, 0, 0.9, 0, 2]]) * unit
    ours, theirs = (lambda x, xp=xp: getattr(xp, name)(x, axis=1, include_initial=True) for xp in (af, np))
    assert_derivatives(ours, theirs, values, device)


def test_the_gradient_of_products_does_not_overflow_on_the_way():
    gradient = af.grad(lambda x: af.cumprod(x).sum())
    assert gradient(af.asarray([0.0] + [10.0] * 100))[1:].tolist() == [0] * 100
    np.testing.assert_allclose(gradient(af.asarray([2.0**-100] + [2.0] * 140))[1].item(), 2.0**40, rtol=1e-6)


@pytest.mark.parametrize(
    ("format", "shape", "axis"),
    [("f32", (600_000,), 0), ("f64", (3, 20_000), 1), ("f32", (20_000, 9), 0), ("bf16", (40, 300), 1)],
)
def test_a_running_sum_never_steps_back(format, shape, axis, device):
    generator = np.random.default_rng(0)
    terms = np.exp(4 * generator.normal(size=shape)) * (generator.random(shape) < 0.5)
    x = af.asarray(terms, format).to_device(device)
    terms, totals = read(x), read(af.cumsum(x, axis, "f64" if format == "f64" else "f32"))
    steps = np.diff(totals, axis=axis, prepend=0)
    assert (steps >= 0).all()
    assert (steps[terms == 0] == 0).all()
    np.testing.assert_allclose(totals, np.cumsum(terms, axis), rtol=1e-12 if format == "f64" else 2e-6)


def test_a_search_in_running_totals_never_finds_a_weight_of_zero(device):
    generator = np.random.default_rng(1)
    weights = (generator.random(30_000) * (generator.random(30_000) < 0.3)).astype(np.float32)
    weights[0] = 1
    totals = af.cumsum(af.asarray(weights, device=device))
    assert (weights[af.searchsorted(totals, totals).numpy()] > 0).all()


def test_a_running_product_of_fractions_never_rises(device):
    generator = np.random.default_rng(2)
    factors = np.where(generator.random(20_000) < 0.5, 1, 1 - generator.random(20_000) / 1000)
    steps = np.diff(read(af.cumprod(af.asarray(factors.astype(np.float32), device=device))), prepend=1)
    assert (steps <= 0).all()
    assert (steps[factors == 1] == 0).all()
