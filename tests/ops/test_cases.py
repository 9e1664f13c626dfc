"""Small inputs on which tensor libraries are known to go wrong."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.devices import capabilities
from tests.support.grid import BLOCKS
from tests.support.values import assert_equal


@pytest.mark.parametrize(("format", "count"), [("bf16", 600), ("e4m3", 64)])
def test_a_narrow_total_does_not_stall(format, count, device):
    assert af.ones(count, format, device=device).sum().item() == count


def test_the_gradient_of_a_bfloat16_row_that_is_used_600_times(device):
    row = af.ones(2, af.bfloat16, device=device, requires_grad=True)
    af.broadcast_to(row, (600, 2)).sum().backward()
    assert row.grad.tolist() == [600, 600]


def test_nothing_overflows_on_the_way(device):
    assert af.asarray([40000, 40000], af.float16, device=device).mean().item() == 40000
    assert (af.asarray([2.0**-10], af.float16, device=device) * 131072.0).tolist() == [128]
    assert af.tanh(af.asarray([100.0, -100.0], device=device)).tolist() == [1, -1]
    assert abs(af.asarray((3 + 4j) * 2.0**70, device=device)).item() == 5 * 2.0**70


@pytest.mark.parametrize("size", [1e-30, 3e38])
def test_a_complex_number_over_itself(size, device):
    z = af.asarray([size * (1 + 1j)], af.complex64, device=device)
    assert (z / z).tolist() == [1]


@pytest.mark.parametrize(
    ("source", "numbers", "target", "options", "expected"),
    [
        ("f64", [2 + 2**-7 + 2**-30], "bf16", {}, [2.015625]),
        ("int64", [2**24 + 2**16 + 1], "bf16", {}, [2**24 + 2**17]),
        ("f32", [2 + 2**-10, 5 * 2**-26], af.FloatFormat(5, 10), {}, [2, 2**-24]),
        ("f32", [600], "e4m3", {}, [448]),
        ("f32", [600], "e4m3", {"saturate": False}, [np.nan]),
        ("f64", [2**-130], "e8m0", {}, [2**-127]),
    ],
)
def test_casts_round_once(source, numbers, target, options, expected, device):
    assert_equal(af.asarray(numbers, source, device=device).astype(target, **options), expected)


def test_each_eager_op_rounds(device):
    x, y = (af.asarray(each, af.bfloat16, device=device) for each in (256, 0.5))
    assert ((x + y) - x).item() == 0


def test_the_ends_of_e8m0(device):
    codes = af.asarray([0, 255], af.uint8, device=device)
    assert_equal(codes.view("e8m0").astype(af.float32), [2**-127, np.nan])


@pytest.mark.parametrize("format", BLOCKS, ids=str)
def test_zeros_survive_a_block_format(format, device):
    zero = -0.0 if format in (af.q4_0, af.q5_0) else 0.0  # its scale is 0 / -8, as in llama.cpp
    assert_equal(af.zeros(32, device=device).astype(format).astype(af.float32), np.full(32, zero))


def test_reductions_in_formats_without_infinity_or_zero(device):
    assert af.asarray([-2, -1], "e4m3", device=device).max().item() == -1
    x = af.asarray([1, 1, 2], "e8m0", device=device)
    assert (x.sum().item(), x.max().item()) == (4, 2)


def test_a_product_over_nothing_overwrites_out(device):
    out = af.full((1, 2), af.nan, device=device)
    af.matmul(af.zeros((1, 0), device=device), af.zeros((0, 2), device=device), out=out)
    assert out.tolist() == [[0, 0]]


def test_an_int8_product_in_int32(device):
    left, right = (af.asarray(each, af.int8, device=device) for each in ([[100, 100]], [[2], [2]]))
    assert af.matmul(left, right, dtype=af.int32).tolist() == [[400]]


def test_a_product_does_not_conjugate(device):
    z = af.asarray([1 + 2j], device=device)
    assert (z @ z.conj()).item() == 5


def test_bfloat16_normal_samples_have_tails(device):
    samples = af.random.default_rng(0).normal(size=100_000, dtype=af.bfloat16, device=device)
    assert samples.min().item() < -3.5 and samples.max().item() > 3.5


def test_a_position_beyond_32_bits(device):
    # NumPy's zeros are pages that take no memory until they are written.
    values = np.zeros(2**31 + 8, np.uint8)
    values[-1] = 1
    if values.nbytes <= (capabilities(device).largest_buffer or values.nbytes):
        assert af.argmax(af.asarray(values, device=device)).item() == 2147483655
    else:
        with pytest.raises(af.AllocationError, match=capabilities(device).buffer_limit):
            af.asarray(values, device=device)


def test_an_integer_total_does_not_truncate_floats():
    x = af.full(4, 1.5)
    with pytest.raises(af.OperandError, match="accumulate=int32 cannot add floats"):
        af.matmul(x, x, accumulate=af.int32)
    assert af.matmul(x, x, compute=af.int8, accumulate=af.int32).item() == 4


@pytest.mark.parametrize("name", ["i4", "i8", "u4", "U8"])
def test_a_name_that_numpy_reads_otherwise_is_refused(name):
    with pytest.raises(af.FormatError, match="bytes in NumPy"):
        af.dtype(name)


@pytest.mark.parametrize(
    "function",
    [af.random.normal, lambda x: af.random.uniform(0, x), lambda x: af.linspace(0, x, 3), af.arange],
)
def test_a_parameter_does_not_silently_get_no_gradient(function):
    with pytest.raises(af.GradientError, match="no gradient flows"):
        function(af.asarray(1.0, requires_grad=True))
