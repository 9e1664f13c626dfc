"""transformers loads what is exported to compressed-tensors, and computes with our values."""

import json
import warnings

import numpy as np
import pytest

import anyfloat as af
from anyfloat.models.export.compressed_tensors.target import CompressedTensorsTarget
from tests.ecosystem.models.support import randomised

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
quantization = pytest.importorskip("compressed_tensors.quantization")
infer_module_format = pytest.importorskip("compressed_tensors.compressors.format").infer_module_format

TOKENS = [3, 1, 4, 15, 9, 2, 6]
SIZES = {"vocab_size": 70, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
INT8 = "block[int8:all:float32]"
ZERO_POINTS = "block[uint4:64:float16:zero_point=uint4]"


def source(folder, family="llama", **options):
    """A checkpoint of bfloat16, with weights small enough that rounding errors do not grow."""
    config = transformers.AutoConfig.for_model(family, **SIZES | HEADS | options)
    reference = randomised(transformers.AutoModelForCausalLM, config, folder)
    for x in reference.parameters():
        x.data *= 0.3 if x.ndim == 2 else 1
    reference.bfloat16().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return source(tmp_path_factory.mktemp("llama"))


def exported(checkpoint, folder, dtype, compute=None):
    formats = dtype if isinstance(dtype, dict) else {"*": dtype}
    model = af.models.load(checkpoint, dtype=formats | {"embed_tokens": None}, compute=compute)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*vLLM joins")
        CompressedTensorsTarget(model).write(folder, model)
    return model


def ran(folder, **options):
    """The model of transformers after its first call, which decodes its weights, and the logits."""
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    with torch.no_grad():
        return theirs, theirs(torch.tensor([TOKENS])).logits[0].float().numpy()


def error(logits, expected):
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


def assert_agrees(model, folder, dtype, /, **options):
    """Weights are ours, rounded once to the dtype. Logits are within a few dozen roundings."""
    theirs, logits = ran(folder, **options)
    assert theirs.dtype is dtype
    for name, x in model.state_dict().items():
        ours = torch.from_numpy(x.astype(af.float32).numpy()).to(dtype)
        assert torch.equal(theirs.get_parameter(name), ours), name
    assert error(logits, model(TOKENS).numpy()) < (1e-5 if dtype is torch.float32 else 0.03)


@pytest.mark.parametrize(
    "format",
    [
        "fp8_channel",
        "fp8_tensor",
        "fp8_128x128",
        INT8,
        "q8_0",
        "q4_0",
        "q5_0",
        "block[int3:128:float16]",
        ZERO_POINTS,
        "block[uint3:all:float16:zero_point=uint3]",
        "block[uint8:allxall:float32:zero_point=uint8]",
    ],
)
def test_scales_that_bfloat16_lacks_are_kept_in_float32(format, llama, tmp_path):
    assert_agrees(exported(llama, tmp_path, format), tmp_path, torch.float32)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp4_rceil", "mxfp6", "mxfp8"])
def test_microscaled_formats_run_in_bfloat16(format, llama, tmp_path):
    assert_agrees(exported(llama, tmp_path, format), tmp_path, torch.bfloat16)


@pytest.mark.parametrize("name", ["fp8", "int8", "int4"])
def test_named_formats_run_in_the_dtype_of_the_checkpoint(name, llama, tmp_path):
    model = exported(llama, tmp_path, CompressedTensorsTarget(af.models.load(llama)).format_named(name))
    assert_agrees(model, tmp_path, torch.bfloat16)
    assert_agrees(model, tmp_path, torch.float32, dtype=torch.float32)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_a_mix_in_each_family(family, is_tied, tmp_path):
    checkpoint = source(tmp_path / "source", family, tie_word_embeddings=is_tied)
    formats = {
        "self_attn": "fp8_channel",
        "o_proj": None,
        "mlp": ZERO_POINTS,
        "down_proj": "q4_0",
        "*": "q8_0",
    }
    assert_agrees(exported(checkpoint, tmp_path, formats), tmp_path, torch.float32)


def test_a_mix_with_nvfp4(llama, tmp_path):
    formats = {"mlp": "nvfp4", "o_proj": "mxfp4", "lm_head": None, "*": "block[int8:32:bfloat16]"}
    assert_agrees(exported(llama, tmp_path, formats), tmp_path, torch.bfloat16)


def test_tiles_may_be_short(tmp_path):
    checkpoint = source(tmp_path / "source", hidden_size=192, intermediate_size=160)
    assert_agrees(exported(checkpoint, tmp_path, "fp8_128x128"), tmp_path, torch.float32)


def test_a_model_with_nothing_quantized(llama, tmp_path):
    assert_agrees(exported(llama, tmp_path, "bfloat16"), tmp_path, torch.bfloat16)


@pytest.mark.parametrize(
    ("format", "compute"),
    [
        ("fp8_channel", "fp8_channel"),
        ("fp8_tensor", "fp8_tensor"),
        ("fp8_128x128", "block[e4m3:128:float32]"),
        ("q4_0", "fp8_channel"),
    ],
)
def test_inputs_are_rounded_as_ours_are(format, compute, llama, tmp_path):
    """Each layer is given the same input, since in a whole model a last bit may tip a rounding."""
    model = exported(llama, tmp_path, format, compute)
    theirs, logits = ran(tmp_path)
    for name, layer in model.named_modules():
        if name.endswith(("_proj", "lm_head")):
            x = torch.randn(5, layer.weight.shape[1])
            expected = theirs.get_submodule(name)(x).detach().numpy()
            assert error(layer(af.asarray(x.numpy())).numpy(), expected) < 1e-5
    ours = model(TOKENS).numpy()
    unrounded = af.models.load(tmp_path, compute={"*": None})(TOKENS).numpy()
    assert error(logits, ours) < error(unrounded, ours)


@pytest.mark.parametrize(
    ("format", "compute", "bound"),
    [
        (INT8, INT8, 1 / 127),
        ("block[uint8:all:float32:zero_point=uint8]", INT8, 1 / 127),
        ("q4_0", "q8_0", 1 / 127),
        ("mxfp8", "mxfp8_rceil", 1 / 256),
        ("mxfp4", "mxfp4_even", 0),
    ],
)
def test_inputs_under_the_packages_own_scale_rule(format, compute, bound, llama, tmp_path):
    """It divides by 127.5 where we do by 127, so an integer may be a step away. In MX, tiny values differ."""
    exported(llama, tmp_path, format, compute)
    theirs, _ = ran(tmp_path)
    layer = theirs.lm_head
    layer.weight.data = torch.eye(128, dtype=theirs.dtype)
    x = torch.randn(5, 128).to(theirs.dtype)
    rounded = layer(x).detach().float().numpy()
    ours = af.quantize(af.asarray(x.float().numpy()), compute).astype(af.float32).numpy()
    assert np.abs(rounded - ours).max() <= bound * x.abs().max().item()
    assert error(rounded, x.float().numpy()) > 2e-3


@pytest.mark.parametrize(
    ("preset", "format", "compute"),
    [
        ("W4A16", "block[int4:128:float16]", None),
        ("W4A16_ASYM", "block[uint4:128:float16:zero_point=uint4]", None),
        ("W4A8", "block[int4:128:float16]", INT8),
        ("W8A8", INT8, INT8),
        ("FP8_DYNAMIC", "fp8_channel", "fp8_channel"),
        ("FP8_BLOCK", "fp8_128x128", "block[e4m3:128:float32]"),
        ("NVFP4A16", "nvfp4", None),
        ("MXFP4", "mxfp4", "mxfp4"),
        ("MXFP8", "mxfp8", "mxfp8"),
    ],
)
def test_the_config_is_that_of_llm_compressors_preset(preset, format, compute, llama, tmp_path):
    rounded = compute and {"*": compute, "lm_head": None}
    exported(llama, tmp_path, {"*": format, "lm_head": None}, rounded)
    section = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    config = quantization.QuantizationConfig.model_validate(section)
    expected = quantization.preset_name_to_scheme(preset, ["Linear"])
    expected.format = infer_module_format(torch.nn.Linear, expected).value

    def said(scheme):
        return scheme.model_dump(exclude={"weights": {"zp_dtype"}, "input_activations": {"zp_dtype"}})

    assert [said(each) for each in config.config_groups.values()] == [said(expected)]
    assert (config.format, config.ignore) == (expected.format, ["lm_head"])
