"""Each entry of the table of ATen ops, against PyTorch's op."""

import inspect

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")

from anyfloat.frontends.torch.aten import OPS, PRESERVED  # noqa: E402
from anyfloat.frontends.torch.aten.table import full_name  # noqa: E402
from tests.ecosystem.torch import aten_cases, aten_indexing_cases, aten_layer_cases  # noqa: E402, F401
from tests.ecosystem.torch.aten_support import (  # noqa: E402
    CASES,
    DROPPED_KEYWORDS,
    assert_same,
    call_pytorch,
    converted,
    entries,
    leaves,
    overload,
    table_arguments,
    weights_for,
)

COUNT = 20000
_like = torch.zeros(COUNT)
_chances = torch.tensor([0.1, 0.0, 0.6, 0.3])
#: Calls whose results are compared as samples.
DRAWS = [
    *[(name, ([COUNT],), {"dtype": torch.float32}) for name in ("rand", "randn")],
    *[(name, (_like,), {}) for name in ("rand_like", "randn_like", "uniform")],
    *[(name, (_like, 2, 7), {}) for name in ("uniform", "normal_functional", "randint_like.low_dtype")],
    *[(name, (_like, 5), {}) for name in ("randint_like", "exponential")],
    *[(name, (_like + 1, 0.3), {}) for name in ("bernoulli.p", "normal.Tensor_float")],
    *[(name, (_like + 1, _like + 0.3), {}) for name in ("bernoulli.Tensor", "normal.Tensor_Tensor")],
    *[(name, (_like + 1, 0.3, True), {}) for name in ("dropout", "native_dropout")],
    ("bernoulli", (_like + 0.3,), {}),
    ("normal.float_Tensor", (2.0, _like + 3), {}),
    ("normal.float_float", (2.0, 3.0, [COUNT]), {"dtype": torch.float32}),
    ("randint", (5, [COUNT]), {}),
    ("randint.low", (-3, 5, [COUNT]), {}),
    ("randperm", (COUNT,), {}),
    ("multinomial", (_chances, COUNT, True), {}),
    ("multinomial", (_chances.expand(COUNT // 2, 4), 2), {}),
]


def _seen(call, results):
    return results if call.seen is None else [call.seen(each) for each in results]


def _compare(name, call, device, *, tracked):
    expected, *given = call_pytorch(name, call, tracked=tracked)
    expected = _seen(call, expected)
    weights = weights_for(expected)
    if tracked and not weights:
        return
    # PyTorch may have written into its copies, so the untouched arguments are converted where they can be.
    given = given if tracked else (call.arguments, call.keywords)
    arguments, keywords = table_arguments(name, *given, device)
    results = _seen(call, entries(OPS[name](*arguments, **keywords), call.results))
    for ours, theirs in zip(results, expected, strict=True):
        assert_same(ours, theirs)
    operands = [each for each in leaves((arguments, keywords)) if isinstance(each, af.Tensor)]
    pairs = list(zip(operands, filter(torch.is_tensor, leaves(given)), strict=True))
    for ours, theirs in pairs:
        assert_same(ours, theirs)
    if not tracked:
        return
    torch.autograd.backward([expected[place] for place in weights], list(weights.values()))
    loss = sum(
        af.real((results[place] * converted(each.conj(), device)).sum()) for place, each in weights.items()
    )
    if loss.requires_grad:
        loss.backward()
    for ours, theirs in pairs:
        if theirs.grad is not None:
            assert_same(af.zeros_like(ours) if ours.grad is None else ours.grad, theirs.grad)


@pytest.mark.parametrize("name", sorted(CASES))
def test_values_and_gradients_are_pytorchs_and_operands_are_untouched(name, device):
    for number, call in enumerate(CASES[name]):
        try:
            _compare(name, call, device, tracked=False)
            if call.has_gradient:
                _compare(name, call, device, tracked=True)
        except Exception as error:
            error.add_note(f"in case {number} of {name}")
            raise


@pytest.mark.parametrize(("short", "arguments", "keywords"), DRAWS, ids=[each[0] for each in DRAWS])
def test_random_ops_have_pytorchs_distribution(short, arguments, keywords, device):
    name = full_name(short)
    torch.manual_seed(0)
    af.random.seed(0)
    (expected,) = entries(overload(name)(*arguments, **keywords), [0])
    ours, named = table_arguments(name, arguments, keywords, device)
    (result,) = entries(OPS[name](*ours, **named), [0])
    assert result.shape == tuple(expected.shape)
    samples = [np.sort(each.numpy().ravel().astype("f2")) for each in (result.to_device("cpu"), expected)]
    first, second = (np.searchsorted(each, np.concatenate(samples), "right") / COUNT for each in samples)
    # Two samples of one distribution pass this Kolmogorov-Smirnov distance once in a thousand times.
    assert abs(first - second).max() < 1.95 * (2 / COUNT) ** 0.5


def test_each_entry_has_a_case():
    assert set(OPS) == {*CASES, *(full_name(name) for name, _, _ in DRAWS)}


def test_no_core_overload_is_missing():
    names = [full_name(each) for each in torch._C._dispatch_get_all_op_names() if each.startswith("aten::")]
    core = {name for name in names if torch.Tag.core in overload(name).tags}
    assert len(core) > 150
    assert core - set(OPS) == set()


def test_preserved_overloads_are_in_the_table_and_outside_the_core_set():
    assert set(PRESERVED) <= set(OPS)
    assert [name for name in PRESERVED if torch.Tag.core in overload(name).tags] == []


def _plain(default):
    """A default, in which one size for every axis is a number, and an empty list is None."""
    if isinstance(default, list | tuple):
        return default[0] if default else None
    return default


@pytest.mark.parametrize("name", sorted(OPS))
def test_functions_take_the_schemas_names_order_and_defaults(name):
    schema = [each for each in overload(name)._schema.arguments if each.name not in DROPPED_KEYWORDS]
    signature = inspect.signature(OPS[name])
    signature.bind(**{each.name: None for each in schema})
    signature.bind(**{each.name: None for each in schema if not each.has_default_value()})
    named = {each.name: None for each in schema if each.kwarg_only}
    positional = signature.bind(*[each.name for each in schema if not each.kwarg_only], **named).arguments
    for each in schema:
        parameter = signature.parameters.get(each.name)
        if parameter and parameter.kind is not parameter.VAR_POSITIONAL:
            assert each.kwarg_only or positional[each.name] == each.name
            if each.has_default_value() and each.name != "dtype":
                assert _plain(parameter.default) == _plain(each.default_value), each.name
