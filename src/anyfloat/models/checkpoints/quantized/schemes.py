"""What a checkpoint's `quantization_config` says that its weights may be."""

from __future__ import annotations

from typing import Any, NamedTuple

import anyfloat as af
from anyfloat.formats import Format
from anyfloat.models.checkpoints.configs import Config

MODELOPT_FILE = "hf_quant_config.json"
#: A float32 is not always the reciprocal of its reciprocal. An export to compressed-tensors notes the tensor
#: scales that are not under this option of its `quantization_config`, which other readers ignore.
EXACT_TENSOR_SCALES = "_anyfloat_tensor_scales"
#: A tile gives the numbers of rows and columns that share a scale. None stands for all of them.
Tile = tuple[int | None, int | None]
TENSOR: Tile = (None, None)
CHANNEL: Tile = (1, None)
_FP8 = (af.float8_e4m3fn, af.float8_e5m2, af.float8_e4m3fnuz, af.float8_e5m2fnuz)
_COMPRESSED_FORMATS = (
    "dense",
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "pack-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp6-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
)
_GROUP_ORDERS = ("group", "dynamic", True)


class Scheme(NamedTuple):
    element: Format
    tile: Tile
    #: The last part of the name of a scale for the whole tensor.
    tensor_scale: str | None = None
    has_zero_points: bool = False
    #: Whether its groups are scattered over the inputs, so that a layer cannot be read without its `g_idx`.
    needs_g_idx: bool = False
    #: The layout of a method with tensors of its own, such as GPTQ. None is a weight beside its scales.
    layout: str | None = None
    #: Layers, each with the tensor scale whose reciprocal it stores.
    exact_tensor_scales: tuple[tuple[str, float], ...] = ()


MXFP4 = Scheme(af.float4_e2m1fn, (1, 32))
_MXFP8 = Scheme(af.float8_e4m3fn, (1, 32))
_NVFP4 = Scheme(af.float4_e2m1fn, (1, 16), "weight_scale_2")
#: ModelOpt's algorithms, with their usual blocks. Several differ only in what is done to activations.
_MODELOPT = {
    "FP8": Scheme(af.float8_e4m3fn, TENSOR),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme(af.float8_e4m3fn, CHANNEL),
    "FP8_PB_WO": Scheme(af.float8_e4m3fn, (128, 128)),
    "MXFP8": _MXFP8,
    "W8A16": Scheme(af.int8, CHANNEL),
    **dict.fromkeys(("NVFP4", "W4A16_NVFP4", "W4A8_NVFP4_FP8"), _NVFP4),
    **dict.fromkeys(("MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"), MXFP4),
}


def is_modelopt(config: Config) -> bool:
    if (method := config.values.get("quant_method")) is not None:
        return bool(method == "modelopt")
    makers = (config.values.get("quant_library"), config.section("producer").values.get("name"))
    return "modelopt" in makers or bool(config.values.keys() & {"quant_algo", "quantization"})


def _tile(config: Config, name: str) -> Tile:
    sizes: list[Any] = config.get(name, list)
    if len(sizes) != 2 or not all(type(each) is int and 0 < each < 1 << 31 for each in sizes):
        raise config.refusal(f"{name} must be two positive integers, and is {sizes!r}")
    return sizes[0], sizes[1]


def fp8(config: Config) -> list[Scheme]:
    config.ignore("fmt")  # it has many spellings, and the tensors have their own formats
    config.choice("scale_fmt", ("float", "ue8m0"))
    experts = [MXFP4] if config.choice("expert_dtype", ("fp8", "fp4")) == "fp4" else []
    config.ignore("activation_scheme", "kv_cache_scheme", "dequantize")
    config.ignore("modules_to_not_convert", "modules_to_convert", "ignored_layers")
    tiles = [_MXFP8.tile] if config.values["quant_method"] == "mxfp8" else [TENSOR, CHANNEL, (128, 128)]
    if config.values.get("weight_block_size") is not None:
        tiles = [_tile(config, "weight_block_size")]
    config.check_all_known()
    return [Scheme(element, tile) for element in _FP8 for tile in tiles] + experts


def mxfp4(config: Config) -> list[Scheme]:
    config.ignore("modules_to_not_convert", "dequantize")
    config.check_all_known()
    return [MXFP4]


