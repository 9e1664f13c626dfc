"""What the rows of a language model's sweep do to weights, activations and the KV cache, against NumPy."""

import itertools
import json
import math

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat.io.lazy import LazyTensors
from anyfloat.sweep import room, sweep_model
from anyfloat.sweep.language import footprint, request, running
from anyfloat.sweep.language.scoring import standard_error
from anyfloat.sweep.plots.language import figure_of
from tests.support import models
from tests.support.predictions import TEXT, Bytes

E4M3 = ml_dtypes.float8_e4m3fn
TOKENS = list(TEXT.encode()[:37])
EMBEDDING = "model.embed_tokens"
PARTS = [*(f"self_attn.{n}_proj" for n in "qkvo"), *(f"mlp.{n}_proj" for n in ("gate", "up", "down"))]
INNER = [f"model.layers.{n}.{part}" for n in range(2) for part in PARTS]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "load_tokenizer", lambda name: Bytes())
    return models.write_llama(tmp_path / "llama")


@pytest.fixture
def weights(folder):
    return load_file(folder / "model.safetensors")


def swept(folder, formats, **options):
    return sweep_model(folder, TEXT, formats=formats, **{"tokens": len(TOKENS)} | options)


def printed(report):
    return " ".join(str(report).split())


def e4m3(x, scale=1.0):
    return np.clip(x / scale, -448, 448).astype(E4M3).astype(np.float64) * scale


def with_matrices(weights, function, names):
    return weights | {f"{name}.weight": function(weights[f"{name}.weight"]) for name in names}


def logits(weights, inputs=lambda name, x: x, cache=lambda layer, key, value: (key, value)):
    """`inputs` rounds what meets the named matrix, and `cache` a layer's keys and values."""
    names = iter([*INNER, "lm_head"])
    layers = itertools.count()
    attention = models._attention
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "_attention", lambda q, k, v: attention(q, *cache(next(layers), k, v)))
        return models.llama_logits(weights, TOKENS[:-1], lambda x: inputs(next(names), x))


def divergences(wanted, got):
    wanted, got = (x - np.logaddexp.reduce(x, axis=-1, keepdims=True) for x in (wanted, got))
    return (np.exp(wanted) * (wanted - got)).sum(-1)


def kl(wanted, got):
    return pytest.approx(divergences(wanted, got).mean(), 2e-3)


def rewrite(folder, tensors, quantization=None):
    af.save(folder / "model.safetensors", tensors)
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config))


def test_a_format_of_16_bits_is_for_the_weights_alone(folder, weights):
    report = swept(folder, "bf16")
    (row,) = report.rows
    narrow = with_matrices(weights, lambda x: x.astype(ml_dtypes.bfloat16), [EMBEDDING, *INNER])
    each = divergences(logits(weights), logits(narrow))
    assert row.kl == pytest.approx(each.mean(), 2e-3) and row.bytes == sum(x.nbytes for x in narrow.values())
    assert row.kl_error == pytest.approx(each.reshape(6, 6).mean(1).std(ddof=1) / math.sqrt(6), 5e-3)
    assert (row.escapes, row.first_overflow, report.to_dict()["treatment"]) == ((), None, "weights")
    assert "weights in each format" in report.title and "head are included" in printed(report)


def test_the_standard_error_allows_for_correlation():
    """Each of 400 independent values comes 5 times, so the mean's error is that of 400 and not 2,000."""
    draws = np.random.default_rng(0).normal(size=(50, 400))
    assert np.mean([standard_error(np.repeat(each, 5)) for each in draws]) == pytest.approx(1 / 20, 0.06)


def test_mixes_as_text_and_as_mappings(folder, weights):
    report = swept(folder, ["e4m3+*.down_proj=f32+lm_head=f32@e4m3", {"mlp": "e4m3"}])
    text, mapping = report.rows
    narrow = with_matrices(weights, e4m3, [name for name in INNER if "down" not in name])
    assert text.kl == kl(logits(weights), logits(narrow, lambda name, x: e4m3(x)))
    narrow = with_matrices(weights, e4m3, [name for name in INNER if "mlp" in name])
    assert mapping.kl == kl(logits(weights), logits(narrow)) and mapping.format is None
    assert "weights and activations" in report.title and "no @ has float32 activations" in printed(report)


