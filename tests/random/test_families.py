"""The gamma family, closed forms, counts and vectors, against their formulas."""

import math

import mpmath
import numpy as np
import pytest

import anyfloat as af
from anyfloat.random import draws
from tests.random.support import COUNT, assert_chances, assert_quantiles
from tests.support.devices import widest
from tests.support.tensors import read


def phi(x):
    return math.erfc(-x / math.sqrt(2)) / 2


def gamma(x, shape):
    if shape > 1e4:  # Wilson and Hilferty's formula errs by less than 1 / shape
        return phi(((x / shape) ** (1 / 3) - 1 + 1 / (9 * shape)) * math.sqrt(9 * shape))
    return mpmath.gammainc(shape, 0, x, regularized=True)


def beta(x, a, b):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def poisson(k, mean):
    return math.exp(k * math.log(mean) - mean - math.lgamma(k + 1))


def log_choose(n, k):
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def binomial(k, n, p):
    return math.exp(log_choose(n, k) + k * math.log(p) + (n - k) * math.log1p(-p))


def hypergeometric(k, good, bad, taken):
    return math.exp(log_choose(good, k) + log_choose(bad, taken - k) - log_choose(good + bad, taken))


def mixed(shift, term):
    return sum(poisson(k, shift / 2) * term(k) for k in range(14))


def vonmises(x, mode, kappa):
    if kappa > 1e4:
        return phi((x - mode) * math.sqrt(kappa))
    density = np.exp(kappa * np.cos((np.arange(100_000) + 0.5) * (2e-5 * math.pi) - math.pi - mode))
    return density[: round((x + math.pi) / (2e-5 * math.pi))].sum() / density.sum()


def wald(x, mean, scale):
    root = math.sqrt(scale / x)
    return phi(root * (x / mean - 1)) + math.exp(2 * scale / mean) * phi(-root * (x / mean + 1))


REALS = {
    "gamma": (
        lambda x, k, s: gamma(x / s, k),
        [(0.06, 1e30), (0.1, 1), (0.99, 2), (1, 1), (7.5, 0.1), (300, 1), (1e8, 1)],
    ),
    "standard_gamma": (gamma, [(2.5,)]),
    "chisquare": (lambda x, df: gamma(x / 2, df / 2), [(1,), (9,)]),
    "beta": (beta, [(0.1, 0.7), (0.5, 0.5), (2, 5), (200, 0.8)]),
    "f": (lambda x, a, b: beta(a * x / (a * x + b), a / 2, b / 2), [(1, 1), (5, 30)]),
    "standard_t": (
        lambda x, n: 0.5 + math.copysign(0.5 - beta(n / (n + x * x), n / 2, 0.5) / 2, x),
        [(0.5,), (4,), (100,)],
    ),
    "noncentral_chisquare": (lambda x, n, c: mixed(c, lambda k: gamma(x / 2, n / 2 + k)), [(0.7, 3)]),
    "noncentral_f": (
        lambda x, a, b, c: mixed(c, lambda k: beta(a * x / (a * x + b), a / 2 + k, b / 2)),
        [(3, 8, 2)],
    ),
    "laplace": (lambda x, m, s: 0.5 + math.copysign(-math.expm1(-abs(x - m) / s) / 2, x - m), [(1, 2)]),
    "logistic": (lambda x, m, s: 1 / (1 + math.exp((m - x) / s)), [(1, 2)]),
    "gumbel": (lambda x, m, s: math.exp(-math.exp((m - x) / s)), [(1, 2)]),
    "pareto": (lambda x, a: -math.expm1(-a * math.log1p(x)), [(0.5,), (1e9,)]),
    "weibull": (lambda x, a: -math.expm1(-(x**a)), [(0.5,), (20,)]),
    "rayleigh": (lambda x, s: -math.expm1(-((x / s) ** 2) / 2), [(3,)]),
    "power": (lambda x, a: x**a, [(0.2,), (9,)]),
    "triangular": (
        lambda x, a, b, c: (
            (x - a) ** 2 / (c - a) / (b - a) if x < b else 1 - (c - x) ** 2 / (c - a) / (c - b)
        ),
        [(-1, 0, 4), (0, 0, 1), (-3e38, 3e38, 3e38)],
    ),
    "wald": (wald, [(1, 3), (1e6, 1e-3)]),
    "vonmises": (vonmises, [(0, 0), (3, 0.5), (-20, 8), (0, 1e12)]),
}
COUNTS = {
    "poisson": (poisson, [(1e-3,), (2.5,), (9.99,), (10,), (47.3,), (1e6,)]),
    "binomial": (
        binomial,
        [(1, 0.3), (19, 0.5), (20, 0.5), (90, 0.97), (500, 0.7), (10**7, 4e-7), (10**7, 0.4)],
    ),
    "negative_binomial": (lambda k, n, p: binomial(k, n + k - 1, 1 - p) * p, [(1, 0.5), (40.5, 0.1)]),
    "hypergeometric": (hypergeometric, [(1, 1, 1), (3, 900, 40), (30, 12, 35), (10**6, 2 * 10**6, 10**5)]),
    "zipf": (lambda k, a: k**-a / {2: math.pi**2 / 6, 4: math.pi**4 / 90}[a], [(4,)]),
    "logseries": (lambda k, p: -(p**k) / k / math.log1p(-p), [(0.01,), (0.6,), (0.99,)]),
}


