"""Checkpoints in the layouts of other programs, made with NumPy, against the formulas that decode them."""

import json
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af

E4M3, E8M0, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu, ml_dtypes.bfloat16
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def scales_for(generator, shape, tile, dtype, size):
    """Scales near `size`, and the scale of each element."""
    rows, columns = (length or whole for length, whole in zip(tile, shape[-2:], strict=True))
    counts = (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // columns))
    scales = (generator.uniform(0.3, 2, counts) * size).astype(E8M0 if dtype is np.uint8 else dtype)
    spread = scales.astype(np.float64).repeat(rows, -2).repeat(columns, -1)[..., : shape[-2], : shape[-1]]
    return scales.view(dtype), spread


def eight_bits(generator, shape, tile, scale=np.float32, name="weight_scale", form=None, element=E4M3):
    codes = generator.uniform(-127, 127, shape).astype(element)
    scales, spread = scales_for(generator, shape, tile, scale, 2**-9)
    return {"weight": codes, name: scales if form is None else scales.reshape(form)}, codes.astype(
        float
    ) * spread


def fp4(generator, shape, length, scale, size):
    codes = generator.integers(0, 16, shape, np.uint8)
    scales, spread = scales_for(generator, shape, (1, length), scale, size)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales, E2M1[codes] * spread


def mxfp4(generator, shape):
    packed, scales, values = fp4(generator, shape, 32, np.uint8, 2**-4)
    return {"weight_packed": packed, "weight_scale": scales}, values


def nvfp4_modelopt(generator, shape):
    (packed, scales, values), whole = fp4(generator, shape, 16, E4M3, 200), np.float32(3e-4)
    return {
        "weight": packed,
        "weight_scale": scales,
        "weight_scale_2": whole,
        "input_scale": whole,
    }, values * whole


def nvfp4_compressed(generator, shape):
    (packed, scales, values), whole = fp4(generator, shape, 16, E4M3, 200), np.float32([3333])
    parts = {"weight_packed": packed, "weight_scale": scales}
    return parts | {"weight_global_scale": whole, "input_global_scale": whole}, values / whole


def integers(generator, shape, bits, tile):
    codes = generator.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape)
    scales, spread = scales_for(generator, shape, tile, BF16, 2.0 ** (-1 - bits))
    return {"weight": codes.astype(np.int8), "weight_scale": scales}, codes * spread


def bit_stream(codes, bits):
    """The bits of each row's codes, the lowest first."""
    return (codes[..., None].astype(int) >> np.arange(bits) & 1).reshape(len(codes), -1)


def packed_integers(generator, shape, bits, tile, used_bits=32):
    parts, values = integers(generator, shape, bits, tile)
    stream = bit_stream(parts.pop("weight").astype(int) + 2 ** (bits - 1), bits)
    padded = np.pad(stream, ((0, 0), (0, -stream.shape[1] % used_bits))).reshape(shape[0], -1, used_bits)
    words = (padded << np.arange(used_bits)).sum(-1).astype(np.uint32).view(np.int32)
    return parts | {"weight_packed": words, "weight_shape": np.array(shape)}, values


def mxfp6(generator, shape):
    codes = generator.integers(0, 64, shape, np.uint8)
    scales, spread = scales_for(generator, shape, (1, 32), np.uint8, 2**-4)
    packed = np.packbits(bit_stream(codes, 6), -1, bitorder="little")
    values = codes.view(ml_dtypes.float6_e2m3fn).astype(float) * spread
    return {"weight_packed": packed, "weight_scale": scales}, values


def unpacked_names(generator, shape, make, element=np.uint8, scale="weight_scale"):
    """For programs that call packed codes `weight`."""
    parts, values = make(generator, shape)
    return {"weight": parts["weight_packed"].view(element), scale: parts["weight_scale"]}, values


def modelopt_tiles(generator, shape):
    parts, values = eight_bits(generator, shape, (128, 128))
    return parts | {"weight_scale": parts["weight_scale"][:, None, :, None]}, values


def modelopt(algorithm, **options):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "producer": {"name": "modelopt"}} | options


def group(type, bits, strategy, **options):
    weights = {"type": type, "num_bits": bits, "strategy": strategy, "symmetric": True, "dynamic": False}
    weights |= {"group_size": None, "actorder": None, "observer": "minmax", "observer_kwargs": {}}
    return {"targets": ["Linear"], "weights": weights | options, "input_activations": {"num_bits": 8}}


