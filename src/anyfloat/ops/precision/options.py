"""`dtype=`, `compute=` and `accumulate=`, as products and reductions share them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyfloat.core.element_functions import ElementFunction, element_function
from anyfloat.core.expressions import Expression, Leaf, cast, computed_in, leaf, step, stored_as
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError, OperandError
from anyfloat.formats import (
    ComplexFormat,
    Format,
    FormatLike,
    IntegerFormat,
    arithmetic_format,
    dtype,
    float64,
    int64,
    is_inexact,
    real_part,
    widest_arithmetic,
)
from anyfloat.numerics.accumulators import FusedSum, is_emulated
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.quantization import blocks
from anyfloat.ops.results import plain_format


class Precision(NamedTuple):
    result: Format | None = None
    compute: Format | None = None
    accumulate: Format | None = None
    #: The name of the op that was given these formats, for error messages.
    op: str = ""
    #: For a product under `autocast`, the format that the gradient of its result is rounded to.
    gradient: Format | None = None

    @staticmethod
    def of(op: str, *given: FormatLike | None) -> Precision:
        formats = [None if each is None else dtype(each) for each in given]
        result, compute, accumulator = formats or (None, None, None)
        if accumulator and (accumulator.is_block or accumulator.kind == "b"):
            raise FormatError(
                f"{op}: an accumulator cannot be kept in {accumulator}; use a float or integer format"
            )
        return Precision(result, compute, accumulator, op)

    @property
    def has_block_compute(self) -> bool:
        return self.compute is not None and self.compute.is_block

    @property
    def step_format(self) -> Format | None:
        """The `compute=` that a kernel rounds to as it reads. A block format is applied beforehand."""
        return None if self.has_block_compute else self.compute

    def rounded(self, x: Tensor, axis: int) -> Tensor:
        """An operand stored in the `compute=` format, for a product that reads it more than once."""
        return astype(x, self.step_format, copy=False) if self.step_format else self.blocked(x, axis)

    def blocked(self, x: Tensor, axis: int) -> Tensor:
        """An operand after a block `compute=`, which blocks it along the summed axis."""
        if not (self.compute and self.compute.is_block) or x.dtype.is_block:
            return x
        count = len(self.compute.tile)
        rank = max(x.ndim, 1)
        if count == 1 or count > rank:
            return blocks.quantize(x, self.compute, axis=axis if count == 1 else -1)
        others = [each for each in range(rank) if each != axis % rank]
        return blocks.quantize(x, self.compute, axis=(*others[1 - count :], axis))

    def output(self, default: Format) -> Format:
        return plain_format(self.result or default, default)

    def accumulator(self, formats: Sequence[Format], result: Format) -> Format:
        """The format of the accumulator."""
        is_complex = any(each.kind == "c" for each in formats)
        if is_complex:
            self._check_complex(result)
        if self.accumulate:
            accumulator = self.accumulate
            if not is_inexact(accumulator) and any(
                map(is_inexact, [self.compute] if self.compute else formats)
            ):
                raise OperandError(
                    f"{self.op}: accumulate={accumulator} cannot add floats; round them with an integer "
                    "compute= too, or use a float format"
                )
        elif self.compute and is_inexact(self.compute):
            accumulator = arithmetic_format(self.compute)
        elif self.compute or not any(map(is_inexact, (*formats, result))):
            exact = [
                each
                for each in (*([self.compute] if self.compute else formats), result)
                if not is_inexact(each)
            ]
            is_long = any(
                each.bits > 32 or (each.bits == 32 and each.kind != exact[-1].kind) for each in exact
            )
            is_long |= is_inexact(result) and exact[0].bits > 8  # a float result must not wrap
            accumulator = IntegerFormat(
                64 if is_long else 32, signed=exact[-1].kind != "u" or exact[-1].bits < 32
            )
        else:
            accumulator = widest_arithmetic([*formats, result])
        return ComplexFormat(real_part(accumulator)) if is_complex else real_part(accumulator)

    def _check_complex(self, result: Format) -> None:
        if result.kind not in "cb":
            raise OperandError(
                f"{self.op}: dtype={self.result} would drop the imaginary part; take .real first"
            )
        for name, format in (("compute", self.compute), ("accumulate", self.accumulate)):
            if format and not is_inexact(format):
                raise OperandError(
                    f"{self.op}: {name}={format} cannot hold complex numbers; use a float format"
                )

    def operand(self, x: Expression, accumulator: Format) -> Expression:
        """An element as it enters the accumulator's arithmetic. A real one stays real.

        An emulated accumulator takes it unrounded, whatever its width.
        """
        rounded = computed_in(x, self.step_format)
        if is_emulated(accumulator):
            return step(cast(_exact_machine_format(rounded)), rounded)
        wide = arithmetic_format(accumulator if x.format.kind == "c" else real_part(accumulator))
        return step(cast(wide), rounded)

    def finish(
        self,
        value: Expression,
        leaves: Sequence[Leaf],
        format: Format,
        extras: Sequence[Leaf] = (),
        first_scalar: int = 0,
    ) -> ElementFunction:
        """The epilogue that stores a value. Where `out` has another format, `dtype=` is rounded to first."""
        if self.result and not self.result.is_block:
            value = stored_as(value, self.result)
        return element_function(
            (stored_as(value, format),), (*leaves, count_leaf(len(leaves)), *extras), first_scalar
        )


def _exact_machine_format(x: Expression) -> Format:
    """The machine format that holds `x` exactly. A block's element times its scale may need float64."""
    is_block = x.exact_in and x.exact_in.is_block
    return float64 if is_block and not x.format.extent.is_within(x.wide.extent) else x.wide


def sum_of(accumulator: Format, factors: Sequence[Expression]) -> Sum:
    """The reducer for products of one or two results of `Precision.operand`."""
    if not is_emulated(accumulator):
        return Sum(accumulator)
    sources = [each.operands[0] for each in factors]
    return FusedSum(accumulator, tuple(each.exact_in or each.wide for each in sources))


def count_leaf(number: int) -> Leaf:
    """An epilogue's last input: how many elements went into each result."""
    return leaf(number, int64)
