"""Work that goes past what one dispatch, one shader or one loop may have."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.devices import can_hold, capabilities


def test_more_groups_than_one_axis_has(gpu):
    values = np.random.default_rng(0).integers(-128, 128, 68_000_001, np.int8)
    x = af.asarray(values, device=gpu)[::-1]
    assert af.explain(af.negative, x)[0].groups > 65535
    assert np.array_equal((-x).numpy(), -values[::-1])


@pytest.mark.parametrize(("inputs", "outputs"), [(70, 1), (3, 60), (30, 30)])
def test_more_operands_than_bindings(inputs, outputs, gpu):
    arrays = np.random.default_rng(1).integers(-9, 9, (inputs, 300)).astype(np.float32)
    xs = [af.asarray(each, ("bf16", "f32", "int8")[n % 3], device=gpu)[1:] for n, each in enumerate(arrays)]
    function = af.fuse(lambda *xs: tuple(sum(xs) * n for n in range(1, outputs + 1)), dtype=af.float32)
    expected = arrays[:, 1:].sum(0) * np.arange(1, outputs + 1)[:, None]
    assert [each.tolist() for each in function(*xs)] == expected.tolist()
    rows = af.zeros((outputs, 299), device=gpu)
    function(*xs, out=tuple(rows))
    assert rows.tolist() == expected.tolist()


@pytest.mark.parametrize("format", ["float32", "e2m3"])
def test_one_buffer_read_and_written(format, gpu):
    values = np.arange(4099) % 4 / 2
    x = af.asarray(values, format, device=gpu)
    x += x
    x[:2001] += x[2098:]
    values += values
    values[:2001] += values[2098:]
    assert x.tolist() == values.tolist()


def test_sums_longer_than_a_loop_may_be(gpu):
    x = af.ones((17, 300_000), "bf16", device=gpu)
    assert af.sum(x, dtype=af.float32).item() == 17 * 300_000
    assert af.matmul(x[0], x.T, dtype=af.float32).tolist() == [300_000] * 17
    assert af.matmul(x, x.T, dtype=af.float32).tolist() == [[300_000] * 17] * 17
    x[:, :-3] = 0
    assert af.sum(x, axis=1, accumulate="bf16").tolist() == [3] * 17


def test_offsets_that_need_64_bit_indices(gpu):
    """A view of one bit an element reaches them in little memory."""
    x = af.zeros((1 << 26) + 64, af.uint8, device=gpu)
    x[-1] = 0b1010_0000
    far = x.view("uint1")[-8:]
    assert far.astype(af.int32).tolist() == [0, 0, 0, 0, 0, 1, 0, 1]
    far[1::2] = 1 - far[1::2]
    assert x[-1].item() == 0b0000_1010


def test_a_tensor_over_the_largest_buffer_names_the_limit(gpu):
    record = capabilities(gpu)
    with pytest.raises(MemoryError, match=record.buffer_limit or "cannot allocate"):
        af.zeros((record.largest_buffer or 1 << 50) + 1, af.uint8, device=gpu)
    largest = af.empty(min(record.largest_buffer or 1 << 28, 1 << 28), af.uint8, device=gpu)
    largest[-2:] = 7
    assert largest[-2:].tolist() == [7, 7]


@pytest.mark.parametrize("name", ["float64", "complex128", "e8m14"])
def test_float64_works_or_is_refused(name, gpu):
    calls = (
        lambda: af.ones(2, name, device=gpu),
        lambda: af.ones(2, name).to_device(gpu),
        lambda: af.ones(2, device=gpu).astype(name),
        lambda: af.ones(2).astype(name, device=gpu),
        lambda: af.matmul(af.eye(2, device=gpu), af.ones(2, device=gpu), dtype=name),
    )
    for call in calls:
        if can_hold(gpu, af.dtype(name)):
            assert call().tolist() == [1, 1]
        else:
            with pytest.raises(af.DeviceError, match=r"has no float64.*astype"):
                call()
    assert af.ones(2, device=gpu).astype(name, device="cpu").tolist() == [1, 1]
