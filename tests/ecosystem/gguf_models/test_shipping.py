"""Calibrated models from the command line, run by the programs that they are for."""

import json

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from anyfloat.sweep import sweep_model
from tests.ecosystem.gguf_models import support
from tests.ecosystem.gguf_models.support import error_of, write_model
from tests.support import llama_cpp

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("compressed_tensors")
pytestmark = support.needs_llama_cpp

IDS = list(range(40, 90))
FEW = ("--tokens", "1024")


def convert(*arguments):
    assert main(["convert", *map(str, arguments)]) == 0


def logits(model):
    return np.asarray(model(IDS))


@pytest.mark.parametrize("family", ["smollm", "gpt2"])
def test_llama_cpp_runs_the_best_mix_of_a_size(tmp_path, family, capfd):
    folder = write_model(tmp_path / "model", family)
    convert(folder, tmp_path / "small.gguf", "--dtype", "q5_0")
    size = (tmp_path / "small.gguf").stat().st_size + 64
    convert(folder, tmp_path / "mix.gguf", "--max-size", size, *FEW)
    assert 0.9 * size < (tmp_path / "mix.gguf").stat().st_size <= size
    (theirs,) = llama_cpp.run(tmp_path / "mix.gguf", rows=[IDS], wide_cache=True).logits
    ours = logits(af.models.load(tmp_path / "mix.gguf"))
    rounded = logits(af.models.load(tmp_path / "mix.gguf", compute="q8_0"))
    assert error_of(theirs, ours) < 2 * error_of(rounded, ours)
    capfd.readouterr()
    rows = f"{tmp_path / 'small.gguf'},{tmp_path / 'mix.gguf'},q5_0"
    assert main(["sweep", str(folder), "--formats", rows, "--tokens", "400", "--json"]) == 0
    cast, small, mix = json.loads(capfd.readouterr().out)["rows"]
    assert small["kl"] == pytest.approx(cast["kl"], 1e-3) and mix["kl"] < 0.8 * small["kl"]


def test_what_gguf_cannot_hold_is_refused_or_left_out_of_a_search(tmp_path, capfd):
    folder = write_model(tmp_path / "model", "smollm")
    for options, words in (
        ("--dtype q4_k", "blocks of 256"),
        ("--dtype nf4", "no type"),
        ("--max-size 9kB", "smallest"),
        ("--max-size 1MB --formats q8_0,nf4", "holds no layer in nf4"),
    ):
        assert main(["convert", str(folder), str(tmp_path / "out.gguf"), "--calibrate", *options.split()])
        assert words in capfd.readouterr().err
    assert [each.name for each in tmp_path.iterdir()] == ["model"]
    options = [
        "--max-kl",
        "10",
        "--formats",
        "q8_0,nf4,q3_k",
        "--tokens",
        "96",
        "--calibration-tokens",
        "512",
    ]
    assert main(["sweep", str(folder), *options, "--save", str(tmp_path / "out.gguf")]) == 0
    assert set(af.models.load(tmp_path / "out.gguf").formats.values()) == {af.q8_0}


@pytest.mark.filterwarnings("error:export to compressed-tensors")
@pytest.mark.parametrize(
    "options",
    ["--dtype int4 --calibrate", "--dtype nvfp4", "--dtype nvfp4 --calibrate", "--max-kl 0.01 --calibrate"],
)
def test_transformers_runs_a_folder(tmp_path, options, capfd):
    folder = write_model(tmp_path / "model", "smollm")
    few = FEW if "calibrate" in options else ()
    convert(folder, tmp_path / "out", "--to", "compressed-tensors", *options.split(), *few)
    assert "vLLM" not in capfd.readouterr().err
    ours = af.models.load(tmp_path / "out")
    assert ours.formats["model.layers.0.mlp.up_proj"].is_block
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    with torch.no_grad():
        got = theirs(torch.tensor([IDS])).logits[0].float().numpy()
    # It decodes NVFP4 only to bfloat16, and then computes in that.
    own = error_of(logits(af.models.load(tmp_path / "out", dtype="bf16")).astype(np.float32), logits(ours))
    assert error_of(got, logits(ours)) < (2 * own if "nvfp4" in options else 1e-4)


def test_a_file_with_another_tokenizer_is_no_version_of_a_model(tmp_path):
    folder = write_model(tmp_path / "model", "smollm")
    other = write_model(tmp_path / "other", "smollm", tokenizer="prepend")
    same, different = sweep_model(folder, formats=[folder, other], tokens=64).rows
    assert same.kl == 0 and "tokenizer differs" in different.failure


def test_a_gguf_file_is_converted_to_a_folder_and_back(tmp_path):
    folder = write_model(tmp_path / "model", "qwen3")
    af.models.save(tmp_path / "first.gguf", af.models.load(folder, dtype="q4_0"))
    convert(tmp_path / "first.gguf", tmp_path / "again")
    convert(tmp_path / "again", tmp_path / "second.gguf")
    convert(tmp_path / "second.gguf", tmp_path / "third.gguf", "--dtype", "q4_0")
    wanted = logits(af.models.load(folder, dtype="q4_0"))
    np.testing.assert_array_equal(logits(af.models.load(tmp_path / "third.gguf")), wanted)