def modelopt(config: Config) -> list[Scheme]:
    """The schemes of a ModelOpt config.

    ModelOpt's own file has the options under "quantization", and some copy that into the model's config.
    """
    if (inner := config.section("quantization")).values:
        config = inner
    config.ignore("exclude_modules", "ignore", "config_groups", "producer", "quant_library", "quant_method")
    config.ignore(*(name for name in config.values if name.startswith("kv_cache_")))
    layers = config.section("quantized_layers")
    # With no algorithm, only the KV cache is quantized.
    algorithm = config.choice("quant_algo", (None, *_MODELOPT, "MIXED_PRECISION"))
    if algorithm in _MODELOPT:
        return [_modelopt_weights(config)]
    config.ignore("group_size")
    _check_modelopt_options(config)
    if algorithm and not layers.values:
        return list(_MODELOPT.values())
    return list(dict.fromkeys(_modelopt_weights(layers.section(name)) for name in layers.values))


def _modelopt_weights(config: Config) -> Scheme:
    config.get("quant_algo", str)
    scheme = _MODELOPT[config.choice("quant_algo", _MODELOPT)]
    rows, columns = scheme.tile
    config.ignore("group_size")
    _check_modelopt_options(config)
    if columns is None:
        return scheme
    size = config.get("group_size", int, columns)
    return scheme._replace(tile=(1 if rows == 1 else size, size))


def _check_modelopt_options(config: Config) -> None:
    config.choice("has_zero_point", (False,))
    config.choice("pre_quant_scale", (False,))
    config.check_all_known()


def compressed_tensors(config: Config) -> list[Scheme]:
    config.choice("format", _COMPRESSED_FORMATS)
    config.choice("transform_config", ({},))
    # Weights that were pruned but are stored with their zeros need nothing.
    config.section("sparsity_config").choice("format", ("dense",))
    config.ignore("version", "ignore", "kv_cache_scheme", "quantization_status", "global_compression_ratio")
    config.ignore("moe_sparsity_config")  # the experts that were pruned are gone from the model's config too
    groups = config.section("config_groups")
    noted = config.section(EXACT_TENSOR_SCALES)
    exact = tuple((layer, noted.get(layer, float)) for layer in noted.values)
    schemes = []
    config.check_all_known()
    for group in map(groups.section, groups.values):
        group.choice("format", _COMPRESSED_FORMATS)
        group.ignore("targets", "input_activations", "output_activations")
        if (weights := group.section("weights")).values:
            schemes.append(_compressed_weights(weights)._replace(exact_tensor_scales=exact))
        group.check_all_known()
    return schemes


def _compressed_weights(config: Config) -> Scheme:
    elements: dict[str, dict[int, Format]] = {
        "int": {bits: af.dtype(f"int{bits}") for bits in range(8, 1, -1)},
        "float": {8: af.float8_e4m3fn, 6: af.float6_e2m3fn, 4: af.float4_e2m1fn},
    }
    widths = elements[config.choice("type", elements)]
    element = widths[config.choice("num_bits", widths)]
    has_zero_points = not config.choice("symmetric", (True, False) if element.is_integer else (True,))
    config.choice("dynamic", (False,))
    # The other orders change how the codes were found, and not where they are.
    needs_g_idx = config.choice("actorder", (False, "weight", "static", *_GROUP_ORDERS)) in _GROUP_ORDERS
    config.ignore("observer", "observer_kwargs", "scale_dtype", "zp_dtype", "group_size", "block_structure")
    size = config.values.get("group_size")
    if size is None:
        implied = "tensor"
    elif size == -1:
        implied = "channel"
    else:
        implied = "group"
    strategy = config.choice(
        "strategy", dict.fromkeys((implied, "tensor", "channel", "group", "tensor_group", "block"))
    )
    config.check_all_known()
    if strategy in ("tensor", "channel"):
        return Scheme(element, TENSOR if strategy == "tensor" else CHANNEL, None, has_zero_points)
    if strategy == "block":
        return Scheme(element, _tile(config, "block_structure"), None, has_zero_points)
    tensor_scale_name = "weight_global_scale" if strategy == "tensor_group" else None
    return Scheme(
        element, (1, config.get("group_size", int)), tensor_scale_name, has_zero_points, needs_g_idx
    )
