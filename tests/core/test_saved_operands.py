"""However an operand changes before `backward`, its gradient is right or there is an error."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.core.fingerprints import Fingerprint
from anyfloat.core.tensor import planes

SHARED = "shares with NumPy or another library"


def test_one_array_as_the_index_of_several_gathers(device):
    x = af.ones(3, device=device, requires_grad=True)
    index, loss = np.zeros(1, np.int64), 0
    for place in range(3):
        index[0] = place
        loss = loss + x[index].sum()
    if device == "cpu":
        with pytest.raises(af.GradientError, match=SHARED):
            loss.backward()
    else:  # each went to the device as a copy
        loss.backward()
        assert x.grad.tolist() == [1, 1, 1]


def as_operand(array):
    return array, array


def wrapped(array):
    return af.asarray(array), array


def wrapped_twice(array):
    return af.asarray(array), af.asarray(array)


def through_its_base(array):
    return af.asarray(array[::-1]), array


def imported(array):
    return af.from_dlpack(array), array


def exported(array):
    x = af.asarray(array, copy=True)
    return x, x.numpy()


def exported_by_dlpack(array):
    x = af.asarray(array, copy=True)
    return x, np.from_dlpack(x)


def exported_and_wrapped(array):
    x = af.asarray(array, copy=True)
    return x, af.asarray(np.asarray(x))


WAYS = [
    as_operand,
    wrapped,
    wrapped_twice,
    through_its_base,
    imported,
    exported,
    exported_by_dlpack,
    exported_and_wrapped,
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("op", [af.multiply, af.matmul])
def test_a_write_through_shared_memory_is_seen(way, op):
    operand, other = way(np.full(4, 2, np.float32))
    w = af.ones(4, requires_grad=True)
    loss = op(w, operand).sum()
    other[1] = 2
    loss.backward(retain_graph=True)
    assert w.grad.tolist() == [2, 2, 2, 2]
    other[1] = 5
    del other
    with pytest.raises(af.GradientError, match=SHARED):
        loss.backward()


@pytest.mark.parametrize("export", [af.Tensor.numpy, np.asarray, np.from_dlpack])
def test_memory_that_is_shared_only_after_the_op(export):
    x, w = af.full(4, 2.0), af.ones(4, requires_grad=True)
    losses = [(w * x).sum(), (w[:2] * x[:2]).sum()]
    export(x)[3] = 7
    losses[1].backward()
    assert w.grad.tolist() == [2, 2, 0, 0]
    with pytest.raises(af.GradientError, match=SHARED):
        losses[0].backward()


def test_the_scales_of_a_block_operand():
    x, w = af.ones(32, dtype="q8_0"), af.ones(32, requires_grad=True)
    loss = w @ x
    x.scales.numpy()[0] *= 2
    with pytest.raises(af.GradientError, match=SHARED):
        loss.backward()


def test_only_memory_that_something_else_can_reach_costs_a_fingerprint():
    def has_fingerprint(x):
        (saved,) = (af.ones(4, requires_grad=True) * x)._record.saved
        return saved._fingerprint is not None

    x = af.ones(4)
    array = x.numpy()
    assert has_fingerprint(x)
    del array
    assert not has_fingerprint(x)
    assert not has_fingerprint(af.asarray([1.0, 2.0, 3.0, 4.0]))
    x = af.asarray(np.ones((2, 2), np.float32).reshape(4))
    assert not has_fingerprint(x)


@pytest.mark.parametrize(
    "format", ["bool", "e2m1", "e2m3", "e4m3", "bf16", "f32", "int64", "complex64", "complex[e2m3]", "nvfp4"]
)
def test_a_fingerprint_depends_on_every_element_of_a_view_and_on_no_other(format, device):
    values = np.random.default_rng(0).integers(0, 2, (6, 48)).astype(np.float32)
    x = af.asarray(values, device=device).astype(format)
    view, codes = x[1:5].T[::-1], planes(x)[0]
    taken = Fingerprint(view)
    codes[0] = 1
    assert taken.matches(view)
    for place in [(1, 0), (4, 47), (2, 17)]:
        old = codes[place]
        codes[place] = 0 if old else 1
        assert not taken.matches(view)
        codes[place] = old
        assert taken.matches(view)


def test_a_fingerprint_sees_a_swap_and_two_changes_of_sign():
    x = af.arange(1.0, 1 << 18)
    taken = Fingerprint(x)
    x[5], x[1 << 17] = x[1 << 17], x[5]
    assert not taken.matches(x)
    taken = Fingerprint(x)
    x[:2] *= -1
    assert not taken.matches(x)