def rows(name, cases, **options):
    """A row of samples for each case, from one call whose parameters broadcast."""
    parameters = np.array(cases, np.float64).T[..., None].tolist()
    return read(getattr(af.random.default_rng(1), name)(*parameters, (len(cases), COUNT), **options))


@pytest.mark.parametrize("name", REALS)
def test_real_samples_follow_their_distribution(name, device):
    distribution, cases = REALS[name]
    for format in {af.float32, widest(device) if name in ("gamma", "beta") else af.float32}:
        for samples, case in zip(rows(name, cases, dtype=format, device=device), cases, strict=True):
            assert_quantiles(samples, lambda x, case=case: distribution(x, *case))


@pytest.mark.parametrize("name", COUNTS)
def test_counts_have_their_chances(name, device):
    chance, cases = COUNTS[name]
    for samples, case in zip(rows(name, cases, device=device), cases, strict=True):
        assert_chances(samples, lambda k, case=case: chance(k, *case))


@pytest.mark.parametrize("name", ["poisson", "binomial"])
def test_counts_on_a_device_without_float64(name, monkeypatch):
    monkeypatch.setattr(draws, "counting_format", lambda device: af.float32)
    test_counts_have_their_chances(name, "cpu")


def test_huge_counts_are_normal():
    assert_quantiles(rows("poisson", [(1e15,), (1e15,)])[0], lambda x: phi((x - 1e15) / 1e15**0.5))
    assert_quantiles(rows("binomial", [(4e15, 0.5)] * 2)[0], lambda x: phi((x - 2e15) / 1e15**0.5))


def test_parameters_at_their_limits(device):
    assert not rows("gamma", [(0, 1), (3, 0)], device=device).any()
    assert not rows("poisson", [(0,), (0,)], device=device).any()
    assert (rows("binomial", [(0, 0.5), (50, 0), (50, 1)], device=device).T == [0, 0, 50]).all()
    assert (rows("hypergeometric", [(0, 0, 0), (5, 0, 3), (5, 9, 14)], device=device).T == [0, 3, 5]).all()
    assert_chances(rows("beta", [(1e-30, 3e-30)] * 2, device=device)[0], lambda k: (0.75, 0.25)[k])


