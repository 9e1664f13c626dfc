"""Saving, copying and splitting streams of random numbers."""

import copy
import math
import pickle

import numpy as np
import pytest

import anyfloat as af
from tests.random.support import assert_follows
from tests.support.tensors import read


def future(generator, device=None):
    return generator.normal(size=4, device=device).tolist(), generator.spawn(1)[0].random(4).tolist()


def used(seed=0):
    generator = af.random.default_rng(seed)
    future(generator)
    return generator


@pytest.mark.parametrize("name", ["state.safetensors", "state.npz"])
def test_a_run_resumes_from_a_file(name, tmp_path, device):
    def run(generator):
        rounded = af.full(64, 0.25, device=device).astype("e2m1", rounding="stochastic")
        return future(generator, device), future(af.random, device), rounded.tolist()

    af.random.seed(1)
    generator = af.random.default_rng(2)
    first = run(generator)
    af.save(tmp_path / name, {"own": generator.get_state(), "shared": af.random.get_state()})
    second = run(generator)
    af.random.seed()
    saved, resumed = af.load(tmp_path / name, device=device), af.random.default_rng()
    resumed.set_state(saved["own"])
    af.random.set_state(saved["shared"])
    assert run(resumed) == second != first


def test_the_layout_of_a_state_is_fixed():
    key = int(np.random.SeedSequence(0).generate_state(1, np.uint64).view(np.int64)[0])
    generator = used()
    generator.random()
    assert generator.get_state().tolist() == [1, key, 2, 1]


def test_a_state_shares_no_memory_with_a_generator():
    generator, other = used(), af.random.default_rng()
    state = generator.get_state()
    before = state.tolist()
    other.set_state(state)
    assert future(generator) == future(other)
    assert state.tolist() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_from_where_it_was(duplicate):
    generator = used()
    assert future(duplicate(generator)) == future(generator)


def test_a_pickle_without_a_count_of_children_loads():
    generator = af.random.default_rng(0)
    del generator._stream._children
    assert future(pickle.loads(pickle.dumps(generator))) == future(af.random.default_rng(0))


def test_explain_undoes_changes_of_state():
    generator, state = used(), used(1).get_state()
    af.explain(lambda: (generator.spawn(2), generator.set_state(state)))
    assert future(generator) == future(used())


def test_children_are_independent():
    parent = af.random.default_rng(0)
    children = parent.spawn(3) + parent.spawn(3)
    family = [parent, *children, *children[0].spawn(2), *children[1].spawn(2)]
    samples = np.array([read(each.random(10_000)) for each in family * 2])
    assert_follows(samples.ravel(), lambda x: x)
    assert np.abs(np.corrcoef(samples) - np.eye(len(samples))).max() < 5 / math.sqrt(10_000)


def test_draws_and_children_leave_each_other_alone():
    first, second = af.random.default_rng(0), af.random.default_rng(0)
    draw, child = first.random(4), first.spawn(1)[0]
    assert future(second.spawn(1)[0]) == future(child)
    assert second.random(4).tolist() == draw.tolist()
    assert first.spawn(0) == []


@pytest.mark.parametrize(
    ("name", "argument", "message"),
    [
        ("set_state", [2, 0, 0, 0, 0], "version 2"),
        ("set_state", [1, 0, 0], "four int64"),
        ("set_state", [1.0, 0.0, 0.0, 0.0], "got float32"),
        ("set_state", 7, r"shape \(\)"),
        ("set_state", {"state": 1}, "got dict"),
        ("spawn", -1, "negative"),
        ("spawn", 1.5, "integer"),
    ],
)
def test_bad_arguments(name, argument, message):
    generator = used()
    with pytest.raises(af.Error, match=f"^{name}: .*{message}"):
        getattr(generator, name)(argument)
    assert future(generator) == future(used())
