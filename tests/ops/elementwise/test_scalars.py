"""Python numbers beside tensors, and the corners of integer arithmetic."""

import operator

import numpy as np
import pytest

import anyfloat as af
from tests.support import exact, oracle
from tests.support.devices import assert_loosely_computed, capabilities
from tests.support.grid import FLOATS, FORMATS, INTEGERS, sampled
from tests.support.values import anywhere, arithmetic_type, assert_equal, edges, values_of

ARITHMETIC = ["add", "sub", "mul", "truediv"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sample(format, device, *more):
    numbers = [edges(format), anywhere(format, np.random.default_rng(0), 60), *more]
    return af.asarray(np.concatenate(numbers), format, device=device)


@pytest.mark.parametrize(("name", "format"), sampled(ARITHMETIC, FLOATS, 1))
def test_a_scalar_enters_in_the_arithmetic_type(name, format, device):
    function, x, wide = getattr(operator, name), sample(format, device), arithmetic_type(format)
    values = values_of(x).astype(wide)
    cases = [((x, number), (values, wide(number))) for number in (0.1, 131072.0, 1e-9, 1e300, -3, True)]
    for operands, entered in (*cases, ((0.3, x), (wide(0.3), values))):
        assert function(*operands).dtype is format
        if capabilities(device).exact_arithmetic:
            assert_equal(function(*operands), oracle.rounded(format, function(*entered)))
        else:
            assert_loosely_computed(function(*operands), function, entered, wide)


@pytest.mark.parametrize(("name", "format"), sampled(COMPARISONS, FLOATS, 1))
def test_a_comparison_rounds_a_scalar_only_to_16_bits_or_more(name, format, device):
    function, x = getattr(operator, name), sample(format, device, [0.1, 2049.0])
    for number in (0.1, 2049, 70000.0, -1e39, 1e300, 2**70, float("inf"), float("nan")):
        entered = number
        if format.bits >= 16 and format.min <= number <= format.max:
            entered = oracle.rounded(format, number)
        elif abs(number) <= float(np.finfo(np.float32).max):
            entered = arithmetic_type(format)(number)
        assert_equal(function(x, number), function(values_of(x), float(entered)))


@pytest.mark.parametrize(("name", "format"), sampled(COMPARISONS, [af.bool, *INTEGERS], 1))
def test_integers_are_compared_with_any_number_by_value(name, format, device):
    function, x = getattr(operator, name), sample(format, device)
    for number in (
        1,
        -1,
        300,
        2**63 - 1,
        2**64,
        -(10**400),
        2.0**63,
        0.5,
        1.0,
        1 + 1e-12,
        1 - 1e-12,
        -1e-60,
        1e300,
    ):
        assert function(x, number).tolist() == [function(each, number) for each in x.tolist()], number


def test_two_python_numbers_are_compared_by_value():
    assert af.less(2**53, 2**53 + 1).item() and af.less(0.1, 0.1 + 1e-12).item()
    assert af.equal(10**30, 10**30).item() and not af.greater(-(10**30), 1).item()


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_the_format_of_a_tensor_with_a_scalar(format):
    plain = af.float32 if isinstance(format, af.BlockFormat) else format
    assert af.result_type(format, True) is plain
    assert af.result_type(format, 1) is (af.int64 if format is af.bool else plain)
    assert af.result_type(format, 1.0) is (plain if format.kind in "fc" else af.float32)
    assert af.result_type(format, 1j).kind == "c"


@pytest.mark.parametrize(
    ("real", "expected"), [("f16", af.complex32), ("f64", af.complex128), ("int8", af.complex64)]
)
def test_a_complex_scalar_makes_a_float_tensor_complex(real, expected, device):
    result = af.asarray([2], real, device=device) * (1 + 0.5j)
    assert result.dtype is expected and result.tolist() == [2 + 1j]


def test_numpy_scalars_count_as_python_numbers(device):
    x = af.asarray([3.0], af.bfloat16, device=device)
    for result in (x * np.float64(2), np.float32(2) * x, x * np.int64(2)):
        assert result.dtype is af.bfloat16 and result.tolist() == [6]
    assert af.result_type(x, np.float64(2)) is af.bfloat16


@pytest.mark.parametrize("format", INTEGERS, ids=str)
def test_a_python_integer_must_fit_and_the_result_wraps(format, device):
    x, info = sample(format, device), af.iinfo(format)
    assert (x + info.max).tolist() == [exact.wrapped(format, each + info.max) for each in x.tolist()]
    for number in (info.max + 1, info.min - 1, 10**5000):
        with pytest.raises(af.RangeError, match=rf"^add: .*does not fit {format}"):
            x + number


@pytest.mark.parametrize("format", [af.int4, af.uint8, af.int32, af.uint64], ids=str)
def test_counts_and_exponents_need_not_fit(format, device):
    x = sample(format, device)
    for count in (1, 31, 32, 40, 64, 300, 2**70):
        shifts = [(each << min(count, 99), each >> count) for each in x.tolist()]
        assert (x << count).tolist() == [exact.wrapped(format, left) for left, _ in shifts]
        assert (x >> count).tolist() == [right for _, right in shifts]
    assert (x**301).tolist() == [exact.wrapped(format, each**301) for each in x.tolist()]
    assert (x // 0).tolist() == (x % 0).tolist() == [0] * x.size


def test_float_functions_of_integers_give_float32(device):
    x = af.asarray([4, 16], device=device)
    for result, expected in ((x / 8, [0.5, 2]), (x**0.5, [2, 4]), (x + 0.5, [4.5, 16.5]), (x.mean(), 10)):
        assert result.dtype is af.float32 and result.tolist() == expected


def test_where_takes_scalars_on_either_side(device):
    mask = af.asarray([True, False], device=device)
    for first, second, format in ((1, 2, af.int64), (1.5, 2, af.float32), (True, False, af.bool)):
        result = af.where(mask, first, second)
        assert result.dtype is format and result.tolist() == [first, second]
    assert af.where(mask, af.ones(2, "e4m3", device=device), -af.inf).tolist() == [1, -448]


@pytest.mark.needs_float64
def test_the_square_by_a_power_is_a_product(device):
    x = sample(af.FloatFormat(8, 40), device, 1.5 + np.arange(-9, 9) * 2.0**-40)
    assert_equal(x**2, values_of(x * x))
