"""The tensors that compressed-tensors stores for one quantized layer."""

from __future__ import annotations

import math

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.io.lazy import LazyTensor
from anyfloat.layout import Shape
from anyfloat.models.checkpoints.quantized.packing import to_signed, to_unsigned, to_words, words_for
from anyfloat.models.export.compressed_tensors.schemes import Arguments, Scheme

#: The format and the shape of each of a layer's tensors, by the last part of its name.
Parts = dict[str, tuple[Format, Shape]]


def scales_shape(shape: Shape, weights: Arguments) -> Shape:
    rows, columns = shape
    if weights.strategy == "block":
        return math.ceil(rows / 128), math.ceil(columns / 128)
    if weights.strategy == "tensor":
        return 1, 1
    return rows, columns // (weights.group_size or columns)


def parts_of(shape: Shape, format: Format, scheme: Scheme) -> Parts:
    rows, columns = shape
    weights = scheme.weights
    is_in_words = scheme.layout == "pack-quantized"
    parts: Parts = {}
    if is_in_words:
        parts["weight_packed"] = (af.int32, (rows, words_for(columns, weights.bits)))
        parts["weight_shape"] = (af.int64, (2,))
    elif weights.bits == 8:
        parts["weight"] = (af.int8 if weights.is_integer else af.float8_e4m3fn, shape)
    else:
        parts["weight_packed"] = (af.uint8, (rows, columns * weights.bits // 8))
    scale = format.as_block.scale
    scales = (1,) if weights.strategy == "tensor" else scales_shape(shape, weights)
    parts["weight_scale"] = (af.uint8 if scale is af.float8_e8m0fnu else scale, scales)
    if weights.strategy == "tensor_group":
        parts["weight_global_scale"] = (af.float32, (1,))
    if weights.has_zero_points and is_in_words and weights.strategy in ("group", "channel"):
        parts["weight_zero_point"] = (af.int32, (words_for(rows, weights.bits), scales[-1]))
    elif weights.has_zero_points:
        parts["weight_zero_point"] = (af.int8, scales)
    return parts


def stored_bytes(parts: Parts) -> int:
    return sum(math.prod(shape) * format.storage_bits // 8 for format, shape in parts.values())


def tensors_of(weight: Tensor, scheme: Scheme) -> dict[str, LazyTensor]:
    """A layer's tensors. Each is packed only when it is written, so that the model is never copied whole."""

    def lazy(part: str, format: Format, shape: Shape) -> LazyTensor:
        return LazyTensor(
            format, shape, lambda _: _PARTS[part](weight.to_device("cpu"), format).reshape(shape)
        )

    return {part: lazy(part, *spec) for part, spec in parts_of(weight.shape, weight.dtype, scheme).items()}


def _integers(codes: Tensor, stored: Format) -> Tensor:
    """The package's integers are all signed. In words, they have half their range added."""
    is_signed = codes.dtype.kind == "i"
    codes = af.ascontiguousarray(codes)
    if stored is af.int32:
        return to_words(to_unsigned(codes) if is_signed else codes)
    return (codes if is_signed else to_signed(codes)).astype(af.int8)


def _codes(weight: Tensor, stored: Format) -> Tensor:
    if weight.codes.dtype.is_integer:
        return _integers(weight.codes, stored)
    codes = af.ascontiguousarray(weight.codes).view(stored)
    if weight.dtype.as_block.tensor_scale:  # NVFP4's kernels ignore a scale's sign, so its codes take that
        signs = af.signbit(weight.scales).astype(af.uint8) * 0x88
        return codes.reshape(*signs.shape, -1) ^ signs[..., None]
    return codes


def _scales(weight: Tensor, stored: Format) -> Tensor:
    scales = af.abs(weight.scales) if weight.dtype.as_block.tensor_scale else weight.scales
    return af.ascontiguousarray(scales).view(stored)


def _zero_points(weight: Tensor, stored: Format) -> Tensor:
    """Zero points are packed down the columns."""
    assert weight.zero_points is not None
    return _integers(weight.zero_points.T, stored).T


def global_scale(weight: Tensor) -> Tensor:
    """The package divides by this. The reciprocal of the scale of a matrix of zeros may overflow."""
    assert weight.tensor_scale is not None
    return af.minimum(1 / weight.tensor_scale, af.finfo(af.float32).max)


_PARTS = {
    "weight": _codes,
    "weight_packed": _codes,
    "weight_shape": lambda weight, stored: af.asarray(weight.shape, stored, device="cpu"),
    "weight_scale": _scales,
    "weight_global_scale": lambda weight, _: global_scale(weight),
    "weight_zero_point": _zero_points,
}
