"""A module's state, and what happens when it is given the wrong one."""

import copy
import pickle

import pytest

import anyfloat as af
from anyfloat.errors import ArgumentError, IndexingError


def model():
    return af.nn.Sequential(af.nn.Linear(2, 3), af.nn.BatchNorm1d(3))


def values(module):
    return {name: (x.dtype, x.tolist()) for name, x in module.state_dict().items()}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_equal_and_apart(duplicate):
    original = model().to("bf16")
    before, other = values(original), duplicate(original)
    assert values(other) == before
    af.nn.init.zeros_(other[0].weight)
    assert values(original) == before != values(other)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("1.bias", None, "missing"), ("more", 3, "unexpected"), ("1.bias", 4, "shape")],
)
def test_a_wrong_state_changes_nothing(name, shape, message):
    module, state = model(), model().state_dict()
    before = values(module)
    state.pop(name, None)
    if shape:
        state[name] = af.ones(shape)
    with pytest.raises(ArgumentError, match=f"load_state_dict.*{message}"):
        module.load_state_dict(state)
    assert values(module) == before


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(label, device):
    x, labels = af.ones((1, 3), device=device), af.asarray([label], dtype="i32", device=device)
    with pytest.raises(IndexingError, match="cross_entropy: a label is out of range"):
        af.nn.functional.cross_entropy(x, labels).item()


def test_truncated_normal_weights_have_no_strays():
    weights = af.nn.init.trunc_normal_(af.zeros(4096, dtype="bf16"), std=0.05)
    assert 0.1 < abs(weights).max().item() < 1
