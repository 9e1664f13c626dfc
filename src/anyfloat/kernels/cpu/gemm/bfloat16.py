"""The microkernels whose words are pairs of bfloat16, and how they keep subnormals.

The instructions that multiply pairs (VDPBF16PS and AMX's TDPBF16PS) take operands and accumulators below
2^-126 as zero. So the least exponent of each panel is found once it is packed, and a tile whose two panels
could meet such a number takes them apart for fused multiply-adds. Tiles lie where the shapes put them, so the
choice does not depend on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.formats import float32
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Array, Target, Value
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.contraction.matrices import Matrices
from anyfloat.kernels.cpu import amx
from anyfloat.kernels.cpu.gemm.microkernel import Destination, Microkernel, Panel, Section
from anyfloat.kernels.cpu.gemm.pack import Words
from anyfloat.kernels.cpu.gemm.tile_products import add_tile_product, tiled
from anyfloat.kernels.cursors import Cursor
from anyfloat.numerics.number import parts_of

#: A value that is too small for bfloat16 is packed times 2^LIFT, with bfloat16's last bit set to say so.
_LIFT = 23
_LAST_BIT = 1 << 16
#: If two exponents add up to this, the last bit of their product is normal, and so is that of any sum.
_LEAST_SUM = float32.min_exponent + 2 * bfloat16.mantissa_bits
#: The exponent of a panel that has subnormal or lifted values. No other makes up for it.
_TOO_SMALL = -1000


def pair_microkernel(target: Target, product: Matrices, plain: Microkernel) -> Microkernel | None:
    """The microkernel for pairs, if the target multiplies those and they can hold both operands.

    An operand that underflows needs a spare bit, with which its panels mark what they lift.
    """
    if not ((target.has("bf16_dot") or target.has("amx")) and product.decodes_exactly_to(bfloat16)):
        return None
    factors = (product.left, product.right)
    left, right = (each.underflows(bfloat16) for each in factors)
    if any(each.underflows(bfloat16) and each.extent.precision >= bfloat16.precision for each in factors):
        return None
    lowest = [each.extent.lowest for each in factors]
    micro = PairMicrokernel(
        **vars(replace(plain, fold=2)),
        lifted=(left, right),
        may_flush=min(*lowest, sum(lowest)) < float32.min_exponent,
    )
    return tiled(micro, product.m) if target.has("amx") else micro


@dataclass(frozen=True)
class Pairs(Words):
    """Words of two bfloat16. With `lift`, the values have fewer bits, and some may lie below its range."""

    lift: bool = False

    def read(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
        access = cursor.access
        is_run = access.stride == "unit" and not access.folds
        if access.format is bfloat16 and is_run and self.reader.prologue.is_one_cast:
            return ir.buffer(access.name, ir.u16).load(cursor.offset + index, lanes, count)
        (values,) = parts_of(self.reader.load(cursor, index, lanes, count))
        return ((_lifted(values) if self.lift else values).bitcast(ir.u32) >> 16).convert(ir.u16)


@dataclass(frozen=True)
class PairMicrokernel(Microkernel):
    """The microkernel for pairs. If it `may_flush`, a panel's steps are followed by its least exponent."""

    #: Whether the left and the right panels may hold lifted values.
    lifted: tuple[bool, bool] = (False, False)
    #: Whether an operand, a product or a sum could be subnormal, as far as the formats tell.
    may_flush: bool = False
    suffix = "_bfloat16"

    def side_steps(self, steps: int) -> int:
        return 16 if self.may_flush else 0

    def words(self, reader: Reader, across: str) -> Words:
        return Pairs(reader, 2, self.lifted[0 if across == "row" else 1])

    def pack(self, section: Section) -> None:
        super().pack(section)
        if not self.may_flush:
            return
        width = self.width(section.across)
        array = section.target.array
        size = ((self.steps(section.depths) + (self.run - 1)) & -self.run) * width
        with ir.loop(0, section.lines[1] - section.lines[0], width) as line:
            panel = section.origin + line * ir.parameter("pitch")
            array.store(
                panel + ir.parameter("steps") * width, least_exponent(array, panel, size).bitcast(ir.f32)
            )

    def add_tile(self, left: Panel, right: Panel, steps: Value, destination: Destination) -> None:
        if not self.may_flush:
            self._add_pairs(left, right, steps, destination)
            return
        first, second = (
            each.load(ir.parameter("steps") * width).bitcast(ir.i32)
            for each, width in ((left, self.mr), (right, self.nr))
        )
        with ir.when(may_flush(first, second), rarely=True):
            self._add_gradually(left, right, steps, destination)
        with ir.otherwise():
            self._add_pairs(left, right, steps, destination)

    def _add_pairs(self, left: Panel, right: Panel, steps: Value, destination: Destination) -> None:
        if self.uses_tiles:
            add_tile_product(self, amx.BFLOAT16, left, right, steps, destination)
        else:
            super().add_tile(left, right, steps, destination)

    def _add_product(self, accumulator: Value, first: Value, second: Value) -> Value:
        return ir.instruction("bf16_dot", "add_pair_products", accumulator.type, accumulator, first, second)

    def _add_gradually(self, left: Panel, right: Panel, steps: Value, destination: Destination) -> None:
        """Add the products of pairs by fused multiply-adds, with gradual underflow.

        Little is unrolled, since this rare path should add little to the time to compile.
        """
        part = replace(self, lines=math.gcd(self.lines, 4))
        with ir.loop(0, ir.minimum(destination.rows, self.lines), part.lines) as row:
            accumulators = part.accumulators()
            with ir.loop(0, steps) as step:
                place = (step & -self.run) * self.lines + (step & (self.run - 1)) + row * self.run
                columns = [
                    _halves(right.load(step * self.nr + n * self.lanes, self.lanes), self.lifted[1])
                    for n in range(self.vectors)
                ]
                for line, own in enumerate(accumulators):
                    factors = _halves(left.load(place + line * self.run), self.lifted[0])
                    for accumulator, halves in zip(own, columns, strict=True):
                        for first, second in zip(factors, halves, strict=True):
                            accumulator.value = ir.multiply_add(first, second, accumulator.value)
            part.store([[each.value for each in own] for own in accumulators], destination.below(row))