def test_w8a8_has_a_scale_for_each_channel_and_each_token(folder, weights):
    def int8(x):
        scale = abs(x).max(-1, keepdims=True) / 127
        return np.rint(x / scale) * scale

    (row,) = swept(folder, "w8a8").rows
    narrow = with_matrices(weights, int8, [EMBEDDING, *INNER])
    wanted = divergences(logits(weights), logits(narrow, lambda name, x: int8(x))).mean()
    assert row.kl == pytest.approx(wanted, 0.02)  # among so many codes, float32 rounds a few the other way


def but_the_head(name, x):
    return x if name == "lm_head" else e4m3(x)


@pytest.mark.parametrize("is_tied", [True, False])
def test_the_head_is_kept_out_of_rows_and_rankings(folder, is_tied):
    weights = load_file(models.write_llama(folder, tie_word_embeddings=is_tied) / "model.safetensors")
    report = swept(folder, "e4m3@e4m3", keep_head=True)
    assert report.rows[0].kl == kl(logits(weights), logits(with_matrices(weights, e4m3, INNER), but_the_head))
    assert "head are left out" in printed(report)
    assert {each.name for each in swept(folder, "e4m3", keep_head=True, layers=True).layers} == set(INNER)


def test_a_mix_that_keeps_its_head_is_saved_as_it_was_measured(folder, weights, tmp_path):
    report = swept(folder, "e4m3", keep_head=True, compute="e4m3", max_kl=10, tokens=60, calibrate=False)
    af.models.save(tmp_path / "out", report.mix.model)
    assert json.loads((tmp_path / "out/config.json").read_text())["anyfloat"]["version"] == 2
    mix = report.to_dict()["mix"]
    wanted = logits(with_matrices(weights, e4m3, INNER), but_the_head)
    again = af.models.load(folder, dtype=mix["formats"], compute=mix["compute"])
    for model in af.models.load(tmp_path / "out"), again:
        np.testing.assert_allclose(model(TOKENS[:-1]).numpy(), wanted, atol=1e-4)
    assert swept(tmp_path / "out", "stored").rows[0].kl == kl(
        logits(with_matrices(weights, e4m3, INNER)), wanted
    )


def test_compute_takes_patterns_and_one_format_is_saved_as_version_1(folder, weights, tmp_path):
    model = af.models.load(folder, compute={"*": "e4m3", "lm_head": None})
    np.testing.assert_allclose(model(TOKENS[:-1]).numpy(), logits(weights, but_the_head), atol=1e-4)
    af.models.save(tmp_path / "out", af.models.load(folder, compute={"*": "q8_0"}))
    section = json.loads((tmp_path / "out/config.json").read_text())["anyfloat"]
    assert section == {"version": 1, "activations": "float32", "compute": "q8_0"}
    with pytest.raises(af.Error, match="no layer matches 'head' in compute"):
        af.models.load(folder, compute={"head": "q8_0"})


def test_the_kv_cache_has_its_format_in_scoring_and_in_generating(folder, weights, monkeypatch):
    asked = []
    stream = af.models.LanguageModel.stream

    def noting(model, *arguments, **options):
        asked.append(options["cache_dtype"])
        return stream(model, *arguments, **options)

    monkeypatch.setattr(af.models.LanguageModel, "stream", noting)
    report = swept(folder, "f32", cache_dtype="e4m3")
    assert report.rows[0].kl == kl(logits(weights), logits(weights, cache=lambda n, k, v: (e4m3(k), e4m3(v))))
    assert asked == [af.float8_e4m3fn] and "KV cache in float8_e4m3fn" in report.title


#: Some of these are too small for the activations, which then saturate.
SCALES = {name: 0.003 * 1.37**n for n, name in enumerate(INNER)}


def fp8_checkpoint(weights, **more):
    """Its tensors, and the values that they stand for."""
    tensors = with_matrices(weights, lambda x: (x * 64).astype(E4M3), INNER)
    tensors |= {f"{name}.weight_scale": np.float32(1 / 64) for name in INNER}
    for part, values in more.items():
        tensors |= {f"{name}.{part}": values[name] for name in INNER}
    return tensors, with_matrices(weights, lambda x: e4m3(x, 1 / 64), INNER)