def compressed(format, *arguments, **options):
    config = {
        "quant_method": "compressed-tensors",
        "format": format,
        "ignore": ["lm_head"],
        "version": "0.21.0",
    }
    config |= {"quantization_status": "compressed", "sparsity_config": {}, "transform_config": {}}
    return config | {"config_groups": {"group_0": group(*arguments, **options)}}


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
DEEPSEEK = FP8 | {"fmt": "e4m3", "weight_block_size": [128, 128]}
MODELOPT = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4", "group_size": 16}}
INT4 = partial(compressed, "pack-quantized", "int", 4, "group", group_size=32)
tiles = partial(eight_bits, tile=(128, 128), name="weight_scale_inv")
int4 = partial(packed_integers, bits=4, tile=(1, 32))
mxfp8 = partial(eight_bits, tile=(1, 32), scale=np.uint8)
per_tensor, per_channel = (partial(eight_bits, tile=tile) for tile in ((None, None), (1, None)))
#: The config, what makes a layer, and the format that it must get.
LAYOUTS = {
    "fp8 tensor": (FP8, partial(per_tensor, form=()), "fp8_tensor"),
    "fp8 tiles": (DEEPSEEK, tiles, "fp8_128x128"),
    "fp8 e8m0 tiles": (
        DEEPSEEK | {"scale_fmt": "ue8m0"},
        partial(tiles, scale=E8M0),
        "block[e4m3:128x128:e8m0]",
    ),
    "compressed fp8 tensor": (
        compressed("float-quantized", "float", 8, "tensor"),
        partial(per_tensor, form=1, scale=BF16),
        "fp8_tensor",
    ),
    "compressed fp8 channel": (
        compressed("float-quantized", "float", 8, "channel"),
        partial(per_channel, scale=BF16),
        "fp8_channel",
    ),
    "compressed fp8 tiles": (
        compressed("float-quantized", "float", 8, "block", block_structure=[128, 128]),
        partial(tiles, name="weight_scale"),
        "fp8_128x128",
    ),
    "compressed mxfp8": (
        compressed("mxfp8-quantized", "float", 8, "group", group_size=32),
        mxfp8,
        "mxfp8",
    ),
    "compressed mxfp4": (
        compressed("mxfp4-pack-quantized", "float", 4, "group", group_size=32),
        mxfp4,
        "mxfp4",
    ),
    "compressed nvfp4": (
        compressed("nvfp4-pack-quantized", "float", 4, "tensor_group", group_size=16),
        nvfp4_compressed,
        "nvfp4",
    ),
    "compressed int4": (INT4(actorder="weight"), int4, "block[int4:32:bf16]"),
    "compressed packed int8": (
        compressed("pack-quantized", "int", 8, "channel"),
        partial(packed_integers, bits=8, tile=(1, None)),
        "block[int8:all:bf16]",
    ),
    "compressed int8": (
        compressed("int-quantized", "int", 8, "channel"),
        partial(per_channel, element=np.int8),
        "block[int8:all:f32]",
    ),
    "modelopt nvfp4": (MODELOPT, nvfp4_modelopt, "nvfp4"),
    "modelopt fp8": (
        {"quant_library": "modelopt", "quant_algo": "FP8"},
        partial(per_tensor, form=()),
        "fp8_tensor",
    ),
    "modelopt fp8 channel": (
        {"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
        partial(per_channel, form=-1),
        "fp8_channel",
    ),
    "fp8 with a long fmt": (DEEPSEEK | {"fmt": "float8_e4m3fn"}, tiles, "fp8_128x128"),
    "fp8 with DeepSeek's names": (DEEPSEEK, partial(tiles, name="scale"), "fp8_128x128"),
    "fp8 with fp4 experts": (
        DEEPSEEK | {"expert_dtype": "fp4"},
        partial(unpacked_names, make=mxfp4, element=np.int8, scale="weight_scale_inv"),
        "mxfp4",
    ),
    "mxfp8": ({"quant_method": "mxfp8", "weight_block_size": [1, 32]}, mxfp8, "mxfp8"),
    "modelopt with no method": ({"quant_algo": "FP8"}, partial(per_tensor, form=()), "fp8_tensor"),
    "modelopt nvfp4 weights alone": (modelopt("W4A16_NVFP4", group_size=16), nvfp4_modelopt, "nvfp4"),
    "modelopt mxfp8": (modelopt("MXFP8", group_size=32), mxfp8, "mxfp8"),
    "modelopt mxfp4": (modelopt("MXFP4"), partial(unpacked_names, make=mxfp4), "mxfp4"),
    "modelopt fp8 tiles": (modelopt("FP8_PB_WO", group_size=128), modelopt_tiles, "fp8_128x128"),
    "modelopt int8": (
        modelopt("W8A16"),
        partial(per_channel, element=np.int8, form=-1),
        "block[int8:all:f32]",
    ),
    "compressed mxfp6": (
        compressed("mxfp6-pack-quantized", "float", 6, "group", group_size=32),
        mxfp6,
        "mxfp6",
    ),
    **{
        f"compressed int{bits} in bytes": (
            compressed("int-quantized", "int", bits, "group", group_size=32),
            partial(integers, bits=bits, tile=(1, 32)),
            f"block[int{bits}:32:bf16]",
        )
        for bits in (3, 4)
    },
    **{
        f"compressed int{bits} in {used_bits} bits of a word": (
            INT4(num_bits=bits),
            partial(int4, bits=bits, used_bits=used_bits),
            f"block[int{bits}:32:bf16]",
        )
        for bits, used_bits in [(2, 32), (3, 32), (5, 32), (6, 32), (7, 32), (3, 30), (7, 28)]
    },
}


def checkpoint(folder, tensors, quantization, config=None):
    folder.mkdir(exist_ok=True)
    af.save(folder / "model.safetensors", tensors)
    config = config or {"model_type": "unheard_of"}
    if quantization and "quantization" in quantization:
        (folder / "hf_quant_config.json").write_text(json.dumps(quantization))
    elif quantization:
        config = config | {"quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def layer(make, shape=(6, 64), name="up", seed=0):
    parts, values = make(np.random.default_rng(seed), shape)
    return {f"{name}.{part}": array for part, array in parts.items()}, values


def assert_decodes(x, values):
    # With a tensor scale the product is rounded, and so is the reciprocal of compressed-tensors' scale.
    tolerance = 0 if x.tensor_scale is None else 2**-23
    np.testing.assert_allclose(x.numpy().astype(float), values, rtol=tolerance, atol=0, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layer_decodes_by_the_formula(layout, tmp_path):
    config, make, format = LAYOUTS[layout]
    tensors, values = layer(make, (130, 160 if "fp4" in layout or "fp6" in layout else 261))
    tensors |= {"up.bias": np.ones(130, BF16), "attention.k_scale": np.float32(2)}
    weights = af.models.load_weights(checkpoint(tmp_path, tensors, config))
    assert {name: x.dtype for name, x in weights.items()} == {
        "up.weight": af.dtype(format),
        "up.bias": af.bfloat16,
        "attention.k_scale": af.float32,
        **{name: af.float32 for name in tensors if "input" in name},
    }
    assert_decodes(weights["up.weight"], values)


@pytest.mark.parametrize(
    ("stem", "name", "config"),
    [
        (
            "experts.down_proj_",
            "experts.down_proj.weight",
            {"quant_method": "mxfp4", "modules_to_not_convert": []},
        ),
        ("mlp.mlp1_weight.", "mlp.mlp1_weight", None),
    ],
)
def test_the_experts_of_gpt_oss(stem, name, config, tmp_path, device):
    packed, scales, values = fp4(np.random.default_rng(0), (3, 5, 64), 32, np.uint8, 1)
    tensors = {f"{stem}blocks": packed.reshape(3, 5, 2, 16), f"{stem}scales": scales}
    weights = af.models.load_weights(checkpoint(tmp_path, tensors, config), device=device)
    assert list(weights) == [name] and weights[name].dtype is af.mxfp4
    assert weights[name].device == af.zeros(1, device=device).device
    assert_decodes(weights[name], values)


def test_layers_of_several_schemes_in_shards(tmp_path):
    config, tensors, expected = INT4() | {"format": "mixed-precision"}, {}, {}
    for number, layout in enumerate(["int4", "packed int8", "nvfp4", "mxfp4", "fp8 channel"]):
        own, make, _ = LAYOUTS[f"compressed {layout}"]
        config["config_groups"][f"group_{number}"] = own["config_groups"]["group_0"] | {
            "format": own["format"]
        }
        parts, expected[f"{number}.weight"] = layer(make, name=str(number))
        tensors |= parts
    (checkpoint(tmp_path, {}, config) / "model.safetensors").unlink()
    tensors["0.weight_zero_point"] = np.zeros((6, 2), np.int8)
    af.save(tmp_path / "model.safetensors.index.json", tensors, max_shard_bytes=200)
    weights = af.models.load_weights(tmp_path)
    assert weights.keys() == {*expected, "2.input_global_scale"}
    for name, values in expected.items():
        assert_decodes(weights[name], values)


def test_widths_that_could_be_taken_for_each_other(tmp_path):
    groups = {str(bits): group("int", bits, "group", group_size=32) for bits in (4, 7, 8)}
    tensors, expected = {}, {}
    for number, make in enumerate(
        [partial(int4, bits=8), partial(int4, bits=7), partial(integers, bits=8, tile=(1, 32))]
    ):
        parts, expected[f"{number}.weight"] = layer(make, name=str(number))
        tensors |= parts
    weights = af.models.load_weights(checkpoint(tmp_path, tensors, INT4() | {"config_groups": groups}))
    for name, values in expected.items():
        assert_decodes(weights[name], values)


@pytest.mark.parametrize("place", ["config", "own file", "nested in the config"])
def test_the_mixed_precision_of_modelopt(place, tmp_path):
    layers, tensors, expected = {}, {}, {}
    for number, layout in enumerate(["fp8", "nvfp4 weights alone", "mxfp8", "mxfp4", "fp8 tiles"]):
        own, make, _ = LAYOUTS[f"modelopt {layout}"]
        layers[str(number)] = {name: own[name] for name in ("quant_algo", "group_size") if name in own}
        parts, expected[f"{number}.weight"] = layer(make, (6, 160), str(number))
        tensors |= parts
    options = {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8", "quantized_layers": layers}
    if place == "nested in the config":
        checkpoint(tmp_path, tensors, None, {"quantization_config": {"quantization": options}})
    else:
        checkpoint(tmp_path, tensors, options if place == "config" else {"quantization": options})
    weights = af.models.load_weights(tmp_path)
    for name, values in expected.items():
        assert_decodes(weights[name], values)


def test_a_checkpoint_that_is_not_quantized_is_left_as_it_is(tmp_path):
    tensors = {"up.weight": np.ones((2, 2), E4M3), "attention.q_scale": np.ones(2), "layer_scale": np.ones(2)}
    assert list(af.models.load_weights(checkpoint(tmp_path, tensors, None))) == list(tensors)


LLAMA = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 160, "vocab_size": 20}
LLAMA |= {"num_attention_heads": 2, "num_hidden_layers": 1, "tie_word_embeddings": True}
MATRICES = {f"self_attn.{each}_proj": (32, 32) for each in "qkvo"}
MATRICES |= {"mlp.gate_proj": (160, 32), "mlp.up_proj": (160, 32), "mlp.down_proj": (32, 160)}


@pytest.mark.parametrize(
    "layout",
    ["fp8 tiles", "compressed int4", "compressed int3 in bytes", "compressed mxfp4", "modelopt nvfp4"],
)
def test_a_model_has_the_logits_of_the_same_weights_in_float32(layout, tmp_path):
    config, make, format = LAYOUTS[layout]
    norms = ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")
    plain = {f"model.{name}.weight": np.ones(32, np.float32) for name in norms}
    plain["model.embed_tokens.weight"] = np.random.default_rng(0).normal(size=(20, 32)).astype(np.float32)
    packed = dict(plain)
    for seed, (name, shape) in enumerate(MATRICES.items()):
        parts, values = layer(make, shape, f"model.layers.0.{name}", seed)
        packed |= parts
        plain[f"model.layers.0.{name}.weight"] = values.astype(np.float32)
    tokens = af.asarray([[3, 1, 4, 15, 9]])
    model = af.models.load(checkpoint(tmp_path / "packed", packed, config, LLAMA))
    expected = af.models.load(checkpoint(tmp_path / "plain", plain, None, LLAMA))(tokens).numpy()
    assert model.state_dict()["model.layers.0.mlp.up_proj.weight"].dtype is af.dtype(format)
    np.testing.assert_allclose(model(tokens).numpy(), expected, atol=1e-4, rtol=0)
    af.models.save(tmp_path / "again", model)
    assert af.models.load(tmp_path / "again")(tokens).tolist() == model(tokens).tolist()


NVFP4 = LAYOUTS["compressed nvfp4"][0]
TWO_SIZES = INT4() | {"config_groups": {str(n): group("int", 4, "group", group_size=n) for n in (32, 48)}}
#: The config, what makes a layer, parts to add or to take out, and the words of the error.
REFUSED = [
    ({"quant_method": "hqq"}, int4, {}, "quant_method='hqq' is not supported"),
    ({"quant_method": "awq"}, int4, {}, "up.weight_scale, and its quantization_config does not"),
    ({"bits": 4, "group_size": 64}, int4, {}, "quant_method is missing"),
    (INT4(symmetric=False), int4, {}, "lacks its weight_zero_point"),
    (INT4(symmetric=False), int4, {"weight_zero_point": np.ones((2, 2), np.int32)}, "points of int32 (2, 2)"),
    (
        INT4(symmetric=False),
        int4,
        {"weight_zero_point": np.full((6, 2), 8, np.int8)},
        "point beyond the range",
    ),
    (
        compressed("float-quantized", "float", 8, "channel", symmetric=False),
        per_channel,
        {},
        "symmetric=False",
    ),
    (INT4(actorder="group"), int4, {}, "lacks its weight_g_idx"),
    (INT4(num_bits=12), int4, {}, "num_bits=12"),
    (INT4(sub_block_structure=[1, 8]), int4, {}, "sub_block_structure"),
    (INT4() | {"transform_config": {"config_groups": {"u": {}}}}, int4, {}, "transform_config"),
    (INT4() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, int4, {}, "sparse-24-bitmask"),
    (INT4() | {"format": "marlin-24"}, int4, {}, "marlin-24"),
    (INT4(), int4, {"weight_zero_point": np.ones((6, 2), np.int8)}, "zero points"),
    (INT4(), int4, {"weight_g_idx": np.zeros(64, np.int32)}, "its 64 inputs into groups of 32"),
    (INT4(), int4, {"weight_shape": np.array([6, 2**40])}, "fit none"),
    (INT4(), int4, {"weight_shape": None}, "fit none"),
    (INT4(), int4, {"weight_scale": None}, "up.weight_packed"),
    (INT4(), int4, {"weight": np.ones((6, 64), BF16)}, "both quantized and not"),
    (INT4(group_size=16), int4, {}, "fit none"),
    (TWO_SIZES, int4, {}, "fit several"),
    (NVFP4, nvfp4_compressed, {"weight_global_scale": None}, "fit none"),
    (NVFP4, nvfp4_compressed, {"weight_global_scale": np.float32(0)}, "0.0 as its weight_global_scale"),
    (NVFP4, nvfp4_compressed, {"weight_global_scale": np.ones(2)}, "not one float"),
    (MODELOPT, nvfp4_modelopt, {"pre_quant_scale": np.ones(64)}, "up.pre_quant_scale"),
    ({"quantization": {"quant_algo": "NVFP4_AWQ"}}, nvfp4_modelopt, {}, "quant_algo='NVFP4_AWQ'"),
    (DEEPSEEK, per_channel, {}, "fit none"),
    (DEEPSEEK, tiles, {"weight": np.ones((6, 64), BF16)}, "fit none"),
    (DEEPSEEK, tiles, {"weight": None}, "no weight to go with it"),
    (DEEPSEEK, tiles, {"weight_scale_inv": None}, "no scales for up.weight"),
    (DEEPSEEK | {"weight_block_size": [0, 128]}, tiles, {}, "two positive integers"),
    (DEEPSEEK | {"shuffled": True}, tiles, {}, "shuffled=True is unknown"),
    (None, tiles, {}, "up.weight_scale_inv, and it has no quantization_config"),
    (None, tiles, {"weight_scale_inv": None, "scale": np.ones(1)}, "up.scale, and it has no"),
    (INT4(), partial(integers, bits=5, tile=(1, 32)), {}, "beyond the range of int4"),
    (
        modelopt("MIXED_PRECISION", quantized_layers={"up": {"quant_algo": "W4A16_AWQ"}}),
        int4,
        {},
        "W4A16_AWQ",
    ),
    (modelopt("MIXED_PRECISION"), nvfp4_modelopt, {"weight_scale_2": None}, "fit none"),
    (None, tiles, {"blocks": np.ones((6, 2, 8), np.uint8), "scales": np.ones((6, 2), np.uint8)}, "not MXFP4"),
    (None, tiles, {"weight_scale_inv": None, "a_blocks": np.ones(1), "a_scales": np.ones(1)}, "up.a_blocks"),
]


@pytest.mark.parametrize(("config", "make", "changes", "words"), REFUSED, ids=[each[3] for each in REFUSED])
def test_what_cannot_be_decoded_is_refused(config, make, changes, words, tmp_path):
    tensors = layer(make)[0] | {f"up.{part}": array for part, array in changes.items()}
    folder = checkpoint(tmp_path, {name: x for name, x in tensors.items() if x is not None}, config)
    with pytest.raises(af.ModelError, match=r"^models\.load: ") as caught:
        af.models.load_weights(folder)
    assert words in str(caught.value).replace(str(folder), "")
