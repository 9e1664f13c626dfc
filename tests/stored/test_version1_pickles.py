"""Objects that 0.1.0 pickled. Some are stored beside what they computed then."""

import operator
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import anyfloat as af
from tests.stored.contents import FOLDER, IMAGES, TOKENS, unpickled

holds_posix_paths = pytest.mark.skipif(os.name == "nt", reason="the pickle holds a PosixPath")


@holds_posix_paths
@pytest.mark.parametrize("name", ["packed llama", "qwen3", "gpt2", "resnet"])
def test_a_model_computes_what_it_did_and_can_be_stored_again(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The folder that it came from, "checkpoint", is gone.
    stored = unpickled("models.pickle")[name]
    af.models.save("saved", stored["model"])
    loaded = af.models.load("saved")
    assert type(stored["model"]) is type(loaded)
    for model in (stored["model"], loaded, pickle.loads(pickle.dumps(stored["model"]))):
        logits = model(IMAGES if name == "resnet" else TOKENS)
        np.testing.assert_allclose(logits.numpy(), stored["logits"], rtol=1e-5, atol=1e-5)
        if name != "resnet":
            assert model.generate(TOKENS, 4).tolist() == stored["generated"]
            assert model.end_tokens == ((7,) if name == "qwen3" else ())


@holds_posix_paths
def test_a_model_is_saved_with_the_files_of_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint" / "config.json").write_text('{"model_type": "gpt2"}')
    (tmp_path / "checkpoint" / "chat_template.jinja").write_text("{{ messages }}")
    af.models.save("saved", unpickled("models.pickle")["gpt2"]["model"])
    assert (tmp_path / "saved" / "chat_template.jinja").read_text() == "{{ messages }}"


def test_public_functions_and_classes_are_those_of_today():
    for name, stored in unpickled("functions.pickle").items():
        assert stored is operator.attrgetter(name)(af), name


@pytest.mark.parametrize("name", ["functions", "parts", pytest.param("models", marks=holds_posix_paths)])
def test_a_pickle_opens_before_anyfloat_is_imported(name):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", code], input=(FOLDER / f"{name}.pickle").read_bytes(), check=True)


def test_old_modules_offer_no_private_names():
    with pytest.raises(ImportError):
        from anyfloat.ops.reductions import _Sum  # noqa: F401


def test_a_layer_that_holds_a_function():
    layer, x, expected = unpickled("parts.pickle")["layer"]
    np.testing.assert_allclose(layer(x).detach().numpy(), expected, rtol=1e-5, atol=1e-5)


def test_a_cache_goes_on():
    """It holds one token with the value 4, and all scores are equal."""
    zeros = af.zeros((1, 1, 1, 2))
    assert unpickled("parts.pickle")["cache"].attend(zeros, zeros, zeros + 2).tolist() == [[[[3, 3]]]]


def test_training_goes_on():
    """SGD (rate and momentum 1/2) took a step from 1 with the gradient 1, and the rate was halved."""
    model, optimizer, schedule = unpickled("parts.pickle")["training"]
    model.weight.grad = af.ones((1, 1))
    optimizer.step()
    schedule.step()
    assert model.weight.item() == 0.5 - 1.5 / 4
    assert optimizer.param_groups[0]["lr"] == 1 / 8


def test_scopes():
    parts = unpickled("parts.pickle")
    x = af.asarray([[1 + 2**-10]], af.float32).requires_grad_()
    with parts["autocast"], parts["no_grad"]:
        y = x @ x
    assert (y.item(), y.requires_grad) == (1, False)


def test_a_plan():
    x = af.asarray([1.0, 2, 3])
    assert unpickled("parts.pickle")["plan"](x, x).item() == 14


def test_a_sampler_keeps_its_order():
    sampler, order = unpickled("parts.pickle")["sampler"]
    assert [batch.tolist() for batch in sampler] == order


def test_named_results():
    """The tensors come from [3, 1, 3]."""
    top, counted, inverse, everything, keys = unpickled("parts.pickle")["results"]
    assert top.values.tolist() == [3]
    assert counted.counts.tolist() == everything.counts.tolist() == [1, 2]
    assert inverse.inverse_indices.tolist() == [1, 0, 1]
    assert keys.missing_keys == ["weight"]
