"""Reading and writing through tensors of indices and masks, against NumPy."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives
from tests.support.devices import assert_same_bits
from tests.support.grid import FORMATS, sampled
from tests.support.tensors import COMPLEX, PACKED, assert_values, exact_values, read, sample

_MASK = np.random.default_rng(0).random((5, 6, 37)) < 0.4
_ROWS, _COLUMNS = np.array([[4, -5, 2], [2, 2, 0]]), np.array([36, 0, -1])
#: For a tensor of shape (5, 6, 37).
KEYS = {
    "rows": (_ROWS,),
    "list": ([3, 3, -1],),
    "middle": (slice(None, None, -2), _ROWS),
    "last": (..., _COLUMNS),
    "neighbours": (slice(1, None), _ROWS, _COLUMNS),
    "apart": (_ROWS, slice(None), _COLUMNS),
    "apart by an integer": (1, slice(2, 5), _COLUMNS),
    "apart by nothing": (slice(None), _ROWS[0], ..., _COLUMNS),
    "apart by a new axis": (slice(None), _ROWS[0], None, _COLUMNS),
    "with an integer": (None, slice(None), -2, _COLUMNS),
    "all": (_ROWS, _ROWS[::-1], _COLUMNS),
    "mask": (_MASK,),
    "mask of rows": (_MASK[:, :, 0], slice(3, None)),
    "mask of columns": (None, ..., _MASK[0, 0]),
    "mask and indices": (np.arange(5) % 2 == 0, slice(None), _COLUMNS),
    "true": (slice(2), True),
    "false": (False, 1),
    "empty": ([], 2),
    "empty mask": (np.zeros((5, 6), bool),),
}
PLAIN = [af.float32, af.bfloat16, af.float8_e4m3fn, af.int64, af.complex128, *PACKED, *COMPLEX]


def placed(key, device):
    return tuple(af.asarray(each, device=device) if isinstance(each, np.ndarray) else each for each in key)


@pytest.mark.parametrize(("name", "format"), sampled(KEYS, [each for each in FORMATS if each.kind != "b"], 1))
def test_reading(name, format, device):
    x, _ = sample(format, (5, 6, 37), np.random.default_rng(1), device)
    values = read(x.astype(af.result_type(x, x)))
    result = x[placed(KEYS[name], device)]
    assert result.dtype is af.result_type(x, x)
    assert_values(result, values[KEYS[name]])


@pytest.mark.parametrize(("name", "format"), sampled(KEYS, PLAIN, 2))
def test_writing_changes_nothing_else_and_the_last_write_counts(name, format, device):
    generator, key = np.random.default_rng(2), KEYS[name]
    base, values = sample(format, (5, 7, 39), generator, device)
    x, view = base[:, 1:, 1:-1], values[:, 1:, 1:-1]
    for shape in (view[key].shape, view[key].shape[-1:], ()):
        new, new_values = sample(format, shape, generator, device)
        x[placed(key, device)] = new
        # NumPy does not promise an order, so each write is made by itself.
        places = np.arange(view.size).reshape(view.shape)[key]
        for place, value in zip(places.flat, np.broadcast_to(new_values, places.shape).flat, strict=True):
            view.flat[place] = value
        assert_values(base, values)


@pytest.mark.parametrize(("name", "format"), sampled(KEYS, [af.float32, af.int8, af.complex64, af.int64], 1))
def test_adding(name, format, device):
    generator, key = np.random.default_rng(3), KEYS[name]
    values = np.round(exact_values(format, (5, 6, 37), generator) / 8)
    new = np.round(exact_values(format, values[key].shape, generator) / 8)
    x, added = (af.asarray(each, format, device=device, copy=True) for each in (values, new))
    af.add.at(x, placed(key, device), added)
    np.add.at(values, key, new)
    assert_values(x, values)


@pytest.mark.parametrize("format", ["uint8", "int4", "uint4", "int16", "uint32", "uint64"])
def test_any_integer_format_indexes(format, device):
    x = af.arange(300, device=device)
    assert x[af.asarray([7, 0, 3], format, device=device)].tolist() == [7, 0, 3]
    assert af.take(x, af.asarray(-2, af.int4, device=device)).tolist() == 298


def test_long_gathers_and_scatters_of_packed_values(device):
    generator = np.random.default_rng(4)
    x, values = sample(af.float6_e2m3fn, (200_003,), generator, device)
    order = generator.permutation(len(values))
    assert_values(x[order], values[order])
    x[order] = x
    values[order] = values.copy()
    assert_values(x, values)


def test_bits_are_kept(device):
    x = af.asarray(np.array([0x7FC1, 0xFFFF, 1, 0x8000], np.uint16), device=device).view("bf16")
    assert_same_bits(x[[3, 2, 1, 0]], x[::-1])
    y = x.copy()
    y[af.zeros(4, af.bool, device=device)] = 1
    assert_same_bits(y, x)


def test_totals_are_wide_and_do_not_stall(device):
    table = af.zeros((3, 4), "bf16", device=device, requires_grad=True)
    table[af.ones(600, af.int32, device=device)].sum().backward()
    assert table.grad.tolist() == [[0] * 4, [600] * 4, [0] * 4]
    count, step = 300_000, float(np.float32(0.1))
    total = af.scatter_add(af.zeros(2, device=device), af.zeros(count, af.int8, device=device), step)
    np.testing.assert_allclose(total.numpy(), [count * step, 0], rtol=2.0**-18)
    small = af.full(2, 256, "bf16", device=device)
    af.add.at(small, [0] * 8, 0.25)
    assert small.tolist() == [258, 256]


@pytest.mark.parametrize(("axis", "format"), sampled([0, 1, -1], [af.float32, af.int4, af.mxfp4], 1))
def test_along_an_axis(axis, format, device):
    generator = np.random.default_rng(5)
    x, values = sample(format, (4, 5, 40), generator, device)
    shape = [3 if number == axis % 3 else size for number, size in enumerate(x.shape)]
    indices = generator.random(x.shape).argsort(axis).take(range(3), axis) - x.shape[axis] // 2
    there = af.asarray(indices, device=device)
    assert_values(af.take_along_axis(x, there, axis=axis), np.take_along_axis(values, indices, axis))
    assert_values(af.take(x, there[0], axis=axis), np.take(values, indices[0], axis))
    assert_values(x.take(there), values.take(indices))
    counts = generator.integers(0, 4, x.shape[axis])
    for repeats in (counts, 2, [0]):
        assert_values(af.repeat(x, repeats, axis=axis), np.repeat(values, repeats, axis))
    y, new = x.astype(af.float32), generator.integers(0, 7, shape).astype(np.float32)
    added, expected = af.scatter_add(y, there, af.asarray(new, device=device), axis), values.copy()
    np.put_along_axis(expected, indices, np.take_along_axis(values, indices, axis) + new, axis)
    assert_values(added, expected)
    af.put_along_axis(y, there, values=new, axis=axis)
    np.put_along_axis(values, indices, new, axis)
    assert_values(y, values)


@pytest.mark.parametrize("format", [af.mxfp4, af.BlockFormat("int8", None, "f32")], ids=str)
def test_whole_blocks_are_written(format, device):
    generator = np.random.default_rng(6)
    x, new = (af.asarray(generator.normal(size=(4, 70)), af.float32, device=device) for _ in range(2))
    x, rounded = x.astype(format), read(new.astype(format))
    values = read(x)
    x[[3, 0, 3]] = new[:3]
    values[[0, 3]] = rounded[1:3]
    assert_values(x, values)
    af.add.at(x, [1], -x[1])
    values[1] = 0
    assert_values(x, values)
    for key in ((slice(None), [1]), x > 0):
        with pytest.raises(ValueError, match="part of a block"):
            x[key] = 1


@pytest.mark.parametrize("index", [5, -6, 2**40, 2**32 + 1])
def test_an_index_out_of_range_raises_and_touches_nothing_else(index, device):
    base = af.arange(15, dtype=af.float32, device=device)
    x, indices = base[5:10], af.asarray([index], device=device)
    for call in (lambda: x[indices], lambda: x.__setitem__(indices, -1), lambda: af.add.at(x, indices, 1)):
        with pytest.raises(IndexError, match="out of range for axis 0, of size 5"):
            call()
            af.synchronize(device)
    with pytest.raises(IndexError, match="take"):
        af.take(x, indices).tolist()
    assert base.tolist() == list(range(15))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x[[0.5]], IndexError, "must be integers"),
        (lambda x: x[[[0], [0, 1]]], IndexError, "cannot use this list"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
        (lambda x: x[[True]], IndexError, "mask of shape"),
        (lambda x: x[x > 0, 0], IndexError, "got 3 indices"),
        (lambda x: x[:0][[0]], IndexError, "size 0"),
        (lambda x: x.__setitem__([0, 1], af.ones(2)), ValueError, "broadcast"),
        (lambda x: af.take(x, x > 0), IndexError, "must be integers"),
        (lambda x: af.take_along_axis(x, [0]), ValueError, "as many axes"),
        (lambda x: af.add.at(x.astype(af.int8), [0], 0.5), TypeError, "cannot add float32"),
        (lambda x: af.add.at(x.numpy(), [0], 1), TypeError, "needs a tensor"),
        (lambda x: af.repeat(x, [2**62] * 2, 0), ValueError, "fewer than"),
        (lambda x: x.astype(af.int8).__setitem__([0], 300), OverflowError, "assignment"),
        (lambda x: af.repeat(x, -1), ValueError, "negative"),
        (lambda x: af.repeat(x, [1, 2], 1), ValueError, "one for each of 3"),
        (lambda x: af.broadcast_to(x, (2, 2, 3)).__setitem__([0], 1), ValueError, "broadcast view"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call(af.ones((2, 3)))
    assert isinstance(caught.value, af.Error)


def _written(x):
    y = x * 2
    y[[2, 0, 2], 1:] = x[:, :-1] ** 2
    y[y < -1] = x[0, 0]
    return y


def _added(xp, x):
    y = x * 2
    xp.add.at(y, ([2, 0, 2], [1, 1, 1]), x[1, :3] ** 2)
    return y


DIFFERENTIABLE = {
    "read": lambda xp, x: x[[[2, 2], [0, -1]], 1:],
    "mask": lambda xp, x: x[x > 0.2],
    "along": lambda xp, x: xp.take_along_axis(x[:1], np.array([[0, 0], [3, 0]]), axis=1),
    "repeat": lambda xp, x: xp.repeat(xp.repeat(x, 2, 0), [1, 0, 2, 1], 1),
    "write": lambda xp, x: _written(x),
    "add": _added,
}


@pytest.mark.needs_float64
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives(name, device):
    function, values = DIFFERENTIABLE[name], np.random.default_rng(7).normal(size=(3, 4))
    assert_derivatives(lambda x: function(af, x), lambda x: function(np, x), values, device)


def test_changing_the_indices_before_backward_raises():
    x, indices = af.ones(3, requires_grad=True), af.asarray([0, 1])
    y = x[indices].sum()
    indices[0] = 2
    with pytest.raises(af.GradientError, match="changed in place"):
        y.backward()


def test_where_with_a_condition_alone_gives_indices(device):
    x = af.asarray([[0, 2], [3, 0]], device=device)
    assert [each.tolist() for each in af.where(x)] == [[0, 1], [1, 0]]
    with pytest.raises(af.OperandError, match=r"^where: "):
        af.where(x, 1)


@pytest.mark.parametrize("size", [2, 50])
def test_adding_to_few_elements_and_to_many(size, device):
    flags, large = af.zeros(size, af.bool, device=device), af.zeros(size, af.uint64, device=device)
    af.add.at(flags, [0, 0], True)
    af.add.at(large, [1], 2**63 + 1)
    assert flags.tolist()[:2] == [True, False] and large.tolist()[:2] == [0, 2**63 + 1]
    small = af.full(size, 256, "bf16", device=device)
    af.add.at(small, [0] * 8, 0.25)
    assert small.tolist()[:2] == [258, 256]


def test_broadcast_indices_name_one_element(device):
    x = af.zeros(6, device=device)
    x[af.broadcast_to(af.ones(1, af.int8, device=device), 4)] = 5
    assert x.tolist() == [0, 5, 0, 0, 0, 0]
