"""The NumPy functions that are compositions of other ops, against NumPy itself."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives
from tests.support.values import assert_equal, values_of

NAN, INF = np.nan, np.inf
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, where it gives NaN
VALUES = np.random.default_rng(0).normal(size=(3, 4))
POINTS = [-1, -0.25, 0.5, 1]

#: Each takes the library and a 3 x 4 matrix.
SMOOTH = {
    "median": lambda xp, x: xp.median(x, axis=1),
    "quantile": lambda xp, x: xp.quantile(x, [[0, 0.3], [0.8, 1]], axis=0, keepdims=True),
    "nanpercentile": lambda xp, x: xp.nanpercentile(x.reshape(2, 3, 2), [40, 70], axis=(2, 0)),
    "ptp": lambda xp, x: xp.ptp(x, axis=0, keepdims=True),
    "average": lambda xp, x: xp.average(x[:2], axis=-1, weights=x[2] * x[2]),
    "cov": lambda xp, x: xp.cov(x[:2], x[2]),
    "cov with weights": lambda xp, x: xp.cov(x[:2], fweights=[1, 2, 1, 3], aweights=x[2] * x[2]),
    "corrcoef": lambda xp, x: xp.corrcoef(x.T, rowvar=False),
    "interp": lambda xp, x: xp.interp(x[0] * 2, xp.sort(x[1]), x[2], right=3),
    "trapezoid": lambda xp, x: xp.trapezoid(x[:2], x[2]),
    "convolve": lambda xp, x: xp.convolve(x[0, :3], x[1]),
    "kron": lambda xp, x: xp.kron(x[0, :2], x[1:]),
    "lstsq": lambda xp, x: xp.linalg.lstsq(x[:2].T, x[2])[0],
    "residuals": lambda xp, x: xp.linalg.lstsq(x[:2].T, x[1:].T ** 2)[1],
    "diag": lambda xp, x: xp.diag(x[0], -1),
    "bincount": lambda xp, x: xp.bincount(xp.argsort(x[0]) // 2, x[1], minlength=3),
    "histogram": lambda xp, x: xp.histogram(x[0], [-3, 0, 3], density=True, weights=x[1] * x[1])[0],
}
OTHERS = {
    "median of all": lambda xp, x: (xp.median(x), xp.median(x[0, 0]), xp.median(x[:0], axis=1)),
    "average": lambda xp, x: (
        *xp.average(x, 0, returned=True),
        *xp.average(x, (1, 0), abs(x.T), True, keepdims=True),
        xp.average(x, 0, [0.1, 0.2, 0.7]),
    ),
    "cov": lambda xp, x: (
        xp.cov(x[0], bias=True),
        xp.cov(x[:, :1]),
        xp.cov(x, fweights=[2, 0, 1, 1], ddof=2),
    ),
    "complex cov": lambda xp, x: (xp.cov(x[:2] + 1j * x[1:]), xp.corrcoef(x[:2] + 1j * x[1:])),
    "interp": lambda xp, x: (
        xp.interp(x, POINTS, [1, 2j, -3, 4], -1),
        xp.interp(0.1, POINTS, x[0]),
        xp.interp(x, [0], [2], 1, 3),
    ),
    "trapezoid": lambda xp, x: (xp.trapezoid(x, dx=0.1, axis=0), xp.trapezoid(x, x * x, axis=0)),
    "convolve": lambda xp, x: [
        xp.convolve(x.ravel()[:size], POINTS, mode) for size in (3, 7) for mode in ("same", "valid")
    ],
    "products": lambda xp, x: (xp.outer(x, x[0]), xp.kron(x, x.T), xp.trace(x, 1), xp.diag(x, -1)),
    "stacks": lambda xp, x: (
        xp.vstack([x[0], x]),
        xp.hstack([x, x]),
        xp.hstack([x[0], x[0, 0]]),
        xp.column_stack([x[:, 0], x]),
    ),
    "lstsq": lambda xp, x: xp.linalg.lstsq(x * 1j, x[:, :2], rcond=0.5),
    "transforms of two axes": lambda xp, x: [
        getattr(xp.fft, name)(x.reshape(2, 2, 3)) for name in ("fft2", "ifft2", "rfft2", "irfft2")
    ],
    "methods": lambda xp, x: (x.dot(x.T), x.trace(1), *divmod(x, 0.75), *divmod(2, abs(x) + 0.5)),
    "places": lambda xp, x: (xp.argwhere(x > 0), xp.argwhere(x[0, 0]), xp.flatnonzero(x > 0)),
    "histogram": lambda xp, x: (
        *xp.histogram(x),
        *xp.histogram(x, 3, (-0.5, 1), density=True),
        *xp.histogram(x * 0, 2),
        *xp.histogram(x[:0], 2),
    ),
    "digitize": lambda xp, x: [
        xp.digitize(xp.round(x), edges, right) for edges in (POINTS, POINTS[::-1]) for right in (False, True)
    ],
    "bincount": lambda xp, x: (xp.bincount(x[0] > 0), xp.bincount(xp.argsort(x[0])[:0], minlength=2)),
    "unique": lambda xp, x: xp.unique(xp.round(xp.sqrt(x)), True, True, True),
}


@pytest.mark.parametrize("call", [*SMOOTH.values(), *OTHERS.values()], ids=[*SMOOTH, *OTHERS])
def test_values(call, device):
    values = VALUES.astype(np.float32)
    results = call(af, af.asarray(values, device=device)), call(np, values.astype(np.float64))
    for got, expected in zip(
        *(each if isinstance(each, tuple | list) else [each] for each in results), strict=True
    ):
        assert (got.shape, got.device) == (expected.shape, device)
        assert got.dtype is {"f": af.float32, "c": af.complex64, "i": af.int64}[expected.dtype.kind]
        np.testing.assert_allclose(values_of(got), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.needs_float64
@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives(name, device):
    call = SMOOTH[name]
    assert_derivatives(lambda x: call(af, x), lambda x: call(np, x), VALUES, device)


@pytest.mark.parametrize(
    "method",
    [
        "linear",
        "lower",
        "higher",
        "nearest",
        "midpoint",
        "inverted_cdf",
        "averaged_inverted_cdf",
        "closest_observation",
        "interpolated_inverted_cdf",
        "hazen",
        "weibull",
        "median_unbiased",
        "normal_unbiased",
    ],
)
def test_each_method_for_each_count(method):
    check_method(method, "cpu")


def test_levels_are_exact_on_every_device(device):
    check_method("higher", device)


def check_method(method, device):
    """Many of these levels fall on an element or midway between two, and would miss it in float32."""
    values, levels = np.where(np.tri(12, 11, -1), np.arange(11, 0, -1) ** 2, NAN), np.arange(21) / 20
    got = af.nanquantile(af.asarray(values, af.float32, device=device), levels, 1, method=method)
    np.testing.assert_allclose(values_of(got), np.nanquantile(values, levels, 1, method=method), rtol=2**-23)


def test_medians_of_special_values(device):
    rows = [[1, NAN, 2, 3], [-3e38, -3e38, 3e38, 3e38], [0, INF, INF, INF], [-INF, -INF, 1, 2], [2**-149] * 4]
    x = af.asarray(rows, device=device)
    assert_equal(af.median(x, 1), [NAN, 0, INF, -INF, 2**-149])
    assert_equal(af.quantile(x, 0, 1)[:3], np.float32([NAN, -3e38, 0]))
    assert af.quantile(af.asarray([2**62 + 1, 0], device=device), 1, method="lower").item() == 2**62 + 1


def test_a_level_in_a_tensor_has_a_gradient_and_can_be_replayed(device):
    x, q = af.asarray([1.0, 5.0, 2.0], device=device), af.asarray(0.75, device=device)
    assert af.grad(lambda q: af.quantile(x, q))(q).item() == 6
    replayed = af.jit(lambda x, q: af.quantile(x, q) + af.median(x))
    assert [replayed(x * n, q / n).item() for n in (1, 2)] == [5.5, 7.5]


def test_gradients_need_no_float64_on_the_device(device):
    x = af.asarray([1.0, 5.0, 2.0, 8.0], "bf16", device=device)
    assert af.grad(af.median)(x).tolist() == [0, 0.5, 0.5, 0]
    at = af.asarray(1, device=device)
    assert af.grad(lambda x: af.interp(at, [0, 4, 5, 6], x))(x).tolist() == [0.75, 0.25, 0, 0]


def test_nothing_overflows_or_cancels(device):
    x = af.asarray([[1, 2, 4], [4, 0, 2]], device=device)
    true = np.corrcoef(values_of(x))
    for each in (x * 2.0**125, x * 2.0**-100, x + 2.0**23, x + 2**60):
        np.testing.assert_allclose(values_of(af.corrcoef(each)), true, rtol=1e-6)
    assert af.cov(af.tile(x[1], 1000) * 2.0**62, bias=True).item() == pytest.approx(2.0**127 / 3, rel=1e-6)
    apart = x * af.asarray([[2.0**125], [2.0**-125]], device=device)
    assert af.cov(apart)[0, 1].item() == af.cov(apart)[1, 0].item() == pytest.approx(-1)
    assert af.average(x[0] * 2.0**125, weights=[2.0**100] * 2 + [2.0**101]).item() == 2.75 * 2.0**125
    assert af.interp(x[0] + 2**40, [2**40, 2**40 + 4], [0.0, 1.0]).tolist() == [0.25, 0.5, 1]
    assert af.histogram(x * (2**24 + 1), 2)[0].sum().item() == 6
    ones = af.ones(600, "bf16", device=device)
    assert af.bincount(ones > 0, ones).tolist() == [0, 600]


def test_products_of_statistics_ignore_autocast(device):
    x = af.asarray(VALUES, af.float32, device=device)
    with af.autocast("e4m3"):
        got = af.cov(x)
    np.testing.assert_allclose(values_of(got), np.cov(VALUES), atol=1e-6)


def test_array_equal(device):
    x = af.asarray([1, NAN], device=device)
    assert af.array_equal(x, x.astype("e4m3"), equal_nan=True) is True
    assert not af.array_equal(x, x) and not af.array_equal(x, x + 1, True)
    assert af.array_equal(x[:1], [1]) and not af.array_equal(x[:1], x[0])


BAD = [
    (af.ArgumentError, "quantile: q must be from 0 to 1,", lambda x: af.quantile(x, [0.5, NAN])),
    (af.ArgumentError, "percentile: q must be from 0 to 100", lambda x: af.percentile(x, x * 60)),
    (af.OperandError, "quantile: q must be real", lambda x: af.quantile(x, "half")),
    (af.ArgumentError, "quantile: method", lambda x: af.quantile(x, 0.5, method="cubic")),
    (af.ShapeError, "median: an axis of size 0", lambda x: af.median(x[:0])),
    (af.ShapeError, "ptp: an axis of size 0", lambda x: af.ptp(x[:0])),
    (af.ArgumentError, "average: the weights add up to 0", lambda x: af.average(x, weights=x - 1)),
    (af.ShapeError, "average: the weights must", lambda x: af.average(x, weights=[1, 2])),
    (af.ShapeError, "cov: needs vectors", lambda x: af.cov(x, x[:2])),
    (af.ArgumentError, "cov: aweights cannot be negative", lambda x: af.cov(x, aweights=-x)),
    (af.ShapeError, "interp: xp and fp", lambda x: af.interp(x, x, x[:2])),
    (af.ShapeError, "trapezoid: x must", lambda x: af.trapezoid(x, x[:2])),
    (af.OperandError, "bincount: needs integers", af.bincount),
    (af.ArgumentError, "bincount: x and minlength", lambda x: af.bincount(af.argsort(x) - 1)),
    (af.ArgumentError, "histogram: needs at least one bin and a finite", lambda x: af.histogram(1 / x)),
    (af.ArgumentError, "histogram: float32 cannot tell", lambda x: af.histogram(x + 2**23)),
    (af.ArgumentError, "histogram: needs two edges", lambda x: af.histogram(x, [1, 0])),
    (af.OperandError, "histogram: the number of bins", lambda x: af.histogram(x, "auto")),
    (af.ArgumentError, "digitize: the edges", lambda x: af.digitize(x, [0, 2, 1])),
    (af.ShapeError, "convolve: needs two vectors", lambda x: af.convolve(x, x[:0])),
    (af.ShapeError, "lstsq: needs shapes", lambda x: af.linalg.lstsq(x[None], x)),
    (af.ArgumentError, "lstsq: rcond", lambda x: af.linalg.lstsq(x[:, None], x, -1)),
    (af.ShapeError, "diag: needs a vector", lambda x: af.diag(x[0])),
    (af.ArgumentError, "vstack: needs at least one", lambda x: af.vstack([])),
]


@pytest.mark.parametrize(("error", "text", "call"), BAD, ids=[text for _, text, _ in BAD])
def test_bad_input(error, text, call):
    with pytest.raises(error, match=f"^{text}"):
        call(af.arange(3.0))
