"""Checkpoints that other programs have quantised: their codes and scales become block tensors as they are."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import BlockFormat, Format
from anyfloat.io.lazy import Entry, LazyTensor, LazyTensors
from anyfloat.layout import Shape
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.packing import Packing, packing_of
from anyfloat.models.checkpoints.scales import (
    find_stray_scale,
    is_activation_scale,
    is_part_of_weight,
    is_weight,
    looks_like_codes,
    may_be_codes,
)
from anyfloat.models.checkpoints.schemes import MXFP4, TENSOR, Scheme, modelopt, schemes_of
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source

MODELOPT_FILE = "hf_quant_config.json"
_SCALES = re.compile(r"(.+)\.(weight_scale(?:_inv)?|scale)")
_BLOCKS = re.compile(r"(.+)([._])blocks")
_MODEL_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_TENSOR_SCALES = ("weight_scale_2", "weight_global_scale")
_REMEDY = "use the model from before it was quantised, with dtype="


def assembled(tensors: LazyTensors, config: Config, source: Source) -> LazyTensors:
    """Join each weight's codes and scales into one block tensor, which is put together when it is read."""
    if _are_marked_plain(tensors):
        return tensors
    schemes = _schemes(tensors, config, source)
    result = LazyTensors(tensors.entries)
    for name in tensors:
        if (match := _SCALES.fullmatch(name)) and schemes:
            target = f"{match[1]}.weight"
            codes = result.entries.get(target)
            # DeepSeek's own files call a weight's scales so, and other models a norm's gain.
            if match[2] == "scale" and (codes is None or not may_be_codes(target, codes)):
                continue
            x = _Layer(match[1], result, source).weight(name, schemes)
        elif (match := _BLOCKS.fullmatch(name)) and (scales := f"{match[1]}{match[2]}scales") in result:
            # OpenAI's own files, which have a dot there, come with no quantization_config.
            if match[2] != "." and MXFP4 not in (schemes or ()):
                raise _undecodable(source, f"the tensor {name}", schemes)
            target = match[1] if match[1].endswith("weight") else f"{match[1]}.weight"
            x = _Layer(match[1], result, source).mxfp4_weight(name, scales)
        else:
            continue
        if result.entries.setdefault(target, x) is not x:
            raise ModelError(f"models.load: {source.name} has {target} both quantised and not; remove one")
    _check_nothing_is_left(result, config, source, schemes)
    return result


def assembled_file(path: Path, tensors: LazyTensors) -> LazyTensors:
    """Join the codes and scales in one file as `assembled` does, by any config that lies beside it.

    That config speaks for its model's own files, and for others only if it may explain a tensor of theirs.
    """
    if _are_marked_plain(tensors) or not any(_may_be_part(*item) for item in tensors.entries.items()):
        return tensors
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


def _schemes(tensors: LazyTensors, config: Config, source: Source) -> list[Scheme] | None:
    if (section := config.section("quantization_config")).values:
        return schemes_of(section)
    if "anyfloat" in config.values:
        return None
    has_scales = any(is_part_of_weight(name) or is_activation_scale(name) for name in tensors)
    if has_scales and (path := source.file(MODELOPT_FILE)):  # no other model waits for the hub's answer
        return modelopt(Config(read_json(path), f"the {MODELOPT_FILE} of {source.name}"))
    return None


def _undecodable(source: Source, what: str, schemes: list[Scheme] | None) -> ModelError:
    cause = "it has no quantization_config to" if schemes is None else "its quantization_config does not"
    return ModelError(
        f"models.load: {source.name} has {what}, and {cause} say how that is decoded; {_REMEDY}"
    )


def _check_nothing_is_left(
    tensors: LazyTensors, config: Config, source: Source, schemes: list[Scheme] | None
) -> None:
    """Refuse leftover codes, which would pass for weights, and scales, which would pass for matrices."""
    for name in filter(is_part_of_weight, tensors):
        raise _undecodable(source, f"the tensor {name}", schemes)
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
                f"the whole checkpoint with its config, or {_REMEDY}"
            )


