"""Reductions along axes. Sums are wide and pairwise, and do not depend on the number of threads."""

import builtins
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from anyfloat import ir
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integers
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import (
    Expression,
    Leaf,
    ScalarOp,
    Signature,
    cast,
    leaf,
    step,
)
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import movement, operation
from anyfloat.core.primitives import Derivative, KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import (
    Format,
    FormatLike,
    arithmetic_format,
    catalogue,
    float64,
    int64,
    is_inexact,
    promote,
    real_part,
    uint64,
)
from anyfloat.kernels.problems import POSITION, Operand, Reduction
from anyfloat.layout import Axis, Shape, dense_strides, normalize_axes, shape_of
from anyfloat.numerics import floats
from anyfloat.numerics.number import Number, each_part, parts_of
from anyfloat.numerics.reducers import Extreme, PositionOf, Reducer, ReducerPair, Sum
from anyfloat.ops.elementwise.comparisons import isnan, where
from anyfloat.ops.manipulation.views import broadcast_to, reshape
from anyfloat.ops.precision.accumulating import in_mode
from anyfloat.ops.precision.options import Precision, count_leaf, sum_of
from anyfloat.ops.results import compute_as
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec

Axes = int | tuple[int, ...] | None


class ReductionParts(NamedTuple):
    """The prologue, reducer and epilogue of a reduction.

    `result` is an expression of `accumulators`, the leaves for the reducer's results, and of the count.
    """

    elements: tuple[Expression, ...]
    reducer: Reducer
    accumulators: tuple[Leaf, ...]
    result: Expression
    format: Format


@dataclass(frozen=True)
class _Reduce(KernelPrimitive):
    name: str
    axes: tuple[int, ...]
    keepdims: bool
    precision: Precision

    @abstractmethod
    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts: ...

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (x,) = plan.inputs
        shape = shape_of(x.layout)
        count = math.prod(shape[axis] for axis in self.axes)
        leaves = (leaf(0, x.format), leaf(1, catalogue.int32 if count < 1 << 31 else int64))
        parts = self.parts(*leaves, count)
        inputs = (x, self._positions(x)) if leaves[1] in parts.elements else (x,)

        kept = [size for axis, size in enumerate(shape) if axis not in self.axes]
        output = self.output(plan, parts.format, self.kept_shape(shape) if self.keepdims else tuple(kept))
        given = iter(each for n, each in enumerate(output.layout) if not self.keepdims or n not in self.axes)
        spread = tuple(Axis(size, 0) if axis in self.axes else next(given) for axis, size in enumerate(shape))
        prologue = element_function(parts.elements, leaves[: len(inputs)])
        epilogue = self.precision.finish(parts.result, parts.accumulators, output.format)
        plan.problems.append(
            Reduction(
                self.name, prologue, parts.reducer, epilogue, inputs, output.arranged(spread), self.axes
            )
        )

    def _positions(self, x: Operand) -> Operand:
        """Each element's row-major position among those that it is reduced with."""
        shape = shape_of(x.layout)
        strides = dict(zip(self.axes, dense_strides([shape[axis] for axis in self.axes]), strict=True))
        return Operand(
            POSITION, tuple(Axis(size, strides.get(axis, 0)) for axis, size in enumerate(shape)), 0
        )

    def kept_shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))


class ReduceSum(_Reduce):
    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts:
        integer = uint64 if x.format.kind == "u" else int64
        default = promote([x.format]) if is_inexact(x.format) else integer
        format = self.precision.output(default)
        accumulator = self._accumulator(x, format, wraps=not (self.precision.compute and is_inexact(format)))
        result = leaf(0, arithmetic_format(accumulator))
        elements = (self.precision.operand(x, accumulator),)
        return ReductionParts(elements, sum_of(accumulator, elements), (result,), result, format)

    def _accumulator(self, x: Leaf, format: Format, *, wraps: bool) -> Format:
        """The format of the accumulator. Integers that may not wrap get one with room to spare."""
        accumulator = self.precision.accumulator([x.format], format)
        entering = self.precision.compute or x.format
        if wraps or self.precision.accumulate or is_inexact(entering):
            return accumulator
        return int64 if entering.bits <= 32 else float64

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        (spec,) = kinds
        assert isinstance(spec, Spec)
        count = math.prod(spec.shape[axis] for axis in self.axes)

        def vjp(gradient: Tensor) -> tuple[Tensor]:
            share = gradient / count if isinstance(self, _Mean) else gradient
            return (broadcast_to(reshape(share, self.kept_shape(spec.shape)), spec.shape),)

        return Derivative((), vjp)


