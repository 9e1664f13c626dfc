"""A tensor prints the shortest digits that read back in its format."""

import math
import re
import sys
from decimal import Decimal

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.grid import BLOCKS, FORMATS
from tests.support.open_formats import posit_value

REALS = [
    *(format for format in FORMATS if format.is_float),
    af.PositFormat(8, es=0),
    af.PositFormat(28, es=0),
    af.FixedFormat(6, -7, signed=False),
    af.FloatFormat(5, 0, specials="finite", subnormals=False),
    af.TableFormat([-123456.7, -1.4, 1.4, 1.5, 97, 2.0**40]),
]


def words(x):
    """The text of each number of a real tensor."""
    with np.printoptions(threshold=sys.maxsize, formatter=np.get_printoptions()["formatter"]):
        return re.findall(r"[^\s,\[\]]+", repr(x).removeprefix("Tensor(").partition(", dtype=")[0])


def text(values, format):
    return " ".join(words(af.asarray(values, dtype=format)))


def ladder(format):
    """The finite values in order, and the numbers at which rounding would change if the format went on."""
    values = oracle.decode(format, range(1 << format.bits))
    values = np.unique(values[np.isfinite(values)]).tolist()
    if isinstance(format, af.PositFormat):
        half = 1 << format.bits - 1
        edges = [posit_value(format.bits + 1, format.es, 2 * code + 1) for code in range(1, half - 1)]
        edges = [edges[0] / 2**2**format.es, *edges, edges[-1] * 2**2**format.es]
        return values, [-each for each in edges[::-1]] + edges
    begins_binade = isinstance(format, af.FloatFormat) and math.frexp(values[-1])[0] == 0.5
    above = values[-1] + (values[-1] - values[-2]) * (2 if begins_binade else 1)
    below = 2 * values[0] - values[1]
    if isinstance(format, af.FloatFormat):
        below = -above if format.signed else values[0] / 2
    longer = np.array([below, *values, above])
    return values, (longer[:-1] / 2 + longer[1:] / 2).tolist()


def candidates(value, low, high, most_exponent):
    """The multiples of each power of ten that lie in an interval: the coarsest first, then the nearest."""
    for exponent in range(min(Decimal(value).adjusted(), most_exponent), -400, -1):
        top, bottom = value.as_integer_ratio()
        top *= 10 ** max(-exponent, 0)
        bottom *= 10 ** max(exponent, 0)
        floor = top // bottom
        for count in sorted((floor, floor + 1), key=lambda n: (abs(n * bottom - top), n % 2)):
            if low <= (number := float(f"{count}e{exponent}")) <= high:
                yield number


def expected_number(format, value, low, high, is_scientific):
    for number in candidates(value, low, high, 400 if is_scientific else 0):
        # The ends of the interval are ties, and a format that flushes has no midpoint beside 0.
        is_doubtful = number in (low, high) or getattr(format, "flush_subnormals", False)
        if not is_doubtful or oracle.rounded(format, [number])[0] == value:
            return number
    raise AssertionError(value)


def assert_reads_back(values, printed, format):
    np.testing.assert_array_equal(af.asarray(printed, dtype=format).tolist(), values)


@pytest.mark.parametrize("format", [format for format in REALS if format.bits <= 16], ids=str)
def test_every_value_has_the_fewest_digits_and_the_nearest_of_those(format):
    values, edges = ladder(format)
    places = [place for place, value in enumerate(values) if value]
    if format.bits > 12:  # these are symmetric, so each magnitude is checked with one of its signs
        places = [place for place in places if (values[place] > 0) == (place % 2 == 0)]
    # Short runs print in both notations, by their size.
    length = 4 if format.bits <= 8 else 128
    everything = []
    for start in range(0, len(places), length):
        run = places[start : start + length]
        printed = words(af.asarray([values[place] for place in run], dtype=format))
        numbers = [float(each) for each in printed]
        is_scientific = "e" in printed[0]
        assert numbers == [
            expected_number(format, values[place], edges[place], edges[place + 1], is_scientific)
            for place in run
        ]
        everything += numbers
    assert_reads_back([values[place] for place in places], everything, format)


def test_float16_has_the_digits_of_numpy():
    values = np.arange(0, 0x7C00, 7, dtype=np.uint16).view(np.float16)
    expected = [float(np.format_float_scientific(each)) for each in values]
    assert [float(each) for each in words(af.asarray(values))] == expected


@pytest.mark.parametrize("format", [format for format in REALS if format.bits > 16], ids=str)
def test_wide_formats_read_back_and_would_not_with_a_digit_less(format):
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=100) * 10.0 ** generator.integers(-6, 6, 100)
    ends = [format.max, format.min, format.min_positive, 7.0385307e-26, 7.0385313e-26]
    values = af.asarray([*numbers, *ends], dtype=format).tolist()
    printed = [float(each) for each in words(af.asarray(values, dtype=format))]
    assert_reads_back(values, printed, format)
    counts = [len(Decimal(repr(each)).normalize().as_tuple().digits) for each in printed[:100]]
    shorter = {each: float(f"{each:.{n - 2}e}") for each, n in zip(values, counts, strict=False) if n > 1}
    assert (oracle.rounded(format, list(shorter.values())) != list(shorter)).all()


