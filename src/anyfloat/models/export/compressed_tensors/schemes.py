"""The formats that compressed-tensors has, and how its `quantization_config` says them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import anyfloat as af
from anyfloat.formats import BlockFormat, Format

#: A tensor that is not quantized has one of these formats, and so have scales other than MX's and NVFP4's.
PLAIN = (af.bfloat16, af.float16, af.float32)
#: These formats have layouts of their own. The package decodes all of them to bfloat16.
_MICROSCALED = {
    af.nvfp4: "nvfp4-pack-quantized",
    af.mxfp4: "mxfp4-pack-quantized",
    af.mxfp6: "mxfp6-pack-quantized",
    af.mxfp8: "mxfp8-quantized",
}
_STRATEGIES: dict[tuple[int | None, ...], str] = {
    (None,): "channel",
    (1, None): "channel",
    (None, None): "tensor",
    (128, 128): "block",
}
#: This is the release of the package whose layouts are written.
_VERSION = "0.21.0"


class Arguments(NamedTuple):
    """A format of weights or of inputs, as far as the package's `QuantizationArgs` tell formats apart."""

    is_integer: bool
    bits: int
    strategy: str
    group_size: int | None
    has_zero_points: bool
    #: The layout of NVFP4 or of an MX format, and None for the others.
    microscaled: str | None

    def to_json(self, is_input: bool) -> dict[str, Any]:
        values: dict[str, Any] = {
            "num_bits": self.bits,
            "type": "int" if self.is_integer else "float",
            "symmetric": not self.has_zero_points,
            "strategy": "token" if is_input and self.strategy == "channel" else self.strategy,
            "group_size": self.group_size,
            "dynamic": is_input,
        }
        if self.strategy == "block":
            values["block_structure"] = [128, 128]
        if self.microscaled:
            values["scale_dtype"] = "torch.uint8" if self.strategy == "group" else "torch.float8_e4m3fn"
        if self.has_zero_points:
            values["zp_dtype"] = "torch.int8"
        return values


def weight_arguments(format: Format) -> Arguments | None:
    """The arguments for weights in a format, or None if the package lacks it. A scale rule has no effect."""
    if not format.is_block:
        return None
    block = format.as_block
    if layout := _microscaled_layout(block):
        strategy = "tensor_group" if block.tensor_scale else "group"
        return Arguments(False, block.bits, strategy, block.tile[0], False, layout)
    if block.scale not in PLAIN or block.offset or block.tensor_scale or block.element_scale != 1:
        return None
    element = block.element
    if block.zero_point:
        is_known = element.kind == "u" and 2 <= element.bits <= 8 and block.zero_point is element
    else:
        is_known = element is af.float8_e4m3fn or (element.kind == "i" and 2 <= element.bits <= 8)
    if not is_known:
        return None
    has_zero_points = block.zero_point is not None
    if block.tile in _STRATEGIES:
        return Arguments(
            element.is_integer, element.bits, _STRATEGIES[block.tile], None, has_zero_points, None
        )
    size = block.tile[-1]
    if block.tile not in ((size,), (1, size)) or size is None or size.bit_count() != 1:
        return None
    return Arguments(element.is_integer, element.bits, "group", size, has_zero_points, None)


def input_arguments(format: Format) -> Arguments | None:
    """The arguments for inputs in a format, or None unless the package can quantize to it dynamically."""
    arguments = weight_arguments(format)
    if arguments is None or arguments.has_zero_points or arguments.strategy in ("block", "tensor_group"):
        return None
    return None if arguments.is_integer and arguments.bits not in (4, 8) else arguments


def _microscaled_layout(block: BlockFormat) -> str | None:
    for known, layout in _MICROSCALED.items():
        if block is known.replace(rounding=block.rounding, scale_rule=_rule_for(known, block)):
            return layout
    return None


def _rule_for(known: BlockFormat, block: BlockFormat) -> str:
    """A block format's scale rule, if `known` could have it. llama.cpp's rules are for integers alone."""
    return block.scale_rule if block.element is known.element else known.scale_rule


class Scheme(NamedTuple):
    """What the layers of one config group share."""

    weights: Arguments
    inputs: Arguments | None

    @property
    def layout(self) -> str:
        """The package's name for the way in which the weights are stored."""
        weights = self.weights
        inputs = self.inputs
        if weights.microscaled:
            return weights.microscaled
        if inputs and inputs.is_integer == weights.is_integer and inputs.bits == weights.bits == 8:
            return "int-quantized" if weights.is_integer else "float-quantized"
        return "pack-quantized" if weights.is_integer else "naive-quantized"


def quantization_config(schemes: Mapping[str, Scheme | None]) -> dict[str, Any]:
    """The section of a config for these linear layers, of which those with no scheme are not quantized.

    vLLM matches a class before the parts of a fused layer, so a mix names every layer. Its output head is no
    `Linear`, so that is always named.
    """
    members: dict[Scheme, list[str]] = {}
    for layer, scheme in schemes.items():
        if scheme:
            members.setdefault(scheme, []).append(layer)
    groups = {}
    for number, (scheme, layers) in enumerate(members.items()):
        by_class = ["Linear", "lm_head"] if "lm_head" in layers else ["Linear"]
        groups[f"group_{number}"] = {
            "targets": by_class if len(members) == 1 else layers,
            "format": scheme.layout,
            "weights": scheme.weights.to_json(is_input=False),
            "input_activations": scheme.inputs.to_json(is_input=True) if scheme.inputs else None,
            "output_activations": None,
        }
    layouts = {scheme.layout for scheme in members}
    return {
        "quant_method": "compressed-tensors",
        "version": _VERSION,
        "format": layouts.pop() if len(layouts) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": [layer for layer, scheme in schemes.items() if scheme is None],
        "kv_cache_scheme": None,
        "sparsity_config": {},
        "transform_config": {},
    }
