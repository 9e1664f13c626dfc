"""Files that an earlier anyfloat wrote. Users have such files, so these are never written again.

A new version of a stored form gets a new folder.
"""

import sys

import numpy as np
import pytest

import anyfloat as af
from tests.stored.contents import FOLDER, LONG, TENSORS, llama_weights, unpickled
from tests.support.models import llama_logits

#: What `default_rng(7).integers(2**62, size=2)` gave the second time, in the release that saved it.
NEXT_DRAW = [1340496024081885365, 3547730456355599980]


@pytest.mark.parametrize(
    "name", ["tensors.safetensors", "tensors.npz", "shards.safetensors.index.json", "tensors.pickle"]
)
def test_tensors_of_every_format(name):
    loaded = unpickled(name) if name.endswith(".pickle") else af.load(FOLDER / name)
    expected = TENSORS | {"cut blocks": (af.mxfp4, LONG.T[67:20:-3])}
    assert list(loaded) == list(expected)
    for key, (format, values) in expected.items():
        x = loaded[key]
        assert (x.dtype, x.shape, x.tolist()) == (format, values.shape, values.tolist()), key


def test_the_formats_of_llama_cpp():
    assert {name: (x.dtype, x.tolist()) for name, x in af.load(FOLDER / "ggml.safetensors").items()} == {
        "q4_0": (af.q4_0, [-2, 1.75, 0, 0.25]),
        "q8_0": (af.q8_0, [31.75, -25, 0, 0.25]),
    }


def test_one_tensor():
    x = af.load(FOLDER / "blocks.npy")
    assert (x.dtype, x.tolist()) == (af.mxfp6, LONG.tolist())


def test_a_pickled_device_and_leaf():
    objects = unpickled("objects.pickle")
    (objects["leaf"] ** 2).sum().backward()
    assert (objects["device"], objects["leaf"].grad.tolist()) == ("cpu", [3])


def test_generators_go_on_with_the_same_numbers():
    resumed = af.random.default_rng()
    resumed.set_state(af.load(FOLDER / "generator.npy"))
    for generator in (resumed, unpickled("objects.pickle")["generator"]):
        assert generator.integers(1 << 62, size=2).tolist() == NEXT_DRAW


def test_a_training_run_resumes():
    """Adam took a step at the rate 1/8 from [1, -2] with the gradient [1, -4], and the rate was halved."""
    model = af.nn.Linear(2, 1, bias=False, dtype="bf16")
    optimizer = af.optim.Adam(model.parameters())
    parts = {
        "model": model,
        "schedule": af.optim.lr_scheduler.StepLR(optimizer, 100),
        "optimizer": optimizer,
        "scaler": af.optim.LossScaler(),
        "average": af.optim.EMA(model),
    }
    saved = af.optim.unflatten_state(af.load(FOLDER / "run.safetensors"))
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    assert model.weight.tolist() == [[0.875, -1.875]]
    assert parts["scaler"].get_scale() == 256
    with parts["average"].swapped():
        assert model.weight.tolist() == [[0.9375, -1.9375]]

    # With betas of 1/2 and 3/4 and no gradient now, the corrected moments are g/3 and 3 g^2/7.
    model.weight.grad = af.zeros((1, 2), "bf16")
    optimizer.step()
    parts["schedule"].step()
    exact = np.array([[0.875, -1.875]]) - np.array([1, -1]) / 3 / np.sqrt(3 / 7) / 16
    assert model.weight.tolist() == af.asarray(exact).astype("bf16").tolist()
    assert optimizer.param_groups[0]["lr"] == 1 / 32


def test_the_residuals_of_a_wire(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    parallel = af.distributed.DataParallel(af.nn.Linear(2, 1, bias=False), wire="e4m3")
    parallel.load_residuals(af.load(FOLDER / "residuals.safetensors"))
    assert parallel.residuals()["residual.weight"].tolist() == [[0.25, -0.125]]


def test_a_saved_model():
    weights, model = llama_weights(), af.models.load(FOLDER / "llama")
    assert set(model.formats.values()) == {af.mxfp4}
    assert {layer.compute for layer in model._matrix_layers().values()} == {af.q8_0}
    state = model.state_dict()
    for name, values in weights.items():
        assert state[name].tolist() == values.tolist(), name
    logits = af.models.load(FOLDER / "llama", compute="float32")(af.asarray([[3, 1, 7]]))
    np.testing.assert_allclose(logits.numpy()[0], llama_logits(weights, [3, 1, 7]), atol=1e-5)
