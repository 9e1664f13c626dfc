"""Assignment, in-place operators and `out=`."""

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.tensors import (
    COMPLEX,
    PACKED,
    TILES,
    assert_values,
    block_values,
    exact_values,
    random_view,
    read,
    sample,
)

FORMATS = [af.bfloat16, *PACKED, *COMPLEX]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_assignment_through_random_views_leaves_the_rest(format, device):
    generator = np.random.default_rng(FORMATS.index(format))
    x, values = sample(format, (3, 6, 45), generator, device)
    for _ in range(6):
        target, mirror, steps = random_view(x, values, generator, writable=True)
        target[...], mirror[...] = sample(target.dtype, target.shape, generator, device)
        assert_values(x, values, steps)


@pytest.mark.parametrize("format", PACKED, ids=str)
def test_packed_runs_at_every_offset(format, device):
    generator = np.random.default_rng(0)
    x, values = sample(format, (100,), generator, device)
    for start in range(9):
        for length in (0, 1, 2, 7, 8, 9, 31, 32, 33, 70):
            x[start : start + length] = values[start : start + length] = float(
                exact_values(format, (), generator)
            )
            assert_values(x, values, (start, length))


@pytest.mark.parametrize("format", [PACKED[1], PACKED[3]], ids=str)
def test_threads_share_bytes_without_losing_writes(format, device):
    x, values = sample(format, (601, 499), np.random.default_rng(0), device)
    for view in (lambda a: a[1:, 1:], lambda a: a[::-1, ::2].T, lambda a: a.reshape(-1)[3:]):
        af.negative(view(x), out=view(x))
        np.negative(view(values), out=view(values))
        assert_values(x, values)


def test_in_place_operators_round_to_the_target(device):
    format = af.float6_e2m3fn
    x, values = sample(format, (5, 21), np.random.default_rng(0), device)
    x[1:, 1::2] += 0.3125
    x[0] *= af.asarray([1.75], device=device)
    values[1:, 1::2] += 0.3125
    values[0] *= 1.75
    assert x.dtype is format
    assert_values(x, oracle.rounded(format, values))


OVERLAPS = [
    (lambda a: a[1:], lambda a: a[:-1]),
    (lambda a: a[:, :-1], lambda a: a[:, 1:]),
    (lambda a: a, lambda a: a[::-1, ::-1]),
    (lambda a: a, lambda a: a.T),
    (lambda a: a, lambda a: a[0]),
    (lambda a: a, lambda a: a[3, 4]),
    (lambda a: a, lambda a: a),
]


@pytest.mark.parametrize("format", [af.float32, af.float4_e2m1fn], ids=str)
def test_overlapping_inputs_are_read_first(format, device):
    for target, source in OVERLAPS:
        x, values = sample(format, (70, 70), np.random.default_rng(0), device)
        target(x)[...] = source(x)
        target(values)[...] = source(values).copy()
        assert_values(x, values)
        x, values = sample(format, (70, 70), np.random.default_rng(1), device)
        af.maximum(target(x), source(x), out=target(x))
        target(values)[...] = np.maximum(target(values), source(values))
        assert_values(x, values)


def test_two_tensors_on_one_array_overlap_too():
    for target, source in OVERLAPS:
        array = np.arange(4900, dtype=np.float32).reshape(70, 70)
        expected = target(array) + source(array)
        x = af.asarray(target(array))
        x += np.asarray(source(array)) if np.ndim(source(array)) else array[3:4, 4]
        np.testing.assert_array_equal(target(array), expected)


def test_overlap_between_formats_parts_and_reductions():
    x = af.arange(200, dtype="int16")
    x[:] = x.view("int8")[:200]
    assert_values(x, np.arange(200, dtype=np.int16).view(np.int8)[:200])
    z, values = sample(af.complex64, (50,), np.random.default_rng(0))
    z.imag = z.real[::-1]
    z.real += 1
    assert_values(z, values.real + 1 + 1j * values.real[::-1])
    x, values = sample(af.float32, (70, 70), np.random.default_rng(0))
    af.sum(x, axis=0, out=x[:, 0])
    values[:, 0] = values.sum(axis=0)
    assert_values(x, values)


def test_what_can_be_assigned():
    x, expected = af.zeros((2, 3), "int8"), np.zeros((2, 3), np.int8)
    for value in (2.9, True, np.float16(3), [1, 2, 3], ((4,), (5,)), range(3), np.ones((1, 1, 3))):
        x[...] = expected[...] = value
        assert_values(x, expected)
    x.fill(-1)
    assert x.tolist() == [[-1] * 3] * 2