#: A mean keeps a second sum of its elements times this, for when the first overflows.
SHRINK = 2.0**-64


@cache
def _mean_primitives(wide: Format) -> tuple[ScalarOp, ScalarOp]:
    def mean(accumulator: Number, *rest: Number) -> Number:
        count = parts_of(rest[-1])[0]

        def divided(part: ir.Value, shrunk: ir.Value | None = None) -> ir.Value:
            if shrunk is None:
                return part / count
            return ir.select(floats.is_finite(part), part / count, shrunk / count / SHRINK)

        return each_part(divided, accumulator, *rest[:-1])

    def rule(name: str, operands: Sequence[Expression]) -> Signature:
        return Signature((wide,) * len(operands), wide, wide)

    shrink = ScalarOp("shrink", rule, lambda x: each_part(lambda part: part * SHRINK, x))
    return shrink, ScalarOp("mean", rule, mean)


class _Mean(ReduceSum):
    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts:
        format = self.precision.output(promote([x.format], [float]))
        precision = self.precision
        accumulator = self._accumulator(x, format, wraps=False)
        wide = arithmetic_format(accumulator)
        element = precision.operand(x, accumulator)
        shrink, mean = _mean_primitives(wide if is_inexact(wide) else float64)
        source = real_part(x.format)
        limit = real_part(wide)
        if (
            limit.is_float
            and accumulator is wide
            and (source.is_block or (source.is_float and source.max * count > limit.max))
        ):
            accumulators = (leaf(0, wide), leaf(1, wide))
            result = step(mean, *accumulators, count_leaf(2))
            return ReductionParts(
                (element, step(shrink, element)),
                ReducerPair(Sum(wide), Sum(wide)),
                accumulators,
                result,
                format,
            )
        result = step(mean, leaf(0, wide), count_leaf(1))
        return ReductionParts((element,), sum_of(accumulator, [element]), (leaf(0, wide),), result, format)


class _Extreme(_Reduce):
    """The reduction behind `max`, `min`, `argmax` and `argmin`."""

    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts:
        if count == 0:
            raise no_extreme(self.name, self.axes)
        element = step(cast(catalogue.int32), x) if x.format.kind == "b" else x
        extreme = Extreme(element.wide, largest=self.name.endswith("max"))
        if self.name.startswith("arg"):
            found = leaf(0, position.format)
            return ReductionParts(
                (element, position), PositionOf(extreme, position.format), (found,), found, int64
            )
        return ReductionParts(
            (element,), extreme, (leaf(0, element.wide),), leaf(0, element.wide), promote([x.format])
        )

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        def vjp(gradient: Tensor, x: Tensor) -> tuple[Tensor]:
            extreme = apply(_Extreme(self.name, self.axes, True, Precision()), (x.detach(),))
            ties = evaluate(lambda x, extreme: (x == extreme) | isnan(x), x, extreme)
            share = reshape(gradient, extreme.shape) / sum(ties, axis=self.axes, keepdims=True)
            return (where(ties, share, 0),)

        return Derivative((0,), vjp)


class _Truth(_Reduce):
    """The reduction behind `any` and `all`: the extreme of zeros and ones.

    With no elements, the identity's sign is right.
    """

    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts:
        element = step(cast(catalogue.int32), step(cast(catalogue.bool), x))
        found = leaf(0, catalogue.int32)
        extreme = Extreme(catalogue.int32, largest=self.name == "any")
        return ReductionParts((element,), extreme, (found,), step(_IS_POSITIVE, found), catalogue.bool)


_IS_POSITIVE = ScalarOp(
    "positive", lambda *_: Signature((catalogue.int32,), catalogue.bool, catalogue.bool), lambda x: x > 0
)


class _Count(_Reduce):
    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts:
        element = step(cast(position.format), step(cast(catalogue.bool), x))
        accumulator = leaf(0, position.format)
        return ReductionParts((element,), Sum(position.format), (accumulator,), accumulator, int64)


def no_extreme(op: str, axes: tuple[int, ...]) -> ShapeError:
    return ShapeError(f"{op}: an axis of size 0 has no extreme, and axes {axes} include one")


def check_one_axis(op: str, axis: Any) -> None:
    if isinstance(axis, tuple | list):
        raise OperandError(f"{op}: axis must be one integer or None, got {axis}")


def checked_axes(name: str, axis: Axes, rank: int) -> tuple[int, ...]:
    return tuple(
        range(rank) if axis is None else sorted(normalize_axes(name, as_integers(name, "axis", axis), rank))
    )


@cache
def _plain(kind: Any, name: str, axis: int | None, rank: int, keepdims: bool) -> Any:
    """The cached primitive for the common case: at most one axis, and no formats."""
    return kind(name, checked_axes(name, axis, rank), keepdims, Precision.of(name))


