"""Tiny models against plain NumPy, and generating with them."""

import copy
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat.models.architectures.sampling import Sampler
from tests.support.models import gpt2_logits, llama_logits, write_gpt2, write_llama

TOKENS = [5, 200, 31, 7, 99, 257]
FAMILIES = {"llama": (write_llama, llama_logits), "gpt2": (write_gpt2, gpt2_logits)}


def mxfp4(rows):
    blocks = rows.reshape(-1, 32)
    scales = 2 ** (np.floor(np.log2(abs(blocks).max(1, keepdims=True))) - 2)
    codes = np.clip(blocks / scales, -6, 6).astype(ml_dtypes.float4_e2m1fn)
    return (codes.astype(float) * scales).reshape(rows.shape)


def q8_0(rows):
    blocks = rows.reshape(-1, 32).astype(np.float32)
    scales = abs(blocks).max(1, keepdims=True) / np.float32(127)
    return (np.round(blocks / scales) * scales.astype(np.float16).astype(float)).reshape(rows.shape)


ROUNDED = {
    "float32": lambda rows: rows,
    "float8_e4m3fn": lambda rows: rows.astype(ml_dtypes.float8_e4m3fn).astype(float),
    "mxfp4": mxfp4,
    "q8_0": q8_0,
}


def stored(folder, format="float32"):
    """With the matrices rounded along their inputs, which in GPT-2's layers are the rows."""
    tensors, rounded = load_file(folder / "model.safetensors"), ROUNDED[format]
    for name, x in tensors.items():
        if x.ndim == 2 and "wpe" not in name:
            tensors[name] = rounded(x.T).T if ".h." in name else rounded(x)
    return tensors


def values(x):
    return x.numpy().astype(float)


def greedy(logits, tensors, tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(logits(tensors, tokens)[-1].argmax()))
    return tokens


@pytest.mark.parametrize(
    ("family", "format"), [*(("llama", each) for each in ROUNDED), ("gpt2", "float32"), ("gpt2", "mxfp4")]
)
def test_logits_are_those_of_the_rounded_weights(tmp_path, device, family, format):
    write, logits = FAMILIES[family]
    model = af.models.load(write(tmp_path), dtype=format, device=device)
    result = model(TOKENS)
    assert result.dtype is af.float32 and result.device == device
    assert set(model.formats.values()) == {af.dtype(format)}
    np.testing.assert_allclose(values(result), logits(stored(tmp_path, format), TOKENS), atol=1e-4)


def test_sixteen_bits_are_for_the_whole_model(tmp_path):
    model = af.models.load(write_llama(tmp_path, tie_word_embeddings=False), dtype="float16")
    assert {each.dtype for each in model.state_dict().values()} == {model(TOKENS).dtype} == {af.float16}
    np.testing.assert_allclose(values(model(TOKENS)), llama_logits(stored(tmp_path), TOKENS), atol=0.03)


def test_compute_rounds_what_meets_a_matrix(tmp_path):
    result = values(af.models.load(write_llama(tmp_path), dtype="q8_0", compute="q8_0")(TOKENS))
    tensors = stored(tmp_path, "q8_0")
    np.testing.assert_allclose(result, llama_logits(tensors, TOKENS, q8_0), atol=1e-4)
    assert abs(result - llama_logits(tensors, TOKENS)).max() > 1e-2


def test_the_most_specific_pattern_wins(tmp_path):
    choice = {"*": "q8_0", "*.mlp.*": "mxfp4", "layers.1.mlp.up_proj": "float32"}
    formats = af.models.load(write_llama(tmp_path), dtype=choice).formats
    assert formats.pop("model.layers.1.mlp.up_proj") is af.float32
    assert formats == {name: af.mxfp4 if "mlp" in name else af.q8_0 for name in formats}
    formats = af.models.load(tmp_path, dtype={"lm_head": "q8_0"}).formats
    assert [name for name, each in formats.items() if each is not af.float32] == ["model.embed_tokens"]


@pytest.mark.parametrize("family", FAMILIES)
def test_generating_equals_repeated_forwards(tmp_path, device, family):
    write, logits = FAMILIES[family]
    model, tensors = af.models.load(write(tmp_path), device=device), stored(tmp_path)
    for prompt in (TOKENS, TOKENS[::-1]):
        assert model.generate(prompt, max_new_tokens=8).tolist() == greedy(logits, tensors, prompt, 8)


