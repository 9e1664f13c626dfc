"""GGUF files that llama.cpp's tools wrote are whole models, which compute what llama.cpp does."""

import json
import pickle
import shutil

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from tests.ecosystem.gguf_models import support
from tests.ecosystem.gguf_models.support import FAMILIES, ROW, TEXTS, error_of, exported, write_model
from tests.support import llama_cpp

gguf = pytest.importorskip("gguf")
transformers = pytest.importorskip("transformers")
pytestmark = support.needs_llama_cpp
MESSAGES = [{"role": "user", "content": "Why?"}]


def assert_same_state(model, other):
    assert model.state_dict().keys() == other.state_dict().keys()
    for name, x in model.state_dict().items():
        y = other.state_dict()[name]
        assert x.dtype is y.dtype, name
        np.testing.assert_array_equal(x.astype(af.float32).numpy(), y.astype(af.float32).numpy(), name)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_round_trip_gives_a_folder_that_transformers_runs(tmp_path, family):
    import torch

    folder = write_model(tmp_path / "model", family)
    original = af.models.load(folder)
    path = exported(original, tmp_path / "model.gguf")
    model = af.models.load(path)
    tokenizers = [af.models.load_tokenizer(path)]
    path.unlink()
    assert_same_state(model, original)
    assert (model.context_length, set(model.end_tokens)) == (original.context_length, {2, 4, 5})
    af.models.save(tmp_path / "back", pickle.loads(pickle.dumps(model)))
    tokenizers += [af.models.load_tokenizer(tmp_path / "back"), pickle.loads(pickle.dumps(tokenizers[0]))]
    expected = af.models.load_tokenizer(folder)
    ids = [expected.encode(text) for text in TEXTS]
    for tokenizer in tokenizers:
        assert [tokenizer.encode(text) for text in TEXTS] == ids
        assert [*map(tokenizer.decode, ids)] == [*map(expected.decode, ids)]
        assert tokenizer.chat(MESSAGES) == expected.chat(MESSAGES)
        assert tokenizer.decode([support.VOCAB_SIZE - 1]) == ""
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "back")
    assert [theirs.encode(text) for text in TEXTS] == ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "back")
    with torch.no_grad():
        logits = reference(torch.tensor([ROW])).logits[0].numpy()
    assert max(error_of(original(ROW), logits), error_of(model(ROW), logits)) < 1e-5


@pytest.mark.parametrize(
    ("family", "mix", "formats"),
    [
        ("llama3", "Q4_K_M", {af.q4_k, af.q6_k}),
        ("llama2", "IQ4_XS", {af.iq4_xs, af.q6_k}),
        ("qwen3", "Q2_K", {af.q2_k, af.q3_k, af.q4_0, af.q6_k}),
        ("gpt2", "Q5_1", {af.q5_1, af.q6_k}),
    ],
)
def test_what_llama_quantize_and_gguf_split_wrote(tmp_path, family, mix, formats):
    wide = exported(af.models.load(write_model(tmp_path / "model", family, width=256)), tmp_path / "f32.gguf")
    path = tmp_path / "mix.gguf"
    llama_cpp.program("llama-quantize", wide, path, mix, 1)
    model = af.models.load(path)
    assert set(model.formats.values()) == formats and model.nbytes < path.stat().st_size
    # llama.cpp decodes the file itself, and then has no activations to round.
    llama_cpp.program("llama-quantize", "--allow-requantize", path, wide, "F32", 1)
    (theirs,) = llama_cpp.run(wide, rows=[ROW], wide_cache=True).logits
    assert error_of(model(ROW), theirs) < (2**-10 if family == "gpt2" else 1e-5)
    assert_same_state(af.models.load(path, dtype="f32"), af.models.load(wide))
    stored = {each.name: each.data.tobytes() for each in gguf.GGUFReader(path).tensors}
    again = gguf.GGUFReader(exported(model, tmp_path / "again.gguf"))
    assert {each.name: each.data.tobytes() for each in again.tensors} == stored

    llama_cpp.program(
        "llama-gguf-split", "--split-max-tensors", 1, "--no-tensor-first-split", path, tmp_path / "part"
    )
    parts = sorted(tmp_path.glob("part-*"))
    assert len(parts) > 20
    for part in (parts[0], parts[-1]):
        assert_same_state(af.models.load(part), model)
    parts[2].unlink()
    with pytest.raises(FileNotFoundError, match=f"Part 3 of the {len(parts)}.*{parts[2].name}"):
        af.models.load(parts[1])


def test_nvfp4_finds_its_scale_in_another_part(tmp_path):
    model = af.models.load(write_model(tmp_path / "model", "llama3"), dtype={"*_proj": "nvfp4"})
    path = exported(model, tmp_path / "x.gguf")
    llama_cpp.program("llama-gguf-split", "--split-max-tensors", 3, path, tmp_path / "part")
    assert_same_state(af.models.load(next(tmp_path.glob("part-*"))), model)


def test_dtype_compute_and_device(tmp_path, device):
    folder = write_model(tmp_path / "model", "smollm")
    path = exported(af.models.load(folder), tmp_path / "x.gguf")
    options = {"dtype": {"mlp": "q4_0", "*": "mxfp8"}, "compute": "q8_0", "device": device}
    model, expected = (af.models.load(each, **options) for each in (path, folder))
    assert model.formats == expected.formats and model.device == expected.device
    assert model(ROW).tolist() == expected(ROW).tolist()
    assert af.models.load_weights(path).keys() == expected.state_dict().keys()


def test_commands(tmp_path, capsys):
    folder = write_model(tmp_path / "model", "llama2")
    path = exported(af.models.load(folder, dtype="q8_0"), tmp_path / "x.gguf")
    printed = []
    for given in ([str(path)], [str(folder), "--dtype", "q8_0"]):
        assert main(["generate", given[0], "Why?", "--max-new-tokens", "8", *given[1:]]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] and len(printed[0]) > 4
    (tmp_path / "text.txt").write_text(" ".join(TEXTS) * 4, encoding="utf-8")
    shutil.rmtree(folder)
    options = ["--formats", "q4_0", "--text", str(tmp_path / "text.txt"), "--tokens", "64", "--json"]
    assert main(["sweep", str(path), *options]) == 0
    assert json.loads(capsys.readouterr().out)["rows"][-1]["kl"] > 0


def test_every_known_pre_tokenizer_splits_as_in_llama_cpp(tmp_path):
    from anyfloat.io.gguf import writing
    from anyfloat.io.gguf.splits import open_whole
    from anyfloat.models.gguf.pre_tokenizers import PRE_TOKENIZERS

    whole = open_whole(
        str(exported(af.models.load(write_model(tmp_path, "smollm")), tmp_path / "x.gguf")),
        with_metadata=True,
    )
    del whole.metadata["tokenizer.ggml.add_bos_token"]
    seen = set()
    for pre_tokenizer in PRE_TOKENIZERS:
        path = tmp_path / f"{pre_tokenizer.names[-1]}.gguf"
        with path.open("wb") as file:
            writing.write(file, whole.tensors, whole.metadata | {"tokenizer.ggml.pre": path.stem})
        ids = llama_cpp.run(path, texts=TEXTS).ids
        assert [*map(af.models.load_tokenizer(path).encode, TEXTS)] == ids
        seen.add(str(ids))
    assert len(seen) == len(PRE_TOKENIZERS)