def reduce_with(
    kind: Any, name: str, x: Tensor, axis: Axes, keepdims: bool, out: Tensor | None, *formats: Any
) -> Tensor:
    x = as_tensor(name, x)
    if out is None and (axis is None or type(axis) is int) and formats.count(None) == len(formats):
        return apply(_plain(kind, name, axis, x.ndim, bool(keepdims)), (x,))
    precision = Precision.of(name, *formats)
    if name.startswith("arg"):
        check_one_axis(name, axis)
    axes = checked_axes(name, axis, x.ndim)
    operand = precision.blocked(x, builtins.max(axes, default=-1))
    if operand is not x and precision.result is None:
        precision = precision._replace(result=promote([x.dtype], [float]))
    call = in_mode(kind(name, axes, bool(keepdims), precision), (operand,), precision.accumulate)
    return compute_as(*call, precision.result, out)


@operation
def sum(
    x: Tensor,
    /,
    axis: Axes = None,
    dtype: FormatLike | None = None,
    *,
    keepdims: bool = False,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum along some axes, by default all. It is accumulated in at least float32 and rounded once.

    `dtype` is the result's format: by default that of `x`, or a 64-bit integer for integers and bools.
    `compute` is a format that the elements are rounded to first, and `accumulate` that of the
    accumulator; one under 32 bits is rounded once for each element, in index order.

    >>> import anyfloat as af
    >>> x = af.ones(600, dtype="bf16")
    >>> af.sum(x).item(), af.sum(x, accumulate="bf16").item()
    (600.0, 256.0)
    """
    return reduce_with(ReduceSum, "sum", x, axis, keepdims, out, dtype, compute, accumulate)


@operation
def mean(
    x: Tensor,
    /,
    axis: Axes = None,
    dtype: FormatLike | None = None,
    *,
    keepdims: bool = False,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean along some axes, with the options of `sum`. It does not overflow. Integers give float32.

    >>> import anyfloat as af
    >>> af.mean(af.asarray([40000, 40000], dtype=af.float16)).item()
    40000.0
    """
    return reduce_with(_Mean, "mean", x, axis, keepdims, out, dtype, compute, accumulate)


@movement
def max(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Tensor:
    """The largest element along some axes, or NaN if there is one. Ties share the gradient evenly.

    >>> import anyfloat as af
    >>> af.max(af.asarray([[-2, -1], [3, 0]], dtype="e4m3"), axis=1).tolist()
    [-1.0, 3.0]
    """
    return reduce_with(_Extreme, "max", x, axis, keepdims, out)


@movement
def min(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Tensor:
    """The smallest element along some axes, or NaN if there is one. Ties share the gradient evenly.

    >>> import anyfloat as af
    >>> af.min(af.asarray([2, 1, 3])).item()
    1
    """
    return reduce_with(_Extreme, "min", x, axis, keepdims, out)


def argmax(
    x: Tensor, /, axis: int | None = None, *, keepdims: bool = False, out: Tensor | None = None
) -> Tensor:
    """Where the first NaN is, or else the first largest element: along an axis, or in row-major order.

    >>> import anyfloat as af
    >>> af.argmax(af.asarray([1.0, 3.0, 3.0])).item()
    1
    """
    return reduce_with(_Extreme, "argmax", x, axis, keepdims, out)


def argmin(
    x: Tensor, /, axis: int | None = None, *, keepdims: bool = False, out: Tensor | None = None
) -> Tensor:
    """Where the first NaN is, or else the first smallest element: along an axis, or in row-major order.

    >>> import anyfloat as af
    >>> af.argmin(af.asarray([1.0, af.nan, 0.0])).item()
    1
    """
    return reduce_with(_Extreme, "argmin", x, axis, keepdims, out)


def any(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Tensor:
    """Whether any element along some axes is true or not 0.

    >>> import anyfloat as af
    >>> af.any(af.arange(3)).item()
    True
    """
    return reduce_with(_Truth, "any", x, axis, keepdims, out)


def all(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Tensor:
    """Whether every element along some axes is true or not 0.

    >>> import anyfloat as af
    >>> af.all(af.arange(3)).item()
    False
    """
    return reduce_with(_Truth, "all", x, axis, keepdims, out)


def count_nonzero(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements along some axes are true or not 0.

    >>> import anyfloat as af
    >>> af.count_nonzero(af.asarray([0.0, -0.0, 2.0, af.nan])).item()
    2
    """
    return reduce_with(_Count, "count_nonzero", x, axis, keepdims, None)