@pytest.mark.parametrize(
    ("format", "index"),
    [
        (af.mxfp4, np.s_[1]),
        (af.mxfp4, np.s_[::-2, 32:64]),
        (af.mxfp6, np.s_[:, 64:]),
        (TILES, np.s_[4:, 8:24]),
        (af.nvfp4, np.s_[...]),
    ],
    ids=str,
)
def test_whole_blocks_can_be_written(format, index, device):
    generator = np.random.default_rng(0)
    x, values = sample(format, (7, 75), generator, device)
    new = af.asarray(generator.normal(size=values[index].shape).astype(np.float32), device=device)
    x[index] = new
    values[index] = block_values(new.astype(format))
    assert_values(x, values)
    x[index] *= 4
    values[index] *= 4
    np.testing.assert_allclose(block_values(x), values, rtol=2.0**-22 if format.tensor_scale else 0)


def test_overlapping_blocks_move_with_their_scales():
    x, values = sample(af.mxfp4, (4, 96), np.random.default_rng(0))
    x[:, 32:] = x[:, :64]
    values[:, 32:] = values[:, :64]
    assert_values(x, values)


@pytest.mark.parametrize(
    ("format", "view"),
    [
        (af.mxfp4, lambda x: x[0, 0, ...]),
        (af.mxfp4, lambda x: x[:, :31]),
        (af.mxfp4, lambda x: x[:, 16:48]),
        (af.mxfp4, lambda x: x[:, ::2]),
        (af.mxfp4, lambda x: x[:, :16][:, :]),
        (af.mxfp4, lambda x: x.T[0]),
        (af.mxfp4, lambda x: x.reshape(-1, 16)[0]),
        (af.mxfp4, lambda x: x.reshape(-1, 16)[:, :8]),
        (TILES, lambda x: x[0]),
        (af.nvfp4, lambda x: x[0]),
    ],
)
def test_parts_of_blocks_cannot_be_written(format, view):
    x, values = sample(format, (8, 64), np.random.default_rng(0))
    for write in (lambda target: target.fill(1), lambda target: af.add(target, 1, out=target)):
        with pytest.raises(af.ArgumentError, match="part of a block"):
            write(view(x))
    assert_values(x, values)


def test_refused_writes_change_nothing():
    array = np.ones(3, np.float32)
    array.flags.writeable = False
    x, whole = af.ones(3), af.ones(3, "int8")
    for call, error, message in [
        (lambda: af.asarray(array).fill(2), ValueError, "read-only"),
        (lambda: af.exp(x, out=af.asarray(array)[::-1]), ValueError, "^exp: .*read-only"),
        (lambda: af.broadcast_to(x, (2, 3)).fill(2), ValueError, "broadcast"),
        (lambda: x.fill(af.ones(2)), ValueError, "^assignment: .*shape"),
        (lambda: x.fill(1j), TypeError, "imaginary"),
        (lambda: x.fill("2"), TypeError, "^assignment: "),
        (lambda: x.__iadd__(af.ones((2, 3))), ValueError, "^add: .*shape"),
        (lambda: af.exp(x, out=np.ones(3)), TypeError, "out must be a tensor"),
        (lambda: whole.__iadd__(0.5), TypeError, "astype"),
        (lambda: whole.fill(300), OverflowError, "does not fit"),
        (lambda: setattr(x, "imag", 2), TypeError, "imaginary"),
    ]:
        with pytest.raises(error, match=message) as caught:
            call()
        assert isinstance(caught.value, af.Error)
    assert x.tolist() == whole.tolist() == array.tolist() == [1, 1, 1]


def test_whole_blocks_can_be_written_backwards_and_after_a_short_first_one(device):
    values = np.random.default_rng(0).normal(size=(2, 100)).astype(np.float32) * np.arange(
        100, dtype=np.float32
    )
    expected = read(af.asarray(values, af.mxfp4))
    x = af.zeros((2, 100), af.mxfp4, device=device)
    x[:, :31:-1] = values[:, :31:-1]
    x[:, 31::-1] = values[:, 31::-1]
    assert_values(x, expected)

    cut = x[:, 3:].copy()
    cut[:, 29:] = cut[:, :29] = 0
    cut += af.asarray(values[:, 3:], device=device)
    values[:, :3] = 0
    assert_values(cut, read(af.asarray(values, af.mxfp4))[:, 3:])
    with pytest.raises(af.ArgumentError, match="part of a block"):
        cut[:, :32] = 1


def test_an_empty_tensor_is_added_to_itself_with_gradients():
    x = af.ones(0, requires_grad=True)
    y = x + 1
    y += y[:]
    y.sum().backward()
    assert x.grad.shape == (0,)


def test_what_is_no_number_is_in_no_tensor():
    x = af.arange(3)
    assert [each in x for each in (None, "2", 2, 3)] == [False, False, True, False]