def test_generating_in_a_batch_and_past_the_first_cache(tmp_path):
    model, tensors = af.models.load(write_llama(tmp_path)), stored(tmp_path)
    long = np.random.default_rng(0).integers(0, 256, 514).tolist()
    for rows, count in (([TOKENS, TOKENS[::-1]], 5), ([long[:510]], 5), ([long], 2), ([TOKENS], 5)):
        expected = [greedy(llama_logits, tensors, row, count) for row in rows]
        assert model.generate(rows, count).tolist() == expected


def test_an_end_token_stops_it_and_no_new_tokens_give_the_prompt(tmp_path):
    expected = greedy(llama_logits, stored(write_llama(tmp_path)), TOKENS, 1)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[-1]]}))
    model = af.models.load(tmp_path)
    assert model.generate(TOKENS, 8).tolist() == expected
    assert model.generate(TOKENS, 0).tolist() == TOKENS


def test_two_streams_and_a_deep_copy_do_not_share_caches(tmp_path):
    model, tensors = af.models.load(write_llama(tmp_path)), stored(tmp_path)
    expected = [greedy(llama_logits, tensors, row, 4)[6:] for row in (TOKENS, TOKENS[::-1])]
    pairs = zip(model.stream(TOKENS, 4), model.stream(TOKENS[::-1], 4), strict=True)
    assert list(pairs) == list(zip(*expected, strict=True))
    twin = copy.deepcopy(model)
    model.model.norm.weight[...] = 0
    assert list(twin.stream(TOKENS, 4)) == expected[0]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "shares"),
    [
        (1, None, 1, [1, 4, 2, 3]),
        (0.5, None, 1, [1, 16, 4, 9]),
        (1, 2, 1, [0, 4, 0, 3]),
        (1, None, 0.8, [0, 4, 2, 3]),
    ],
)
def test_samples_follow_the_softmax(temperature, top_k, top_p, shares):
    count, chances = 4000, np.array(shares) / sum(shares)
    logits = af.asarray(np.tile(np.log(np.float32([1, 4, 2, 3])), (count, 1)))
    first, again, other = (Sampler(temperature, top_k, top_p, seed)(logits).numpy() for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    found = np.bincount(first.ravel(), minlength=4) / count
    assert (abs(found - chances) <= 4 * np.sqrt(chances * (1 - chances) / count)).all()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"dtype": "float16"}),
        ("llama", {"dtype": "q8_0", "compute": "q8_0"}),
        ("gpt2", {"dtype": "mxfp4"}),
    ],
)
def test_a_saved_model_has_the_same_bits(tmp_path, family, options):
    model = af.models.load(FAMILIES[family][0](tmp_path / "in"), **options)
    af.models.save(tmp_path / "out", model)
    loaded = af.models.load(tmp_path / "out")
    assert (loaded.formats, loaded.nbytes) == (model.formats, model.nbytes)
    assert loaded(TOKENS).numpy().tobytes() == model(TOKENS).numpy().tobytes()


def test_shards(tmp_path):
    tensors = stored(write_llama(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    af.save(tmp_path / "model.safetensors.index.json", tensors, max_shard_bytes=40000)
    np.testing.assert_allclose(
        values(af.models.load(tmp_path)(TOKENS)), llama_logits(tensors, TOKENS), atol=1e-4
    )
    (shard := max(tmp_path.glob("*.safetensors"))).unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        af.models.load(tmp_path)


def test_the_tokenizer_is_saved_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_llama(tmp_path / "in"))
    model = af.models.load(".")
    monkeypatch.chdir(tmp_path)
    af.models.save("out", model)
    assert (tmp_path / "out/tokenizer.json").read_bytes() == (tmp_path / "in/tokenizer.json").read_bytes()


def test_a_saved_model_does_not_inherit_the_files_of_another(tmp_path):
    llama, out = af.models.load(write_llama(tmp_path / "llama")), tmp_path / "out"
    af.models.save(out, llama)
    (out / "generation_config.json").write_text('{"eos_token_id": 7}')
    af.models.save(out, llama)
    with pytest.raises(af.ArgumentError, match="another model's generation_config"):
        af.models.save(out, af.models.load(write_gpt2(tmp_path / "gpt2")))
    assert af.models.load(out).formats == llama.formats


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tied_model_that_stores_only_its_head(tmp_path, device, family):
    write, logits = FAMILIES[family]
    expected = logits(stored(write(tmp_path)), TOKENS)
    tensors = af.load(tmp_path / "model.safetensors")
    tensors["lm_head.weight"] = tensors.pop(
        next(name for name in tensors if "embed" in name or "wte" in name)
    )
    af.save(tmp_path / "model.safetensors", tensors)
    model = af.models.load(tmp_path, device=device)
    assert "lm_head" not in model.formats
    np.testing.assert_allclose(values(model(TOKENS)), expected, atol=1e-4)
