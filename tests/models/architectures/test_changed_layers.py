"""A model whose layers have been wrapped, replaced, added or removed runs, and is never saved in vain."""

import copy

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from tests.support.models import gpt2_logits, llama_logits, write_gpt2, write_llama

TOKENS = [3, 1, 4, 1, 5, 9]


class Adapted(nn.Module):
    """It adds a product with `delta`, which has (outputs, inputs)."""

    def __init__(self, base, delta):
        super().__init__()
        self.delta = nn.Parameter(af.asarray(delta, device=base.weight.device))
        self.base = base

    def forward(self, x):
        return self.base(x) + x @ self.delta.T


class Passing(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.unused = nn.Parameter(af.ones(1, "e4m3"))
        self.base = base

    def forward(self, *arguments, **keywords):
        return self.base(*arguments, **keywords)


def replace(model, name, make):
    path, _, last = name.rpartition(".")
    model.get_submodule(path).add_module(last, make(model.get_submodule(name)))


def arrays(folder):
    return {name: x.numpy() for name, x in af.load(folder / "model.safetensors").items()}


def assert_runs_as(model, oracle):
    """The logits are the oracle's, and so is each greedy token, which goes through the caches."""
    np.testing.assert_allclose(model(TOKENS).detach().numpy(), oracle(TOKENS), atol=2e-4)
    tokens = model.generate(TOKENS, 4, end_tokens=()).tolist()
    assert tokens[len(TOKENS) :] == oracle(tokens)[len(TOKENS) - 1 : -1].argmax(-1).tolist()


def assert_not_saved(model, folder, words):
    with pytest.raises(af.ModelError, match=f"^models.save: load would not give this model back.*{words}"):
        af.models.save(folder / "out", model)
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    "name",
    [
        *(f"model.layers.1.{each}_proj" for each in ("self_attn.q", "self_attn.o", "mlp.up", "mlp.down")),
        "lm_head",
        "transformer.h.0.attn.c_attn",
        "transformer.h.1.mlp.c_proj",
    ],
)
def test_an_adapter_gives_what_merged_weights_would(tmp_path, name, device):
    is_gpt2 = name.startswith("transformer")
    folder = write_gpt2(tmp_path) if is_gpt2 else write_llama(tmp_path, tie_word_embeddings=False)
    model, tensors = af.models.load(folder, device=device), arrays(folder)
    nbytes = model.nbytes
    model.generate(TOKENS, 3)  # the step that it captures must not outlive the change
    delta = np.random.default_rng(1).normal(0, 0.2, tensors[f"{name}.weight"].shape).astype(np.float32)
    tensors[f"{name}.weight"] += delta
    replace(model, name, lambda base: Adapted(base, delta.T.copy() if is_gpt2 else delta))
    assert_runs_as(model, lambda tokens: (gpt2_logits if is_gpt2 else llama_logits)(tensors, tokens))
    assert (model.nbytes, model.formats[f"{name}.base"]) == (nbytes + delta.nbytes, af.float32)
    assert_not_saved(model, tmp_path, name)


@pytest.mark.parametrize(("write", "oracle"), [(write_llama, llama_logits), (write_gpt2, gpt2_logits)])
def test_every_layer_wrapped_at_once(tmp_path, write, oracle):
    model, tensors = af.models.load(write(tmp_path)), arrays(tmp_path)
    for name, module in reversed(list(model.named_modules())[1:]):
        if type(module) not in (nn.Module, nn.ModuleList):
            replace(model, name, Passing)
    assert model.dtype is af.float32
    assert_runs_as(model, lambda tokens: oracle(tensors, tokens))
    assert_not_saved(model, tmp_path, "")


def test_wrapped_layers_round_as_they_did(tmp_path):
    model = af.models.load(write_llama(tmp_path), dtype="q4_0", compute="q8_0")
    expected = model(TOKENS).numpy()
    for name in model.formats:
        replace(model, name, nn.Sequential)
    np.testing.assert_allclose(model(TOKENS).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["model.embed_tokens", "model.layers.0.self_attn.q_proj"])
