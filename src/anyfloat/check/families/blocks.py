"""Quantizing to every block format, and decoding it."""

from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import Mismatch, same, values_of
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array, decoded, rounded
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BUILT_IN, BlockFormat, Format

#: A search may have this much of the squared error of plain scaling, since its scales are quantized too.
_SEARCH_ERROR = 1.25


def _elements(quotients: Array, element: Format) -> Array:
    inside = np.clip(quotients, element.min, element.max)
    return np.rint(inside) if element.is_integer else rounded(inside, element)


def _by_scale_rule(blocks: Array, format: BlockFormat) -> tuple[Array, Array]:
    """The elements and the scales of float32 blocks, which are rows, under the rules of docs/formats.md."""
    element = format.element
    rule = format.scale_rule
    largest = np.abs(blocks).max(1, keepdims=True)
    if rule == "floor":
        scales = np.ldexp(1.0, np.frexp(largest)[1] - np.frexp(element.max * format.element_scale)[1])
        return _elements(blocks / (scales * format.element_scale), element), scales
    if rule == "nearest":
        whole = float(largest.max() / (element.max * format.scale.max)) if format.tensor_scale else 1.0
        scales = rounded(largest.astype(np.float64) / whole / element.max, format.scale)
        return _elements(blocks / (scales * whole), element), scales
    if rule == "absmax":
        scales = largest / element.max
        elements = np.copysign(np.floor(np.abs(blocks * (1 / scales)).astype(np.float64) + 0.5), blocks)
    elif rule == "signed":
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1) / element.min
        elements = np.floor(blocks * (1 / scales) + (0.5 - element.min)) + element.min
    else:
        scales = np.ptp(blocks, axis=1, keepdims=True) / element.max
        elements = np.floor((blocks - blocks.min(1, keepdims=True)) * (1 / scales) + 0.5)
    return _elements(elements, element), rounded(scales, format.scale)


def _plain_error(blocks: Array, format: BlockFormat) -> float:
    """The squared error if each block is only scaled, and shifted, into the elements' range."""
    element = format.element
    if format.offset:
        blocks = blocks - blocks.min(1, keepdims=True)
    scales = np.abs(blocks).max(1, keepdims=True) / element.max
    steps = decoded(np.arange(1 << element.bits), element)
    return float(np.sum(np.abs(blocks[..., None] - scales[..., None] * steps).min(-1) ** 2))


def _from_parts(x: Tensor) -> Array:
    """The values of a tensor on the CPU whose blocks are whole, multiplied out in NumPy."""
    if not x.dtype.is_block:
        return values_of(x).astype(np.float32)
    values = _from_parts(x.codes) * x.dtype.as_block.element_scale * _spread(x.scales, x)
    if x.tensor_scale is not None:
        values = values * _from_parts(x.tensor_scale)
    return values if x.offsets is None else values + _spread(x.offsets, x)


def _spread(part: Tensor, x: Tensor) -> Array:
    return np.repeat(_from_parts(part), x.shape[-1] // part.shape[-1], axis=-1)


def _quantize(probe: Probe, format: BlockFormat) -> None:
    probe.need(format)
    sizes = 2.0 ** np.arange(-1, 2)[:, None]
    x, values = probe.put(probe.random.standard_normal((3, 512)) * sizes, af.float32)
    quantized = af.quantize(x, format)
    host = quantized.to_device("cpu")
    stored = _from_parts(host)
    same("decoding", quantized.astype(af.float32), stored)
    blocks = values.astype(np.float32).reshape(host.scales.size, -1)
    if format.scale_rule != "search":
        elements, scales = _by_scale_rule(blocks, format)
        same("scales", host.scales, scales.reshape(host.scales.shape))
        same("elements", values_of(host.codes) + 0.0, elements.reshape(values.shape) + 0.0, values)
    elif not (ratio := np.sum((stored - values) ** 2) / _plain_error(blocks, format)) <= _SEARCH_ERROR:
        raise Mismatch(f"search: the squared error is {ratio:.3g} times that of plain scaling")
    same("the CPU's bits", stored, _from_parts(af.quantize(x.to_device("cpu"), format)), values)


def _short_blocks_across(probe: Probe) -> None:
    x, values = probe.normal((45, 37), af.bfloat16)
    blocks = np.pad(values.T, ((0, 0), (0, 19))).astype(np.float32).reshape(-1, 32)
    elements, scales = _by_scale_rule(blocks, af.mxfp4)
    expected = (elements * scales).reshape(37, -1)[:, :45].T
    same("values", af.quantize(x, af.mxfp4, axis=0).astype(af.float32), expected, values)


CASES: Cases = {
    **{name: partial(_quantize, format=each.as_block) for name, each in BUILT_IN.items() if each.is_block},
    "short-blocks-across": _short_blocks_across,
}