def test_what_a_user_sees():
    x = af.asarray(0.1, dtype="bf16")
    assert repr(x) == str(x) == f"{x}" == "Tensor(0.1, dtype=bfloat16)"
    assert (x.item(), x.tolist(), f"{x:.6f}") == (0.10009765625, 0.10009765625, "0.100098")
    assert text([-0.0, math.nan, math.inf, -math.inf, 0, 0.3], "bf16") == "-0. nan inf -inf 0. 0.3"
    assert text([1 / 3], "posit32") == "0.333333334"
    assert text([0.1 + 0.2], "float64") == "0.30000000000000004"


def test_no_digit_before_the_point_is_dropped():
    assert text([448, 104, 13], "e4m3") == "448. 104. 13."
    assert text([65504], "float16") == "65504."
    assert text([1e20], "bf16") == "1.e+20"


def test_an_end_does_not_print_as_a_number_that_only_saturates_to_it():
    assert text([448, 0.01], "e4m3") == "4.5e+02 1.0e-02"
    assert text([100], af.FixedFormat(8, 4)) == "7.94"
    assert text([1e-30, 1e30], "posit8") == "6.e-08 2.e+07"
    assert text([1e-30], af.PositFormat(28, es=0)) == "2.e-08"  # 1e-08 is nearer, and would round to 2^-27


@pytest.mark.parametrize("format", [format for format in FORMATS if format.kind == "c"], ids=str)
def test_complex_parts_print_as_real_numbers_do(format):
    x = af.asarray([0.1 - 3.3j, -0.7 + 1.3j, 1e3 + 1e-5j], dtype=format)
    for shown in (x, x[:2]):
        listed = repr(shown).partition("[")[2].partition("]")[0]
        printed = [complex("".join(each.split())) for each in listed.split(",")]
        assert [each.real for each in printed] == [float(each) for each in words(shown.real)]
        assert [each.imag for each in printed] == [float(each) for each in words(shown.imag)]
        assert_reads_back(shown.tolist(), printed, format)


def test_complex_specials():
    x = af.asarray([complex(-0.0, math.inf), complex(math.nan, -0.1)], dtype="complex32")
    assert repr(x) == "Tensor([-0.+infj, nan-0.1j], dtype=complex32)"


@pytest.mark.parametrize("format", BLOCKS, ids=str)
def test_a_block_tensor_prints_values_that_read_back_in_float32(format):
    x = af.asarray(np.random.default_rng(0).normal(size=(2, 256)), dtype=format)
    printed = np.reshape([float(each) for each in words(x)], x.shape)
    values = np.array(x.tolist())
    np.testing.assert_array_equal(
        np.where(values.astype("f4") == values, printed.astype("f4"), printed), values
    )


@pytest.mark.parametrize("format", [af.mxfp4, af.mxfp8, af.mxint8], ids=str)
def test_printed_blocks_find_their_scales_again(format):
    x = af.asarray(np.ldexp(np.linspace(0.1, 1, 32), np.arange(-40, 40)[:, None]), dtype=format)
    printed = np.reshape([float(each) for each in words(x)], x.shape)
    assert_reads_back(x.tolist(), printed.tolist(), format)


@pytest.mark.parametrize(
    ("options", "values", "expected"),
    [
        ({"precision": 1}, [0.15, 0.1, 3.14], "0.2 0.1 3.1"),  # 0.15 is 0.1504, and is rounded once
        ({"precision": 12}, [0.1], "0.1"),
        ({"floatmode": "fixed", "precision": 6}, [0.1], "0.100098"),
        ({"floatmode": "maxprec_equal"}, [0.1, 3.14], "0.10 3.14"),
        ({"floatmode": "unique", "precision": 1}, [3.14], "3.14"),
        ({"suppress": True}, [1e-5, 1004], "0.00001 1004."),
        ({"sign": "+", "nanstr": "?"}, [0.1, math.nan], "+0.1 +?"),
        ({"formatter": {"float": lambda value: float(value).hex()[:6]}}, [0.1], "0x1.9a"),
    ],
)
def test_print_options(options, values, expected):
    with np.printoptions(**options):
        assert text(values, "bf16") == expected


def test_only_what_is_shown_counts(device):
    x = af.asarray([0.1, 0.2, 0.3, 1e30, 0.5, 0.6, 0.7, 0.8], dtype="bf16", device=device)
    huge = af.broadcast_to(x, (1 << 27, 8))
    with np.printoptions(linewidth=200):
        assert repr(huge).startswith("Tensor([[0.1, 0.2, 0.3, ..., 0.6, 0.7, 0.8],\n")


def test_a_precision_scope_and_gradients_change_no_digit():
    x = af.asarray([0.1, 3.14], dtype="bf16", requires_grad=True)
    with af.precision("e2m1"):
        assert repr(x) == "Tensor([0.1 , 3.14], dtype=bfloat16, requires_grad=True)"
