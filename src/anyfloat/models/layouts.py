"""Checkpoints that other programs have quantised: their codes and scales become block tensors as they are."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import BlockFormat, Format
from anyfloat.io.lazy import LazyTensors
from anyfloat.models.configs import Config
from anyfloat.models.reading import read_json
from anyfloat.models.schemes import MXFP4, TENSOR, Scheme, modelopt, schemes_of
from anyfloat.models.sources import Source

_MODELOPT_FILE = "hf_quant_config.json"
_SCALES = re.compile(r"(.+)\.weight_scale(?:_inv)?")
_BLOCKS = re.compile(r"(.+)([._])blocks")
#: What a weight cannot be read without, under any scheme that is in use.
_PART = re.compile(
    r"(.*[._])?(weight_(scale(_inv|_2)?|packed|global_scale|zero_point)|scale_inv|g_idx|qweight|qzeros"
    r"|pre_quant_scale|scale_weight|SCB|absmax)"
)
#: For rounding activations and the KV cache, which stay wide here.
_DROPPED = re.compile(r".*\.(input|output|activation|prob|[qkv]|kv)_(scale|global_scale|zero_point)")


def assembled(tensors: LazyTensors, config: Config, source: Source) -> LazyTensors:
    """With each weight's codes and scales as one block tensor."""
    schemes, result = _schemes(tensors, config, source), LazyTensors(tensors)
    for name in tensors:
        if (match := _SCALES.fullmatch(name)) and schemes is not None:
            target = f"{match[1]}.weight"
            x = _Layer(match[1], result, source).weight(name, schemes)
        elif (match := _BLOCKS.fullmatch(name)) and (scales := f"{match[1]}{match[2]}scales") in result:
            # OpenAI's own files, which have a dot there, come with no quantization_config.
            if match[2] != "." and MXFP4 not in (schemes or ()):
                raise _unexplained(source, name, schemes)
            target = match[1] if match[1].endswith("weight") else f"{match[1]}.weight"
            x = _Layer(match[1], result, source).of_blocks(result.pop(name), result.pop(scales))
        else:
            continue
        if result.setdefault(target, x) is not x:
            raise ModelError(f"models.load: {source.name} has {target} both quantised and not; remove one")
    if schemes is not None:
        result = LazyTensors({name: x for name, x in result.entries.items() if not _DROPPED.fullmatch(name)})
    _check_nothing_is_left(result, source, schemes)
    return result


def assembled_file(path: Path, tensors: LazyTensors) -> LazyTensors:
    """The same for the tensors of one file, by any config that lies beside it."""
    source = Source(path.parent)
    beside = source.file("config.json")
    config = Config(read_json(beside) if beside else {}, f"the config beside {path}")
    return assembled(tensors, config, source)


def has_parts(tensors: LazyTensors) -> bool:
    """Whether the names are those of codes and scales that are stored apart."""
    return any(_PART.fullmatch(name) or _BLOCKS.fullmatch(name) for name in tensors)


def _schemes(tensors: LazyTensors, config: Config, source: Source) -> list[Scheme] | None:
    if (section := config.section("quantization_config")).values:
        return schemes_of(section)
    has_scales = any(_PART.fullmatch(name) or _DROPPED.fullmatch(name) for name in tensors)
    if has_scales and (path := source.file(_MODELOPT_FILE)):  # no other model waits for the hub's answer
        return modelopt(
            Config(read_json(path), f"the {_MODELOPT_FILE} of {source.name}").section("quantization")
        )
    return None


def _unexplained(source: Source, name: str, schemes: list[Scheme] | None) -> ModelError:
    cause = "it has no quantization_config to" if schemes is None else "its quantization_config does not"
    return ModelError(
        f"models.load: {source.name} has the tensor {name}, and {cause} say how that is decoded; "
        "use the model from before it was quantised, with dtype="
    )


def _check_nothing_is_left(tensors: LazyTensors, source: Source, schemes: list[Scheme] | None) -> None:
    """Codes without their scales would pass for weights."""
    for name, x in tensors.entries.items():
        if _PART.fullmatch(name):
            raise _unexplained(source, name, schemes)
        if x.ndim < 2 or isinstance(x.dtype, BlockFormat):
            continue
        is_codes = x.dtype.bits < 16 if x.dtype.kind == "f" else name.endswith(("weight", "blocks"))
        if is_codes and schemes is not None:
            raise ModelError(
                f"models.load: {source.name} has no scales for {name}, which is {x.dtype}; download it again"
            )
        for scales in (name.removesuffix("weight") + each for each in ("scale", "scales")):
            if is_codes and scales in tensors:
                raise _unexplained(source, scales, schemes)


