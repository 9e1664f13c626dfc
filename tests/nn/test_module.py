"""A module's state, and what happens when it is given the wrong one."""

import copy
import math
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


def test_the_other_spellings_of_to():
    layer = af.nn.Linear(1, 1)
    formats = [each().weight.dtype for each in (layer.half, layer.bfloat16, layer.float, layer.double)]
    assert formats == [af.float16, af.bfloat16, af.float32, af.float64]
    assert layer.to("cpu", None, non_blocking=True).cpu().weight.dtype is af.float64
    assert layer.to(af.ones(1, dtype="bf16")).weight.dtype is af.bfloat16


@pytest.mark.parametrize("name", ["train", "keys", "training"])
def test_a_key_cannot_hide_an_attribute(name):
    with pytest.raises(ArgumentError, match=f"ModuleDict: '{name}'"):
        af.nn.ModuleDict({name: af.nn.ReLU()})


def test_a_repeated_child_has_its_first_name():
    assert [name for name, _ in af.nn.Sequential(*[af.nn.ReLU()] * 2).named_children()] == ["0"]


def test_recurrent_weights_are_drawn_again():
    layer = af.nn.GRU(4, 4)
    for each in layer.parameters():
        af.nn.init.ones_(each)
    layer.flatten_parameters()
    layer.reset_parameters()
    assert all(0 < abs(each).max().item() <= 0.5 for each in layer.parameters())


def test_softmax_with_no_dim_is_along_the_last_axis():
    assert af.nn.Softmax(None)(af.ones((2, 2))).tolist() == [[0.5, 0.5]] * 2
    assert af.nn.LogSoftmax(None)(af.ones((2, 1))).tolist() == [[0.0]] * 2


def test_gumbel_softmax_samples_and_passes_the_soft_gradient():
    logits = af.asarray([[0.0] * 2000, [1.0] * 2000], requires_grad=True)
    af.random.seed(0)
    soft = af.nn.functional.gumbel_softmax(logits, 0.5, dim=0).detach().numpy()
    af.random.seed(0)
    hard = af.nn.functional.gumbel_softmax(logits, 0.5, hard=True, dim=0)
    hard[1].sum().backward()
    assert hard.tolist() == (soft > 0.5).tolist()
    assert (soft[1] > 0.5).mean() == pytest.approx(math.e / (1 + math.e), abs=0.04)
    assert logits.grad.numpy()[1] == pytest.approx(soft[0] * soft[1] / 0.5, abs=1e-6)


def test_an_assigned_state_keeps_ties_and_reaches_a_replay():
    tied = af.nn.Sequential(af.nn.Linear(1, 1, bias=False), af.nn.Linear(1, 1, bias=False))
    tied[1].weight = tied[0].weight
    step = af.jit(af.no_grad()(lambda x: tied(x)))
    for value in (2.0, 3.0):
        tied.load_state_dict(dict.fromkeys(tied.state_dict(), af.full((1, 1), value)), assign=True)
        assert [step(af.ones(1)).item() for _ in range(2)] == [value**2] * 2
    with pytest.raises(ArgumentError, match="weight is int64, which cannot be trained"):
        tied.load_state_dict({"0.weight": af.ones((1, 1)), "1.weight": af.asarray([[1]])}, assign=True)
    assert [each.item() for each in tied.parameters()] == [3]


def test_a_parameter_that_replaces_a_transient_buffer_is_saved():
    module = af.nn.Module()
    module.register_buffer("scale", af.ones(1), persistent=False)
    module.scale = af.nn.Parameter(af.ones(1))
    assert list(module.state_dict()) == ["scale"]


@pytest.mark.parametrize("register", [af.nn.Module.register_buffer, af.nn.Module.register_parameter])
def test_a_tensor_cannot_hide_a_method(register):
    with pytest.raises(ArgumentError, match="'train' names one of its attributes"):
        register(af.nn.Module(), "train", af.nn.Parameter(af.ones(1)))


def test_an_embedding_registers_a_given_weight_as_in_pytorch():
    layer = af.nn.Embedding(2, 3, _weight=af.ones((2, 3)))
    assert [(name, x.requires_grad) for name, x in layer.named_parameters()] == [("weight", True)]
    with pytest.raises(af.ShapeError, match=r"_weight must have shape \(3, 2\)"):
        af.nn.Embedding(3, 2, _weight=af.ones((2, 3)))


@pytest.mark.parametrize("layer", [af.nn.Linear(2, 2, bias=False), af.nn.LayerNorm(2, bias=False)], ids=str)
def test_a_missing_bias_takes_no_tensor_that_would_go_unsaved(layer):
    with pytest.raises(af.OperandError, match=r"nn\.Parameter"):
        layer.bias = af.ones(2)
    assert list(layer.state_dict()) == ["weight"]
