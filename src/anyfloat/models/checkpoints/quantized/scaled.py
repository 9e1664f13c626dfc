"""Layers that store a weight's codes beside its scales, as FP8, ModelOpt and compressed-tensors do."""

from __future__ import annotations

from typing import NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, Format, IntegerFormat
from anyfloat.io import lazy
from anyfloat.io.lazy import Entry, LazyTensor, LazyTensors
from anyfloat.layout import Shape
from anyfloat.models.checkpoints.quantized import act_order
from anyfloat.models.checkpoints.quantized.packing import Packing, packing_of, to_unsigned
from anyfloat.models.checkpoints.quantized.parts import Layer, LinearWeight, format_and_shape, joined
from anyfloat.models.checkpoints.quantized.schemes import TENSOR, Scheme

_TENSOR_SCALES = ("weight_scale_2", "weight_global_scale")


def mxfp4_weight(layer: Layer, blocks_name: str, scales_name: str) -> LazyTensor:
    """Join gpt-oss's blocks and scales. It gives the 16 bytes of each block an axis of their own."""
    entries = layer.tensors.entries
    parts = LazyTensors({"blocks": entries.pop(blocks_name), "scales": entries.pop(scales_name)})
    blocks, scales = parts.entries.values()
    if (
        blocks.dtype is not af.uint8
        or blocks.shape != (*scales.shape, 16)
        or scales.ndim < 2
        or _scale_format(scales) is not af.float8_e8m0fnu
    ):
        raise layer.refusal(
            f"has blocks of {format_and_shape(blocks)} and scales of {format_and_shape(scales)}, which "
            "are not MXFP4"
        )
    shape = (*scales.shape[:-1], scales.shape[-1] * 32)

    def read(_: object) -> Tensor:
        codes = parts["blocks"].view(af.float4_e2m1fn).reshape(shape)
        return joined(af.mxfp4, codes, scales=parts["scales"].view(af.float8_e8m0fnu))

    return LazyTensor(af.mxfp4, shape, read)


class _Reading(NamedTuple):
    scheme: Scheme
    codes: Packing
    zero_points: Packing | None


def weight(layer: Layer, scales_part: str, schemes: list[Scheme]) -> LazyTensor:
    """Join a weight. With zero points, its codes become unsigned, as those of GPTQ and AWQ are."""
    part = "weight_packed" if layer.has("weight_packed") else "weight"
    if not layer.has(part):
        raise layer.refusal(f"has {layer.name}.{scales_part} and no weight to go with it")
    parts = layer.split_off(part, scales_part, *filter(layer.has, ["weight_zero_point"]))
    reading = _matching(layer, schemes, parts)
    scheme = reading.scheme
    shape = reading.codes.shape
    scale_format = _scale_format(parts.entries[scales_part])
    format = _format(scheme, scale_format)
    tensor_scale = _tensor_scale(layer, scheme.tensor_scale, scheme) if scheme.tensor_scale else None
    order = _input_order(layer, scheme, shape)

    def unpacked(name: str, packing: Packing) -> Tensor:
        codes = packing.unpack(parts[name])
        element = scheme.element
        is_widened = codes.dtype is not element
        if is_widened and not element.min <= codes.min().item() <= codes.max().item() <= element.max:
            raise layer.refusal(f"has a {name} beyond the range of {element}, which its config calls for")
        return to_unsigned(codes.astype(element, copy=False)) if scheme.has_zero_points else codes

    def read(_: object) -> Tensor:
        codes = act_order.in_group_order(unpacked(part, reading.codes), order)
        zero_points = unpacked("weight_zero_point", reading.zero_points) if reading.zero_points else None
        scales = parts[scales_part].view(scale_format)
        return joined(format, codes, scales=scales, zero_points=zero_points, tensor_scale=tensor_scale)

    return LazyTensor(format, shape, read) if order is None else LinearWeight(format, shape, read)


def _input_order(layer: Layer, scheme: Scheme, shape: Shape) -> Tensor | None:
    g_idx = layer.take("weight_g_idx")
    if g_idx is None and scheme.needs_g_idx:
        raise layer.refusal("lacks its weight_g_idx, which actorder calls for")
    if g_idx is None or af.all(g_idx == -1):  # which it is until a layer has been calibrated
        return None
    if len(shape) != 2 or scheme.tile[0] != 1:
        raise layer.refusal("has a weight_g_idx, which only a matrix with groups along its rows can have")
    return act_order.note_order(layer, g_idx, shape[1], scheme.tile[1])


