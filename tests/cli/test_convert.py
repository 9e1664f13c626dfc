"""`anyfloat convert`."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from tests.io.test_gguf import WHOLE
from tests.support.models import write_llama

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_llama(tmp_path / "in")


def contents(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.mark.parametrize("source", ["in", "in/model.safetensors", "in/other.npz"])
def test_into_a_folder(model, source):
    expected = af.models.load(model, dtype={"mlp": "mxfp4", "*": "q8_0"})
    if "other" in source:
        af.save(source, af.load(model / "model.safetensors"))
        (model / "model.safetensors").write_bytes(b"not these")
    assert main(["convert", source, "new/0.5b", "--dtype", "*.mlp.*=mxfp4,*=q8_0"]) == 0
    loaded = af.models.load("new/0.5b")
    assert loaded.formats == expected.formats
    for name, x in expected.state_dict().items():
        assert loaded.state_dict()[name].tolist() == x.tolist()
    names = {each.name for each in (model.parent / "new/0.5b").iterdir()}
    assert names == {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}


@pytest.mark.parametrize("target", ["out.safetensors", "out.npz", "out/model.safetensors.index.json"])
def test_into_a_file(target):
    assert main(["convert", "in/model.safetensors", target, "--dtype", "f16"]) == 0
    result = af.load(target)
    for name, x in af.load("in/model.safetensors").items():
        expected = x.numpy().astype("f2" if x.ndim == 2 else "f4")
        np.testing.assert_array_equal(result[name].numpy(), expected, strict=True)


def test_the_scales_of_a_quantized_file_are_no_matrices():
    af.save(
        "q.npz", {"up.blocks": af.full((4, 2, 16), 0x21, "uint8"), "up.scales": af.full((4, 2), 128, "uint8")}
    )
    assert main(["convert", "q.npz", "out.npz", "--dtype", "f32"]) == 0
    assert {name: x.tolist() for name, x in af.load("out.npz").items()} == {"up.weight": [[1, 2] * 32] * 4}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("in in --dtype q8_0", "is IN itself"),
        ("in . --dtype q8_0", "exists"),
        ("in/model.safetensors in/model.safetensors --dtype q8_0", "is IN itself"),
        ("in/model.safetensors alone.npz --dtype q8_0", "exists"),
        ("alone.npz model.safetensors.index.json --dtype f32", "exists"),
        ("in out.safetensors --dtype q8_0", "as a folder"),
        ("alone.npz out --dtype q8_0", "config.json"),
        ("alone.npz out.npy --dtype q8_0", "cannot write"),
        ("absent.npz out.npz --dtype q8_0", "No such file"),
        ("in a/b --dtype q9", "q9"),
        ("in out --dtype mpl=q8_0", "no layer matches"),
        ("in out --dtype mlp=q8_0,f16", "a mix such as"),
        ("in out --dtype mlp=q8_0,mlp=f16", "twice"),
        ("in out", "--dtype"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, capsys, arguments, words):
    af.save("alone.npz", {UP: np.ones((2, 32), "f4")})
    (tmp_path / "model-00001-of-00001.safetensors").write_bytes(b"another model's")
    before = contents(tmp_path)
    assert main(["convert", *arguments.split()]) != 0
    assert words in capsys.readouterr().err and contents(tmp_path) == before


def test_from_a_gguf_file(tmp_path):
    (tmp_path / "in.gguf").write_bytes(WHOLE)
    assert main(["convert", "in.gguf", "out.safetensors", "--dtype", "a=mxfp4,b=f16"]) == 0
    result, codes = af.load("out.safetensors"), np.r_[0:16, 15:-1:-1]
    assert {name: x.dtype for name, x in result.items()} == {"a": af.mxfp4, "b": af.float16, "é": af.q4_0}
    assert result["b"].tolist() == [[0, 1, 2], [3, 4, 5]] and result["é"].tolist() == list(4 - codes / 2)
    assert result["a"][0, :10].tolist() == [0, 1, 2, 3, 4, 6, 8, 12, 0, -1]


def test_a_sweep_s_row_is_a_dtype(model, command):
    command.output("convert", "in", "out", "--dtype", "q8_0+*.mlp.*=mxfp4@q8_0")
    expected = af.models.load(model, dtype={"mlp": "mxfp4", "*": "q8_0"}, compute="q8_0")
    loaded = af.models.load("out")
    assert loaded.formats == expected.formats
    assert loaded([[1, 2, 3]]).tolist() == expected([[1, 2, 3]]).tolist()
    line = command.complaint("convert", "in", "other", "--dtype", "q4_0@q8_0", "--compute", "bf16")
    assert "one format" in line
