"""Which products the integer microkernel takes, and with which of a target's instructions."""

from __future__ import annotations

from dataclasses import replace

from anyfloat.formats import float32
from anyfloat.ir import Target
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, ROW, Factor, Matrices
from anyfloat.kernels.cpu.gemm.integers import IntegerMicrokernel, IntegerOperand
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
from anyfloat.kernels.cpu.gemm.pack import RUN
from anyfloat.kernels.cpu.gemm.small_integers import small_integers
from anyfloat.kernels.cpu.gemm.tile_products import tiled

#: Shorter spans would spend their time on rescaling, and longer ones would make a chunk of K too long.
_SHORTEST_SPAN = 16
_LONGEST_SPAN = 128
#: Under so many rows, storing AMX's tiles for each span costs more than they save.
_FEWEST_RESCALED_ROWS = 13


def _operand(product: Matrices, factor: Factor, across: int) -> IntegerOperand | None:
    format = factor.operand.format if factor.prologue.is_one_cast else factor.prologue.exact_format
    if format is None or not (integers := small_integers(format)):
        return None
    if not format.is_block:
        return None if factor.operand.format.is_block else IntegerOperand(format, integers, 0)
    if product.folds or not factor.prologue.is_one_cast:
        return None
    along = factor.operand.layout[DEPTH].simplified()
    is_k_major = not factor.runs_along(across, DEPTH)
    for axis in (along.at(level) for level in range(1, format.levels)):
        is_regular = axis.block >= _SHORTEST_SPAN and axis.starts_blocks and axis.block.bit_count() == 1
        if axis.scale_stride and not (is_regular and (axis.scale_stride == 1 or not is_k_major)):
            return None
    return IntegerOperand(format, integers, along.block if along.scale_stride else 0)


def integer_microkernel(target: Target, product: Matrices, plain: Microkernel) -> Microkernel | None:
    """The microkernel for operands of small integers, if one has 8 bits and the target multiplies such."""
    accumulator = product.accumulator.format
    left = _operand(product, product.left, ROW)
    right = _operand(product, product.right, COLUMN)
    if not (left and right) or left.has_offsets:
        return None
    if accumulator is float32:
        if not any(each.format.code_format.is_integer and each.format.bits == 8 for each in (left, right)):
            return None
    elif (
        not (accumulator.is_integer and accumulator.bits == 32)
        or left.format.is_block
        or right.format.is_block
    ):
        return None
    blocks = [each.block for each in (left, right) if each.block]
    span = min(*blocks, _LONGEST_SPAN) if blocks else 0
    micro = IntegerMicrokernel(**vars(plain), left=left, right=right, span=span)
    first = left.integers
    second = right.integers
    has_tiles = target.has("amx") and (not span or product.m >= _FEWEST_RESCALED_ROWS)
    if has_tiles and all(each.are_signed_bytes or each.are_unsigned_bytes for each in (first, second)):
        micro = tiled(replace(micro, fold=4), product.m)
        return replace(micro, run=min(span // 4, micro.run), chunk_bytes=2048) if span else micro
    if target.has("sdot"):
        fits = first.are_signed_bytes and second.are_signed_bytes
        return replace(micro, fold=4, run=min(span // 4 or RUN, RUN)) if fits else None
    if not target.has("maddubs"):
        return None
    micro = replace(micro, fold=4, run=min(span // 4 or RUN, RUN))
    if first.are_signed_bytes and second.high - min(second.low, 0) < 256:
        micro = replace(micro, bias=max(-second.low, 0))
    elif not (first.are_unsigned_bytes and second.are_signed_bytes):
        micro = replace(micro, fold=2, run=RUN)
    if target.has("vnni"):
        return micro
    if not micro.steps_in_16_bits:
        micro = replace(micro, fold=2, run=RUN, bias=0)
    return replace(micro, lines=min(micro.lines, (target.vector_registers * 5 // 8) // micro.vectors))
