"""Layouts against the offsets that they stand for, listed one by one."""

import itertools

import numpy as np
import pytest

from anyfloat import layout as layouts
from anyfloat.errors import AxisError, ShapeError
from anyfloat.layout import Axis
from tests.support.tensors import random_shape


def places(layout):
    """Each element's offset and its scale's, in row-major order."""
    found = []
    for index in itertools.product(*(range(axis.size) for axis in layout)):
        pairs = list(zip(index, layout, strict=True))
        scales = [((a.start + i * a.step) // a.block if a.block else i) * a.scale_stride for i, a in pairs]
        found.append((sum(i * axis.stride for i, axis in pairs), sum(scales)))
    return found


def random_layouts(count, *, blocks):
    generator = np.random.default_rng(0)
    for _ in range(count):
        shape = [int(each) for each in generator.choice([1, 2, 3, 4, 6, 8, 12], generator.integers(1, 4))]
        layout = layouts.dense(shape)
        if blocks:
            lengths = generator.choice([0, 0, 1, 2, 4, 5], len(shape)).tolist()
            layout = layouts.dense_blocks(
                [Axis(n, 0, 0, block) for n, block in zip(shape, lengths, strict=True)], 2
            )
        cut = []
        for axis in layout:
            kept = range(axis.size)[:: int(generator.choice([1, 1, 1, 1, 2, -1]))]
            kept = kept[1:] if len(kept) > 1 and generator.random() < 0.2 else kept
            cut.append(axis.sliced(kept[0], len(kept), kept.step)[0])
        yield generator, tuple(cut[::-1] if generator.random() < 0.3 else cut)


def test_slices_of_slices_find_the_same_elements_and_scales():
    for generator, layout in random_layouts(500, blocks=True):
        axis = layout[0]
        kept = range(axis.size)[generator.integers(axis.size) :: generator.choice([1, 2, 3, -1, -2])]
        sliced, (offset, scale_offset, _) = axis.sliced(kept[0], len(kept), kept.step)
        moved = [(element + offset, scale + scale_offset) for element, scale in places([sliced])]
        assert moved == [places([axis])[index] for index in kept]


@pytest.mark.parametrize("blocks", [False, True])
def test_collapsing_and_reshaping_keep_the_order(blocks):
    views = 0
    for generator, layout in random_layouts(1000, blocks=blocks):
        expected = places(layout)
        assert places([axis for (axis,) in layouts.collapse(zip(layout))]) == expected
        shape = random_shape(len(expected), generator)
        if (reshaped := layouts.reshape(layout, shape)) is not None:
            views += 1
            assert layouts.shape_of(reshaped) == shape
            assert places(reshaped) == expected
    assert views > 300


def test_a_reshape_is_a_view_whenever_numpys_is():
    memory = np.zeros(1 << 13, np.uint8)[1 << 12 :]
    for generator, layout in random_layouts(1000, blocks=False):
        array = np.lib.stride_tricks.as_strided(memory, layouts.shape_of(layout), [a.stride for a in layout])
        shape = random_shape(array.size, generator)
        assert (layouts.reshape(layout, shape) is not None) == np.shares_memory(array.reshape(shape), array)


def test_extent_density_and_repeats():
    for _, layout in random_layouts(500, blocks=False):
        offsets = [offset for offset, _ in places(layout)]
        assert layouts.extent(layout) == (min(offsets), max(offsets))
        assert layouts.is_dense(layout) == (offsets == list(range(len(offsets))))
        assert not layouts.may_repeat(layout)
        assert layouts.may_repeat(layouts.broadcast("test", layout, (2, *layouts.shape_of(layout))))
    assert layouts.may_repeat((Axis(3, 2), Axis(3, 1)))


def test_shapes_broadcast_as_in_numpy():
    shapes = [shape for rank in range(3) for shape in itertools.product((0, 1, 2), repeat=rank)]
    for pair in itertools.product(shapes, repeat=2):
        try:
            expected = np.broadcast_shapes(*pair)
        except ValueError:
            with pytest.raises(ShapeError, match=r"^add: shapes"):
                layouts.broadcast_shapes("add", pair)
        else:
            assert layouts.broadcast_shapes("add", pair) == expected


def test_axes_are_counted_from_zero():
    assert layouts.normalize_axes("sum", (-1, 0), 3) == (2, 0)
    for axes in [(3,), (-4,), (0, -3)]:
        with pytest.raises(AxisError, match=r"^sum: "):
            layouts.normalize_axes("sum", axes, 3)
