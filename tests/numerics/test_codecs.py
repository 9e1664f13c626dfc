"""Every codec against gfloat, on the hardware paths and on the general ones."""

import gfloat
import numpy as np
import pytest

from anyfloat import ir
from anyfloat.formats import BUILT_IN, FloatFormat
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.encoding import encode
from anyfloat.numerics.codecs.rounding import Rounding
from tests.support import oracle
from tests.support.kernels import evaluate, runnable_targets

EDGE_FORMATS = [
    FloatFormat(5, 6),
    FloatFormat(4, 3),
    FloatFormat(4, 3, specials="p3109"),
    FloatFormat(5, 2, specials="p3109"),
    FloatFormat(7, 0, specials="p3109"),
    FloatFormat(3, 3, specials="fn"),
    FloatFormat(1, 2, specials="finite"),
    FloatFormat(8, 7, specials="fn", bias=130),
    FloatFormat(8, 23, signed=False),
    FloatFormat(8, 22),
    FloatFormat(11, 51),
    FloatFormat(10, 52),
    FloatFormat(11, 4, bias=1060),
]
FORMATS = [format for format in BUILT_IN.values() if isinstance(format, FloatFormat)]
RANDOM_FORMATS = oracle.random_formats(40, seed=0)
FORMATS += EDGE_FORMATS + RANDOM_FORMATS[:8]
FORMATS += [pytest.param(format, marks=pytest.mark.whole_grid) for format in RANDOM_FORMATS[8:]]
each_format = pytest.mark.parametrize("format", FORMATS, ids=str)


def values_of(format, codes):
    unique, positions = np.unique(codes, return_inverse=True)
    return oracle.decode(format, unique)[positions]


@each_format
def test_every_code_decodes(format):
    codes = oracle.sample_codes(format, np.random.default_rng(0))
    expected = oracle.decode(format, codes)
    stored = codes.astype(f"uint{max(8, format.storage_bits)}")
    oracle.assert_same([format.value_of(int(code)) for code in codes], expected, codes)
    for target in runnable_targets():
        for lanes in (1, 16):
            got = evaluate(lambda each: decode(format, each), stored, target=target, lanes=lanes)
            with np.errstate(invalid="ignore"):
                oracle.assert_same(got, expected, codes)


@each_format
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_both_sides_of_every_midpoint(format, source):
    inputs = oracle.hard_inputs(format, source, np.random.default_rng(1))
    cases = [(mode, saturate) for mode in oracle.MODES for saturate in (None, True, False)]

    def round_trips(x):  # decoding is checked above, on its own
        return tuple(decode(format, encode(format, x, Rounding(*case))[0]) for case in cases)

    results = evaluate(round_trips, inputs, lanes=4)
    for case, got in zip(cases, results, strict=True):
        oracle.assert_same(got, oracle.rounded(format, inputs, *case), inputs)


@each_format
def test_default_rounding_without_special_instructions(format):
    inputs = oracle.hard_inputs(format, np.float32, np.random.default_rng(2))
    codes = evaluate(lambda x: encode(format, x)[0], inputs, target=runnable_targets()[-1])
    assert int(codes.max()) < 1 << format.bits
    oracle.assert_same(values_of(format, codes), oracle.rounded(format, inputs), inputs)


@each_format
def test_round_to_odd(format):
    generator = np.random.default_rng(3)
    inputs = oracle.hard_inputs(format, np.float64, generator)
    inputs = np.concatenate([generator.choice(inputs, 1500), inputs[-16:]])
    codes = evaluate(lambda x: encode(format, x, Rounding("odd"))[0], inputs)
    oracle.assert_same(values_of(format, codes), oracle.rounded(format, inputs, "odd"), inputs)


@each_format
def test_stochastic_rounding_given_its_random_bits(format):
    generator, info = np.random.default_rng(4), oracle.gfloat_format(format)
    lowest = np.log2(oracle.decode(format, [1])[0]) - (3 if format.subnormals else 0)
    inputs = np.minimum(2.0 ** generator.uniform(max(lowest, -1000), min(info.emax, 1000), 1000), info.max)
    inputs *= generator.choice([1, -1] if format.signed else [1], inputs.size)
    random = generator.integers(0, 1 << 32, inputs.size, dtype=np.uint32)
    codes = evaluate(
        lambda x, bits: encode(format, x, Rounding("stochastic", random=bits))[0], inputs, random
    )
    mode = gfloat.RoundMode.StochasticFastest
    expected = [
        gfloat.round_float(info, x, mode, True, int(r), 32) for x, r in zip(inputs, random, strict=True)
    ]
    oracle.assert_same(values_of(format, codes), expected, inputs)


@each_format
def test_the_host_rounds_scalars_as_kernels_do(format):
    generator = np.random.default_rng(5)
    inputs = generator.choice(oracle.hard_inputs(format, np.float64, generator), 500)
    inputs = inputs[(inputs >= format.min) & (inputs <= format.max)]
    np.testing.assert_array_equal([format.nearest(float(x)) for x in inputs], oracle.rounded(format, inputs))


def test_a_float_becomes_a_bool_by_comparison_with_zero():
    inputs = np.array([0.0, -0.0, 1e-45, np.nan, -2], np.float32)
    got = evaluate(lambda x: encode(BUILT_IN["bool"], x)[0].convert(ir.u8), inputs)
    assert got.tolist() == [0, 0, 1, 1, 1]
