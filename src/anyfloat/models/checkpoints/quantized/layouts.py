"""Checkpoints that other programs have quantized: their codes and scales become block tensors as they are."""

from __future__ import annotations

import re
from pathlib import Path

from anyfloat.errors import ModelError
from anyfloat.io.lazy import Entry, LazyTensor, LazyTensors
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.quantized import act_order, bitsandbytes, gptq, scaled
from anyfloat.models.checkpoints.quantized.methods import schemes_of
from anyfloat.models.checkpoints.quantized.parts import REMEDY, Layer
from anyfloat.models.checkpoints.quantized.scales import (
    find_stray_scale,
    is_part_of_weight,
    is_weight,
    looks_like_codes,
    may_be_codes,
)
from anyfloat.models.checkpoints.quantized.schemes import MXFP4, Scheme
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source

_SCALES = re.compile(r"(.+)\.(weight_scale(?:_inv)?|scale)")
_BLOCKS = re.compile(r"(.+)([._])blocks")
_MODEL_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")


def assembled(tensors: LazyTensors, config: Config, source: Source) -> LazyTensors:
    """Join each weight's codes and scales into one block tensor, which is put together when it is read."""
    tensors = act_order.with_inner_names(tensors)
    if _are_marked_plain(tensors):
        return tensors
    schemes = schemes_of(tensors, config, source)
    of_weights = [each for each in schemes or () if each.layout is None]
    of_words = [each for each in schemes or () if each.layout in gptq.LAYOUTS]
    result = LazyTensors(tensors.entries)
    for name in tensors:
        if (match := _SCALES.fullmatch(name)) and of_weights:
            target = f"{match[1]}.weight"
            codes = result.entries.get(target)
            # DeepSeek's own files call a weight's scales so, and other models a norm's gain.
            if match[2] == "scale" and (codes is None or not may_be_codes(target, codes)):
                continue
            x = scaled.weight(Layer(match[1], result, source), match[2], of_weights)
        elif name.endswith(".qweight") and of_words:
            layer = Layer(name.removesuffix(".qweight"), result, source)
            target = f"{layer.name}.weight"
            x = gptq.weight(layer, of_words)
        elif match := bitsandbytes.STATE.fullmatch(name):
            target = match[1]
            x = bitsandbytes.weight(Layer(target, result, source), match[2])
        elif (match := _BLOCKS.fullmatch(name)) and (scales := f"{match[1]}{match[2]}scales") in result:
            # OpenAI's own files, which have a dot there, come with no quantization_config.
            if match[2] != "." and MXFP4 not in (schemes or ()):
                raise _undecodable(source, f"the tensor {name}", schemes)
            target = match[1] if match[1].endswith("weight") else f"{match[1]}.weight"
            x = scaled.mxfp4_weight(Layer(match[1], result, source), name, scales)
        else:
            continue
        if result.entries.setdefault(target, x) is not x:
            raise ModelError(f"models.load: {source.name} has {target} both quantized and not; remove one")
    _check_nothing_is_left(result, config, source, schemes)
    return result


def assembled_file(path: Path, tensors: LazyTensors) -> LazyTensors:
    """Join the codes and scales in one file as `assembled` does, by any config that lies beside it.

    That config speaks for its model's own files, and for others only if it may explain a tensor of theirs.
    """
    if _are_marked_plain(tensors) or not any(_may_be_part(*item) for item in tensors.entries.items()):
        return act_order.with_inner_names(tensors)
    source = Source(path.parent)
    beside = source.file("config.json")
    is_the_models = _MODEL_FILE.fullmatch(path.name)
    applies = beside and (is_the_models or any(_needs_config(name, tensors) for name in tensors))
    values = read_json(beside) if beside and applies else {}
    if not is_the_models:
        values.pop("anyfloat", None)
    return assembled(tensors, Config(values, f"the config beside {path}"), source)


def _are_marked_plain(tensors: LazyTensors) -> bool:
    return all(isinstance(x, LazyTensor) and x.is_plain for x in tensors.entries.values())


def _may_be_part(name: str, x: Entry) -> bool:
    return is_part_of_weight(name) or may_be_codes(name, x)


def _needs_config(name: str, tensors: LazyTensors) -> bool:
    if is_part_of_weight(name) or _BLOCKS.fullmatch(name):
        return True
    match = _SCALES.fullmatch(name)
    return f"{match[1]}.weight" in tensors if match else looks_like_codes(name, tensors)


def _undecodable(source: Source, what: str, schemes: list[Scheme] | None) -> ModelError:
    cause = "it has no quantization_config to" if schemes is None else "its quantization_config does not"
    return ModelError(f"models.load: {source.name} has {what}, and {cause} say how that is decoded; {REMEDY}")


def _check_nothing_is_left(
    tensors: LazyTensors, config: Config, source: Source, schemes: list[Scheme] | None
) -> None:
    """Refuse leftover codes, which would pass for weights, and scales, which would pass for matrices."""
    if part := next(filter(is_part_of_weight, tensors), None):
        raise _undecodable(source, f"the tensor {part}", schemes)
    if schemes is None and "anyfloat" in config.values:
        return
    if stray := find_stray_scale(tensors):
        codes, scale = stray
        what = f"codes of {tensors.entries[codes].dtype} in {codes} and what may be their scale in {scale}"
        raise ModelError(
            f"{_undecodable(source, what, schemes)}. Or read the two with anyfloat.load, and save their "
            "product if that is their scale, or each in a file of its own if it is not"
        )
    for name, x in tensors.entries.items():
        if schemes and may_be_codes(name, x) and is_weight(name, x):
            raise ModelError(
                f"models.load: {source.name} has no scales for {name}, which holds codes of {x.dtype}; give "
                f"the whole checkpoint with its config, or {REMEDY}"
            )
