"""A GGUF file as a model, when it is unusual or damaged. tests/ecosystem has llama.cpp's own files."""

import json
import random
import struct
import sys

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli.sweep.targets import target_of
from anyfloat.io.gguf import header as gguf_header
from anyfloat.io.gguf import writing
from anyfloat.models.checkpoints.loading import read_model
from anyfloat.models.sources import Source
from tests.io.test_gguf import ARRAY, STRING, array, gguf, key

U32 = np.uint32
SIZES = {"embedding_length": 16, "feed_forward_length": 8, "block_count": 1, "context_length": 64}
METADATA = {
    "general.architecture": "llama",
    **{f"llama.{name}": U32(size) for name, size in SIZES.items()},
    "llama.attention.head_count": U32(2),
    "llama.attention.layer_norm_rms_epsilon": np.float32(1e-5),
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": ["a", "b", "ab", "<|im_end|>", "</s>"],
    "tokenizer.ggml.token_type": np.array([1, 1, 1, 3, 1], np.int32),
    "tokenizer.ggml.merges": ["a b"],
    "tokenizer.ggml.eos_token_id": U32(2),
}
SHAPES = {
    "token_embd": (5, 16),
    **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (16,)),
    **{f"blk.0.attn_{name}": (16, 16) for name in ("q", "k", "v", "output")},
    "blk.0.ffn_gate": (8, 16),
    "blk.0.ffn_up": (8, 16),
    "blk.0.ffn_down": (16, 8),
}
TENSORS = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in SHAPES.items()}


def written(path, metadata=None, tensors=None):
    """None takes a key or a tensor out."""
    both = (TENSORS | (tensors or {}), METADATA | (metadata or {}))
    with path.open("wb") as file:
        writing.write(file, *({name: x for name, x in each.items() if x is not None} for each in both))
    return path


def split(folder):
    paths = [folder / f"x-0000{n}-of-00002.gguf" for n in (1, 2)]
    for number, path in enumerate(paths):
        numbers = {"split.no": np.uint16(number), "split.count": np.uint16(2)}
        numbers["split.tensors.count"] = np.int32(len(TENSORS))
        others = dict.fromkeys(list(TENSORS)[1 - number :: 2])
        written(path, (dict.fromkeys(METADATA) if number else {}) | numbers, others)
    return paths


def test_rows_in_pairs_lone_biases_and_no_extension(tmp_path):
    model = af.models.load(
        written(tmp_path / "blob", tensors={"blk.0.attn_q.bias": np.arange(16, dtype="f4")})
    )
    attention = model.model.layers[0].self_attn
    assert attention.q_proj.bias.tolist() == [0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15]
    assert attention.o_proj.bias.tolist() == [0] * 16
    assert (model.config["rms_norm_eps"], model.lm_head, model.end_tokens) == (1e-5, None, (2, 3))


@pytest.mark.parametrize(
    "factors",
    [
        [1, 1, 8, 8],
        [1, 1.7, 8, 8],
        [1.2, 8, 8, 8],
        [1, 1, 1, 3.3],
        [1 / 0.8, 1 / 0.26, 1 / 0.206, 1 / 0.2006],
        [2] * 4,
    ],
)
def test_rope_factors_become_options(tmp_path, factors):
    model = af.models.load(
        written(tmp_path / "x.gguf", tensors={"rope_freqs.weight": np.array(factors, "f4")})
    )
    frequencies = np.array(model._frequencies.tolist()) * 2.0**-60
    np.testing.assert_allclose(frequencies, np.array([1, 0.1, 0.01, 0.001]) / factors, rtol=1e-5)


@pytest.mark.parametrize(
    ("metadata", "tensors", "cause"),
    [
        ({"general.architecture": None}, {}, "names no architecture"),
        ({"general.architecture": "gemma"}, {}, "'gemma' is unknown"),
        ({"general.architecture": U32(1)}, {}, "must be a text"),
        ({"llama.block_count": None}, {}, "lacks llama.block_count"),
        ({"llama.block_count": U32(2**32 - 1)}, {}, "lacks the tensor model.layers.1"),
        ({"llama.block_count": np.int8(-1)}, {}, "must be a whole number"),
        ({"llama.attention.head_count": U32(0)}, {}, "must be from 1"),
        ({"llama.attention.head_count": np.array([1, 2], "u4")}, {}, "differs between layers"),
        ({"llama.attention.head_count": U32(3)}, {}, "must be even"),
        ({"llama.rope.freq_base": np.float32("nan")}, {}, "must be a finite number"),
        ({"llama.rope.scaling.type": "yarn"}, {}, "'yarn' is not supported"),
        ({"llama.rope.dimension_count": U32(4)}, {}, "dimension_count=4 is not supported"),
        ({"llama.expert_count": U32(8)}, {}, "expert_count=8 is not supported"),
        ({"llama.attention.causal": np.False_}, {}, "causal=False is not supported"),
        ({"tokenizer.ggml.token_type": np.ones(2, "i4")}, {}, "a list of 5 finite numbers"),
        ({"tokenizer.ggml.tokens": "a"}, {}, "a list of texts"),
        ({}, {"token_embd.weight": None}, "lacks the matrix token_embd"),
        ({}, {"blk.0.attn_q.weight": np.ones((3, 16), "f4")}, r"shape \(16, 16\)"),
        ({}, {"blk.0.attn_sinks.weight": np.ones(2, "f4")}, "no place for its tensor 'blk.0.attn_sinks"),
        ({}, {"rope_freqs.weight": np.ones(3, "f4")}, "must be 4 values"),
        ({}, {"rope_freqs.weight": np.array([8, 1, 8, 1], "f4")}, "neither a linear rope nor"),
        ({}, {"rope_freqs.weight": np.array([1, 0, 8, 8], "f4")}, "neither a linear rope nor"),
    ],
)
def test_models_that_are_refused(tmp_path, metadata, tensors, cause):
    with pytest.raises(af.ModelError, match=rf"^models\.load: .*x\.gguf.*{cause}"):
        af.models.load(written(tmp_path / "x.gguf", metadata, tensors))


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"pre": "chameleon"}, "pre-tokenizer 'chameleon' is unknown"),
        ({"model": "bert"}, "of the kind 'bert'"),
        ({"merges": ["b a"]}, "the merge 'b a' is not of two"),
        ({"tokens": ["a"] * 5}, "a token twice"),
        ({"add_bos_token": np.True_}, "no bos_token_id"),
        ({"model": "llama", "tokens": ["a" * 10001, *"bcde"]}, "too long"),
    ],
)
def test_a_model_whose_tokenizer_is_refused_runs_on_ids(tmp_path, metadata, cause):
    path = written(tmp_path / "x.gguf", {f"tokenizer.ggml.{name}": x for name, x in metadata.items()})
    assert af.models.load(path)([0, 1]).shape == (2, 5)
    target = target_of(str(path))
    assert target.kind == "checkpoint" and cause in target.remark


