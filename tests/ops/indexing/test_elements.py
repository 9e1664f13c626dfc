"""An integer for every axis gives a value, as in NumPy."""

import random

import numpy as np
import pytest

import anyfloat as af


@pytest.mark.parametrize("format", ["int64", "f32", "e2m1", "bool", "complex64"])
def test_swaps_and_shuffles_match_a_list(format, device):
    x = af.asarray([1, 0, 2, 3, 4], device=device).astype(format)
    expected = x.tolist()
    for each in (x, expected):
        each[0], each[1] = each[1], each[0]
        random.Random(0).shuffle(each)
    assert x.tolist() == expected


@pytest.mark.parametrize(
    "key", [(1, 0), (-1, np.int64(0)), (af.asarray(1), 0), (np.array(1), af.asarray(0, dtype="uint8"))]
)
def test_a_value_and_its_tensor_change_apart(key):
    x = af.asarray([[1.0, 2.0], [3.0, 4.0]])
    value = x[key]
    value += 10
    assert x.tolist() == [[1, 2], [3, 4]]
    x[...] = 0
    assert (value.item(), value.shape, value.dtype) == (13, (), af.float32)


def test_so_do_the_values_of_a_loop_of_a_scalar_and_of_blocks(device):
    x, scalar = af.arange(3, device=device), af.ones((), device=device)
    blocks = af.full(32, 3.0, device=device).astype("mxfp4")
    kept = [*x, scalar[()], blocks[5]]
    for each in (x, scalar, blocks):
        each[...] = 6
    assert [each.item() for each in kept] == [0, 1, 2, 1, 3]


def test_an_ellipsis_and_unstack_give_views(device):
    x = af.zeros((2, 2), device=device)
    views = [x[0, 0, ...], x[..., 0, 1], x[1][0, ...], af.unstack(x[1])[1]]
    for number, view in enumerate(views, 1):
        view += number
    assert x.tolist() == [[1, 2], [3, 4]]
    scalar = af.zeros((), device=device)
    af.flip(scalar)[...] = 5
    af.add.at(x, (0, 0), scalar)
    assert x[0, 0].item() == 6


def test_gradients_flow_through_a_swap_and_an_update(device):
    def function(x):
        y = x.copy()
        y[0], y[1] = y[1], y[0]
        y[0] += y[2] * y[1]
        return y[0] * 2 + y[1] * 10

    assert af.grad(function)(af.asarray([3.0, 5.0, 7.0], device=device)).tolist() == [24, 2, 6]


def test_a_swap_under_jit(device):
    @af.jit
    def swap(x):
        x[0], x[1] = x[1], x[0]

    x = af.asarray([1, 2], device=device)
    for _ in range(3):
        swap(x)
    assert x.tolist() == [2, 1]
