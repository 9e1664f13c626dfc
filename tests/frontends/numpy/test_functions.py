"""Each of NumPy's functions that runs on tensors, against NumPy itself."""

import re

import numpy as np
import pytest

import anyfloat as af
from anyfloat.frontends.numpy import protocols, table, ufuncs
from tests.frontends.numpy.cases import OTHERS, SMOOTH, WRITES, arrays


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    monkeypatch.setattr(protocols, "in_numpy", lambda name, *rest: pytest.fail(f"{name} ran in NumPy"))


def evaluated(case, operands):
    with np.errstate(all="ignore"):
        return eval(case, {"np": np, **operands})


def tensors(format="float64"):
    return {
        name: af.asarray(each, format if each.dtype.kind == "f" else None) for name, each in arrays().items()
    }


def leaves(result):
    return [x for each in result for x in leaves(each)] if isinstance(result, list | tuple) else [result]


def assert_same(result, expected, makes_arrays=False):
    if isinstance(expected, list | tuple):
        assert isinstance(result, list) == isinstance(expected, list)
        assert getattr(result, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, makes_arrays)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(result, np.ndarray if makes_arrays else af.Tensor)
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-11, atol=0, strict=True)
    else:
        assert type(result) is type(expected) and result == expected


@pytest.mark.parametrize("case", SMOOTH + OTHERS)
def test_it_gives_what_numpy_gives(case):
    assert_same(evaluated(case, tensors()), evaluated(case, arrays()), "_indices_from" in case)


@pytest.mark.parametrize("case", WRITES)
def test_it_writes_what_numpy_writes(case):
    ours = tensors()
    theirs = arrays()
    result = evaluated(case, ours)
    expected = evaluated(case, theirs)
    for name in ours:
        assert_same(ours[name], theirs[name])
        assert (result is ours[name]) == (expected is theirs[name])


def test_each_entry_of_the_tables_has_a_case():
    used = set(re.findall(r"np\.([\w.]+?)(?:\.reduce)?\(", " ".join(SMOOTH + OTHERS + WRITES)))
    assert set(table.FUNCTIONS) <= {eval(f"np.{name}") for name in used}
    named = {name for name in (*ufuncs.OPS, *ufuncs.COMPOSITIONS) if name.startswith("numpy.")}
    assert named <= {f"numpy.{name}" for name in used}


def sample(cases, whole_grid, start):
    """Each format and each derivative is a kernel to compile, so a run takes only some of the cases."""
    return cases if whole_grid else cases[start::7]


def pytest_generate_tests(metafunc):
    for start, name in enumerate(("narrow_case", "gradient_case")):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, sample(SMOOTH, metafunc.config.getoption("whole_grid"), start))


def test_a_narrow_format_is_kept(narrow_case):
    ours = tensors("e5m9")
    theirs = {
        name: np.asarray(x).astype(each.dtype)
        for (name, x), each in zip(ours.items(), arrays().values(), strict=True)
    }
    for pair in zip(
        leaves(evaluated(narrow_case, ours)), leaves(evaluated(narrow_case, theirs)), strict=True
    ):
        result, expected = pair
        assert result.dtype is af.dtype("e5m9")
        np.testing.assert_allclose(np.asarray(result), expected, atol=2**-6 * np.abs(expected).max(initial=0))


def test_the_gradient_is_the_slope_of_numpys_function(gradient_case):
    values = arrays()
    generator = np.random.default_rng(1)
    directions = {
        name: generator.normal(size=values[name].shape)
        for name in ("x", "y", "v", "w", "s", "p", "a", "cube")
    }
    directions["spd"] = directions["a"] + directions["a"].T

    def loss(operands):
        results = leaves(evaluated(gradient_case, operands))
        return sum((each * np.cos(np.arange(each.size)).reshape(each.shape)).sum() for each in results)

    def moved(step):
        return loss(values | {name: values[name] + step * each for name, each in directions.items()})

    ours = tensors()
    gradients = af.grad(lambda changed: loss(ours | changed))({name: ours[name] for name in directions})
    slope = sum((gradients[name].numpy() * each).sum() for name, each in directions.items())
    assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize(
    "case",
    [
        "np.subtract.at(floats, [0, 1, 1], bytes)",
        "np.subtract.at(large, [0, 1, 1], bytes)",
        "np.subtract.at(floats, [0, 1, 1], signed)",
        "np.subtract.at(floats, [0, 1, 1], bytes > 1)",
        "np.put(floats, signed, 7)",
        "np.put(large, bytes[:2], 2.0**24 + 1)",
        "np.putmask(large, bytes > 1, [2.0**24 + 1])",
        "np.place(large, bytes > 1, [2.0**24 + 1])",
        "np.insert(large, 0, 2.0**24 + 1)",
        "np.fill_diagonal(floats.reshape(15, 20), [])",
        "np.polyval([1, 0, 0], bytes)",
        "np.gradient(large).astype(np.float32)",
        "np.linspace(large[0], large[2], 4, dtype=int)",
    ],
)
def test_integers_neither_wrap_nor_lose_digits(case):
    theirs = {
        "floats": np.arange(300.0),
        "large": 2**30 + np.array([1, 2, 4]),
        "bytes": np.array([1, 2, 200], np.uint8),
        "signed": np.array([-128, -1, 5], np.int8),
    }
    ours = {name: af.asarray(each.copy()) for name, each in theirs.items()}
    assert_same(evaluated(case, ours), evaluated(case, theirs))
    for name in ours:
        assert_same(ours[name], theirs[name])