@pytest.mark.parametrize(("scores", "first"), [([0, 0, -2, -1], ["b", "a"]), ([-1000] * 4, ["a", "b"])])
def test_merges_follow_the_scores_or_else_the_ids(tmp_path, scores, first):
    own = {"model": "llama", "tokens": ["a", "b", "ab", "ba"], "scores": np.array(scores, "f4")}
    own["token_type"] = None
    path = written(tmp_path / "x.gguf", {f"tokenizer.ggml.{name}": x for name, x in own.items()})
    assert json.loads(Source(path).needed("tokenizer.json").read_bytes())["model"]["merges"] == [
        first,
        first[::-1],
    ]


def test_without_a_tokenizer(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(af.ModelError, match="needs the package tokenizers"):
        af.models.load_tokenizer(written(tmp_path / "with.gguf"))
    path = written(tmp_path / "x.gguf", {"tokenizer.ggml.tokens": None})
    assert target_of(str(path))[::3] == ("checkpoint", f"{path} has no tokenizer")
    with pytest.raises(af.ModelError, match=r"x\.gguf has no tokenizer"):
        af.models.load_tokenizer(path)
    with pytest.raises(af.ModelError, match=r"it has no tokenizer\.json"):
        af.models.save(tmp_path / "again.gguf", af.models.load(path))
    af.models.save(tmp_path / "folder", af.models.load(path))
    assert sorted(each.name for each in (tmp_path / "folder").iterdir()) == [
        "config.json",
        "model.safetensors",
    ]
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        af.models.load_tokenizer(tmp_path / "folder")
    written(path, {"general.architecture": None})
    assert target_of(str(path))[::3] == ("checkpoint", "")


def test_parts_that_do_not_belong_together(tmp_path):
    first, second = split(tmp_path)
    assert af.models.load(second).formats == af.models.load(written(tmp_path / "whole.gguf")).formats
    whole = second.read_bytes()
    second.write_bytes(whole[:-40])
    with pytest.raises(af.FileFormatError, match=f"{second.name}.*cut short"):
        af.models.load(first)
    second.write_bytes(first.read_bytes())
    with pytest.raises(af.FileFormatError, match=f"{second.name}.*not part 2"):
        af.models.load(first)
    second.rename(tmp_path / "other.gguf")
    with pytest.raises(af.FileFormatError, match="its name does not lead to the others"):
        af.models.load(tmp_path / "other.gguf")
    with pytest.raises(FileNotFoundError, match=f"Part 2 of the 2.*{second.name}"):
        af.models.load(first)
    assert second.name in target_of(str(first)).remark


def test_a_missing_file_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"model\.gguf"):
        Source("model.gguf")


def test_a_load_that_meets_a_save_gives_the_new_model(tmp_path):
    source = Source(written(tmp_path / "x.gguf"))
    written(tmp_path / "new", {"llama.context_length": U32(7)}).replace(tmp_path / "x.gguf")
    assert read_model(source, None, None).context_length == 7


def test_limits(tmp_path):
    count = gguf_header.MOST_STRINGS + 1
    (tmp_path / "x.gguf").write_bytes(gguf(keys=[key("x", ARRAY, array(STRING, count, bytes(8 * count)))]))
    with pytest.raises(af.FileFormatError, match="more than 2097152 strings"):
        af.models.load(tmp_path / "x.gguf")
    (tmp_path / "x.gguf").write_bytes(gguf(data=bytes(1 << 20), counts=(0, gguf_header.MOST_KEYS + 1)))
    with pytest.raises(af.FileFormatError, match="more than 65536 keys"):
        af.models.load(tmp_path / "x.gguf")


def test_damage_to_the_header_gives_only_clean_errors(tmp_path):
    path = written(tmp_path / "x.gguf", tensors={"rope_freqs.weight": np.array([1, 2, 8, 8], "f4")})
    whole = path.read_bytes()
    end = whole.index(b"rope_freqs") + 40
    generator = random.Random(0)
    refused = 0
    for _ in range(400):
        place = generator.randrange(end)
        new = generator.choice(
            [generator.randbytes(1), bytes([generator.randrange(13)]), struct.pack("<i", -1)]
        )
        path.write_bytes(whole[:place] + new + whole[place + len(new) :])
        try:
            af.models.load(path)._files.read()
        except (af.FileFormatError, af.ModelError):
            refused += 1
    assert refused > 200
