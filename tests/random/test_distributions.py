"""The distributions of random numbers."""

import math

import mpmath
import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import arithmetic_format
from anyfloat.numerics.random.bits import threefry
from tests.random.support import COUNT, assert_counts, assert_follows, gaussian
from tests.support import oracle
from tests.support.devices import assert_same_bits, widest
from tests.support.grid import FORMATS, sampled
from tests.support.kernels import evaluate
from tests.support.tensors import assert_values, read


def test_threefry_gives_the_known_answers_of_random123():
    keys = np.array([0, 2**64 - 1, 0x03707344_13198A2E], np.uint64)
    counters = np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], np.uint64)
    first, second = evaluate(threefry, keys, counters)
    assert first.tolist() == [0x6B200159, 0x1CB996FC, 0xC4923A9C]
    assert second.tolist() == [0x99BA4EFE, 0xBB002BE7, 0x483DF7A0]


def test_seeds(device):
    def draws(seed):
        generator = af.random.default_rng(seed)
        return tuple(tuple(generator.random(4, device=device).tolist()) for _ in range(2))

    seeds = [0, 1, 2**100, (1, 2), None, None]
    assert len({draw for seed in seeds for draw in draws(seed)}) == 12
    assert draws(7) == draws(np.int64(7))
    af.random.seed(7)
    assert tuple(af.random.random(4).tolist()) == draws(7)[0]


def test_a_seed_keeps_its_values():
    generator = af.random.default_rng(5)
    assert generator.random(2).tolist() == [0.4272560477256775, 0.12128269672393799]
    assert generator.uniform(-1, 3, 2, dtype="f64").tolist() == [0.5365080183990067, 1.4360402951066278]
    assert generator.normal(1, 2, 2, dtype="bf16").tolist() == [-1.90625, 2.921875]
    assert generator.integers(1000, size=3).tolist() == [172, 852, 698]
    assert generator.normal(size=1, dtype="complex32").tolist() == [-0.6044921875 - 0.61572265625j]


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_distributions(name):
    generator = af.random.default_rng(0)
    uniform = (read(generator.uniform(-2, 6, COUNT, dtype=name)) + 2) / 8
    normal = (read(generator.normal(3, 2, COUNT, dtype=name)) - 3) / 2
    assert_follows(uniform, lambda x: x)
    assert_follows(normal, gaussian)
    for power, mean, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs((normal**power).mean() - mean) < 5 * math.sqrt(variance / COUNT)
    correlations = np.corrcoef([uniform[1:], uniform[:-1], normal[1:], normal[:-1]]) - np.eye(4)
    assert np.abs(correlations).max() < 5 / math.sqrt(COUNT)


def test_bfloat16_normals_have_tails(device):
    samples = read(af.random.default_rng(0).standard_normal(COUNT, "bf16", device=device))
    assert samples.min() < -3.5 and samples.max() > 3.5


def test_complex_normals_share_the_variance_between_independent_parts():
    samples = (read(af.random.default_rng(0).normal(1 - 2j, 3, COUNT, dtype="complex64")) - (1 - 2j)) / 3
    for part in (samples.real, samples.imag, (samples.real + samples.imag) / math.sqrt(2)):
        assert_follows(part * math.sqrt(2), gaussian)


def formats():
    built_in = [each for each in map(vars(af).get, af.__all__) if isinstance(each, af.Format)]
    own = ["e5m6", "complex[e2m1]", "block[int8:32:float16]", "block[e2m1:8x8:e8m0:scale_rule=rceil]"]
    return [each for each in built_in if each.kind in "fc"] + [af.dtype(each) for each in own]


@pytest.mark.parametrize("format", formats(), ids=str)
def test_uniform_samples_stay_below_one(format):
    generator = af.random.default_rng(0)
    near_one = generator.uniform(1 - 2.0**-30, 1, (64, 256), dtype=format)
    for x in (generator.random((64, 256), format), near_one):
        parts = read(x).view(np.float64)
        assert x.dtype is format
        assert parts.min() >= 0 and 0.5 <= parts.max() < 1


def test_parameters_broadcast():
    generator = af.random.default_rng(0)
    assert generator.normal([0, 100], 0).tolist() == [0, 100]
    samples = read(generator.uniform([0, 10], af.asarray([1, 11]), (1000, 2)))
    assert (np.floor(samples) == [0, 10]).all()
    assert [generator.random(size).shape for size in (None, 0, (2, 0))] == [(), (0,), (2, 0)]
    assert generator.normal(size=2, requires_grad=True).requires_grad
    assert np.isfinite(read(generator.uniform(-3e38, 3e38, 1000))).all()


