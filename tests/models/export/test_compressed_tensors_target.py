"""What an export to compressed-tensors takes, how large it is, and that it loads back."""

import json
import warnings

import numpy as np
import pytest
from safetensors import safe_open

import anyfloat as af
from anyfloat.models.export.compressed_tensors.target import CompressedTensorsTarget
from tests.support.models import TEMPLATE, write_gpt2, write_llama

TOKENS = [3, 1, 4, 1, 5]
EMBEDDING = "model.embed_tokens"
UP = "model.layers.0.mlp.up_proj"
INT8 = "block[int8:all:float32]"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_llama(
        tmp_path_factory.mktemp("source"), template=TEMPLATE, num_hidden_layers=1, tie_word_embeddings=False
    )


def loaded(source, formats, compute=None):
    formats = formats if isinstance(formats, dict) else {"*": formats}
    return af.models.load(source, dtype=formats | {"embed_tokens": None}, compute=compute)


def write(folder, model):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*vLLM joins")
        CompressedTensorsTarget(model).write(folder, model)


def values(model):
    return {name: x.astype(af.float32).tolist() for name, x in model.state_dict().items()}


def stored(folder, name):
    with safe_open(folder / "model.safetensors", "numpy") as file:
        return file.get_tensor(name)


def assign(layer, weight):
    layer.weight = af.nn.Parameter(weight, requires_grad=False)


@pytest.mark.parametrize(
    ("formats", "compute"),
    [
        ("q4_0", None),
        ("block[uint5:16:bfloat16:zero_point=uint5]", None),
        ("nvfp4", None),
        ("mxfp4", None),
        ("float16", None),
        (INT8, INT8),
        ({"q_proj": "fp8_tensor", "k_proj": "q8_0", "mlp": "q4_0", "o_proj": "fp8_128x128"}, {"mlp": INT8}),
    ],
)
def test_it_loads_back_and_is_no_larger_than_was_said(formats, compute, source, tmp_path):
    target = CompressedTensorsTarget(af.models.load(source))
    model = loaded(source, formats, compute)
    target_bytes = sum(target.matrix_bytes(*each) for each in model.formats.items())
    write(tmp_path, model)
    back = af.models.load(tmp_path)
    assert values(back) == values(model)
    assert back(TOKENS).tolist() == model(TOKENS).tolist()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (tmp_path / name).read_bytes() == (source / name).read_bytes()
    tensors = af.load(tmp_path / "model.safetensors")
    matrices = sum(x.nbytes for name, x in tensors.items() if "norm" not in name)
    assert 0 <= target_bytes - matrices <= 16 * len(model.formats)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert 0 <= target.fixed_bytes() + target_bytes - size < 1600 * len(model.formats)


def test_the_size_holds_with_a_group_for_each_layer(source, tmp_path):
    target = CompressedTensorsTarget(af.models.load(source))
    layers = [name for name in target.model.formats if name != EMBEDDING]
    formats = [
        f"block[uint{bits}:{size}:float32:zero_point=uint{bits}]"
        for bits in (2, 4)
        for size in (4, 8, 16, 32)
    ]
    model = loaded(source, dict(zip(layers, formats, strict=True)), "mxfp8_rceil")
    write(tmp_path, model)
    bound = target.fixed_bytes() + sum(target.matrix_bytes(*each) for each in model.formats.items())
    assert 0.9 * bound < sum(path.stat().st_size for path in tmp_path.iterdir()) <= bound


def test_words_hold_codes_from_the_low_bits_up(source, tmp_path):
    model = loaded(source, "q4_0")
    model.get_submodule(UP).weight.codes[0, :8] = af.asarray([-8, -7, -1, 0, 1, 2, 6, 7], af.int4)
    write(tmp_path, model)
    assert stored(tmp_path, f"{UP}.weight_packed").view(np.uint32)[0, 0] == 0xFEA98710
    assert stored(tmp_path, f"{UP}.weight_shape").tolist() == [64, 32]


def test_a_tensor_scale_that_no_reciprocal_gives_back(source, tmp_path):
    one = np.float32(1)
    scale = next(each for each in np.linspace(0.0019, 0.00195, 99, dtype="f4") if one / (one / each) != each)
    model = loaded(source, "nvfp4")
    model.get_submodule(UP).weight.tensor_scale[...] = float(scale)
    write(tmp_path, model)
    assert stored(tmp_path, f"{UP}.weight_global_scale").tolist() == [one / scale]
    assert af.models.load_weights(tmp_path)[f"{UP}.weight"].tensor_scale.item() == scale
    tensors = af.load(tmp_path / "model.safetensors")
    af.save(tmp_path / "model.safetensors", tensors | {f"{UP}.weight_global_scale": af.asarray([4.0])})
    assert af.models.load_weights(tmp_path)[f"{UP}.weight"].tensor_scale.item() == 0.25


def test_nvfp4_with_negative_scales_and_a_matrix_of_zeros(source, tmp_path):
    model = loaded(source, "nvfp4")
    model.get_submodule(UP).weight.scales[::2] *= -1
    assign(model.lm_head, af.quantize(af.zeros(model.lm_head.weight.shape), af.nvfp4))
    write(tmp_path, model)
    back = af.models.load(tmp_path)
    assert values(back) == values(model)
    assert back.get_submodule(UP).weight.scales.min().item() > 0


