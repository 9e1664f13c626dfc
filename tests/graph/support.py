import numpy as np

import anyfloat as af
from tests.support.devices import assert_same_bits, capabilities
from tests.support.replays import counted

SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 3e38, 448.0, 65504.0, 2.0**-14]


def sample(shape, format, device, seed=0):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=shape) * 2.0 ** generator.integers(-4, 5, shape)
    if capabilities(device).exact_arithmetic:
        values.flat[: len(SPECIALS)] = generator.permutation(SPECIALS)[: values.size]
    return af.asarray(values.astype(np.float32), device=device).astype(format)


def replayed(function, make_arguments):
    """How many kernels a replay has, once it has given what the plain function gives and left the same."""
    step, runs = counted(function)
    for seed in range(3):
        plain, jitted = make_arguments(seed), make_arguments(seed)
        expected, got = function(*plain), step(*jitted)
        results = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
        for pair in (*results, *zip(jitted, plain, strict=True)):
            assert_same_bits(*pair)
    assert len(runs) == 1
    return len(af.explain(step, *make_arguments(0)))
