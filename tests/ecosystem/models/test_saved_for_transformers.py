"""transformers reads a saved model rightly, or refuses it."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.cli import main
from tests.support.models import write_gpt2, write_llama

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOKENS = [3, 1, 4, 1, 5, 9]
REFUSAL = r"only anyfloat\.models\.load can read"


def assert_read_rightly(folder, model):
    for options in ({"dtype": torch.float32}, {}):
        theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
        state = theirs.state_dict()
        for name, x in model.state_dict().items():
            expected = torch.tensor(x.astype("float64").numpy()).to(state[name].dtype)
            assert torch.equal(state[name], expected)
    with torch.no_grad():
        logits = theirs.float()(torch.tensor([TOKENS])).logits[0]
    ours = af.models.load(folder, dtype="float32")(TOKENS)
    np.testing.assert_allclose(logits.numpy(), ours.numpy(), atol=1e-3)


@pytest.mark.parametrize("write", [write_llama, write_gpt2])
@pytest.mark.parametrize("format", ["f64", "f32", "bf16", "f16", "e4m3", "e5m2"])
def test_plain_formats_are_read(tmp_path, write, format):
    model = af.models.load(write(tmp_path / "in"), dtype=format)
    af.models.save(tmp_path / "out", model)
    assert_read_rightly(tmp_path / "out", model)


@pytest.mark.parametrize(
    "format",
    [
        "e3m4",
        "e5m6",
        "e6m9",
        "tfloat32",
        "e2m1",
        "e2m3",
        "mxfp4",
        "mxfp8",
        "q8_0",
        {"layers.1.mlp.up_proj": "e3m4"},
    ],
    ids=str,
)
def test_other_formats_are_refused(tmp_path, format):
    af.models.save(tmp_path / "out", af.models.load(write_llama(tmp_path / "in"), dtype=format))
    for kind in (transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM, transformers.AutoModel):
        with pytest.raises(ValueError, match=REFUSAL):
            kind.from_pretrained(tmp_path / "out", ignore_mismatched_sizes=True)


def test_the_refusal_ends_when_it_is_converted_back(tmp_path):
    write_llama(tmp_path / "in")
    assert main(["convert", str(tmp_path / "in"), str(tmp_path / "small"), "--dtype", "mxfp8"]) == 0
    assert transformers.AutoConfig.from_pretrained(tmp_path / "small").model_type == "llama"
    assert main(["convert", str(tmp_path / "small"), str(tmp_path / "back"), "--dtype", "f32"]) == 0
    assert_read_rightly(tmp_path / "back", af.models.load(tmp_path / "small"))


def test_a_resnet_has_other_names_so_it_is_refused(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "in")
    model = af.models.load(tmp_path / "in")
    af.models.save(tmp_path / "out", model)
    with pytest.raises(ValueError, match=REFUSAL):
        transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "out")

    images = np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype("f4")
    expected = af.models.load(tmp_path / "out")(images).numpy()
    head = model.fc
    model.conv1, model.bn1, model.fc = nn.Sequential(model.conv1), nn.Sequential(model.bn1), nn.Identity()
    np.testing.assert_allclose(head(model(images)).numpy(), expected, atol=1e-6)
    with pytest.raises(af.ModelError, match="has been changed"):
        af.models.save(tmp_path / "out", model)