def test_vectors(device):
    generator = af.random.default_rng(2)
    shares = read(generator.dirichlet([0.5, 0, 2, 3], COUNT, device=device))
    assert np.abs(shares.sum(axis=1) - 1).max() < 1e-6
    assert not shares[:, 1].any()
    assert_quantiles(shares[:, 0] + shares[:, 2], lambda x: beta(x, 2.5, 3))

    counts = read(generator.multinomial([40, 7], [0.1, 0.3, 0, 0.2, 0.4], (COUNT // 4, 2), device=device))
    assert (counts.sum(axis=-1) == [40, 7]).all()
    assert_chances(counts[:, 0, 1] + counts[:, 0, 4], lambda k: binomial(k, 40, 0.7))

    kinds = read(generator.multivariate_hypergeometric([9, 20, 5], 12, COUNT // 4, device=device))
    assert (kinds.sum(axis=-1) == 12).all()
    assert_chances(kinds[:, 1], lambda k: hypergeometric(k, 20, 14, 12))

    for method, cov in (("svd", [[4, -2], [-2, 1]]), ("cholesky", [[4, -1], [-1, 1]])):
        points = read(generator.multivariate_normal([1, 5], cov, COUNT, method=method, device=device))
        deviation = math.sqrt(np.sum(cov))
        assert_quantiles(points.sum(axis=1), lambda x, deviation=deviation: phi((x - 6) / deviation))


def test_a_sample_does_not_depend_on_its_neighbours():
    alike, unlike = rows("poisson", [(3,), (50,)]), af.random.default_rng(1)
    means = np.where(np.arange(COUNT) % 2, 3.0, 50.0)
    assert (read(unlike.poisson(means))[1::2] == alike[0, 1::2]).all()


def test_replays_draw_anew():
    def step(generator):
        return (
            generator.gamma(0.5, 2, 8),
            generator.multinomial(30, [0.5, 0.5]),
            generator.uniform(2, 3.25, 8),
        )

    captured, eager = af.random.default_rng(3), af.random.default_rng(3)
    replayed = af.jit(lambda: step(captured))
    for _ in range(3):
        assert [each.tolist() for each in replayed()] == [each.tolist() for each in step(eager)]


@pytest.mark.parametrize("target", ["webgpu", "cuda:sm_90"])
def test_rejection_has_gpu_source(target):
    kernels = af.explain(lambda: af.random.default_rng(0).gamma(0.5, 2, 1000), target=target)
    assert "break" in kernels[-1].source


@pytest.mark.parametrize("format", ["f32", "bf16"])
def test_python_numbers_draw_as_tensors_do(format):
    for name, first, second in (
        ("uniform", -0.1, 3),
        ("normal", 0.1, 1e-3),
        ("normal", 0.0, 0),
        ("normal", -0.0, 0),
    ):
        plain, tensor = (
            getattr(af.random.default_rng(4), name)(each, second, 64, dtype=format).numpy().tobytes()
            for each in (first, af.asarray(first, af.float64))
        )
        assert plain == tensor


@pytest.mark.parametrize(
    ("name", "arguments", "text"),
    [
        ("gamma", (-1,), "0 <= shape"),
        ("beta", (1, 0), "b above 0"),
        ("standard_t", (math.nan,), "df above 0"),
        ("triangular", (0, 2, 1), "mode <= right"),
        ("poisson", (1e19,), "lam <="),
        ("binomial", (2.5, 0.5), "whole n"),
        ("binomial", (2, 1.5), "p <= 1"),
        ("binomial", ([1, 2, 3], [0.5, 0.5]), "broadcast"),
        ("negative_binomial", (2, 0), "p above 0"),
        ("hypergeometric", (2, 2, 5), "nsample <="),
        ("zipf", (1,), "above 1"),
        ("logseries", (1,), "below 1"),
        ("dirichlet", ([0, 0],), "above 0"),
        ("dirichlet", (2,), "last axis"),
        ("multinomial", (3, [0.7, 0.7, 0]), "sum"),
        ("multivariate_normal", ([0, 0], [[1]]), "2 by 2"),
        ("multivariate_normal", ([0, 0], [[1, 2], [2, 1]], None, "raise"), "semidefinite"),
        ("bytes", (-1,), "negative"),
    ],
)
def test_bad_parameters_are_refused(name, arguments, text):
    with pytest.raises(af.Error, match=f"{name}: .*{text}"):
        getattr(af.random.default_rng(0), name)(*arguments)


def test_every_method_of_numpy_is_here():
    missing = {name for name in dir(np.random.Generator) if name[0] != "_"} - set(dir(af.random))
    assert missing == {"bit_generator"}


def test_the_warning_of_an_invalid_covariance_names_the_caller():
    with pytest.warns(RuntimeWarning, match="semidefinite") as caught:
        af.random.default_rng(0).multivariate_normal([0, 0], [[1, 2], [2, 1]])
    assert caught[0].filename == __file__
