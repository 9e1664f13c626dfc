"""llama.cpp runs the models that we write as we do, or they are refused."""

import json
import shutil

import numpy as np
import pytest

import anyfloat as af
from anyfloat.models.export.gguf.target import GgufTarget
from tests.ecosystem.gguf_models import support
from tests.ecosystem.gguf_models.support import FAMILIES, ROW, TEXTS, edit, error_of, exported, write_model
from tests.support import llama_cpp

gguf = pytest.importorskip("gguf")
pytest.importorskip("tokenizers")
pytestmark = support.needs_llama_cpp


def size_bound(model):
    target = GgufTarget(model)
    return target.fixed_bytes() + sum(target.matrix_bytes(*each) for each in model.formats.items())


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_agrees_on_ids_and_logits(tmp_path, family):
    folder = write_model(tmp_path / "model", family)
    model = af.models.load(folder)
    tokenizer = af.models.load_tokenizer(folder)
    shutil.rmtree(folder)
    path = exported(model, tmp_path / "model.gguf")
    theirs = llama_cpp.run(path, texts=TEXTS, rows=[ROW], wide_cache=True)
    assert theirs.ids == [tokenizer.encode(text) for text in TEXTS]
    assert theirs.end_tokens == sorted(model.end_tokens) == [2, 4, 5]
    assert theirs.chat_template == support.TEMPLATE
    # ggml looks GELU up in a table of float16.
    assert error_of(model(ROW), theirs.logits[0]) < (2**-10 if "gpt2" in family else 1e-5)
    assert 0 <= size_bound(model) - path.stat().st_size < 32
    if family == "mistral":
        assert gguf.GGUFReader(path).fields["llama.context_length"].contents() == 64


