"""What a checkpoint's `quantization_config` says that its weights may be."""

from __future__ import annotations

from typing import Any, NamedTuple

import anyfloat as af
from anyfloat.formats import Format
from anyfloat.models.configs import Config

#: The rows and columns that share a scale. None is all of them.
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
    "mxfp8-quantized",
    "mixed-precision",
)


class Scheme(NamedTuple):
    element: Format
    tile: Tile
    #: The last part of the name of a scale for the whole tensor.
    tensor_scale: str | None = None


MXFP4 = Scheme(af.float4_e2m1fn, (1, 32))


def schemes_of(config: Config) -> list[Scheme]:
    """Which of them a layer has is told by its tensors, so the lists of layers are not needed."""
    readers = {"fp8": _fp8, "mxfp4": _mxfp4, "modelopt": modelopt, "compressed-tensors": _compressed_tensors}
    key = (
        "quant_library"
        if "quant_method" not in config.values and "quant_library" in config.values
        else "quant_method"
    )
    config.get(key, str)
    return readers[config.choice(key, readers)](config)


def _tile(config: Config, name: str) -> Tile:
    sizes: list[Any] = config.get(name, list)
    if len(sizes) != 2 or not all(type(each) is int and 0 < each < 1 << 31 for each in sizes):
        raise config.refusal(f"{name} must be two positive integers, and is {sizes!r}")
    return sizes[0], sizes[1]


def _fp8(config: Config) -> list[Scheme]:
    config.choice("fmt", ("e4m3", "e5m2"))
    config.choice("scale_fmt", ("float", "ue8m0"))
    config.choice("expert_dtype", ("fp8",))
    config.ignore("activation_scheme", "kv_cache_scheme", "dequantize")
    config.ignore("modules_to_not_convert", "modules_to_convert", "ignored_layers")
    is_tiled = config.values.get("weight_block_size") is not None
    tiles = [_tile(config, "weight_block_size")] if is_tiled else [TENSOR, CHANNEL, (128, 128)]
    config.check_all_known()
    return [Scheme(element, tile) for element in _FP8 for tile in tiles]


def _mxfp4(config: Config) -> list[Scheme]:
    config.ignore("modules_to_not_convert", "dequantize")
    config.check_all_known()
    return [MXFP4]


def modelopt(config: Config) -> list[Scheme]:
    known = {
        None: [],  # only the KV cache is quantised
        "FP8": [Scheme(af.float8_e4m3fn, TENSOR)],
        "FP8_PER_CHANNEL_PER_TOKEN": [Scheme(af.float8_e4m3fn, CHANNEL)],
        "NVFP4": [Scheme(af.float4_e2m1fn, (1, config.get("group_size", int, 16)), "weight_scale_2")],
    }
    schemes = known[config.choice("quant_algo", known)]
    config.choice("has_zero_point", (False,))
    config.choice("pre_quant_scale", (False,))
    config.ignore("kv_cache_quant_algo", "kv_cache_scheme", "exclude_modules", "ignore", "config_groups")
    config.ignore("producer", "quant_library")
    config.check_all_known()
    return schemes


def _compressed_tensors(config: Config) -> list[Scheme]:
    config.choice("format", _COMPRESSED_FORMATS)
    config.choice("transform_config", ({},))
    # Weights that were pruned but are stored with their zeros need nothing.
    config.section("sparsity_config").choice("format", ("dense",))
    config.ignore("version", "ignore", "kv_cache_scheme", "quantization_status", "global_compression_ratio")
    groups, schemes = config.section("config_groups"), []
    config.check_all_known()
    for group in map(groups.section, groups.values):
        group.choice("format", _COMPRESSED_FORMATS)
        group.ignore("targets", "input_activations", "output_activations")
        if (weights := group.section("weights")).values:
            schemes.append(_compressed_weights(weights))
        group.check_all_known()
    return schemes


def _compressed_weights(config: Config) -> Scheme:
    elements: dict[str, dict[int, Format]] = {
        "int": {8: af.int8, 4: af.int4},
        "float": {8: af.float8_e4m3fn, 4: af.float4_e2m1fn},
    }
    widths = elements[config.choice("type", elements)]
    element = widths[config.choice("num_bits", widths)]
    config.choice("symmetric", (True,))
    config.choice("dynamic", (False,))
    # These orders change how the codes were found, and not where they are.
    config.choice("actorder", (False, "weight", "static"))
    config.ignore("observer", "observer_kwargs", "scale_dtype", "zp_dtype", "group_size", "block_structure")
    size = config.values.get("group_size")
    implied = "tensor" if size is None else "channel" if size == -1 else "group"
    strategy = config.choice(
        "strategy", dict.fromkeys((implied, "tensor", "channel", "group", "tensor_group", "block"))
    )
    config.check_all_known()
    if strategy in ("tensor", "channel"):
        return Scheme(element, TENSOR if strategy == "tensor" else CHANNEL)
    if strategy == "block":
        return Scheme(element, _tile(config, "block_structure"))
    whole = "weight_global_scale" if strategy == "tensor_group" else None
    return Scheme(element, (1, config.get("group_size", int)), whole)
