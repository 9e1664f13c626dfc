"""Joining, cutting, rearranging and padding, against NumPy."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime.plans import listening
from tests.support.derivatives import assert_derivatives
from tests.support.grid import sampled
from tests.support.tensors import BLOCKS, COMPLEX, PACKED, assert_values, read, sample


def windows(xp, x, shape, axis, step):
    if xp is af:
        return af.sliding_window_view(x, shape, axis, step=step)
    index = tuple(slice(None, None, step if each in np.atleast_1d(axis) else 1) for each in range(x.ndim))
    return np.lib.stride_tricks.sliding_window_view(x, shape, axis)[index]


#: Each takes a module and a matrix of at least 3 x 4.
MOVES = {
    "concat": lambda xp, x: xp.concat([x[:, 1:], x[:, :0], x[::-1]], axis=-1),
    "concat flat": lambda xp, x: xp.concatenate((x.T, x[0], x[1, 1]), axis=None),
    "stack": lambda xp, x: xp.stack([x, x[::-1], x], axis=1),
    "unstack": lambda xp, x: xp.stack(xp.unstack(x, axis=1)[::-2]),
    "split": lambda xp, x: xp.concat(xp.split(x, [1, 1, -1, 99], axis=1)[:0:-1], axis=1),
    "split overlapping": lambda xp, x: xp.concat(xp.split(x, [2, 1])),
    "array_split": lambda xp, x: xp.array_split(x, 3, axis=-1)[1],
    "flip": lambda xp, x: xp.flip(xp.flip(x), axis=0),
    "roll": lambda xp, x: xp.roll(x, (1, -9, 1), axis=(0, 1, 0)),
    "roll flat": lambda xp, x: xp.roll(xp.roll(x.T, 0, axis=1), 5),
    "tile": lambda xp, x: xp.tile(xp.tile(x, (2,)), (2, 1, 1)),
    "moveaxis": lambda xp, x: xp.moveaxis(x[None], (0, -1), (1, 0)),
    "broadcast_arrays": lambda xp, x: xp.stack(xp.broadcast_arrays(x[:, :1], x[0])),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[0], x[:, 0], x[1, :2])),
    "meshgrid ij": lambda xp, x: xp.stack(xp.meshgrid(x[0], x[:, 0], indexing="ij", copy=False)),
    "tril": lambda xp, x: xp.tril(x.T[None], k=-1),
    "triu": lambda xp, x: xp.triu(x, k=1),
    "diagonal": lambda xp, x: xp.diagonal(x[:, ::-1], 1),
    "diagonal below": lambda xp, x: xp.diagonal(x[:, None], -1, 2, 0),
    "diagonal outside": lambda xp, x: xp.diagonal(x, 99),
    "windows": lambda xp, x: windows(xp, x, (2, 3), (0, 1), 1),
    "windows stepped": lambda xp, x: windows(xp, x, 2, 1, 2),
    "windows of rows": lambda xp, x: windows(xp, x, 2, 0, 1),
    "pad": lambda xp, x: xp.pad(x, ((1, 0), (2, 3)), constant_values=((1, 2), (0, 2))),
    **{
        f"pad {mode}": lambda xp, x, mode=mode: xp.pad(x, ((7, 1), (2, 3)), mode)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    },
}
DIFFERENCES = {
    "diff": lambda xp, x: xp.diff(x, axis=0),
    "diff with ends": lambda xp, x: xp.diff(x, n=2, prepend=1, append=x[:, :2]),
    "diff of order 5": lambda xp, x: xp.diff(x.reshape(-1), n=5),
    "diff to nothing": lambda xp, x: xp.diff(x, n=99),
}
FORMATS = [af.float32, af.bfloat16, af.uint64, af.FloatFormat(5, 6), *PACKED, *COMPLEX, *BLOCKS]


@pytest.mark.parametrize(("name", "format"), sampled(MOVES, FORMATS, 2))
def test_elements_move_as_in_numpy(name, format, device):
    x, values = sample(format, (9, 37), np.random.default_rng(0), device)
    result = MOVES[name](af, x)
    assert result.dtype in (format, af.result_type(format))
    assert_values(result, MOVES[name](np, values))


@pytest.mark.needs_float64
@pytest.mark.parametrize("name", [*MOVES, *DIFFERENCES])
def test_derivatives(name, device):
    function, values = (MOVES | DIFFERENCES)[name], np.random.default_rng(1).normal(size=(3, 4))
    assert_derivatives(lambda x: function(af, x), lambda x: function(np, x), values, device)


@pytest.mark.parametrize("name", [name for name in MOVES if name != "pad"])
def test_every_bit_is_kept(name, device):
    """These are signalling NaNs, each with a payload of its own."""
    codes = 0x7F800001 + np.arange(12, dtype=np.uint32).reshape(3, 4)
    result = MOVES[name](af, af.asarray(codes, device=device).view(af.float32))
    np.testing.assert_array_equal(result.view(af.uint32).numpy(), MOVES[name](np, codes))


@pytest.mark.parametrize(("name", "kind"), sampled(DIFFERENCES, ["float32", "int8", "bool"], 2))
def test_differences(name, kind, device):
    values = (
        np.random.default_rng(2).integers(-99, 99, (3, 4)).clip(0 if kind == "bool" else -99).astype(kind)
    )
    expected = DIFFERENCES[name](np, values).astype(kind if kind != "bool" or "ends" not in name else "int64")
    result = DIFFERENCES[name](af, af.asarray(values, device=device))
    assert result.dtype is af.dtype(expected.dtype)
    assert_values(result, expected)


def test_only_the_last_differences_are_rounded(device):
    assert af.diff(af.asarray([0.5, 256, 512], "bf16", device=device), n=2).tolist() == [0.5]


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_borders_wider_than_the_tensor(mode, device):
    for size in (1, 2, 3):
        values = np.arange(size, dtype=np.float32)
        for width in ((0, 0), (size, size - 1), (1, 11), (12, 0)):
            assert_values(af.pad(af.asarray(values, device=device), width, mode), np.pad(values, width, mode))


def test_formats_promote(device):
    parts = [af.asarray([1.5], "e4m3", device=device), af.asarray([4096], "e5m2", device=device)]
    result = af.concat([*parts, af.asarray([3], af.int4, device=device)])
    assert (result.dtype, result.tolist()) == (af.bfloat16, [1.5, 4096, 3])


def test_views_alias_and_copies_do_not(device):
    x = af.zeros((3, 4), "e2m1", device=device)
    copies = [
        af.roll(x, 0),
        af.tile(x, ()),
        af.pad(x, 0, "wrap"),
        af.concat([x]),
        af.tril(x),
        af.diff(x, n=0),
    ]
    af.diagonal(x)[...] = 1
    af.split(x, 2, axis=1)[1][0] = 2
    af.flip(x)[0, 0] = 3
    af.unstack(x)[2][0] = 4
    assert x.tolist() == [[1, 0, 2, 2], [0, 1, 0, 0], [4, 0, 1, 3]]
    assert not any(read(each).any() for each in copies)
    with pytest.raises(af.ArgumentError, match="repeat"):
        af.sliding_window_view(x, 2, 1)[...] = 0


def test_no_axes_and_no_elements(device):
    one, none = af.asarray(2.0, device=device), af.zeros((0, 3), device=device)
    for result in (af.flip(one), af.roll(one, 1), af.tile(one, ()), af.pad(one, 1)):
        assert_values(result, 2.0)
    assert_values(af.stack([one, one]), [2, 2])
    assert_values(af.pad(none, 1), np.zeros((2, 5)))
    assert [each.shape for each in (af.roll(none, 1, 0), af.tril(none), af.concat([none]))] == [(0, 3)] * 3
    assert af.tile(none, (2, 0)).shape == (0, 0)
    assert af.tile(one.reshape((1,) * 64), 2).shape == (1,) * 63 + (2,)
    assert af.unstack(none) == af.meshgrid() == af.broadcast_arrays() == af.broadcast_shapes() == ()


def test_a_gradient_through_many_parts_is_put_together_once(device):
    x, written = af.ones((50, 20), device=device, requires_grad=True), []
    loss = af.stack([row * number for number, row in enumerate(af.unstack(x))]).sum()
    with listening(lambda plan, views, _: written.append(views[-1].size)):
        loss.backward()
    assert_values(x.grad, np.arange(50)[:, None] * np.ones(20))
    assert sum(written) < 5 * x.size


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("concat", lambda x: [[]], af.ArgumentError),
        ("concat", lambda x: [[x, x.T]], af.ShapeError),
        ("concat", lambda x: [[x, x[0]]], af.ShapeError),
        ("concat", lambda x: [[x[0, 0]]], af.ShapeError),
        ("concat", lambda x: [[x, [1]]], af.OperandError),
        ("stack", lambda x: [[x, x[:1]]], af.ShapeError),
        ("stack", lambda x: [[x], 3], af.AxisError),
        ("unstack", lambda x: [x[0, 0]], af.AxisError),
        ("split", lambda x: [x, 2, 1], af.ShapeError),
        ("array_split", lambda x: [x, 0], af.ArgumentError),
        ("flip", lambda x: [x, (0, 0)], af.AxisError),
        ("roll", lambda x: [x, (1, 2, 3), (0, 1)], af.ArgumentError),
        ("tile", lambda x: [x, -1], af.ShapeError),
        ("moveaxis", lambda x: [x, (0, 1), 0], af.AxisError),
        ("broadcast_arrays", lambda x: [x, x.T], af.ShapeError),
        ("broadcast_shapes", lambda x: [2, 3], af.ShapeError),
        ("pad", lambda x: [x, -1], af.ShapeError),
        ("pad", lambda x: [x, (1, 2, 3)], af.ArgumentError),
        ("pad", lambda x: [x, 1, "mean"], af.ArgumentError),
        ("pad", lambda x: [x[:0], 1, "edge"], af.ShapeError),
        ("tril", lambda x: [x[0]], af.ShapeError),
        ("diagonal", lambda x: [x, 0, 1, -1], af.AxisError),
        ("diff", lambda x: [x, -1], af.ArgumentError),
        ("sliding_window_view", lambda x: [x, 4, 1], af.ShapeError),
        ("sliding_window_view", lambda x: [x, 2], af.ArgumentError),
    ],
)
def test_bad_arguments(name, arguments, error):
    with pytest.raises(error, match=f"^{name}: "):
        getattr(af, name)(*arguments(af.zeros((2, 3))))
