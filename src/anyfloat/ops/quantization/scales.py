"""The functions that find a block's scale and its elements, and the problems that apply them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from anyfloat import ir
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import Expression, Leaf, ScalarOp, Signature, cast, leaf, step, stored_as
from anyfloat.formats import (
    UNROUNDED_RULES,
    BlockFormat,
    Format,
    arithmetic_format,
    float32,
    float64,
    int64,
    uint64,
)
from anyfloat.kernels.problems import (
    POSITION,
    Function,
    Map,
    Operand,
    Problem,
    Quantization,
    Reduction,
    RowPass,
    RowProblem,
    Stage,
)
from anyfloat.layout import Axis, dense_strides
from anyfloat.numerics import floats
from anyfloat.numerics.codecs import scaling
from anyfloat.numerics.codecs.encoding import round_to
from anyfloat.numerics.number import parts_of
from anyfloat.numerics.reducers import Extreme


def exact_op(name: str, wide: Format, function: Any, *operands: Expression, cost: int = 1) -> Expression:
    """A step in one machine format, which follows IEEE 754 on every device."""
    signature = Signature((wide,) * len(operands), wide, wide)
    return step(ScalarOp(name, lambda *_: signature, function, cost=cost, is_exact=True), *operands)


def fits_float32(source: Format) -> bool:
    """Whether float32 holds the values that kernels see in a format."""
    return arithmetic_format(source) is float32 or (
        not source.is_block and source.extent.is_within(float32.extent)
    )


def _exceeds_float32(source: Format) -> bool:
    """Whether a format may have finite values that are infinite in float32."""
    return not fits_float32(source) and source.extent.highest >= float32.extent.highest


def _saturated(x: Expression) -> Expression:
    return exact_op("saturate", float64, lambda x: scaling.saturated(x, float32.max), x, cost=4)


def saturated_in_float32(x: Expression) -> Expression:
    return step(cast(float32), _saturated(x) if _exceeds_float32(x.format) else x)


@cache
def _tensor_scale_functions(format: BlockFormat, source: Format, rule: str) -> tuple[Function, Function]:
    x = leaf(0, source)

    def finite_magnitude(x: ir.Value) -> ir.Value:
        return ir.select(floats.is_finite(x), scaling.magnitude(format, x), 0.0)

    finite = exact_op("finite", float64, finite_magnitude, _exactly(x))
    largest = leaf(0, float64)
    value = exact_op("scale", float64, lambda m: scaling.tensor_scale(format, rule, m), largest)
    stored = stored_as(value, format.parts["tensor_scale"].format)
    return element_function((finite,), (x,)), element_function((stored,), (largest, leaf(1, int64)))


def tensor_scale_problem(target: Operand, source: Operand, rule: str) -> Problem:
    prologue, epilogue = _tensor_scale_functions(target.format.as_block, source.format, rule)
    axes = tuple(range(len(source.layout)))
    reducer = Extreme(float64, largest=True)
    return Reduction(
        "tensor_scale", prologue, reducer, epilogue, (source,), target.part("tensor_scale"), axes
    )


def _exactly(x: Expression) -> Expression:
    """Rounded to odd, a 64-bit integer still rounds as the integer itself would."""
    return step(cast(float64, "odd"), x) if x.format.is_integer and x.format.bits > 53 else x


class BlockQuantizer:
    """The element functions of the passes that quantize to a block format.

    One pass finds each block's scale, and one the elements.
    """

    def __init__(self, format: BlockFormat, source: Format, rule: str, rounding: str) -> None:
        # Dividing by a power of two is exact in float32, but for underflow, which only rounding to nearest
        # can ignore. Any other quotient is rounded, and float64 keeps that from showing.
        is_simple = not format.tensor_scale and rule != "nearest" and rounding.startswith("nearest")
        is_simple = (
            is_simple and format.scale.codec == "float" and format.element.codec in ("float", "integer")
        )
        is_narrow = arithmetic_format(format) is float32 and fits_float32(source)
        wide = float32 if is_simple and is_narrow else float64
        exact = float32 if is_narrow else float64
        self.x = leaf(0, source)
        scale = leaf(1, format.scale)
        x = _exactly(self.x)
        random = (leaf(2, uint64), leaf(3, int64)) if rounding == "stochastic" else ()
        per_tensor: tuple[Leaf, ...] = (leaf(4, format.tensor_scale),) if format.tensor_scale else ()

        self.magnitude = exact_op(
            "abs", wide if per_tensor else exact, lambda x: scaling.magnitude(format, x), x
        )
        relative = self.magnitude
        is_beyond = arithmetic_format(format) is float32 and _exceeds_float32(source)
        if is_beyond and scaling.may_leave_no_element(format):
            relative = _saturated(relative)
        if per_tensor:
            relative = exact_op("divide", wide, lambda m, g: m / g, relative, *per_tensor, cost=4)
        self.relative = element_function((relative,), (self.x, *per_tensor))

        largest = leaf(0, self.magnitude.wide)
        reduced = (largest, leaf(1, int64))
        value = exact_op("scale", wide, lambda m: scaling.block_scale(format, rule, m), largest, cost=20)
        self.block_scale = element_function((stored_as(value, format.scale),), reduced)

        def element(x: ir.Value, scale: ir.Value, tensor_scale: ir.Value | None = None) -> ir.Value:
            return scaling.element(format, rule, x, scale, tensor_scale)

        quotient = exact_op("quantize", wide, element, x, scale, *per_tensor, cost=4)
        self.elements = element_function(
            (step(cast(format.element, rounding, True), quotient, *random),),
            (self.x, scale, *random, *per_tensor),
        )

    def block_problem(
        self,
        source: Operand,
        random: Sequence[Operand],
        per_tensor: Sequence[Operand],
        codes: Operand,
        scales: Operand,
    ) -> Quantization:
        """The problem that finds the blocks' scales and then their codes.

        Each axis of the operands is split into blocks and their elements.
        """
        reducer = Extreme(self.magnitude.wide, largest=True)
        axes = tuple(range(1, len(codes.layout), 2))
        return Quantization(
            Reduction(
                "scales", self.relative, reducer, self.block_scale, (source, *per_tensor), scales, axes
            ),
            Map(self.elements, (source, scales, *random, *per_tensor), (codes,)),
        )


class _UnroundedScaleQuantizer(BlockQuantizer):
    """The quantizer for scale rules that use the scale from before it was rounded.

    The elements cannot be found from the stored scale, so their pass finds each block's extreme again.
    """

    def __init__(self, format: BlockFormat, source: Format, rule: str, rounding: str) -> None:
        given = leaf(0, source)
        position = leaf(1, POSITION)
        self._is_signed = rule == "signed"
        x = saturated_in_float32(given)
        largest_key = leaf(2, int64 if self._is_signed else float32)
        extreme: Expression = largest_key
        self._key = element_function((exact_op("abs", float32, abs, x),), (given,))
        if self._is_signed:
            keyed = ScalarOp(
                "key", lambda *_: Signature((float32, int64), int64, int64), scaling.signed_key, cost=8
            )
            unkeyed = ScalarOp("key", lambda *_: Signature((int64,), float32, float32), scaling.of_signed_key)
            self._key = element_function((step(keyed, x, position),), (given, position))
            extreme = step(unkeyed, largest_key)
        scale = exact_op(
            "scale", float32, lambda m: scaling.unrounded_scale(format, rule, m), extreme, cost=6
        )
        self._reducer = Extreme(largest_key.format, largest=True)
        reduced = (largest_key, leaf(3, int64))
        self._kept = element_function((stored_as(largest_key, largest_key.format),), reduced)
        self.block_scale = element_function((stored_as(scale, format.scale),), reduced)

        def element(x: ir.Value, scale: ir.Value) -> ir.Value:
            from_least = self._is_signed and rounding == "nearest_away"
            quotient = scaling.by_reciprocal(format, x, scale, from_least=from_least)
            if arithmetic_format(format) is float64 or not scaling.may_overflow(format):
                return quotient
            (stored,) = parts_of(round_to(format.scale, scale))
            return scaling.kept_finite(format, quotient, stored, None, is_exact=False)

        random = (leaf(3, uint64), leaf(4, int64)) if rounding == "stochastic" else ()
        quotient = exact_op("quantize", float32, element, x, scale, cost=6)
        self.elements = element_function(
            (step(cast(format.element, rounding, True), quotient, *random),), (given, largest_key, *random)
        )

    def block_problem(
        self,
        source: Operand,
        random: Sequence[Operand],
        per_tensor: Sequence[Operand],
        codes: Operand,
        scales: Operand,
    ) -> Quantization:
        axes = tuple(range(1, len(codes.layout), 2))
        sizes = [axis.size for axis in codes.layout]
        strides = dict(zip(axes, dense_strides(sizes[1::2]), strict=True))
        positions = Operand(
            POSITION, tuple(Axis(size, strides.get(n, 0)) for n, size in enumerate(sizes)), codes.field
        )
        keyed = (source, positions) if self._is_signed else (source,)
        count = len(keyed) + len(random)
        search = RowPass(Stage(self._key, tuple(range(len(keyed)))), self._reducer, self._kept)
        final = Stage(self.elements, (0, count, *range(len(keyed), count)))
        return Quantization(
            Reduction("scales", self._key, self._reducer, self.block_scale, keyed, scales, axes),
            RowProblem("quantize", (search,), final, (*keyed, *random), codes, axes, is_fresh=False),
        )


@cache
def quantizer_for(format: BlockFormat, source: Format, rule: str, rounding: str) -> BlockQuantizer:
    if rule in UNROUNDED_RULES:
        return _UnroundedScaleQuantizer(format, source, rule, rounding)
    return BlockQuantizer(format, source, rule, rounding)
