"""Random numbers."""

import math
import pickle

import numpy as np
import pytest

import anyfloat as af
from anyfloat.numerics.random_bits import threefry
from tests.support.kernels import evaluate
from tests.support.tensors import read

COUNT = 100_000


def assert_follows(samples, distribution):
    """Kolmogorov and Smirnov's test, which true samples fail once in a million."""
    levels = distribution(np.sort(samples))
    distance = np.abs(levels - (np.arange(len(samples)) + 0.5) / len(samples)).max()
    assert distance < math.sqrt(math.log(2e6) / 2 / len(samples))


def gaussian(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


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


def test_a_pickled_generator_goes_on_from_where_it_was():
    generator = af.random.default_rng(0)
    generator.random(4)
    assert pickle.loads(pickle.dumps(generator)).random(4).tolist() == generator.random(4).tolist()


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
