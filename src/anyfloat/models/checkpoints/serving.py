"""What a server does to a quantized checkpoint's activations, as its config and its scales say."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.errors import Error, ModelError
from anyfloat.formats import BlockFormat, Format
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.architectures.layers import Embedding
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.architectures.static_scales import CacheScales, StaticScale, without_tensor_scale
from anyfloat.models.checkpoints.choices import real_format
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.quantized.schemes import MODELOPT_FILE, is_modelopt
from anyfloat.models.reading import read_json

_E4M3 = af.float8_e4m3fn
_FP8_TENSOR = af.dtype("fp8_tensor")
_FP8_TOKEN = af.dtype("fp8_channel")
#: These algorithms of ModelOpt round activations. The others are for weights alone.
_MODELOPT: dict[str, Format] = {
    "FP8": _FP8_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": _FP8_TOKEN,
    "MXFP8": af.mxfp8,
    "MXFP4": af.mxfp4,
    "NVFP4": af.nvfp4,
    "W4A8_NVFP4_FP8": _FP8_TENSOR,
    "W4A8_MXFP4_FP8": _FP8_TENSOR,
}
_INPUT_SCALES = ("input_scale", "input_global_scale")
#: A decoder layer's scale for keys or values has one of these names. `{0}` is `k` or `v`.
_CACHE_SCALE = r".*\.({0}_scale|{0}_cache_scale|kv_scale|{0}_proj\.output_scale)"
_CACHE_OFFSET = re.compile(r".*\.[kv]_(zero_point|bias)")


@dataclass(frozen=True)
class Serving:
    """How a checkpoint's activations are rounded when it is served.

    - `compute`: the format of each layer's input, for those layers whose input is rounded
    - `scaled_inputs`: those of them that have a static scale
    - `scaled_cache`: the format of the KV cache that it has scales for, if any
    - `refusal`: why its activations cannot be rounded as it says, if they cannot
    """

    compute: Mapping[str, Format] = field(default_factory=dict)
    scaled_inputs: tuple[str, ...] = ()
    scaled_cache: Format | None = None
    refusal: str | None = None

    def use_input_scales(self, model: Model) -> None:
        """Give its static scale to each layer whose `compute` is the format that the scale was found for."""
        layers = model._matrix_layers()
        for name in self.scaled_inputs:
            layer = layers[name]
            format = layer.compute and without_tensor_scale(layer.compute)
            if format is not None and format is without_tensor_scale(self.compute[name]):
                layer.static_scale = _input_scale(name, layer, format)

    def use_cache_scales(self, model: Model) -> None:
        """Have the model scale its keys and values whenever it caches them in the format of the scales."""
        if self.scaled_cache and isinstance(model, LanguageModel):
            for name, layer in model._decoder_layers().items():
                layer.cache_scales = _cache_scales(name, layer, self.scaled_cache)


def saved_serving(model: Model, saved: Config) -> Serving:
    """Read the section "anyfloat" of a config."""
    layers = model._matrix_layers()
    given = saved_compute(saved) or {}
    by_layer = given if isinstance(given, dict) else dict.fromkeys(layers, given)
    compute = {
        name: real_format("compute", format) for name, format in by_layer.items() if format is not None
    }
    scaled = saved.get("scaled_inputs", list, [])
    if not all(isinstance(name, str) and name in compute and name in layers for name in scaled):
        raise saved.refusal("scaled_inputs must name layers that have a compute format")
    cache = saved.get("scaled_cache", str, "")
    return Serving(compute, tuple(scaled), real_format("scaled_cache", cache) if cache else None)


def saved_compute(saved: Config) -> dict[str, str | None] | str | None:
    """The `compute=` in the section "anyfloat" of a config."""
    if isinstance(saved.values.get("compute"), dict):
        return saved.get("compute", dict)
    return saved.get("compute", str, "") or None


def serving_of(model: LanguageModel) -> Serving:
    """How a model is served. Its matrices must be as they are stored, which shows which are quantized."""
    config = Config(model.config, f"the config of {model._source.name}")
    section = config.section("quantization_config")
    if not section.values and "anyfloat" in config.values:
        return saved_serving(model, config.section("anyfloat"))
    layers = {
        name: layer
        for name, layer in model._matrix_layers().items()
        if not isinstance(layer, Embedding) and (layer.weight.dtype.is_block or _has_input_scale(layer))
    }
    if layers and not section.values and (path := model._source.file(MODELOPT_FILE)):
        section = Config({"quant_library": "modelopt"} | read_json(path), f"the {MODELOPT_FILE} beside it")
    try:
        cache = _cache_format(model, section)
        format_of = _input_formats(section)
        compute = {name: format for name in layers if (format := format_of(name))}
    except Error as error:
        return Serving(refusal=str(error).removeprefix("models.load: "))
    scaled = tuple(
        name
        for name, format in compute.items()
        if _has_input_scale(layers[name]) and without_tensor_scale(format)
    )
    return Serving(compute, scaled, cache)


def _input_formats(config: Config) -> Callable[[str], Format | None]:
    """A function from the name of a quantized layer to the format of its input."""
    method = config.values.get("quant_method")
    if is_modelopt(config):
        options = config.section("quantization") if config.values.get("quantization") else config
        layers = options.section("quantized_layers")
        if options.values.get("quant_algo") == "MIXED_PRECISION":
            if not layers.values:
                raise options.refusal("quantized_layers is missing, so no layer's activations are known")
            return lambda name: _MODELOPT.get(layers.section(name).get("quant_algo", str, ""))
        return lambda name: _MODELOPT.get(options.get("quant_algo", str, ""))
    if method == "compressed-tensors":
        return lambda name: _compressed_input(config.section("config_groups"), name)
    format = _fp8_input(config) if method in ("fp8", "mxfp8") else None
    return lambda name: format


def _fp8_input(config: Config) -> Format:
    if config.values["quant_method"] == "mxfp8":
        return af.mxfp8
    if config.choice("activation_scheme", ("dynamic", "static")) == "static":
        return _FP8_TENSOR
    if not (tile := config.get("weight_block_size", list, [])):
        return _FP8_TOKEN
    if config.values.get("scale_fmt") == "ue8m0":
        return BlockFormat(_E4M3, tile[-1], af.float8_e8m0fnu, scale_rule="rceil")
    return BlockFormat(_E4M3, tile[-1], af.float32)


def _compressed_input(groups: Config, name: str) -> Format | None:
    """A layer is in the group that names it, or else has a pattern for it, or else names its class."""
    tests: tuple[Callable[[str], object], ...] = (
        lambda target: target == name,
        lambda target: target.startswith("re:") and re.match(target[3:], name),
        lambda target: target in ("Linear", "Conv1D"),
    )
    for test in tests:
        for group in map(groups.section, groups.values):
            try:
                is_member = any(test(str(target)) for target in group.get("targets", list, ["Linear"]))
            except re.error as error:
                raise group.refusal(f"a pattern in targets cannot be read: {error}") from None
            if is_member:
                inputs = group.section("input_activations")
                return _compressed_format(inputs) if inputs.values else None
    return None


def _compressed_format(config: Config) -> Format:
    elements: dict[str, dict[int, Format]] = {
        "int": {8: af.int8, 4: af.int4},
        "float": {8: _E4M3, 6: af.float6_e2m3fn, 4: af.float4_e2m1fn},
    }
    widths = elements[config.choice("type", elements)]
    element = widths[config.choice("num_bits", widths)]
    strategy = config.choice("strategy", ("tensor", "token", "group", "tensor_group"))
    if config.values.get("dynamic") or strategy != "tensor":  # a static scale may have a zero point
        config.choice("symmetric", (True,))
    if strategy in ("tensor", "token"):
        return BlockFormat(element, (None, None) if strategy == "tensor" else None, af.float32)
    size = config.get("group_size", int)
    if strategy == "tensor_group":
        return BlockFormat(element, size, _E4M3, tensor_scale=af.float32)
    is_mx = "uint8" in str(config.values.get("scale_dtype")) or (element.kind == "f" and size == 32)
    return BlockFormat(element, size, af.float8_e8m0fnu if is_mx else af.float32)


def _cache_format(model: LanguageModel, config: Config) -> Format | None:
    """Scales of the KV cache are for e4m3, unless the config names a format that no cache here can have."""
    if not any(re.fullmatch(_CACHE_SCALE.format("k"), name) for name, _ in model.named_buffers()):
        return None
    options: dict[str, Any] = config.values | config.section("quantization").values
    scheme = options.get("kv_cache_scheme") or options.get("kv_cache_quant_algo") or "FP8"
    if isinstance(scheme, dict):
        return _E4M3 if (scheme.get("type"), scheme.get("num_bits")) == ("float", 8) else None
    return _E4M3 if str(scheme).upper() == "FP8" else None


def _has_input_scale(layer: nn.Module) -> bool:
    return any(name in _INPUT_SCALES for name, _ in layer.named_buffers())


def _positive(name: str, x: af.Tensor) -> tuple[float, ...]:
    values = tuple(x.astype(af.float32).reshape(-1).tolist())
    if not values or not all(0 < each < math.inf for each in values):
        raise ModelError(f"the checkpoint's {name} is no positive number; calibrate it again")
    return values


def _input_scale(name: str, layer: nn.Module, format: Format) -> StaticScale:
    buffers = dict(layer.named_buffers())
    part = next((each for each in _INPUT_SCALES if each in buffers), None)
    zero_point = buffers.get("input_zero_point")
    if part is None or buffers[part].size != 1 or (zero_point is not None and zero_point.size != 1):
        raise ModelError(f"the checkpoint needs one static scale for the input of {name}; calibrate it again")
    (scale,) = _positive(f"{name}.{part}", buffers[part])
    # ModelOpt multiplies by its scale, and compressed-tensors divides by its global one.
    scale = 1 / scale if part == "input_global_scale" else scale
    return StaticScale(format, scale, 0 if zero_point is None else int(zero_point.item()))


def _cache_scales(name: str, layer: nn.Module, format: Format) -> CacheScales | None:
    """With a scale for the keys alone, the values share it."""
    buffers = {f"{name}.{own}": x for own, x in layer.named_buffers()}
    for own, x in buffers.items():
        if _CACHE_OFFSET.fullmatch(own) and af.any(x != 0):
            raise ModelError(f"the checkpoint's {own} shifts the KV cache, which is not supported")
    key, value = (
        next((_positive(own, x) for own, x in buffers.items() if re.fullmatch(pattern, own)), None)
        for pattern in map(_CACHE_SCALE.format, "kv")
    )
    return None if key is None else CacheScales(format, key, value or key)