@dataclass
class _Layer:
    """A quantised layer of a checkpoint, which takes its parts out of `tensors` as it joins them."""

    name: str
    tensors: LazyTensors
    source: Source

    def _has(self, part: str) -> bool:
        return f"{self.name}.{part}" in self.tensors

    def _take(self, part: str) -> Tensor | None:
        return self.tensors.pop(f"{self.name}.{part}", None)

    def _split_off(self, **names: str) -> LazyTensors:
        return LazyTensors({key: self.tensors.entries.pop(name) for key, name in names.items()})

    def _refusal(self, text: str) -> ModelError:
        return ModelError(f"models.load: {self.source.name}: the layer {self.name} {text}; {_REMEDY}")

    def mxfp4_weight(self, blocks_name: str, scales_name: str) -> LazyTensor:
        """Join gpt-oss's blocks and scales. It gives the 16 bytes of each block an axis of their own."""
        parts = self._split_off(blocks=blocks_name, scales=scales_name)
        blocks, scales = parts.entries.values()
        if (
            blocks.dtype is not af.uint8
            or blocks.shape != (*scales.shape, 16)
            or scales.ndim < 2
            or _scale_format(scales) is not af.float8_e8m0fnu
        ):
            raise self._refusal(
                f"has blocks of {_shown(blocks)} and scales of {_shown(scales)}, which are not MXFP4"
            )
        shape = (*scales.shape[:-1], scales.shape[-1] * 32)

        def read(_: object) -> Tensor:
            return _joined(af.mxfp4, parts["blocks"].view(af.float4_e2m1fn).reshape(shape), parts["scales"])

        return LazyTensor(af.mxfp4, shape, read)

    def weight(self, scales_name: str, schemes: list[Scheme]) -> LazyTensor:
        part = "weight_packed" if self._has("weight_packed") else "weight"
        if not self._has(part):
            raise self._refusal(f"has {scales_name} and no weight to go with it")
        if (zeros := self._take("weight_zero_point")) is not None and af.any(zeros != 0):
            raise self._refusal("has zero points, which are not supported")
        parts = self._split_off(codes=f"{self.name}.{part}", scales=scales_name)
        stored, scales = parts.entries.values()
        scheme, packing = self._matching_scheme(stored, scales, schemes)
        format = _format(scheme, _scale_format(scales))
        tensor_scale = self._tensor_scale(scheme.tensor_scale) if scheme.tensor_scale else None

        def read(_: object) -> Tensor:
            codes = packing.unpack(parts["codes"])
            element = format.element
            is_widened = codes.dtype is not element
            if is_widened and not element.min <= codes.min().item() <= codes.max().item() <= element.max:
                raise self._refusal(f"has codes beyond the range of {element}, which its config calls for")
            return _joined(format, codes, parts["scales"], tensor_scale)

        return LazyTensor(format, packing.shape, read)

    def _matching_scheme(self, stored: Entry, scales: Entry, schemes: list[Scheme]) -> tuple[Scheme, Packing]:
        shape = self._stated_shape(stored.ndim)
        tensor_scale = next(filter(self._has, _TENSOR_SCALES), None)
        readings: dict[object, tuple[Scheme, Packing]] = {}
        for scheme in schemes:
            packing = packing_of(stored, shape, scheme.element)
            if packing is None or scheme.tensor_scale != tensor_scale:
                continue
            if lengths := _block_lengths(scheme, packing.shape, scales):
                readings.setdefault((scheme.element, lengths), (scheme, packing))
        rank = min((packing.rank for _, packing in readings.values()), default=0)
        best = [each for each in readings.values() if each[1].rank == rank]
        if len(best) != 1:
            raise self._refusal(
                f"has codes of {_shown(stored)} and scales of {_shown(scales)}, and its tensors fit "
                f"{'several' if best else 'none'} of the schemes in the quantization_config"
            )
        return best[0]

    def _stated_shape(self, ndim: int) -> Shape | None:
        shape = self._take("weight_shape")
        if shape is None or shape.shape != (ndim,) or shape.dtype.kind != "i":
            return None
        return tuple(shape.tolist())

    def _tensor_scale(self, part: str) -> Tensor:
        given = self._take(part)
        if given is None or given.size != 1 or given.dtype.kind != "f":
            raise self._refusal(f"has a {part} that is not one float")
        value = given.reshape(()).astype(af.float32)
        # ModelOpt multiplies by its scale, and compressed-tensors divides.
        value = 1 / value if part == "weight_global_scale" else value
        if not af.isfinite(value):
            raise self._refusal(f"has {given.item()} as its {part}")
        return value


def _shown(x: Entry) -> str:
    return f"{x.dtype} {x.shape}"


def _scale_format(scales: Entry) -> Format:
    return af.float8_e8m0fnu if scales.dtype is af.uint8 else scales.dtype


def _block_lengths(scheme: Scheme, shape: Shape, scales: Entry) -> tuple[int, ...] | None:
    """The block lengths along the last two axes, or None if the scales are not those of this scheme."""
    sizes = shape[-2:]
    lengths = tuple(min(length or size, size) for length, size in zip(scheme.tile, sizes, strict=True))
    rows, columns = (-(-size // length) for length, size in zip(lengths, sizes, strict=True))
    # ModelOpt keeps an axis for the inside of a tile.
    shapes = [(*shape[:-2], rows, columns), (*shape[:-2], rows, 1, columns, 1)]
    if len(shape) == 2 and scheme.tile[1] is None:
        shapes += [(), (1,)] if scheme.tile == TENSOR else [(rows,)]
    format = _scale_format(scales)
    is_real = format.kind == "f" and not isinstance(format, BlockFormat)
    # Beside 4-bit floats, scales of e4m3 are relative to a tensor scale, and are not whole without one.
    is_whole = scheme.tensor_scale or (scheme.element, format) != (af.float4_e2m1fn, af.float8_e4m3fn)
    return lengths if is_real and is_whole and scales.shape in shapes else None


def _format(scheme: Scheme, scale: Format) -> BlockFormat:
    rows, columns = scheme.tile
    is_scaled_fp8 = scheme.element.kind == "f" and scheme.element.bits == 8 and (rows != 1 or columns is None)
    if is_scaled_fp8 and scale.bits == 16:  # exact, and it gives fp8_tensor, fp8_channel or fp8_128x128
        scale = af.float32
    tensor_scale_format = af.float32 if scheme.tensor_scale else None
    return BlockFormat(
        scheme.element, columns if rows == 1 else scheme.tile, scale, tensor_scale=tensor_scale_format
    )


def _joined(format: BlockFormat, codes: Tensor, scales: Tensor, tensor_scale: Tensor | None = None) -> Tensor:
    x = af.empty(codes.shape, format, device=codes.device)
    x.codes[...] = codes
    x.scales[...] = scales.view(_scale_format(scales)).reshape(x.scales.shape)
    if x.tensor_scale is not None:
        x.tensor_scale[...] = tensor_scale
    return x