def compressed(inputs, targets=("Linear",)):
    group = {"targets": targets, "weights": {"type": "float", "num_bits": 8}, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    "config",
    [
        {"quant_method": "fp8", "activation_scheme": "static"},
        {"quant_method": "modelopt", "quant_algo": "FP8"},
        compressed({"type": "float", "num_bits": 8, "strategy": "tensor", "dynamic": False}),
    ],
)
def test_static_input_scales_are_used_for_their_own_format(folder, weights, config):
    tensors, values = fp8_checkpoint(weights, input_scale={n: np.float32(x) for n, x in SCALES.items()})
    rewrite(folder, tensors, config)
    report = swept(folder, "stored,f32@e4m3,f32@e5m2")
    stored, matching, other = report.rows
    served = logits(values, lambda name, x: e4m3(x, SCALES[name]) if name in SCALES else x)
    assert stored.kl == kl(logits(values), served) and stored.first_overflow == INNER[0]
    assert matching.kl == kl(logits(values), logits(values, lambda name, x: e4m3(x, SCALES.get(name, 1))))
    assert other.kl == kl(
        logits(values), logits(values, lambda _, x: x.astype(ml_dtypes.float8_e5m2).astype(float))
    )
    assert [row.uses_scales for row in report.rows] == [True, True, False]
    assert "own scales are used for the input of 14 layers" in printed(report)
    np.testing.assert_allclose(af.models.load(folder)(TOKENS[:-1]).numpy(), logits(values), atol=1e-4)


@pytest.mark.slow
def test_dynamic_inputs_of_some_layers_and_the_default_ladder(folder, weights, monkeypatch):
    monkeypatch.setattr(request, "_LADDER", "float32,e4m3")
    assert len(swept(folder, None).rows) == 2
    tensors, values = fp8_checkpoint(weights)
    inputs = {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True}
    rewrite(folder, tensors, compressed(inputs, ["re:.*mlp"]))
    _, stored, _ = swept(folder, None).rows
    served = logits(values, lambda n, x: e4m3(x, abs(x).max(-1, keepdims=True) / 448) if "mlp" in n else x)
    assert stored.label == "stored" and stored.kl == kl(logits(values), served) and not stored.uses_scales
    rewrite(folder, tensors, compressed(inputs | {"symmetric": False}))
    stored, other = swept(folder, "stored,f32@e4m3").rows
    assert "symmetric=False" in stored.failure and not other.failure


def test_static_integers_with_a_zero_point(folder, weights):
    scales = dict.fromkeys(INNER, np.float32(0.25))
    tensors, values = fp8_checkpoint(
        weights, input_scale=scales, input_zero_point=dict.fromkeys(INNER, np.int8([-120]))
    )
    rewrite(folder, tensors, compressed({"type": "int", "num_bits": 8, "symmetric": False}))
    served = logits(values, lambda name, x: np.clip(np.rint(x * 4), -8, 247) / 4 if name in INNER else x)
    assert swept(folder, "stored").rows[0].kl == kl(logits(values), served)


