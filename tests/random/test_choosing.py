"""Choices and permutations."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

import anyfloat as af
from tests.random.support import COUNT, assert_counts, assert_follows
from tests.support.grid import FORMATS, sampled
from tests.support.tensors import assert_values, read


def seeded():
    return af.random.default_rng(0)


def assert_orders(rows, chances):
    counts = Counter(map(tuple, rows))
    assert set(counts) <= set(chances)
    assert_counts([counts[each] for each in chances], list(chances.values()))


def test_every_order_is_as_likely(device):
    chances = dict.fromkeys(itertools.permutations(range(4)), 1 / 24)
    lines = af.broadcast_to(af.arange(4, device=device), (24_000, 4))
    assert_orders(seeded().permuted(lines, axis=-1).tolist(), chances)
    assert_orders(seeded().permuted(lines.T, axis=0).T.tolist(), chances)


def test_successive_permutations_are_independent():
    generator = seeded()
    chances = dict.fromkeys(itertools.permutations(range(3)), 1 / 6)
    assert_orders([generator.permutation(3).tolist() for _ in range(600)], chances)


def test_a_long_permutation(device):
    order = seeded().permutation(COUNT, device=device).numpy()
    assert order.dtype == np.int64 and (np.sort(order) == np.arange(COUNT)).all()
    assert_follows(order[: COUNT // 100], lambda x: x / COUNT)
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    "arguments",
    [
        {"a": 1000},
        {"a": 1000, "replace": False},
        {"a": 10**15, "replace": False},
        {"a": 3, "p": [0.2, 0.7, 0.1]},
    ],
)
def test_choices_are_the_same_on_every_device(arguments, device):
    x = seeded().choice(size=(5, 20), device=device, **arguments)
    assert x.dtype is af.int64 and x.device is af.zeros(0, device=device).device
    assert_values(x, seeded().choice(size=(5, 20), **arguments).numpy())


def test_choices_with_replacement(device):
    assert_counts(np.bincount(seeded().choice(7, COUNT, device=device).numpy()), [1 / 7] * 7)
    chances = [0, 0.5, 0, 0.375, 2**-10, 0.125 - 2**-10, 0]
    for p in (chances, af.asarray(chances, "bf16", device=device)):
        assert_counts(
            np.bincount(seeded().choice(7, COUNT, p=p, device=device).numpy(), minlength=7), chances
        )


def test_small_chances_are_not_lost_after_a_large_one():
    """In float32, each of these would leave the running total as it was."""
    chances = np.full(1 << 20, 2.0**-26, np.float32)
    chances[0] = 1 - 2.0**-6
    x = seeded().choice(len(chances), COUNT, p=af.asarray(chances)).numpy()
    assert_counts([(x > 0).sum()], [2.0**-6], COUNT)
    assert_counts(np.bincount(x[x > 0] % 4), [0.25] * 4)


def test_few_of_many_are_the_first_distinct_draws(device):
    draws = seeded().integers(9024, size=1000).tolist()
    assert len(set(draws[:500])) < 500
    assert seeded().choice(9024, 500, False, device=device).tolist() == list(dict.fromkeys(draws))[:500]


def test_weighted_choices_without_replacement():
    generator, p = seeded(), [0.6, 0, 0.3, 0.1]
    chances = {(i, j): p[i] * p[j] / (1 - p[i]) for i, j in itertools.permutations(range(4), 2)}
    assert_orders([generator.choice(4, 2, False, p).tolist() for _ in range(1500)], chances)


def test_any_chance_comes_before_none(device):
    assert seeded().choice(5, 3, False, [0, 1e-300, 1, 1e-100, 0], device=device).tolist() == [2, 3, 1]
    p = af.asarray([0, 2.0**-100, 1, 0], device=device)
    assert seeded().choice(4, 2, False, p).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("name", "format"), sampled(["choice", "permutation", "permuted", "shuffle"], FORMATS, 1)
)
def test_entries_move_unchanged_in_every_format(name, format, device):
    source = np.random.default_rng(0).integers(0, 99, (6, 40)) * np.arange(1, 7)[:, None] % 37
    x = af.asarray(source, device=device).astype(format)
    values = read(x)
    order = seeded().permutation(6).numpy()
    if name == "choice":
        result, expected = (
            seeded().choice(x.T, (2, 4), axis=1),
            values.T[:, seeded().choice(6, (2, 4)).numpy()],
        )
    elif name == "permutation":
        result, expected = seeded().permutation(x.T, -1), values.T[:, order]
    elif name == "permuted":
        result, expected = (
            seeded().permuted(x),
            values.ravel()[seeded().permutation(240).numpy()].reshape(6, 40),
        )
    elif isinstance(format, af.BlockFormat) and len(format.tile) > 1:
        with pytest.raises(af.Error, match="share scales along axis 0"):
            seeded().shuffle(x)
        result, expected = x, values
    else:
        seeded().shuffle(x)
        result, expected = x, values[order]
    assert result.dtype is (af.float32 if isinstance(format, af.BlockFormat) and result is not x else format)
    assert_values(result, expected.astype(np.float32) if result.dtype is af.float32 else expected)


def test_writes_in_place(device):
    order = seeded().permutation(5).numpy()
    x, expected = af.arange(15, dtype="uint4", device=device).reshape(3, 5), np.arange(15).reshape(3, 5)
    seeded().shuffle(x[::2], axis=1)
    expected[::2] = expected[::2, order]
    assert_values(x, expected)
    expected = read(seeded().permuted(x, axis=0))
    assert seeded().permuted(x, axis=0, out=x) is x
    assert_values(x, expected)


def test_lists_and_arrays_are_shuffled_too():
    expected = ["abcde"[index] for index in seeded().permutation(5).tolist()]
    for letters in (list("abcde"), np.array(list("abcde"))):
        af.random.seed(0)
        af.random.shuffle(letters)
        assert list(letters) == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.choice(5),
        lambda g: g.choice(np.int64(5), (), False),
        lambda g: g.choice(0, 0),
        lambda g: g.choice(0, (2, 0), False),
        lambda g: g.choice(5000, 0, False),
        lambda g: g.choice(2, 0, p=[0, 1]),
        lambda g: g.choice([], 0),
        lambda g: g.choice(np.ones((2, 3, 4)), axis=1),
        lambda g: g.choice(np.ones((2, 3, 4)), (1, 2), False, axis=-2),
        lambda g: g.choice(range(3), 3, shuffle=False),
        lambda g: g.permutation(0),
        lambda g: g.permutation(np.ones((0, 3))),
        lambda g: g.permuted(np.ones((0, 3)), axis=1),
        lambda g: g.permuted(np.ones((1, 1))),
    ],
)
def test_shapes_follow_numpy(call):
    assert call(af.random).shape == np.shape(call(np.random.default_rng(0)))


def test_results_take_a_format():
    assert sorted(seeded().permutation(16, dtype="uint4").tolist()) == list(range(16))
    assert seeded().choice([0.1], dtype="float64").item() == 0.1
    assert seeded().permuted(af.ones(32), dtype=af.mxfp4).dtype is af.mxfp4


def test_gradients_flow_to_the_entries_drawn(device):
    x = af.ones(5, device=device, requires_grad=True)
    (seeded().choice(x, 20) ** 2).sum().backward()
    assert_values(x.grad, 2 * np.bincount(seeded().choice(5, 20).numpy(), minlength=5))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("choice", {"a": 0}, "from nothing"),
        ("choice", {"a": -1}, "from 0 up"),
        ("choice", {"a": 2.5}, "must be an integer"),
        ("choice", {"a": 3, "size": 4, "replace": False}, "4 distinct entries of 3"),
        ("choice", {"a": 3, "p": [0.5, 0.5]}, "each of 3 entries"),
        ("choice", {"a": 2, "p": [1, 1]}, "sum to 1, got 2"),
        ("choice", {"a": 2, "p": [1.5, -0.5]}, "negative or NaN"),
        ("choice", {"a": 2, "p": [1, math.nan]}, "negative or NaN"),
        ("choice", {"a": 2, "size": 2, "replace": False, "p": [1, 0]}, "when 1 have a probability above 0"),
        ("choice", {"a": [1, 2], "axis": 1}, "axis"),
        ("permutation", {"x": 17, "dtype": "uint4"}, "16"),
        ("permuted", {"x": [1, 2], "out": af.zeros((2, 2))}, "out must have the shape"),
        ("shuffle", {"x": (1, 2)}, "got tuple"),
        ("shuffle", {"x": af.zeros(())}, "axis"),
        ("shuffle", {"x": np.broadcast_to(1, 2)}, "read-only"),
        ("shuffle", {"x": af.zeros(2, requires_grad=True)}, "requires a gradient"),
        ("shuffle", {"x": af.zeros(64, af.mxfp4)}, "share scales"),
    ],
)
def test_errors_name_the_op_and_the_cause(name, arguments, message):
    generator = seeded()
    with pytest.raises(af.Error, match=f"^{name}: .*{message}"):
        getattr(generator, name)(**arguments)
    assert generator.get_state().tolist() == seeded().get_state().tolist()


@pytest.mark.parametrize(
    ("replace", "format"), sampled([True, False], ["bool", "int4", "e2m1", "e4m3", "nvfp4", "float64"], 1)
)
def test_chances_in_other_formats(replace, format, device):
    p = af.eye(4, device=device).astype(format)[2]
    assert seeded().choice(4, 1, replace, p).tolist() == [2]


def test_gradients_flow_back_through_a_shuffle():
    x = af.ones(5, requires_grad=True)
    y = x * 1
    seeded().shuffle(y)
    (y * af.arange(5)).sum().backward()
    assert_values(x.grad, np.argsort(seeded().permutation(5).numpy()))