@dataclass
class _Layer:
    """It takes its parts out of `tensors`."""

    name: str
    tensors: LazyTensors
    source: Source

    def _take(self, part: str) -> Tensor | None:
        return self.tensors.pop(f"{self.name}.{part}", None)

    def _refusal(self, text: str) -> ModelError:
        return ModelError(
            f"models.load: {self.source.name}: the layer {self.name} {text}; "
            "use the model from before it was quantised, with dtype="
        )

    def of_blocks(self, blocks: Tensor, scales: Tensor) -> Tensor:
        """gpt-oss gives the 16 bytes of each block an axis of their own."""
        if (
            blocks.dtype is not af.uint8
            or blocks.shape != (*scales.shape, 16)
            or scales.ndim < 2
            or scales.dtype not in (af.uint8, af.float8_e8m0fnu)
        ):
            raise self._refusal(
                f"has blocks of {_shown(blocks)} and scales of {_shown(scales)}, which are not MXFP4"
            )
        codes = blocks.reshape(*scales.shape[:-1], scales.shape[-1] * 16).view(af.float4_e2m1fn)
        return _joined(af.mxfp4, codes, scales.view(af.float8_e8m0fnu))

    def weight(self, scales_name: str, schemes: list[Scheme]) -> Tensor:
        scales, shape = self.tensors.pop(scales_name), self._take("weight_shape")
        stored = self._take("weight_packed" if f"{self.name}.weight_packed" in self.tensors else "weight")
        if stored is None:
            raise self._refusal(f"has {scales_name} and no weight to go with it")
        if (zeros := self._take("weight_zero_point")) is not None and af.any(zeros != 0):
            raise self._refusal("has zero points, which are not supported")
        scales = scales.view(af.float8_e8m0fnu) if scales.dtype is af.uint8 else scales
        scheme, codes = self._fitting(stored, shape, scales, schemes)
        if stored.dtype is af.int32:  # from an offset of half the range to two's complement
            flipped = stored.view(af.uint8) ^ (0x88 if scheme.element is af.int4 else 0x80)
            codes = flipped.view(scheme.element)[..., : codes.shape[-1]]
        x = _joined(_format(scheme, scales.dtype), codes, scales)
        if scheme.tensor_scale and x.tensor_scale is not None:
            x.tensor_scale[...] = self._tensor_scale(scheme.tensor_scale)
        return x

    def _fitting(
        self, stored: Tensor, shape: Tensor | None, scales: Tensor, schemes: list[Scheme]
    ) -> tuple[Scheme, Tensor]:
        readings: dict[object, tuple[Scheme, Tensor]] = {}
        for scheme in schemes:
            codes = _codes(stored, shape, scheme.element)
            has_whole = scheme.tensor_scale is None or f"{self.name}.{scheme.tensor_scale}" in self.tensors
            if codes is not None and has_whole and (lengths := _block_lengths(scheme, codes, scales)):
                readings.setdefault((scheme.element, lengths, scheme.tensor_scale), (scheme, codes))
        if len(readings) != 1:
            raise self._refusal(
                f"has codes of {_shown(stored)} and scales of {_shown(scales)}, and its tensors fit "
                f"{'several' if readings else 'none'} of the schemes in the quantization_config"
            )
        return next(iter(readings.values()))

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


def _shown(x: Tensor) -> str:
    return f"{x.dtype} {x.shape}"


def _codes(stored: Tensor, shape: Tensor | None, element: Format) -> Tensor | None:
    """A view of what is stored as elements, or None if it cannot hold those."""
    if stored.ndim < 2 or not stored.size:
        return None
    if stored.dtype is element:
        return stored
    if (stored.dtype, element) == (af.uint8, af.float4_e2m1fn):
        return stored.view(element)
    if stored.dtype is not af.int32 or element.kind != "i" or shape is None:
        return None
    if shape.shape != (stored.ndim,) or shape.dtype.kind != "i":
        return None
    *rows, columns = shape.tolist()
    words = -(-columns * element.bits // 32)  # a row is padded to whole words
    return stored.view(element)[..., :columns] if (*rows, words) == stored.shape else None


def _block_lengths(scheme: Scheme, codes: Tensor, scales: Tensor) -> tuple[int, ...] | None:
    """Along the last two axes, or None if the scales are not those of this scheme."""
    sizes = codes.shape[-2:]
    lengths = tuple(min(length or size, size) for length, size in zip(scheme.tile, sizes, strict=True))
    counts = tuple(-(-size // length) for length, size in zip(lengths, sizes, strict=True))
    shapes = [codes.shape[:-2] + counts]
    if codes.ndim == 2 and scheme.tile[1] is None:
        shapes += [(), (1,)] if scheme.tile == TENSOR else [counts[:1]]
    is_real = scales.dtype.kind == "f" and not isinstance(scales.dtype, BlockFormat)
    return lengths if is_real and scales.shape in shapes else None


def _format(scheme: Scheme, scale: Format) -> BlockFormat:
    rows, columns = scheme.tile
    is_scaled_fp8 = scheme.element.kind == "f" and scheme.element.bits == 8 and (rows != 1 or columns is None)
    if is_scaled_fp8 and scale.bits == 16:  # exact, and it gives fp8_tensor, fp8_channel or fp8_128x128
        scale = af.float32
    whole = af.float32 if scheme.tensor_scale else None
    return BlockFormat(scheme.element, columns if rows == 1 else scheme.tile, scale, tensor_scale=whole)


def _joined(format: BlockFormat, codes: Tensor, scales: Tensor) -> Tensor:
    x = af.empty(codes.shape, format, device=codes.device)
    x.codes[...] = codes
    x.scales[...] = scales.reshape(x.scales.shape)
    return x