def test_a_layer_of_nn_in_place_of_the_models_own(tmp_path, name):
    model, tensors = af.models.load(write_llama(tmp_path)), arrays(tmp_path)
    layer = nn.Embedding(258, 32) if "embed" in name else nn.Linear(32, 32, bias=False)
    tensors[f"{name}.weight"] = layer.weight.detach().numpy()
    replace(model, name, lambda old: layer)
    assert_runs_as(model, lambda tokens: llama_logits(tensors, tokens))
    assert model.formats[name] is af.float32
    assert_not_saved(model, tmp_path, name)


@pytest.mark.parametrize("change", ["removed", "made an identity", "added"])
def test_another_number_of_layers(tmp_path, change):
    """The oracle has two layers, and the model comes to have those."""
    folder = write_llama(tmp_path / "in", num_hidden_layers=1 if change == "added" else 3)
    model, tensors = af.models.load(folder), arrays(folder)
    model.generate(TOKENS, 3)
    layers = model.model.layers
    if change == "added":
        layers.append(copy.deepcopy(layers[0]))
        tensors |= {name.replace(".0.", ".1."): x for name, x in tensors.items()}
    else:
        model.model.layers = nn.ModuleList([nn.Identity()] * (change != "removed") + list(layers)[:2])
    assert_runs_as(model, lambda tokens: llama_logits(tensors, tokens))
    assert_not_saved(model, tmp_path, "model.layers")
    if change != "made an identity":
        model.config["num_hidden_layers"] = 2
        af.models.save(tmp_path / "out", model)
        assert af.models.load(tmp_path / "out")(TOKENS).tolist() == model(TOKENS).tolist()


CHANGES = {
    "eps": lambda model: setattr(model.model.norm, "eps", 0.5),
    "summed": lambda model: setattr(model.model.embed_tokens, "summed", 0),
    "model.norm": lambda model: setattr(model.model, "norm", nn.Identity()),
    "up_proj.bias": lambda model: setattr(
        model.model.layers[0].mlp.up_proj, "bias", nn.Parameter(af.ones(64))
    ),
    "value_head": lambda model: setattr(model, "value_head", nn.Linear(32, 1)),
    "does not compute as": lambda model: setattr(model.model.norm, "forward", lambda x: x),
    "_frequencies": lambda model: model.config.update(rope_theta=5.0),
    "other values": lambda model: model.model.norm.to("bf16"),
}


@pytest.mark.parametrize("words", CHANGES)
def test_other_changes_that_a_folder_cannot_hold(tmp_path, words):
    model = af.models.load(write_llama(tmp_path))
    CHANGES[words](model)
    assert model.generate(TOKENS, 2, end_tokens=()).shape == (8,)
    assert_not_saved(model, tmp_path, words)


@pytest.mark.parametrize("write", [write_llama, write_gpt2])
@pytest.mark.parametrize("format", ["bf16", "mxfp4", "e4m3", "float64"])
def test_a_model_that_was_only_converted_is_saved(tmp_path, write, format):
    model = af.models.load(write(tmp_path / "in")).to(format)
    af.models.save(tmp_path / "out", model)
    loaded = af.models.load(tmp_path / "out")
    assert loaded(TOKENS).numpy().tobytes() == model(TOKENS).numpy().tobytes()


def test_a_layer_that_changes_between_two_generations(tmp_path):
    """A copy has no capture from before the change."""
    model = af.models.load(write_llama(tmp_path))
    before = model.generate(TOKENS, 8, end_tokens=()).tolist()
    replace(model, "model.norm", lambda norm: nn.Sequential(norm, nn.LeakyReLU(-3)))
    after = model.generate(TOKENS, 8, end_tokens=()).tolist()
    assert before != after == copy.deepcopy(model).generate(TOKENS, 8, end_tokens=()).tolist()
