"""GGUF's blocks, in which scales and codes alternate, as block tensors with the same codes and scales."""

from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, catalogue, float32, uint8
from anyfloat.io.checks import Unreadable
from anyfloat.io.host_memory import Allocate
from anyfloat.layout import Shape
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.quantization.blocks import block_spec
from anyfloat.runtime.devices import CPU


def block_size(format: BlockFormat) -> tuple[int, int]:
    """The numbers of values and of bytes in one stored block.

    For NVFP4 that is four of the format's blocks.
    """
    assert isinstance(format.block_size, int)
    length = 64 if format is catalogue.nvfp4 else format.block_size
    return length, (length // format.block_size * format.scale.bits + length * format.bits) // 8


def block_tensor(blocks: Tensor, format: BlockFormat, shape: Shape, allocate: Allocate) -> Tensor:
    """Unpack `blocks`, each row of which is the bytes of its scales and then those of its elements."""
    x = allocate(block_spec(format, shape, (-1,), CPU))
    count = blocks.shape[0]
    scales, codes = (plane.reshape(-1).view(uint8).reshape(count, -1) for plane in (x.scales, x.codes))
    scale_width = scales.shape[1]
    scales[...] = _scale_bytes(blocks[:, :scale_width], format)
    if x.tensor_scale is not None:
        x.tensor_scale[...] = 1
    if format.bits == 8:
        codes[...] = blocks[:, scale_width:]
        return x
    # Of the elements that share a scale, the first half are in the low nibbles and the second in the high.
    assert isinstance(format.block_size, int)
    half = format.block_size // 2
    stored = blocks[:, scale_width:].view(catalogue.uint4).reshape(count, -1, half, 2)
    codes.view(catalogue.uint4).reshape(count, -1, 2, half)[...] = stored.mT
    if format is catalogue.q4_0:  # from an offset of 8 to two's complement
        codes ^= 0x88
    return x


def _scale_bytes(stored: Tensor, format: BlockFormat) -> Tensor:
    if format.scale.bits == 8 and stored.max().item() == 255:
        value = "2^128 and the MX standard" if format is catalogue.mxfp4 else "480 and e4m3"
        raise Unreadable(
            f"a scale has the code 255, which llama.cpp reads as {value} as NaN",
            "Finite weights never give it, so quantise the model again",
        )
    if format is catalogue.nvfp4:  # its scales have no sign, and e4m3's NaN stands for zero
        return where(stored == 0x7F, 0, stored & 0x7F)
    return stored


def scaled_format(format: BlockFormat, count: int) -> BlockFormat:
    """The format of blocks that have a further scale for each of `count` matrices."""
    if count == 1:
        return BlockFormat(format.element, format.block_size, format.scale, tensor_scale=float32)
    return BlockFormat(format.element, format.block_size, float32)


def scaled_blocks(x: Tensor, scale: Tensor, allocate: Allocate) -> Tensor:
    """Apply a further scale to a block tensor.

    A tensor has one tensor scale, so those of experts are multiplied into the scales of their blocks.
    """
    assert isinstance(x.dtype, BlockFormat)
    result = allocate(block_spec(scaled_format(x.dtype, scale.size), x.shape, (-1,), CPU))
    result.codes[...] = x.codes
    if result.tensor_scale is None:
        result.scales[...] = x.scales.astype(float32) * scale.reshape(-1, 1, 1)
    else:
        result.scales[...] = x.scales
        result.tensor_scale[...] = scale.reshape(())
    return result