@pytest.mark.parametrize("name", ["int4", "uint8", "int32", "int64", "uint64"])
def test_integers_cover_a_formats_whole_range(name):
    limits = af.iinfo(name)
    x = af.random.default_rng(0).integers(limits.min, limits.max, 16_000, name, endpoint=True)
    values = [each - limits.min for each in x.tolist()]
    for nibbles in ([each >> (limits.bits - 4) for each in values], [each & 15 for each in values]):
        assert np.abs(np.bincount(nibbles, minlength=16) - 1000).max() < 5 * math.sqrt(1000)


def test_integers_have_no_modulo_bias():
    generator = af.random.default_rng(0)
    assert_follows(read(generator.integers(3 << 62, size=COUNT, dtype="uint64")), lambda x: x / (3 * 2.0**62))
    assert set(generator.integers(-2, 1, 100).tolist()) == {-2, -1, 0}
    assert set(generator.integers(2, size=100, dtype=bool).tolist()) == {False, True}


@pytest.mark.parametrize(
    "call",
    [
        lambda g: af.random.default_rng(-1),
        lambda g: af.random.default_rng(0.5),
        lambda g: g.random(-1),
        lambda g: g.random(2, "int8"),
        lambda g: g.uniform(1, 0),
        lambda g: g.uniform(0, math.inf),
        lambda g: g.uniform(-1e300, 1e300),
        lambda g: g.uniform([0, 0], 1, 3),
        lambda g: g.normal(0, -1),
        lambda g: g.normal(1j),
        lambda g: g.integers(0),
        lambda g: g.integers(0.5, 3),
        lambda g: g.integers(0, 257, dtype="uint8"),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(af.Error):
        call(af.random.default_rng(0))


#: Each method's arguments, and its distribution function.
REAL = {
    "lognormal": ((0.5, 0.75), lambda x: gaussian((np.log(np.maximum(x, 1e-300)) - 0.5) / 0.75)),
    "exponential": ((1.5,), lambda x: -np.expm1(-np.maximum(x, 0) / 1.5)),
    "standard_exponential": ((), lambda x: -np.expm1(-np.maximum(x, 0))),
    "cauchy": ((1, 0.5), lambda x: 0.5 + np.arctan((x - 1) * 2) / math.pi),
    "standard_cauchy": ((), lambda x: 0.5 + np.arctan(x) / math.pi),
    "truncated_normal": (
        (1, 2, 0.5, 4),
        lambda x: (
            (gaussian((np.clip(x, 0.5, 4) - 1) / 2) - gaussian(-0.25)) / (gaussian(1.5) - gaussian(-0.25))
        ),
    ),
}


@pytest.mark.parametrize("format", ["float32", "float64"])
@pytest.mark.parametrize("name", REAL)
def test_real_distributions(name, format, device):
    arguments, distribution = REAL[name]
    x = getattr(af.random.default_rng(0), name)(*arguments, COUNT, dtype=format, device=device)
    assert (x.dtype, x.device) == (af.dtype(format), af.zeros(0, device=device).device)
    assert_follows(read(x), distribution)
    levels = distribution(read(x))
    assert_counts([(levels < 1e-3).sum(), (levels > 1 - 1e-3).sum()], [1e-3, 1e-3], COUNT)
    assert abs(np.corrcoef(levels[1:], levels[:-1])[0, 1]) < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("name", "format"),
    sampled(
        ["lognormal", "exponential", "cauchy", "truncated_normal"], [f for f in FORMATS if f.kind == "f"], 1
    ),
)
def test_samples_are_rounded_once(name, format, device):
    def draw(format):
        return getattr(af.random.default_rng(0), name)(*REAL[name][0], (8, 64), dtype=format, device=device)

    assert_same_bits(draw(format), draw(arithmetic_format(format)).astype(format))


@pytest.mark.parametrize("name", ["lognormal", "exponential", "cauchy"])
def test_narrow_formats_have_the_whole_tail(name):
    arguments, distribution = REAL[name]
    samples = read(getattr(af.random.default_rng(0), name)(*arguments, 10 * COUNT, dtype="e5m2"))
    values = oracle.decode(af.float8_e5m2, range(124))
    edges = (values[1:] + values[:-1]) / 2
    chances = 1 - distribution(edges)
    assert_counts(
        [(samples > each).sum() for each in edges[chances > 1e-5]], chances[chances > 1e-5], 10 * COUNT
    )


def test_the_ends_of_the_unit_interval_are_met_in_fine_steps():
    samples = read(af.random.default_rng(0).standard_exponential(10 * COUNT))
    for steps in (samples[samples < 1e-4] * 2**24, np.exp(-samples[samples > 9]) * 2**24):
        assert_follows(steps % 1, lambda x: x)


def test_bfloat16_truncated_normal_weights_have_no_outliers(device):
    for seed in range(8):
        generator = af.random.default_rng(seed)
        weights = read(generator.truncated_normal(0, 0.05, -2, 2, 4096, dtype="bf16", device=device))
        assert np.abs(weights).max() < 1
        assert abs(weights.std() / 0.05 - 1) < 5 / math.sqrt(2 * 4096)


@pytest.mark.parametrize(("format", "error"), [("float32", 2e-5), ("float64", 1e-10)])
@pytest.mark.parametrize(
    ("loc", "high"),
    [
        (0, math.inf),
        (0, 1e-6),
        (0, 0.03),
        (-1, 1),
        (-4.5, 2),
        (-10, math.inf),
        (-19.9, 1),
        (-1e3, 1),
        (-1e9, 1),
    ],
    ids=str,
)
def test_truncated_normals_are_the_quantiles_of_their_bits(loc, high, format, error, device):
    """The exponential samples of the same seed tell which quantile each should be."""
    chances = -np.expm1(-read(af.random.default_rng(0).exponential(1, 40, dtype="float64")))
    x = af.random.default_rng(0).truncated_normal(loc, 1, 0, high, 40, dtype=format, device=device)
    with mpmath.workdps(50):
        first, last, *beyond = (mpmath.ncdf(loc - mpmath.mpf(each)) for each in (0, high, *x.tolist()))
        levels = [float((first - each) / (first - last)) for each in beyond]
    np.testing.assert_allclose(levels, chances, rtol=error)


@pytest.mark.parametrize(("low", "high"), [(-math.inf, math.inf), (-3, 0.1), (-1e-5, 3e-5), (-9, -8), (6, 7)])
def test_truncated_normals_on_either_side(low, high, device):
    samples = read(af.random.default_rng(0).truncated_normal(0, 1, low, high, COUNT, device=device))
    sign = -1 if low > 0 else 1  # where the oracle keeps its precision
    first, last = gaussian(sign * low), gaussian(sign * high)
    assert low <= samples.min() and samples.max() <= high
    assert_follows(samples, lambda x: (gaussian(sign * x) - first) / (last - first))


def test_rounding_keeps_truncated_normals_within_their_bounds(device):
    generator = af.random.default_rng(0)
    x = generator.truncated_normal(0, 9, -1.9, 2.9, 1000, dtype="e2m1", device=device)
    assert set(x.tolist()) == {-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2}
    assert generator.truncated_normal(0, 1, [3, -1], [3, -1], device=device).tolist() == [3, -1]
    assert set(generator.truncated_normal(size=1000, dtype="e2m1", device=device).tolist()) >= {-2, 2}


def test_bernoulli(device):
    chances = np.array([0, 1e-10, 1e-3, 0.3, 1 - 1e-3, 1])
    expected = af.random.default_rng(0).bernoulli(chances, (COUNT, 6))
    assert expected.dtype is af.bool
    assert_counts(read(expected).sum(0), chances, COUNT)
    assert_same_bits(af.random.default_rng(0).bernoulli(chances, (COUNT, 6), device=device), expected)


def test_bernoulli_tells_chances_apart_that_float32_does_not(device):
    """The chance at which a sample turns true is its own uniform number, which bisection finds."""
    low, high = np.zeros(50), np.ones(50)
    for _ in range(50):
        middle = (low + high) / 2
        is_true = af.random.default_rng(0).bernoulli(middle, device=device).numpy()
        low, high = np.where(is_true, low, middle), np.where(is_true, middle, high)
    for bits in (0, 24, 34, 42):
        assert_follows(low * 2.0**bits % 1, lambda x: x)


@pytest.mark.parametrize(
    ("name", "format"), sampled(["p", "dtype"], FORMATS, 1, where=lambda n, f: n == "dtype" or f.kind != "c")
)
def test_bernoulli_in_every_format(name, format, device):
    chances = af.asarray(np.tile([0, 0.5, 1, 0.25], (32, 8)).astype(np.float32), device=device)
    if name == "p" and format.is_block and format.scale_rule in ("search", "minmax"):
        chances = 0.125 + chances * 0.75  # such a format need not keep 0 and 1
    chances = chances.astype(format).T if name == "p" else chances
    x = af.random.default_rng(0).bernoulli(chances, dtype=format if name == "dtype" else None)
    expected = af.random.default_rng(0).bernoulli(read(chances).astype(np.float32))
    assert x.device is chances.device
    assert x.dtype is (format if name == "dtype" else af.bool)
    assert_values(x, read(expected.astype(x.dtype)))


def test_chances_stay_on_their_device(device, monkeypatch):
    chances = af.asarray([0.0, 1.0], device=device, requires_grad=True)
    with monkeypatch.context() as patch:
        patch.setattr(chances.device._driver, "download", None, raising=False)
        x = af.random.bernoulli(chances, (2, 2))
    assert x.tolist() == [[False, True]] * 2


def test_geometric(device):
    generator = af.random.default_rng(0)
    x = generator.geometric(0.3, COUNT, device=device)
    assert x.dtype is af.int64
    assert_counts(np.bincount(x.numpy())[:20], [0, *(0.3 * 0.7 ** np.arange(19))], COUNT)
    rare = generator.geometric(1e-10, COUNT, device=device).numpy()
    assert_follows(rare, lambda k: -np.expm1(k * math.log1p(-1e-10)))
    if widest(device) is af.float64:
        assert_counts(np.bincount(rare % 4), [0.25] * 4)
    assert generator.geometric([1, 1e-300, 5e-324], device=device).tolist() == [1, 2**63 - 1, 2**63 - 1]


@pytest.mark.parametrize("format", ["int4", "uint8", "e4m3", "mxfp4", "complex64"])
def test_geometric_counts_saturate_or_round(format, device):
    x, counts = (af.random.default_rng(0).geometric(0.1, 64, dtype=f, device=device) for f in (format, None))
    assert_same_bits(x, counts.astype(format, saturate=True))


@pytest.mark.parametrize("name", [*REAL, "bernoulli", "geometric"])
def test_shapes_gradients_and_the_shared_stream(name):
    arguments = REAL[name][0] if name in REAL else (0.5,)
    function = getattr(af.random, name)
    af.random.seed(3)
    assert_same_bits(function(*arguments, 5), getattr(af.random.default_rng(3), name)(*arguments, 5))
    assert [function(*arguments, size).shape for size in (None, 0, (2, 0))] == [(), (0,), (2, 0)]
    assert function(*arguments, dtype="float32", requires_grad=True).requires_grad
    if arguments:
        assert function([arguments[0]] * 3, *arguments[1:]).shape == (3,)


@pytest.mark.parametrize("name", ["lognormal", "exponential", "cauchy", "truncated_normal", "bernoulli"])
def test_one_kernel_touches_the_samples(name):
    kernels = af.explain(lambda: getattr(af.random, name)(size=1 << 20, dtype="bf16"), target="cuda:sm_90")
    assert sum(math.prod(np.atleast_1d(kernel.groups)) > 1 for kernel in kernels) == 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("lognormal", {"sigma": -1}, "sigma cannot be negative"),
        ("lognormal", {"mean": "1"}, "mean must be a number"),
        ("exponential", {"scale": math.nan}, "scale cannot be negative or NaN"),
        ("exponential", {"dtype": "complex64"}, "its samples are real"),
        ("cauchy", {"dtype": "int8"}, "needs a float format"),
        ("cauchy", {"loc": [1, 2], "size": 3}, "broadcast"),
        ("truncated_normal", {"low": 3}, "needs low <= high, got 3.0 and 2.0"),
        ("truncated_normal", {"scale": 0}, "scale above 0"),
        ("truncated_normal", {"scale": 1e300}, "up to 3.4e"),
        ("truncated_normal", {"loc": math.inf}, "finite loc"),
        ("truncated_normal", {"loc": [0, 1], "scale": [1, 2, 3]}, "broadcast"),
        ("truncated_normal", {"low": 4.5, "high": 5.5, "dtype": "e2m1"}, "a value of float4_e2m1fn"),
        ("truncated_normal", {"low": 7, "high": 9, "dtype": "e2m1"}, "a value of float4_e2m1fn"),
        ("bernoulli", {"p": 1 + 1e-12}, "needs 0 <= p <= 1"),
        ("bernoulli", {"p": [0.5, math.nan]}, "needs 0 <= p <= 1"),
        ("bernoulli", {"p": 0.5j}, "p must be"),
        ("geometric", {"p": 0}, "needs 0 < p <= 1"),
        ("geometric", {"p": 0.5, "dtype": bool}, "cannot hold a count"),
    ],
)
def test_errors_name_the_op_and_the_cause(name, arguments, message):
    generator = af.random.default_rng(0)
    with pytest.raises(af.Error, match=f"^{name}: .*{message}"):
        getattr(generator, name)(**arguments)
    assert generator.get_state().tolist() == af.random.default_rng(0).get_state().tolist()
