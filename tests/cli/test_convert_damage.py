"""`anyfloat convert` refuses what a format would destroy, and nothing that it merely rounds."""

import re

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from tests.support.models import write_gpt2, write_llama

NORMAL = np.random.default_rng(0).normal(size=(16, 64)).astype("f4")


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_one(value, others=NORMAL):
    x = others.copy()
    x[3, 5] = value
    return x


def convert(x, format):
    af.save("in.npz", {"fine.weight": np.ones((2, 32), "f4"), "up.weight": x})
    return main(["convert", "in.npz", "out.npz", "--dtype", format])


@pytest.mark.parametrize(
    ("x", "format", "words"),
    [
        (np.full((4, 32), 0.02, "f4"), "e2m1", "flushed"),
        (NORMAL * 0.02, "e3m2", "flushed"),
        (with_one(6, NORMAL * 0.02), "e2m1", "flushed"),
        (NORMAL * 1e-9, "f16", "flushed"),
        (NORMAL * 5e-8, "q4_0", "flushed"),
        (NORMAL * 1e-4, "block[e2m1:16:e4m3]", "flushed"),
        (with_one(1e4, NORMAL * 0.02), "fp8_tensor", "flushed"),
        (with_one(1e12, NORMAL * 0.02), "nvfp4", "flushed"),
        (np.full((4, 32), 1e5, "f4"), "e4m3", "clamped"),
        (np.full((4, 32), 1e5, "f4"), "f16", "overflow"),
        (np.pad(np.full((1, 1, 1), 500, "f4"), ((0, 0), (1100, 0), (1023, 0))), "e4m3", "1 of its values"),
        (with_one(-470), "e4m3", "clamped"),
        (with_one(7e4), "up=e5m2,*=f32", "overflow"),
        (with_one(1e6), "q4_0", "clamped"),
        (with_one(-1e7), "q8_0", "clamped"),
        (with_one(1e4), "block[e2m1:16:e4m3]", "clamped"),
        (NORMAL, "block[uint8:32:f16]", "clamped"),
        (NORMAL, "e8m0", "clamped"),
        (with_one(1e39, NORMAL.astype("f8")), "f32", "overflow"),
        (with_one(-1e39, NORMAL.astype("f8")), "mxfp8", "clamped"),
    ],
)
def test_a_refusal_names_the_tensor_and_formats_that_hold_it(tmp_path, capsys, x, format, words):
    assert convert(x, format) != 0
    message = capsys.readouterr().err
    assert "up.weight" in message and words in message and not (tmp_path / "out.npz").exists()
    remedies = re.search(r"Use (.*), which", message)[1].split(" or ")
    assert isinstance(af.dtype(remedies[0]), af.BlockFormat)
    for remedy in remedies:
        assert convert(x, remedy) == 0
        error = af.load("out.npz")["up.weight"].astype("f64").numpy() - x
        assert np.linalg.norm(error) < 0.25 * np.linalg.norm(x.astype("f8"))
        (tmp_path / "out.npz").unlink()


@pytest.mark.parametrize(("value", "format"), [(-np.inf, "e4m3"), (np.nan, "e2m1"), (np.inf, "mxfp8")])
def test_what_is_not_finite_must_be_kept(capsys, value, format):
    assert convert(with_one(value), format) != 0
    assert "infinite or NaN" in capsys.readouterr().err
    assert convert(with_one(value), "bf16") == 0


@pytest.mark.parametrize(
    ("x", "format"),
    [
        (NORMAL * 0.02, "e4m3"),
        (NORMAL * 0.02, "e3m4"),
        (NORMAL, "e2m1"),
        (with_one(460), "e4m3"),
        (with_one(7.9), "mxfp4"),
        (with_one(5e5), "q4_0"),
        (NORMAL * 1e-20, "nvfp4"),
        (NORMAL, "block[int2:32:f16]"),
        (NORMAL * (np.arange(64) % 32 == 0) + 1e-3, "q4_0"),  # each block has an outlier
        (NORMAL * np.where(np.arange(16) < 12, 1e-30, 1)[:, None], "f16"),  # most channels are dead
        (NORMAL * (NORMAL > 2), "e4m3"),
        (np.zeros((4, 32), "f4"), "q4_0"),
        (np.zeros((0, 32), "f4"), "e2m1"),
    ],
)
def test_rounding_is_no_damage(x, format):
    assert convert(x, format) == 0
    assert af.load("out.npz")["up.weight"].dtype is af.dtype(format)


@pytest.mark.parametrize("source", ["in", "in/model.safetensors"])
@pytest.mark.parametrize(
    ("write", "name", "factor", "format"),
    [
        (write_llama, "model.layers.1.mlp.up_proj.weight", 0.1, "layers.1.mlp.up_proj=e2m1,*=q8_0"),
        (write_llama, "model.embed_tokens.weight", 1e5, "e4m3"),
        (write_llama, "model.norm.weight", 1e5, "f16"),
        (write_gpt2, "transformer.h.0.attn.c_attn.weight", 1e7, "q4_0"),
        (write_gpt2, "transformer.h.0.mlp.c_fc.bias", 1e6, "f16"),
        (write_gpt2, "transformer.wpe.weight", 1e-9, "f16"),
    ],
)
def test_every_tensor_of_a_model_is_checked(tmp_path, capsys, source, write, name, factor, format):
    path = write(tmp_path / "in") / "model.safetensors"
    tensors = af.load(path)
    af.save(path, tensors | {name: tensors[name] * factor})
    assert main(["convert", source, "out", "--dtype", format]) != 0
    assert f"would destroy {name}:" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_sweep_still_measures_such_a_format(capsys):
    af.save("in.npz", {"up.weight": NORMAL * 0.02})
    assert main(["sweep", "in.npz", "--formats", "e2m1", "--json"]) == 0
    assert '"underflow": 1024' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "name", "factor", "format"),
    [
        ("in", "transformer.wte.weight", 1e3, "e3m4"),
        ("in", "transformer.wpe.weight", 1e6, "f16"),
        ("in", "transformer.h.0.ln_1.weight", 1e6, "f16"),
        ("in", "transformer.h.0.mlp.c_fc.bias", 1e6, "f16"),
        ("in/model.safetensors", "transformer.wpe.weight", 1e3, "e3m4"),
        ("in/model.safetensors", "table[0],k=2", 1e3, "e3m4"),
    ],
)
def test_the_dtype_that_a_refusal_shows_works(tmp_path, capsys, source, name, factor, format):
    path = write_gpt2(tmp_path / "in") / "model.safetensors"
    tensors = af.load(path)
    tensors[name] = tensors.get(name, af.asarray(NORMAL)) * factor
    af.save(path, tensors)
    arguments = ["convert", source, source.replace("in", "out"), "--dtype"]
    assert main([*arguments, format]) != 0
    assert main([*arguments, re.search(r"--dtype '(.*)'", capsys.readouterr().err)[1]]) == 0
    result = af.load("out/model.safetensors")[name].astype("f32")
    np.testing.assert_allclose(result.numpy(), tensors[name].numpy(), rtol=2**-8)