def test_every_candidate_runs_within_the_rounding_of_activations(tmp_path):
    """llama.cpp rounds activations to 8 bits, as q8_0 does, but in blocks of 256 for the K-quants."""
    folder = write_model(tmp_path / "model", "llama3", width=256)
    original = af.models.load(folder)
    target = GgufTarget(original)
    layers = list(original.formats)
    formats = target.candidates()
    sizes = [target.matrix_bytes("lm_head", each) // 1024 for each in formats]
    assert sizes == sorted(sizes, reverse=True)
    chosen = dict(zip(layers, [*formats, af.dtype("mxfp4_rceil")], strict=True))
    model = af.models.load(folder, dtype=chosen, compute="q8_0")
    target.write(tmp_path / "mix.gguf", model)
    (theirs,) = llama_cpp.run(tmp_path / "mix.gguf", rows=[ROW], wide_cache=True).logits
    exact = af.models.load(folder, dtype=chosen)(ROW)
    rounding = error_of(model(ROW), exact)
    assert error_of(theirs, exact) < 2 * rounding < error_of(original(ROW), exact) / 4
    assert 0 <= size_bound(model) - (tmp_path / "mix.gguf").stat().st_size < 32


@pytest.mark.parametrize("family", ["llama2", "qwen2", "qwen3", "untied gpt2"])
@pytest.mark.parametrize("name", ["nvfp4", "block[int8:32:float16:tensor_scale=float32]"])
def test_tensor_scales_are_allowed_where_llama_cpp_applies_them(tmp_path, family, name):
    folder = write_model(tmp_path / "model", family)
    target = GgufTarget(af.models.load(folder))
    chosen = {layer: name for layer in target.model.formats if not target.refusal(layer, af.dtype(name))}
    assert len(chosen) == {"llama2": 8, "qwen2": 8, "qwen3": 14, "untied gpt2": 4}[family] + (
        name == "nvfp4" and family != "qwen2"
    )
    model = af.models.load(folder, dtype=chosen)
    (theirs,) = llama_cpp.run(exported(model, tmp_path / "x.gguf"), rows=[ROW], wide_cache=True).logits
    rounded = af.models.load(folder, dtype=chosen, compute=dict.fromkeys(chosen, "q8_0"))
    assert error_of(theirs, model(ROW)) < 2 * error_of(rounded(ROW), model(ROW))


@pytest.mark.parametrize(("name", "unit"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_models_of_16_bits(tmp_path, name, unit):
    """llama.cpp rounds each matrix's input to its type. The norms and biases are widened."""
    model = af.models.load(write_model(tmp_path / "model", "llama2"), dtype=name)
    assert GgufTarget(model).candidates()[0] is af.dtype(name)
    (theirs,) = llama_cpp.run(exported(model, tmp_path / "x.gguf"), rows=[ROW], wide_cache=True).logits
    assert error_of(theirs, model.to(af.float32)(ROW)) < 2 * unit


def test_sentencepiece_with_metaspace(tmp_path):
    folder = write_model(tmp_path / "first", "mistral", tokenizer="first")
    with pytest.warns(UserWarning, match="a space after each special token, and before a text that begins"):
        path = exported(af.models.load(folder), tmp_path / "first.gguf")
    ours = [af.models.load_tokenizer(folder).encode(text) for text in TEXTS]
    theirs = llama_cpp.run(path, texts=TEXTS).ids
    assert [n for n in range(len(TEXTS)) if ours[n] != theirs[n]] == [4, 5]
    folder = write_model(tmp_path / "never", "mistral", tokenizer="never")
    theirs = llama_cpp.run(exported(af.models.load(folder), tmp_path / "never.gguf"), texts=TEXTS).ids
    for source in (folder, tmp_path / "never.gguf"):
        assert theirs == [af.models.load_tokenizer(source).encode(text) for text in TEXTS]


def test_an_end_token_after_each_text_and_named_templates(tmp_path):
    folder = write_model(tmp_path / "model", "llama3")
    templates = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
    edit(folder / "tokenizer_config.json", lambda x: x.update(chat_template=templates))

    def add_end(tokenizer):
        tokenizer["post_processor"]["single"].append({"SpecialToken": {"id": "</s>", "type_id": 0}})
        tokenizer["post_processor"]["special_tokens"]["</s>"] = {"id": "</s>", "ids": [2], "tokens": ["</s>"]}

    edit(folder / "tokenizer.json", add_end)
    path = exported(af.models.load(folder), tmp_path / "x.gguf")
    theirs = llama_cpp.run(path, texts=TEXTS[:1])
    for source in (folder, path):
        assert theirs.ids == [af.models.load_tokenizer(source).encode(TEXTS[0])]
    assert (theirs.ids[0][0], theirs.ids[0][-1], theirs.chat_template) == (1, 2, "A")
    af.models.save(tmp_path / "back", af.models.load(path))
    back = json.loads((tmp_path / "back" / "tokenizer_config.json").read_text())["chat_template"]
    assert sorted(back, key=str) == templates


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("smollm", {"hidden_act": "gelu"}, "activation is gelu.*only silu"),
        ("gpt2", {"activation_function": "gelu"}, "activation is gelu.*only gelu_new"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "not scaled by"),
        ("qwen2", {"head_dim": 32}, "add up to hidden_size"),
        ("qwen3", {"attention_bias": True}, "no bias for o_proj"),
        ("qwen3", {"rope_scaling": FAMILIES["llama3"][1]["rope_scaling"]}, "no rope of the type llama3"),
        ("smollm", {"eos_token_id": [0, 1, 3]}, "4 end tokens"),
    ],
)
def test_options_that_llama_cpp_lacks(tmp_path, family, options, cause):
    model = af.models.load(write_model(tmp_path, family, **options))
    with pytest.raises(af.ModelError, match=f"^models.save: llama.cpp cannot run .*{cause}"):
        GgufTarget(model)


def _last_step(tokenizer):
    return tokenizer["pre_tokenizer"]["pretokenizers"][-1]


def _add_tokens(tokenizer):
    tokenizer["added_tokens"] += [tokenizer["added_tokens"][-1] | {"content": f"<{n}>"} for n in range(200)]


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("gpt2", lambda x: x.update(normalizer={"type": "Lowercase"}), "no normalizer.*Lowercase"),
        ("gpt2", lambda x: _last_step(x).update(use_regex=False), "no pre-tokenizer"),
        ("llama3", lambda x: _last_step(x).update(use_regex=True), "no pre-tokenizer"),
        ("llama3", lambda x: _last_step(x).update(add_prefix_space=True), "add_prefix_space"),
        ("qwen", lambda x: x["model"].update(ignore_merges=True), "with ignore_merges"),
        ("gpt2", lambda x: x["added_tokens"][3].update(rstrip=True), "im_start.*rstrip"),
        ("gpt2", _add_tokens, "only 640 rows"),
        (
            "llama3",
            lambda x: x["post_processor"]["special_tokens"]["<s>"].update(ids=[1, 3], tokens=["a", "b"]),
            "more around a text",
        ),
        ("prepend", lambda x: x["model"].update(byte_fallback=False), "no token for each byte"),
        ("prepend", lambda x: x["model"]["merges"].pop(), "would merge"),
        ("first", lambda x: x["pre_tokenizer"].update(split=True), "no pre-tokenizer.*Metaspace"),
    ],
)
def test_tokenizers_that_llama_cpp_lacks(tmp_path, kind, change, cause):
    edit(write_model(tmp_path, "smollm", tokenizer=kind) / "tokenizer.json", change)
    with pytest.raises(af.ModelError, match=cause):
        GgufTarget(af.models.load(tmp_path))


