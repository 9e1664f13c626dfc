"""Scales are never taken for weights, codes are never read without theirs, and no scale is dropped."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors

import anyfloat as af
from anyfloat.cli import main
from tests.io.test_gguf import NVFP4_VALUES, nvfp4_file
from tests.models.checkpoints.test_quantized_checkpoints import E4M3, FP8, checkpoint
from tests.support.models import write_gpt2, write_llama

WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (8, 32)).astype("f4")
CODES = WEIGHTS.astype(E4M3)
SCALES = np.full((8, 1), 0.01, "f4")
SIGNED = WEIGHTS[:, 0].copy()
UNIT = WEIGHTS / abs(WEIGHTS).max()
FULL = (UNIT * 448).astype(E4M3)
INDEX = "model.safetensors.index.json"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "tensors",
    [
        {"wq.weight": CODES, "wq.qscale_weight": SCALES},
        {"wq.weight": CODES, "wq.scale": SCALES},
        {"wq.weight": CODES, "wq.alpha": np.float32(0.01)},
        {"wq.weight": CODES, "wq.exponent": np.full((8, 1), -7, "i1")},
        {"wq.weight": CODES, "wq.weight.step": SCALES},
        {"wq.weight": CODES, "wq.scale.weight": SCALES},
        {"wq.weight": CODES, "scales.wq.weight": SCALES},
        {"wq.weight": CODES, "quant_state.wq": SCALES},
        {"wq.weight": WEIGHTS.astype(ml_dtypes.float4_e2m1fn), "wq.sf": np.full((8, 1), 120, "u1")},
        {"wq.weight": np.ones((8, 32), "i1"), "wq.delta": SCALES},
        {"experts.w1": CODES.astype(ml_dtypes.float8_e5m2), "experts.w1_s": SCALES},
        {"wq.W_q": np.ones((8, 32), "u1"), "wq.scale": SCALES},
        {"wq.packed": np.ones((8, 4), "i4"), "wq.group_scales": SCALES},
        {"wq.data": np.ones((8, 16), "u1"), "wq.sf": SCALES.astype(ml_dtypes.float8_e8m0fnu)},
        {"codes": CODES, "scales": SCALES},
        {"wq/kernel": CODES, "wq/kernel_step": SCALES},
        {"wq.q": (UNIT * 6).astype(ml_dtypes.float4_e2m1fn), "wq.s": SCALES},
        {"wq.q": (UNIT * 6).astype(ml_dtypes.float4_e2m1fn), "wq.s": np.full((8, 2), 3, E4M3)},
        {"wq.q": (UNIT * 240).astype(E4M3), "wq.s": SCALES[:, 0]},
        {"wq.q": FULL, "wq.inverse": np.float32(5000)},
        {"wq.q": (UNIT * 127).astype("i1"), "wq.s": SCALES},
        {"wq.q": (UNIT * 127).astype("i1"), "wq.s": np.float32(2)},
        {"wq.q": np.tile(FULL, (17, 5)), "wq.s": np.ones((2, 2), "f2")},
        {"w_q": np.ones((8, 16), "u1"), "w_s": SCALES.T},
        {"bias_proj.q": FULL, "bias_proj.s": SCALES},
        {"a": FULL, "b": np.float32(0.01)},
        {"l.q_weight": np.ones((32, 8), "i4"), "l.q_scale": np.ones((2, 4), "i4")},
        {"wq.weight": np.zeros((8, 32), E4M3), "wq.scale": np.float32(2)},
        {"wq.weight": CODES, "wq.weight_scaler": np.ones(8, "f4")},
    ],
    ids=" ".join,
)
def test_codes_with_no_known_scale_are_refused(tmp_path, capsys, tensors):
    af.save("model.safetensors", tensors | {"other.weight": WEIGHTS})
    name = list(tensors)[-1]
    with pytest.raises(af.ModelError, match=name):
        af.models.load_weights(tmp_path)
    for command in (
        "convert model.safetensors out.npz --dtype bf16",
        "sweep model.safetensors --formats f16",
    ):
        assert main(command.split()) != 0
        assert name in capsys.readouterr().err
    assert not (tmp_path / "out.npz").exists()


def assert_opens(path, tensors):
    assert main(["convert", path, "again.npz", "--dtype", "f32"]) == 0
    assert main(["sweep", path, "--formats", "f16"]) == 0
    for result in (af.load("again.npz"), af.models.load_weights(".")):
        assert {name: x.tolist() for name, x in result.items()} == {
            name: x.astype(float).tolist() for name, x in tensors.items()
        }


@pytest.mark.parametrize(
    "tensors",
    [
        {"q.weight": CODES, "q.lora_A": CODES[:4], "q.lora_B": np.zeros((8, 4), "f4")},
        {"weight": CODES, "bias": SCALES[:, 0], "step": np.float32(100), "lr": np.float32(0.001)},
        {"l.weight": CODES, "l.weight_u": SIGNED, "l.step": np.int64(3)},
        {"l.weight_v": CODES, "l.weight_g": np.ones((8, 1), E4M3)},
        {"codebook.weight": CODES, "codebook.cluster_size": np.arange(8, dtype="f4")},
        {"attn.relative_coords_table": CODES.reshape(1, 8, 16, 2), "attn.logit_scale": np.ones((4, 1, 1))},
        {"attn.relative_position_index": np.ones((8, 8), "i4"), "attn.logit_scale": np.ones((4, 1, 1))},
        {"x": np.linspace(-448, 448, 256).reshape(8, 32).astype(E4M3)},
        {"tokens": np.ones((8, 32), "i4"), "scale": np.float32(0.5), "w": np.ones((4, 4), "f4")},
        {"images": np.full((8, 4, 4), 255, "u1"), "scale": np.float32(1 / 255)},
        {"train.images": np.full((8, 4, 4), 255, "u1"), "train.labels": np.ones((8, 1), "u1")},
    ],
    ids=" ".join,
)
def test_what_only_stands_beside_narrow_values_is_no_scale(tensors):
    tensors = tensors | {"other.weight": WEIGHTS}
    af.save("model.safetensors", tensors)
    assert_opens("model.safetensors", tensors)


@pytest.mark.parametrize("name", ["model.safetensors", INDEX, "x.npz"])
def test_what_convert_wrote_is_known_to_be_plain(tmp_path, name):
    tensors = {"fc.weight": FULL.astype("f4"), "fc.scale": SCALES[:, 0]}
    af.save("wide.npz", tensors)
    assert main(["convert", "wide.npz", name, "--dtype", "e4m3"]) == 0
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": FP8}))
    if name == "x.npz":
        assert list(np.load(name)) == list(tensors)
        assert main(["convert", name, "model.safetensors", "--dtype", "e4m3"]) == 0
    with safetensors.safe_open(next(tmp_path.glob("*.safetensors")), "numpy") as file:
        assert (set(file.keys()), file.metadata()["format"]) == (set(tensors), "pt")
    assert_opens(name, tensors)


def test_a_config_speaks_for_the_files_of_its_model(tmp_path, capsys):
    def status(name, tensors, config):
        af.save(name, tensors)
        (tmp_path / "config.json").write_text(json.dumps(config))
        (tmp_path / "out.npz").unlink(missing_ok=True)
        return main(["convert", name, "out.npz", "--dtype", "f32"])

    alone = {"wq.weight": CODES}
    assert status("mine.safetensors", alone, {"quantization_config": FP8}) == 0
    assert status("part2.safetensors", {"wq.weight": FULL}, {"quantization_config": FP8}) != 0
    assert status("model-00001-of-00002.safetensors", alone, {"quantization_config": FP8}) != 0
    assert "no scales for wq.weight" in capsys.readouterr().err
    pair = alone | {"wq.step": SCALES}
    assert status("model.safetensors", pair, {"anyfloat": {"version": 1}}) == 0
    assert status("theirs.safetensors", pair, {"anyfloat": {"version": 1}}) != 0
    assert "wq.step" in capsys.readouterr().err


def test_plain_narrow_weights_are_converted_again():
    gain = np.ones(8, "f4")
    matrices = ["fc.weight", "fc.lora.weight", "conv.weight", "attn.in_proj_weight", "w", "text_projection"]
    others = {"fc.bias": gain, "fc_norm.weight": gain, "conv.bn.weight": gain, "conv.bn.running_var": gain}
    others |= {"attn.in_proj_bias": gain, "w_b": SIGNED, "logit_scale": np.float32(4), "norm.scale": gain}
    others |= {"fc.input_scale": SCALES, "mask": np.ones((8, 8), "u1"), "mask_sum": gain}
    af.save("wide.npz", dict.fromkeys(matrices, WEIGHTS) | others)
    assert main(["convert", "wide.npz", "narrow.npz", "--dtype", "e4m3"]) == 0
    af.save("narrow.npz", af.load("narrow.npz"))  # without the mark of convert
    assert main(["convert", "narrow.npz", "again.npz", "--dtype", "f32"]) == 0
    result = af.load("again.npz")
    for name, expected in (dict.fromkeys(matrices, CODES.astype("f4")) | others).items():
        np.testing.assert_array_equal(result[name].numpy(), expected, strict=True)


def test_a_model_that_was_saved_with_clamped_weights_loads(tmp_path):
    path = write_llama(tmp_path / "in") / "model.safetensors"
    af.save(path, {name: x * 1000 for name, x in af.load(path).items()})
    af.models.save("out", af.models.load("in", dtype="e4m3"))
    assert af.models.load("out").state_dict()["model.embed_tokens.weight"].max().item() == 448


def test_gguf_nvfp4_is_converted_with_its_scale(tmp_path):
    (tmp_path / "in.gguf").write_bytes(nvfp4_file())
    assert main(["convert", "in.gguf", "out.npz", "--dtype", "f32"]) == 0
    assert {name: x.tolist() for name, x in af.load("out.npz").items()} == {
        "up.weight": (NVFP4_VALUES * 2**-15).tolist()
    }


KEPT = {
    "model.layers.0.mlp.up_proj.input_scale": np.float32(1e-9),
    "model.layers.0.mlp.up_proj.input_zero_point": np.int8([3]),
    "model.layers.0.self_attn.k_scale": np.full((2, 1, 1), 0.123456, "f4"),
    "model.layers.0.self_attn.k_proj.k_bias": WEIGHTS.reshape(1, 2, 1, -1),
    "model.layers.1.self_attn.attn.v_scale": np.array([0.3], ml_dtypes.bfloat16),
}


def assert_kept(tensors, expected=KEPT):
    for name, array in expected.items():
        assert tensors[name].dtype is af.dtype(array.dtype)
        assert tensors[name].tolist() == array.astype(float).tolist()


@pytest.mark.parametrize("quantization", [FP8, None])
def test_the_scales_of_activations_are_kept(tmp_path, device, quantization):
    folder = write_llama(tmp_path / "in")
    tensors = af.load(folder / "model.safetensors") | KEPT
    if quantization:
        name = "model.layers.0.mlp.up_proj.weight"
        tensors |= {name: tensors[name].astype("e4m3"), f"{name}_scale": np.float32(1)}
    checkpoint(folder, tensors, quantization, json.loads((folder / "config.json").read_text()))
    assert_kept(af.models.load_weights(folder, device=device))
    model = af.models.load(folder, dtype="f16", device=device)
    assert_kept(model.state_dict())
    af.models.save("saved", model)
    assert main(["convert", "saved", "twice", "--dtype", "q8_0"]) == 0
    assert main(["convert", "in/model.safetensors", "file.safetensors", "--dtype", "mxfp4"]) == 0
    for path in ("saved/model.safetensors", "twice/model.safetensors", "file.safetensors"):
        assert_kept(af.load(path))


def test_the_scale_of_a_tied_head_is_kept(tmp_path):
    path = write_gpt2(tmp_path / "in") / "model.safetensors"
    logits = af.models.load("in")([1, 2]).numpy()
    scales = {"lm_head.input_scale": np.float32(2), "transformer.h.1.attn.k_scale": np.float32(3)}
    af.save(path, af.load(path) | scales)
    af.models.save("out", af.models.load("in"))
    model = af.models.load("out")
    assert_kept(model.state_dict(), scales)
    np.testing.assert_array_equal(model([1, 2]).numpy(), logits)
