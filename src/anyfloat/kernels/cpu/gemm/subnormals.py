"""Keeping subnormals where panels hold pairs of bfloat16.

The instruction that multiplies pairs (VDPBF16PS) takes operands and accumulators below 2^-126 as zero. So
the least exponent of each panel is found once it is packed, and a tile whose two panels could meet such a
number takes them apart for fused multiply-adds. Tiles lie where the shapes put them, so the choice does not
depend on the number of threads.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.formats import float32
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Array, Value
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel, Tile
from anyfloat.kernels.cpu.gemm.pack import LIFT, RUN, lowered
from anyfloat.kernels.matrices import Matrices

#: If two exponents add up to this, the last bit of their product is normal, and so is that of any sum.
_LEAST_SUM = float32.min_exponent + 2 * bfloat16.mantissa_bits
#: The exponent of a panel that has subnormal or lifted values. No other makes up for it.
_TOO_SMALL = -1000


def may_meet_subnormals(product: Matrices) -> bool:
    """Whether an operand, a product or a sum could be subnormal, as far as the formats tell."""
    left = product.left.extent.lowest
    right = product.right.extent.lowest
    return min(left, right, left + right) < float32.min_exponent


def least_exponent(panel: Array, start: Value, size: Value) -> Value:
    """The least exponent among the values other than 0 in so many pairs, which fill whole vectors."""
    lanes = ir.target().lanes(ir.f32)
    least = ir.Variable(ir.constant(0xFFFF, ir.u16.vector(2 * lanes)))
    with ir.loop(start, start + size, lanes) as index:
        magnitudes = panel.load(index, lanes).bitcast(ir.u16) & bfloat16.magnitude_mask
        least.value = ir.minimum(least.value, magnitudes - 1)  # 0 wraps round to the largest.
    code = ir.fold_lanes(least.value, ir.minimum).convert(ir.i32) + 1
    exponent = (code >> bfloat16.mantissa_bits) - bfloat16.bias
    return ir.select(exponent < float32.min_exponent + LIFT, _TOO_SMALL, exponent)


def may_flush(left_exponent: Value, right_exponent: Value) -> Value:
    return left_exponent + right_exponent < _LEAST_SUM


@dataclass(frozen=True)
class GradualMicrokernel(Microkernel):
    """A microkernel that adds the products of pairs in the instruction's order, with gradual underflow."""

    #: Whether the left and the right panels may hold lifted values.
    lifted: tuple[bool, bool]

    @staticmethod
    def like(micro: Microkernel, product: Matrices) -> GradualMicrokernel:
        lifted = (product.left.underflows(bfloat16), product.right.underflows(bfloat16))
        return GradualMicrokernel(**vars(micro), lifted=lifted)

    def multiply(self, left: Array, left_at: Value, right: Array, right_at: Value, depth: Value) -> Tile:
        """Multiply two packed panels.

        The loop is not unrolled, since this rare kernel should add little to the time to compile.
        """
        accumulators = self._accumulators()
        with ir.loop(0, depth) as index:
            place = left_at + (index & -RUN) * self.lines + (index & (RUN - 1))
            self._step(accumulators, left, place, RUN, right, right_at + index * (self.vectors * self.lanes))
        return self._tile(accumulators)

    def _add_product(self, accumulator: Value, first: Value, second: Value) -> Value:
        for left, right in zip(*map(_halves, (first, second), self.lifted), strict=True):
            accumulator = ir.multiply_add(left, right, accumulator)
        return accumulator


def _halves(pairs: Value, is_lifted: bool) -> list[Value]:
    """The high and the low bfloat16 of each lane."""
    bits = pairs.bitcast(ir.u32)
    halves = [(bits & 0xFFFF0000).bitcast(ir.f32), (bits << 16).bitcast(ir.f32)]
    return [lowered(each) for each in halves] if is_lifted else halves
