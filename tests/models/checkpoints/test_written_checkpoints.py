"""GPTQ, AWQ, bitsandbytes and act-order, against what their libraries wrote and computed.

tools/quantized_checkpoints.py makes the folders in written/.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli import main
from anyfloat.sweep import sweep_model
from anyfloat.sweep.language import running
from tests.support.predictions import Bytes

WRITTEN = Path(__file__).parent / "written"
UINT4 = "block[uint4:16:float16:zero_point=uint4]"
FP4 = af.TableFormat(np.float32([0, 0.0625, 8, 12, 4, 6, 2, 3, 0, -0.0625, -8, -12, -4, -6, -2, -3]) / 12)
#: The formats that each checkpoint's quantized layers must have.
FORMATS = {
    "auto_gptq_4bit": [UINT4],
    "auto_gptq_3bit_act_order": ["block[int3:24:float16]"],
    "auto_gptq_gpt2": ["block[int4:16:float16]"],
    "gptqmodel2_3bit": ["block[uint3:16:float16:zero_point=uint3]"],
    "gptqmodel_3bit": ["block[uint3:all:float16:zero_point=uint3]"],
    "gptqmodel_by_layer": [UINT4, "block[int8:all:float16]", "block[uint2:16:float16:zero_point=uint2]"],
    "gptqmodel_v2_act_order": [UINT4],
    "autoawq_gemm": [UINT4],
    "autoawq_gemv": ["block[uint4:32:float16:zero_point=uint4]"],
    "bitsandbytes_nf4": [af.nf4.replace(block_size=size) for size in (8, 32)],
    "bitsandbytes_gpt2": [af.BlockFormat(FP4, 32, af.float32)],
    "bitsandbytes_layers": [
        *(af.nf4.replace(block_size=size) for size in (1, 32, 64)),
        af.BlockFormat(FP4, 128, af.float32),
    ],
    "llmcompressor_act_order": ["block[int4:16:float16]"],
}
MODELS = [name for name in FORMATS if name != "bitsandbytes_layers"]
ACT_ORDER = "gptqmodel_v2_act_order"
UP = "model.layers.0.mlp.up_proj"
TOKENS = [3, 1, 4, 15, 9]


def expected_of(name):
    return json.loads((WRITTEN / name / "expected.json").read_text())


def file_in(folder):
    return next(folder.glob("*.safetensors"))


def values_of(tensors, layer):
    if f"{layer}.weight" in tensors:
        return tensors[f"{layer}.weight"].astype(af.float32).numpy()
    permuted = tensors[f"{layer}.weight_permuted"].astype(af.float32).numpy()
    values = np.empty_like(permuted)
    values[:, tensors[f"{layer}.input_order"].numpy()] = permuted
    return values


def assert_dequantizes(tensors, name):
    """The libraries round a weight to the dtype of its layer."""
    expected = expected_of(name)
    digests = {}
    for layer in expected["digests"]:
        rounded = values_of(tensors, layer).astype(expected["dtype"]).astype(np.float32)
        digests[layer] = hashlib.sha256((rounded + 0).tobytes()).hexdigest()[:16]
    assert digests and digests == expected["digests"]


def assert_has_logits(model, name):
    """The libraries compute in 16 bits, which moves a logit by some steps of that format."""
    expected = expected_of(name)
    tolerance = 8 * af.finfo(expected["dtype"]).eps * np.abs(expected["logits"]).max()
    np.testing.assert_allclose(
        model(expected["tokens"]).numpy()[-1], expected["logits"], atol=tolerance, rtol=0
    )


def edited(folder, name, options=None, parts=None, layer=UP):
    """A copy of a checkpoint. A part is a function of the old one, an array, or None to take it out."""
    shutil.copytree(WRITTEN / name, folder)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= options or {}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = af.load(path := file_in(folder))
    for part, change in (parts or {}).items():
        old = tensors.pop(f"{layer}.{part}", None)
        if change is not None:
            tensors[f"{layer}.{part}"] = change(old.numpy()) if callable(change) else change
    path.unlink()
    af.save(folder / "model.safetensors", tensors)
    return folder


@pytest.mark.parametrize("name", FORMATS)
def test_weights_stay_packed_with_their_librarys_values(name):
    tensors = af.models.load_weights(WRITTEN / name)
    assert_dequantizes(tensors, name)
    formats = [x.dtype for x in tensors.values() if x.dtype.is_block]
    assert set(formats) == set(map(af.dtype, FORMATS[name]))
    assert len(formats) == len(expected_of(name)["digests"])
    assert {key.rpartition(".")[2] for key in tensors} <= {"weight", "bias", "weight_permuted", "input_order"}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_its_librarys_logits_and_is_saved_as_it_is(name, tmp_path):
    model = af.models.load(WRITTEN / name)
    assert_has_logits(model, name)
    assert {each for each in model.formats.values() if each.is_block} == set(map(af.dtype, FORMATS[name]))
    af.models.save(tmp_path / "again", model)
    again = af.models.load(tmp_path / "again")
    assert again.formats == model.formats and again(TOKENS).tolist() == model(TOKENS).tolist()
    has_orders = any(key.endswith("input_order") for key in model.state_dict())
    assert again.config["anyfloat"]["version"] == (3 if has_orders else 1)


@pytest.mark.parametrize("name", [ACT_ORDER, "autoawq_gemm", "bitsandbytes_nf4"])
def test_a_file_is_converted_and_swept(name, tmp_path, capsys):
    path = str(file_in(WRITTEN / name))
    out = tmp_path / "out.safetensors"
    assert main(["convert", path, str(out), "--dtype", "embed_tokens=float32"]) == 0
    assert_dequantizes(af.load(out), name)
    shutil.copy(WRITTEN / name / "config.json", tmp_path)
    assert main(["convert", str(out), str(tmp_path / "model"), "--dtype", "embed_tokens=float32"]) == 0
    assert_has_logits(af.models.load(tmp_path / "model"), name)
    assert main(["sweep", path, "--formats", "float32"]) == 0
    assert "8 weight matrices" in capsys.readouterr().out


def test_act_order_decodes_as_it_prefills(device):
    model = af.models.load(WRITTEN / ACT_ORDER, device=device)
    assert_has_logits(model, ACT_ORDER)
    ids = model.generate(TOKENS, 6, end_tokens=()).tolist()
    assert model(ids[:-1]).argmax(-1).tolist()[len(TOKENS) - 1 :] == ids[len(TOKENS) :]


def test_act_order_rounds_its_input_in_the_order_of_its_groups():
    layer = af.models.load(WRITTEN / ACT_ORDER, compute="q8_0").get_submodule("model.layers.0.mlp.down_proj")
    x = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    rounded = af.quantize(af.asarray(x[:, layer.input_order.numpy()]), af.q8_0).numpy()
    np.testing.assert_allclose(layer(af.asarray(x)).numpy(), rounded @ layer.weight.numpy().T, atol=1e-5)


@pytest.mark.parametrize("name", [ACT_ORDER, "auto_gptq_gpt2"])
@pytest.mark.parametrize(("format", "keeps_order"), [("float32", False), ("block[int16:16:float32]", True)])
def test_act_order_in_another_format(name, format, keeps_order, tmp_path):
    assert main(["convert", str(WRITTEN / name), str(tmp_path / "out"), "--dtype", format]) == 0
    model = af.models.load(tmp_path / "out")
    assert_has_logits(model, name)
    assert any(key.endswith("input_order") for key in model.state_dict()) == keeps_order
    assert ("transformers_weights" in model.config) == keeps_order


def test_a_dequantized_file_has_the_usual_order(tmp_path):
    out = tmp_path / "out.safetensors"
    assert main(["convert", str(file_in(WRITTEN / ACT_ORDER)), str(out), "--dtype", "float32"]) == 0
    assert all(name.endswith(".weight") for name in af.load(out))
    assert_dequantizes(af.load(out), ACT_ORDER)


def test_a_permuted_weight_never_passes_for_a_usual_one(tmp_path):
    model = af.models.load(WRITTEN / ACT_ORDER)
    with pytest.raises(af.ArgumentError, match=r"unexpected .*input_order"):
        af.models.load(WRITTEN / ACT_ORDER, dtype="float32").load_state_dict(model.state_dict())
    af.models.save(tmp_path, model.to(af.float32))
    assert "transformers_weights" in json.loads((tmp_path / "config.json").read_text())
    assert_has_logits(af.models.load(tmp_path), ACT_ORDER)
    assert f"{UP}.weight" not in af.models.load_weights(tmp_path)
    assert_dequantizes(af.models.load_weights(tmp_path), ACT_ORDER)
    af.save(
        tmp_path / "model.safetensors", model.state_dict() | {f"{UP}.input_order": np.zeros(32, np.int32)}
    )
    with pytest.raises(af.ModelError, match="input_order must list each of the layer's 32 inputs once"):
        af.models.load(tmp_path)


def test_a_sweep_of_a_model_with_act_order(tmp_path, monkeypatch):
    embedding = {"weight": lambda old: np.tile(old, (17, 1))}
    folder = edited(tmp_path / "model", ACT_ORDER, parts=embedding, layer="model.embed_tokens")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 17 * 16}))
    monkeypatch.setattr(running, "load_tokenizer", lambda name: Bytes())
    report = sweep_model(folder, formats=["stored", "float32", "q8_0"], tokens=49)
    errors = {row.label: row.kl for row in report.rows}
    assert errors["stored"] < 1e-9 and errors["float32"] < 1e-9 and 0 < errors["q8_0"] < 1e-3


def test_older_gptq_has_its_own_config_and_biases_of_zeros(tmp_path):
    name = "auto_gptq_3bit_act_order"
    folder = edited(tmp_path / "model", name, parts={"bias": np.zeros(64, np.float16)})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": None}))
    assert_has_logits(af.models.load(folder), name)
    with pytest.raises(af.ModelError, match=r"no place, such as .*up_proj.bias"):
        af.models.load(edited(tmp_path / "biased", name, parts={"bias": np.ones(64, np.float16)}))


def state_with(**changes):
    return lambda old: np.frombuffer(json.dumps(json.loads(old.tobytes()) | changes).encode(), np.uint8)


STATE = "weight.quant_state.bitsandbytes__nf4"
#: A checkpoint, changes to its config and to one layer, and the words of the error.
REFUSED = [
    (ACT_ORDER, {"bits": 5}, {}, "bits=5 is not supported"),
    (ACT_ORDER, {"bits": 8}, {}, "fit none"),
    (ACT_ORDER, {"group_size": 32}, {}, "fit none"),
    (ACT_ORDER, {"group_size": 0}, {}, "group_size must be a positive int"),
    (ACT_ORDER, {"checkpoint_format": "marlin"}, {}, "checkpoint_format='marlin'"),
    (ACT_ORDER, {"is_marlin_format": True}, {}, "is_marlin_format=True"),
    (ACT_ORDER, {"pack_dtype": "int16"}, {}, "pack_dtype='int16'"),
    (ACT_ORDER, {"rotation": "hadamard"}, {}, "rotation='hadamard'"),
    (ACT_ORDER, {"dynamic": {".*": {"shuffled": True}}}, {}, "shuffled=True is unknown"),
    (ACT_ORDER, {}, {"g_idx": None}, "lacks its g_idx"),
    (ACT_ORDER, {}, {"g_idx": lambda old: old * 2}, "into groups of 16"),
    (ACT_ORDER, {}, {"g_idx": lambda old: np.tile(old, 3)}, "g_idx of int32 (96,)"),
    (ACT_ORDER, {}, {"qzeros": None}, "lacks its qzeros"),
    (ACT_ORDER, {}, {"qweight": None}, "has the tensor model.layers.0.mlp.up_proj."),
    (ACT_ORDER, {}, {"scales": lambda old: old.T}, "scales of float16 (64, 2)"),
    (ACT_ORDER, {}, {"weight": np.ones((64, 32), np.float16)}, "both quantized and not"),
    ("auto_gptq_3bit_act_order", {"checkpoint_format": "gptq_v2"}, {}, "zero points other than 4"),
    ("autoawq_gemm", {"version": "gemv_fast"}, {}, "version='gemv_fast'"),
    ("autoawq_gemm", {"version": "GEMV"}, {}, "fit none"),
    ("autoawq_gemm", {"backend": "llm-awq"}, {}, "backend='llm-awq'"),
    ("autoawq_gemm", {"quant_method": "gptq", "version": None, "zero_point": None}, {}, "fit none"),
    ("bitsandbytes_nf4", {"load_in_8bit": True}, {}, "load_in_8bit=True"),
    ("bitsandbytes_nf4", {}, {STATE: None}, "up_proj.weight.absmax"),
    ("bitsandbytes_nf4", {}, {STATE: lambda old: old[:-1]}, "no JSON object"),
    ("bitsandbytes_nf4", {}, {STATE: state_with(quant_type="af4")}, "quant_type='af4'"),
    ("bitsandbytes_nf4", {}, {STATE: state_with(shape=[2**40, 32])}, "which are not its"),
    ("bitsandbytes_nf4", {}, {STATE: state_with(shape=[40, "32"])}, "shape must be positive integers"),
    ("bitsandbytes_nf4", {}, {STATE: state_with(blocksize=32)}, "needs 40 floats as absmax"),
    ("bitsandbytes_nf4", {}, {STATE: state_with(nested_blocksize=256)}, "nested_offset is missing"),
    ("bitsandbytes_nf4", {}, {"weight.absmax": None}, "lacks its absmax"),
    ("bitsandbytes_nf4", {}, {"weight": None}, "no codes to go with it"),
    ("bitsandbytes_nf4", {}, {"weight.quant_map": lambda old: -old}, "not that of nf4"),
]


@pytest.mark.parametrize(("name", "options", "parts", "words"), REFUSED, ids=[each[3] for each in REFUSED])
def test_damaged_and_unknown_variants_are_refused(name, options, parts, words, tmp_path):
    folder = edited(tmp_path / "model", name, options, parts)
    with pytest.raises(af.ModelError, match=r"^models\.load: ") as caught:
        af.models.load_weights(folder)
    assert words in str(caught.value).replace(str(folder), "")