def least_exponent(panel: Array, start: Value, size: Value) -> Value:
    """The least exponent among the values other than 0 in so many pairs, which fill whole vectors."""
    lanes = ir.target().lanes(ir.f32)
    least = ir.Variable(ir.constant(0xFFFF, ir.u16.vector(2 * lanes)))
    with ir.loop(start, start + size, lanes) as index:
        magnitudes = panel.load(index, lanes).bitcast(ir.u16) & bfloat16.magnitude_mask
        least.value = ir.minimum(least.value, magnitudes - 1)  # 0 wraps round to the largest.
    code = ir.fold_lanes(least.value, ir.minimum).convert(ir.i32) + 1
    exponent = (code >> bfloat16.mantissa_bits) - bfloat16.bias
    return ir.select(exponent < float32.min_exponent + _LIFT, _TOO_SMALL, exponent)


def may_flush(left_exponent: Value, right_exponent: Value) -> Value:
    return left_exponent + right_exponent < _LEAST_SUM


def _lifted(x: Value) -> Value:
    """Scale up and mark the subnormals, which alone have a bit as low as bfloat16's last."""
    is_small = (x.bitcast(ir.u32) & (2 * _LAST_BIT - 1)) != 0
    return ir.select(is_small, ((x * 2.0**_LIFT).bitcast(ir.u32) | _LAST_BIT).bitcast(ir.f32), x)


def _halves(pairs: Value, is_lifted: bool) -> list[Value]:
    """The values of the high and the low bfloat16 of each lane."""
    bits = pairs.bitcast(ir.u32)
    return [
        ir.select(
            (half & _LAST_BIT) != 0, (half ^ _LAST_BIT).bitcast(ir.f32) * 2.0**-_LIFT, half.bitcast(ir.f32)
        )
        if is_lifted
        else half.bitcast(ir.f32)
        for half in (bits & 0xFFFF0000, bits << 16)
    ]