@pytest.mark.parametrize("maker", ["modelopt", "compressed-tensors"])
def test_the_global_input_scale_of_nvfp4(folder, weights, maker):
    scale = 0.0013

    def nvfp4(name, x):
        blocks = x.reshape(len(x), -1, 16)
        steps = e4m3(abs(blocks).max(-1, keepdims=True) / 6, scale)
        codes = np.clip(blocks / steps, -6, 6).astype(ml_dtypes.float4_e2m1fn).astype(float)
        return (codes * steps).reshape(x.shape) if name in INNER else x

    if maker == "modelopt":
        scales = {f"{name}.input_scale": np.float32(scale) for name in INNER}
        rewrite(folder, weights | scales)
        (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    else:
        scales = {f"{name}.input_global_scale": np.float32([1 / scale]) for name in INNER}
        inputs = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
        rewrite(folder, weights | scales, compressed(inputs | {"dynamic": "local"}))
    assert swept(folder, "stored").rows[0].kl == kl(logits(weights), logits(weights, nvfp4))


@pytest.mark.slow
def test_scales_of_the_kv_cache_and_of_inputs_are_saved_with_a_mix(folder, weights, tmp_path):
    keys = [np.float32([[0.004], [0.3]]), np.float32(0.011)]
    tensors, values = fp8_checkpoint(weights, input_scale={n: np.float32(x) for n, x in SCALES.items()})
    tensors |= {
        "model.layers.0.self_attn.k_scale": keys[0][..., None],
        "model.layers.0.self_attn.v_scale": np.float32(0.005),
        "model.layers.1.self_attn.k_proj.k_scale": keys[1],
        "model.layers.1.self_attn.v_proj.v_scale": np.float32(0.005),
    }
    rewrite(folder, tensors, {"quant_method": "fp8", "activation_scheme": "static"})

    def cache(layer, key, value):
        return e4m3(key, keys[layer]), e4m3(value, 0.005)

    assert "--kv-cache float8_e4m3fn uses them" in printed(swept(folder, "f32"))
    (row,) = swept(folder, "f32", cache_dtype="fp8").rows
    assert (
        row.kl == kl(logits(values), logits(values, cache=cache)) and row.first_overflow == "model.layers.0"
    )

    options = {"compute": "e4m3", "cache_dtype": "e4m3", "keep_head": True, "max_kl": 10, "tokens": 60}
    af.models.save(tmp_path / "out", swept(folder, "f32", **options).mix.model)
    model = af.models.load(tmp_path / "out")
    wanted = logits(values, lambda name, x: e4m3(x, SCALES[name]) if name in SCALES else x, cache)
    caches = model._new_caches(64, af.float8_e4m3fn)
    steps = [model._logits(model([[token]], _caches=caches))[0, 0].numpy() for token in TOKENS[:6]]
    np.testing.assert_allclose(steps, wanted[:6], atol=1e-4)
    tokens = model.generate(TOKENS[:3], 6, end_tokens=(), cache_dtype="e4m3")
    hidden = model._hidden(tokens[None, :-1], af.arange(8), model._new_caches(8, af.float8_e4m3fn))
    assert model._logits(hidden)[0, 2:].argmax(axis=-1).tolist() == tokens[3:].tolist()


def test_overflowing_activations_name_their_layer(folder, weights):
    """Only the product of the gate and the up projection is beyond float16."""
    layer = "model.layers.1.mlp"
    weights = with_matrices(weights, lambda x: x * 200, [f"{layer}.gate_proj", f"{layer}.up_proj"])
    rewrite(folder, with_matrices(weights, lambda x: x / 40_000, [f"{layer}.down_proj"]))
    report = swept(folder, "bf16,e5m2,f16,f32@f16,f32@e4m3")
    wide, narrow, half, infinite, clamped = report.rows
    assert wide.first_overflow is narrow.first_overflow is None and not half.failure and not clamped.failure
    assert half.first_overflow == infinite.first_overflow == clamped.first_overflow == f"{layer}.down_proj"
    assert f"overflow in the input of {layer}.down_proj" in infinite.failure
    assert f"float16: as a whole model it would overflow in {layer}.down_proj" in printed(report)
    assert not af.isfinite(af.models.load(folder, dtype="f16")(TOKENS)).all()


def test_overflowing_weights_name_their_layer(folder, weights):
    for name in INNER[4], INNER[9]:
        weights[f"{name}.weight"][0, 0] = 1e5
    rewrite(folder, weights)
    infinite, clamped, scaled = swept(folder, "f16,e4m3,fp8_channel").rows
    assert f"overflow in the weights of {INNER[4]}" in infinite.failure
    assert (clamped.first_overflow, clamped.overflow, scaled.first_overflow) == (INNER[4], 2, None)


def test_the_plot_has_error_bars_and_the_pareto_line(folder):
    report = swept(folder, "f32,bf16,e4m3,e5m2")
    _, half, good, bad = report.rows
    axes = figure_of(report).axes[0]
    (line,) = (each for each in axes.lines if each.get_label() == "Pareto line")
    assert bad.kl > good.kl and line.get_xydata().tolist() == [[good.bytes, good.kl], [half.bytes, half.kl]]
    bar = axes.containers[0].lines[2][0].get_segments()[0]
    assert bar[:, 1] == pytest.approx([half.kl - half.kl_error, half.kl + half.kl_error])


def test_a_sweep_that_cannot_fit_reads_no_weights(folder, weights, monkeypatch):
    monkeypatch.setattr(footprint, "_WORKSPACE_BYTES", 0)
    monkeypatch.setattr(room, "available_bytes", lambda device: 2.5 * sum(x.nbytes for x in weights.values()))
    assert not swept(folder, "e4m3").rows[0].failure
    monkeypatch.setattr(LazyTensors, "take", pytest.fail)
    monkeypatch.setattr(LazyTensors, "__getitem__", pytest.fail)
    with pytest.raises(MemoryError, match=r"the row float32 needs about 280 kB .* and 268 kB is available"):
        swept(folder, "e4m3,f32")
