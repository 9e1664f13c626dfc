"""Scans along an axis: prefix sums and prefix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.element_functions import element_function
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast, leaf, step, stored_as
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Derivative, KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AxisError
from anyfloat.formats import Format, FormatLike, int64, promote
from anyfloat.kernels.problems import Scan
from anyfloat.layout import broadcast, broadcast_shapes, shape_of
from anyfloat.numerics.reducers import Segments, Sum
from anyfloat.ops.creation import full
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.rearrange import flip
from anyfloat.ops.manipulation.views import as_axis, reshape, resized
from anyfloat.ops.precision.accumulating import in_mode
from anyfloat.ops.precision.options import Precision, count_leaf
from anyfloat.ops.reduction.basic import ReduceSum
from anyfloat.ops.reduction.product_gradients import cumprod_vjp
from anyfloat.ops.reduction.products import ReduceProduct
from anyfloat.ops.results import compute
from anyfloat.runtime.plans import Plan


@dataclass(frozen=True, eq=False)
class _InclusiveScan(KernelPrimitive):
    """An inclusive scan, which gives a reduction's result for each prefix of one axis."""

    name: str
    reduction: ReduceSum

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (x,) = plan.inputs
        (axis,) = self.reduction.axes
        element = leaf(0, x.format)
        parts = self.reduction.parts(element, leaf(1, int64), x.layout[axis].size)
        output = self.output(plan, parts.format, shape_of(x.layout))
        prologue = element_function(parts.elements, (element,))
        epilogue = self.reduction.precision.finish(parts.result, parts.accumulators, output.format)
        plan.problems.append(Scan(self.name, prologue, parts.reducer, epilogue, (x,), (output,), axis))

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        (axis,) = self.reduction.axes
        if isinstance(self.reduction, ReduceProduct):
            return Derivative((0,), lambda gradient, x: (cumprod_vjp(gradient, x, axis),))
        return Derivative((), lambda gradient: (flip(cumsum(flip(gradient, axis), axis), axis),))


@lru_cache(maxsize=256)
def _inclusive_scan(op: str, kind: type[ReduceSum], axis: int, precision: Precision) -> _InclusiveScan:
    return _InclusiveScan(op, kind(op, (axis,), True, precision))


def _scan(
    op: str,
    kind: type[ReduceSum],
    x: Tensor,
    axis: int | None,
    include_initial: bool,
    out: Tensor | None,
    *formats: Any,
) -> Tensor:
    x = as_tensor(op, x)
    precision = Precision.of(op, *formats)
    if axis is None and x.ndim > 1 and op.startswith("cumulative"):
        raise AxisError(f"{op}: a tensor of {x.ndim} axes needs an axis; name one, or reshape it to one axis")
    x = reshape(x, -1) if axis is None or not x.ndim else x
    axis = as_axis(op, 0 if axis is None else axis, x.ndim)
    format = precision.result
    operand = precision.blocked(x, axis)
    if operand is not x and format is None:
        precision = precision._replace(result=promote([x.dtype], [float]))
    call = in_mode(_inclusive_scan(op, kind, axis, precision), (operand,), precision.accumulate)
    if not include_initial and not (format and format.is_block):
        return compute(*call, out)
    result = apply(*call)
    if include_initial:
        first = full(resized(x.shape, axis, 1), int(kind is ReduceProduct), result.dtype, device=x.device)
        result = join(op, [first, result], axis)
    result = astype(result, format or result.dtype, copy=False)
    return result if out is None else compute(single(cast(result.dtype, name=op)), (result,), out)


@operation
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: FormatLike | None = None,
    include_initial: bool = False,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The running sum along an axis, with the options of `sum`. `include_initial` puts a 0 first.

    >>> import anyfloat as af
    >>> x = af.ones(600, dtype="bf16")
    >>> af.cumulative_sum(x)[-1].item(), af.cumulative_sum(x, accumulate="bf16")[-1].item()
    (600.0, 256.0)
    """
    return _scan("cumulative_sum", ReduceSum, x, axis, include_initial, out, dtype, compute, accumulate)


@operation
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: FormatLike | None = None,
    include_initial: bool = False,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The running product along an axis, with the options of `prod`. `include_initial` puts a 1 first.

    >>> import anyfloat as af
    >>> af.cumulative_prod(af.arange(2, 5), include_initial=True).tolist()
    [1, 2, 6, 24]
    """
    return _scan("cumulative_prod", ReduceProduct, x, axis, include_initial, out, dtype, compute, accumulate)


@operation
def cumsum(
    x: Tensor,
    /,
    axis: int | None = None,
    dtype: FormatLike | None = None,
    *,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """NumPy's `cumulative_sum`: with no axis, it runs over all elements.

    >>> import anyfloat as af
    >>> af.cumsum(af.ones((2, 2), dtype=af.int4)).tolist()
    [1, 2, 3, 4]
    """
    return _scan("cumsum", ReduceSum, x, axis, False, out, dtype, compute, accumulate)


@operation
def cumprod(
    x: Tensor,
    /,
    axis: int | None = None,
    dtype: FormatLike | None = None,
    *,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """NumPy's `cumulative_prod`: with no axis, it runs over all elements.

    >>> import anyfloat as af
    >>> af.cumprod(af.full((2, 2), 2.0)).tolist()
    [2.0, 4.0, 8.0, 16.0]
    """
    return _scan("cumprod", ReduceProduct, x, axis, False, out, dtype, compute, accumulate)


@dataclass(frozen=True)
class _SegmentedCumsum(KernelPrimitive):
    wide: Format
    name = "segments"

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        shape = broadcast_shapes(self.name, [shape_of(each.layout) for each in plan.inputs])
        inputs = tuple(each.arranged(broadcast(self.name, each.layout, shape)) for each in plan.inputs)
        value = leaf(0, inputs[0].format)
        key = leaf(1, inputs[1].format)
        accumulator = leaf(0, self.wide)
        prologue = element_function((step(cast(self.wide), value), key), (value, key))
        epilogue = element_function((stored_as(accumulator, self.wide),), (accumulator, count_leaf(1)))
        reducer = Segments(Sum(self.wide), key.format)
        output = plan.result(self.wide, shape)
        plan.problems.append(Scan(self.name, prologue, reducer, epilogue, inputs, (output,), 0))


def segmented_cumsum(values: Tensor, keys: Tensor, wide: Format) -> Tensor:
    """A segmented prefix sum along the first axis, which starts again wherever the ascending keys change."""
    return apply(_SegmentedCumsum(wide), (values, keys))
