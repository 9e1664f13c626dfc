"""Folding the further scale that a GGUF file has for a layer into the layer's quantized weight."""

from functools import partial

from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.formats import UNROUNDED_RULES, BlockFormat, float32
from anyfloat.io.host_memory import Allocate, allocate_uncached, on_storages, uncached_storage
from anyfloat.io.lazy import LazyTensor
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec


def scaled(weight: LazyTensor, scale: LazyTensor, *, is_for_experts: bool) -> LazyTensor:
    """The weight times one scale, or times one for each matrix along its first axis.

    A tensor has one tensor scale, so those of experts are multiplied into the scales and offsets of their
    blocks. The codes stay as they are.
    """
    format = weight.dtype
    if format.is_block:
        format = _scaled_format(format.as_block, is_for_experts)

    @uninfluenced
    def read(allocate: Allocate) -> Tensor:
        factors = scale.read(allocate_uncached).astype(float32).reshape((-1, 1, 1) if is_for_experts else ())
        if not format.is_block:
            x = weight.read(allocate_uncached)
            x *= factors
            return x
        result = allocate(block_spec(format.as_block, weight.shape, (-1,), CPU))
        x = weight.read(partial(_sharing_planes, result))
        if result.tensor_scale is not None:
            result.tensor_scale[...] = factors
            return result
        for widened, stored in ((result.scales, x.scales), (result.offsets, x.offsets)):
            if widened is not None and stored is not None:
                widened[...] = stored
                widened *= factors
        return result

    return LazyTensor(format, weight.shape, read)


def _scaled_format(format: BlockFormat, is_for_experts: bool) -> BlockFormat:
    if is_for_experts:
        return BlockFormat(format.element, format.block_size, float32, offset=format.offset and float32)
    if format.scale_rule in UNROUNDED_RULES:  # which take no tensor scale
        return format.replace(tensor_scale=float32, scale_rule=None, rounding="nearest_even")
    return format.replace(tensor_scale=float32)


def _sharing_planes(result: Tensor, spec: Spec) -> Tensor:
    """Allocate a tensor on those planes of `result` that its format has too, so that none is copied."""
    shared = dict(zip(result.dtype.planes, result._storages, strict=True))
    sizes = zip(spec.format.planes, spec.plane_bytes, strict=True)
    return on_storages(spec, [shared.get(plane) or uncached_storage(nbytes) for plane, nbytes in sizes])