def _matching(layer: Layer, schemes: list[Scheme], parts: LazyTensors) -> _Reading:
    """Find the one scheme that a layer's tensors fit.

    Of several that read it alike, one with zero points is preferred, and then one that needs no `g_idx`.
    """
    stored, scales, *_ = parts.entries.values()
    zeros = parts.entries.get("weight_zero_point")
    # Symmetric layers may store zero points of 0.
    is_symmetric = zeros is None or not af.any(parts["weight_zero_point"] != 0)
    shape = _stated_shape(layer, stored.ndim)
    tensor_scale = next(filter(layer.has, _TENSOR_SCALES), None)
    readings: dict[object, _Reading] = {}
    for scheme in sorted(schemes, key=lambda each: (not each.has_zero_points, each.needs_g_idx)):
        packing = packing_of(stored, shape, scheme.element)
        if packing is None or scheme.tensor_scale != tensor_scale:
            continue
        zero_points = _zero_point_packing(zeros, scales, scheme) if scheme.has_zero_points else None
        has_right_zeros = zero_points if scheme.has_zero_points else is_symmetric
        if has_right_zeros and (lengths := _block_lengths(scheme, packing.shape, scales)):
            readings.setdefault((scheme.element, lengths), _Reading(scheme, packing, zero_points))
    rank = min((each.codes.rank for each in readings.values()), default=0)
    best = [each for each in readings.values() if each.codes.rank == rank]
    if zeros is None and all(each.has_zero_points for each in schemes):
        raise layer.refusal("lacks its weight_zero_point")
    if len(best) != 1:
        raise layer.misfit(bool(best), codes=stored, scales=scales, zero_points=zeros)
    return best[0]


def _zero_point_packing(zeros: Entry | None, scales: Entry, scheme: Scheme) -> Packing | None:
    """Zero points have a byte each, or are packed into words as codes are, but down the columns."""
    if zeros is not None and zeros.dtype is af.int8 and zeros.shape == scales.shape:
        return Packing(scales.shape, lambda x: x)
    if zeros is None or zeros.dtype is not af.int32 or not 2 <= zeros.ndim == scales.ndim:
        return None
    axes = (*range(zeros.ndim - 2), zeros.ndim - 1, zeros.ndim - 2)
    columns = packing_of(lazy.transposed(zeros, axes), lazy.transposed(scales, axes).shape, scheme.element)
    if columns is None:
        return None
    return Packing(scales.shape, lambda x: columns.unpack(af.ascontiguousarray(x.mT)).mT)


def _stated_shape(layer: Layer, ndim: int) -> Shape | None:
    shape = layer.take("weight_shape")
    if shape is None or shape.shape != (ndim,) or shape.dtype.kind != "i":
        return None
    return tuple(shape.tolist())


def _tensor_scale(layer: Layer, part: str, scheme: Scheme) -> Tensor:
    given = layer.take(part)
    if given is None or given.size != 1 or given.dtype.kind != "f":
        raise layer.refusal(f"has a {part} that is not one float")
    value = given.reshape(()).astype(af.float32)
    if noted := dict(scheme.exact_tensor_scales).get(layer.name):
        exact = af.full_like(value, noted)
        if 1 / exact == value:  # or else the layer has been quantized again since
            return exact
    # ModelOpt multiplies by its scale, and compressed-tensors divides.
    value = 1 / value if part == "weight_global_scale" else value
    if not af.isfinite(value):
        raise layer.refusal(f"has {given.item()} as its {part}")
    return value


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
    is_real = format.kind == "f" and not format.is_block
    # Beside 4-bit floats, scales of e4m3 are relative to a tensor scale, and are not whole without one.
    is_whole = scheme.tensor_scale or (scheme.element, format) != (af.float4_e2m1fn, af.float8_e4m3fn)
    return lengths if is_real and is_whole and scales.shape in shapes else None


def _format(scheme: Scheme, scale: Format) -> BlockFormat:
    rows, columns = scheme.tile
    is_scaled_fp8 = scheme.element.kind == "f" and scheme.element.bits == 8 and (rows != 1 or columns is None)
    if is_scaled_fp8 and scale.bits == 16:  # exact, and it gives fp8_tensor, fp8_channel or fp8_128x128
        scale = af.float32
    tensor_scale_format = af.float32 if scheme.tensor_scale else None
    unsigned = IntegerFormat(scheme.element.bits, signed=False) if scheme.has_zero_points else None
    return BlockFormat(
        unsigned or scheme.element,
        columns if rows == 1 else scheme.tile,
        scale,
        zero_point=unsigned,
        tensor_scale=tensor_scale_format,
    )