def test_formats_that_are_refused(tmp_path):
    folder = write_model(tmp_path / "model", "smollm", intermediate_size=48)
    model = af.models.load(folder, dtype="e4m3")
    target = GgufTarget(model)
    layer = "model.layers.0.mlp.up_proj"
    assert target.kept == {f"model.layers.{n}.mlp.down_proj": af.float32 for n in range(2)}
    assert target.refusal(layer, af.dtype("q4_0_search"), af.q8_0) is None
    assert "not to mxfp8" in target.refusal(layer, af.q4_0, af.mxfp8)
    assert "no type of matrix for float64" in target.refusal(layer, af.float64)
    assert "token embedding" in target.refusal("model.embed_tokens", af.nvfp4)
    assert target.refusal(layer, af.q4_k).endswith(
        "blocks of 256 for q4_k; use one of float16, q8_0, q5_1, q5_0, q4_1, iq4_nl, q4_0, nvfp4, mxfp4"
    )
    with pytest.raises(af.ModelError, match=r"cannot hold model\.embed_tokens in float8_e4m3fn"):
        target.write(tmp_path / "x.gguf", model)
    assert not (tmp_path / "x.gguf").exists()


def test_act_order_changed_layers_and_no_tokenizer(tmp_path):
    folder = write_model(tmp_path, "smollm")
    model = af.models.load(folder)
    layer = "model.layers.0.mlp.up_proj"
    model.model.layers[0].mlp.up_proj.register_buffer("input_order", af.arange(63, -1, -1, dtype=af.int32))
    target = GgufTarget(model)
    assert target.refusal(layer, af.q4_0).endswith("act-order, which llama.cpp lacks; use one of float16")
    with pytest.raises(af.ModelError, match="act-order"):
        target.write(tmp_path / "x.gguf", model)
    model.model.layers[1] = af.nn.Identity()
    with pytest.raises(af.ModelError, match="it has been changed"):
        GgufTarget(model)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(af.ModelError, match=r"no tokenizer\.json"):
        GgufTarget(af.models.load(folder))


def test_smollm2(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = af.models.load(name, dtype="q8_0")
    tokenizer = af.models.load_tokenizer(name)
    # In transformers, each token of this answer leads by 1.9 or more, which no rounding of q8_0 overturns.
    messages = [{"role": "user", "content": "What is the capital of France? Be brief."}]
    prompt = tokenizer.chat(messages)
    path = exported(model, tmp_path / "smol.gguf")
    theirs = llama_cpp.run(path, texts=TEXTS, rows=[prompt])
    assert theirs.ids == [tokenizer.encode(text) for text in TEXTS]
    exact = model(prompt)
    rounded = af.models.load(path, compute="q8_0")
    assert error_of(theirs.logits[0], exact) < 2 * error_of(rounded(prompt), exact) < 0.1
    imported = af.models.load_tokenizer(path)
    assert imported.chat(messages) == prompt
    assert [imported.encode(text) for text in TEXTS] == theirs.ids
    answer = rounded.generate(prompt, 20).tolist()[len(prompt) :]
    assert imported.decode(answer) == "The capital of France is Paris.<|im_end|>"
    np.testing.assert_array_equal(af.models.load(path)(prompt).numpy(), exact.numpy())
