"""Views against NumPy's."""

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.tensors import BLOCKS, COMPLEX, PACKED, assert_values, random_view, read, sample

FORMATS = [af.float32, af.bfloat16, *PACKED, *COMPLEX, *BLOCKS]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_random_chains_of_views(format, device):
    generator = np.random.default_rng(FORMATS.index(format))
    for shape in [(7, 45), (3, 8, 64)] * 3:
        x, values, steps = random_view(*sample(format, shape, generator, device), generator)
        assert_values(x, values, steps)
    assert_values(x.copy(), values, steps)
    assert_values(x == x[..., None][..., 0], np.ones(x.shape), steps)


@pytest.mark.parametrize("format", [PACKED[1], PACKED[3], af.mxfp4], ids=str)
def test_views_large_enough_for_several_threads(format, device):
    x, values = sample(format, (515, 643), np.random.default_rng(0), device)
    for view in (lambda a: a[1:, 3:], lambda a: a[::-1, 1::2].T):
        assert_values(view(x).copy(), view(values))
    assert_values(x[1:, 3:].max(axis=0), values[1:, 3:].max(axis=0))


@pytest.mark.parametrize("format", PACKED, ids=str)
def test_packed_codes_lie_first_in_the_low_bits(format, device):
    data = np.random.default_rng(0).integers(0, 256, (3, 2 * format.bits), np.uint8)
    bits = np.unpackbits(data, axis=1, bitorder="little").reshape(3, 16, format.bits)
    codes = (bits * (1 << np.arange(format.bits))).sum(axis=2)
    expected = (codes ^ 8) - 8 if format is af.int4 else oracle.decode(format, codes.flat).reshape(3, 16)
    x = af.asarray(data, device=device).view(format)
    assert_values(x, expected)
    assert_values(x[1:, 8:].view(af.uint8), data[1:, format.bits :])


def test_tiles_one_row_high_can_be_reversed(device):
    x, values = sample(af.BlockFormat("e4m3", (1, 16), "float32"), (5, 40), np.random.default_rng(0), device)
    assert_values(x[::-1], values[::-1])
    assert_values(x[3::-2].copy(), values[3::-2])


@pytest.mark.parametrize(
    "name", ["e5m2", "bf16", "float64", "complex[e3m2ieee]", "complex[e3m3]", "complex128"]
)
def test_copies_keep_every_bit(name):
    data = np.random.default_rng(0).choice(np.uint8([0, 0x80, 0xF7, 0xFF, 0xFF]), 21 * 64)
    assert af.asarray(data).view(name)[::-1].copy()[::-1].copy().view("uint8").tolist() == data.tolist()


def test_view_as_another_width(device):
    data = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    x = af.asarray(data, device=device)
    for name in ("int32", "uint8", "uint16", "complex64"):
        assert_values(x[::-2, 2:6].view(name), data[::-2, 2:6].view(name))
    if device == "cpu":
        assert_values(x[:, 1:7].view("complex64"), data[:, 1:7].view("complex64"))
    else:
        with pytest.raises(af.ShapeError, match="multiple of its width"):
            x[:, 1:7].view("complex64")


def test_views_alias_their_base():
    x = af.zeros((4, 6), "e2m1")
    views = [x.T, x.reshape(-1), x[None, ::-1], af.broadcast_to(x, (2, 4, 6)), x.view("uint4").view("e2m1")]
    copies = [x.flatten(), x.copy(), x.T.reshape(-1), x.reshape(24, copy=True)]
    x[...] = 3
    assert all((read(each) == 3).all() for each in views)
    assert not any(read(each).any() for each in copies)


def test_shape_functions():
    data = np.arange(24).reshape(2, 1, 3, 4)
    x = af.asarray(data)
    for function in (
        lambda m, a: m.expand_dims(a, (0, -1)),
        lambda m, a: m.squeeze(a),
        lambda m, a: m.swapaxes(a, -1, 0),
        lambda m, a: m.permute_dims(a, range(3, -1, -1)),
        lambda m, a: a.mT.ravel(),
        lambda m, a: a[:, :, 5:].reshape(0, 7),
        lambda m, a: a[np.int8(1), ..., m.asarray(2), -(10**30) : 10**30 : 10**30],
    ):
        assert_values(function(af, x), function(np, data))
    assert [row.tolist() for row in x] == data.tolist()
    assert (23 in x, 24 in x) == (True, False)


def test_reshaping_a_block_tensor_keeps_its_format_where_blocks_allow():
    x, values = sample(af.mxfp4, (4, 64), np.random.default_rng(0))
    for shape in [(256,), (2, 2, 64), (8, 32), (4, 4, 16)]:
        copy = x.reshape(shape).copy()
        assert (copy.dtype, copy.nbytes) == (af.mxfp4, 128 + 8)
        assert_values(copy, values.reshape(shape))
    assert x.T.reshape(-1).dtype is af.float32
    assert_values(x.T.reshape(-1), values.T.reshape(-1))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x[2], IndexError),
        (lambda x: x[0, -4], IndexError),
        (lambda x: x[10**30], IndexError),
        (lambda x: x[0, 0, 0], IndexError),
        (lambda x: x[..., ...], IndexError),
        (lambda x: x[1.0], IndexError),
        (lambda x: x["a"], IndexError),
        (lambda x: x[0.5:], IndexError),
        (lambda x: x[::0], ValueError),
        (lambda x: x.reshape(4), ValueError),
        (lambda x: x.reshape(-1, -1), ValueError),
        (lambda x: x.reshape(-2, -3), ValueError),
        (lambda x: x.reshape(2.0, 3), TypeError),
        (lambda x: x[:0].reshape(0, -1), ValueError),
        (lambda x: x[:0].reshape(0, 1 << 70), ValueError),
        (lambda x: x.reshape((1,) * 64 + (6,)), ValueError),
        (lambda x: x.T.reshape(6, copy=False), ValueError),
        (lambda x: x.transpose(0, 0), ValueError),
        (lambda x: x.transpose(0), ValueError),
        (lambda x: x.swapaxes(0, 2), IndexError),
        (lambda x: x.swapaxes((0, 1), 1), TypeError),
        (lambda x: x.squeeze(0), ValueError),
        (lambda x: x[0].mT, ValueError),
        (lambda x: af.expand_dims(x, 3), IndexError),
        (lambda x: af.broadcast_to(x, (3, 3)), ValueError),
        (lambda x: af.broadcast_to(x, (1 << 62, 2, 3)), ValueError),
        (lambda x: x.view("float64"), ValueError),
        (lambda x: x.T.view("uint8"), ValueError),
        (lambda x: x.view("mxfp4"), TypeError),
        (lambda x: x.scales, TypeError),
        (lambda x: len(x[0, 0]), TypeError),
        (lambda x: x + x.T, ValueError),
    ],
)
def test_bad_shapes_axes_and_indices(call, error):
    with pytest.raises(error) as caught:
        call(af.zeros((2, 3)))
    assert isinstance(caught.value, af.Error)


def test_a_short_order_of_axes_is_blamed_on_transpose():
    with pytest.raises(af.AxisError, match=r"^transpose: .* see swapaxes"):
        af.ones((2, 3, 4)).transpose(0, 1)