def test_every_candidate_is_held(source):
    target = CompressedTensorsTarget(af.models.load(source))
    candidates = target.candidates()
    sizes = [target.matrix_bytes(UP, format) for format in candidates]
    assert sizes == sorted(sizes, reverse=True)
    assert {format.bits for format in candidates} == {16, 8, 6, 5, 4, 3}
    assert [target.refusal(UP, format) for format in candidates] == [None] * len(candidates)
    assert target.kept == {EMBEDDING: af.float32}


@pytest.mark.parametrize(
    ("hidden", "inner", "size"), [(128, 256, 128), (128, 192, 64), (96, 64, 32), (48, 64, None)]
)
def test_int4_has_the_largest_group_that_divides(hidden, inner, size, tmp_path):
    write_llama(tmp_path, hidden_size=hidden, intermediate_size=inner, num_hidden_layers=1, dtype="bfloat16")
    target = CompressedTensorsTarget(af.models.load(tmp_path))
    assert target.format_named("int4") is af.BlockFormat(af.int4, size, af.bfloat16, scale_rule="search")
    assert target.format_named("w4a16") is af.BlockFormat(af.int4, size, af.float16)
    assert target.format_named("nvfp4") is None


@pytest.mark.parametrize(
    ("formats", "compute", "message"),
    [
        ("q4_1", None, "no weights of q4_1; use"),
        ("nf4", None, "no weights of nf4"),
        ("mxfp8_e5m2", None, "no weights of mxfp8_e5m2"),
        ("e4m3", None, "no weights of float8_e4m3fn"),
        ("block[int4:64:float16]", None, "do not divide its 32 inputs; use int4"),
        ("q4_0", "block[e4m3:128:float32]", "do not divide its 32 inputs"),
        ("nvfp4", "nvfp4", "needs a static scale"),
        ("q4_0", "e4m3", "cannot round inputs to float8_e4m3fn"),
        ("float16", INT8, "only a quantized layer"),
    ],
)
def test_formats_that_it_lacks(formats, compute, message, source, tmp_path):
    target = CompressedTensorsTarget(af.models.load(source))
    assert message in target.refusal(UP, af.dtype(formats), compute and af.dtype(compute))
    with pytest.raises(af.ModelError, match=message):
        target.write(tmp_path, loaded(source, {UP: formats}, compute and {UP: compute}))
    assert not list(tmp_path.iterdir())


def test_formats_that_differ_only_in_their_rule_are_held(source):
    target = CompressedTensorsTarget(af.models.load(source))
    for name in ("mxfp4_even", "nvfp4_search", "block[int4:32:float16:rounding=stochastic]"):
        assert target.refusal(UP, af.dtype(name)) is None


def test_models_that_it_cannot_hold(source, tmp_path):
    with pytest.raises(af.ModelError, match="builds a GPT2 of others"):
        CompressedTensorsTarget(af.models.load(write_gpt2(tmp_path / "gpt2")))
    tied = write_llama(tmp_path / "tied", num_hidden_layers=1)
    across = loaded(source, "q8_0")
    assign(across.lm_head, af.quantize(across.lm_head.weight.astype(af.float32), af.q8_0, axis=0))
    ordered = loaded(source, "q8_0")
    ordered.lm_head.register_buffer("input_order", af.arange(32)[::-1])
    shortened = loaded(source, "q8_0")
    shortened.model.norm = af.nn.Identity()
    (tmp_path / "out").mkdir()
    for model, message in (
        (af.models.load(source, dtype="q8_0"), "'embed_tokens': None"),
        (loaded(tied, INT8, INT8), "'lm_head': None"),
        (af.models.load(source, dtype="float64"), "norms are float64"),
        (across, "axis=1"),
        (ordered, "act-order"),
        (shortened, "has been changed"),
    ):
        with pytest.raises(af.ModelError, match=message):
            write(tmp_path / "out", model)
    assert not list((tmp_path / "out").iterdir())


def test_the_ways_out_for_a_tied_head_work(tmp_path):
    tied = write_llama(tmp_path / "tied", num_hidden_layers=1)
    write(tmp_path, loaded(tied, INT8, {"*": INT8, "lm_head": None}))
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["tie_word_embeddings"] and config["quantization_config"]["ignore"] == ["lm_head"]


def test_it_warns_where_another_program_would_have_other_values(source, tmp_path):
    for formats, message in (
        ({"q_proj": "q8_0"}, "vLLM joins .*q_proj.* share a format"),
        ({"mlp": "nvfp4"}, "vLLM joins .*gate_proj.* share a tensor scale"),
        ({"mlp": "mxfp4", "o_proj": "q8_0"}, r"round the float16 scales .* block\[int8:32:bfloat16"),
    ):
        model = loaded(source, formats)
        with pytest.warns(UserWarning, match=message):
            CompressedTensorsTarget(model).write(tmp_path, model)


def test_layers_that_were_quantized_as_one_suit_vllm(source, tmp_path):
    model = af.models.load(source)
    target = CompressedTensorsTarget(model)
    for names in target.fused:
        layers = [model.get_submodule(name) for name in names]
        rest = af.quantize(af.concat([each.weight for each in layers]), af.nvfp4)
        for layer in layers:
            assign(layer, rest[: len(layer.weight)])
            rest = rest[len(layer.weight) :]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        target.write(tmp_path, model)
    assert values(af.models.load(tmp_path)) == values(model)
