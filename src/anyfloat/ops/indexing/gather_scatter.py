"""Gathers and scatters through tensors of indices, in the one form that every such op is brought to.

The indexed tensor has its indexed axes first. Its other axes, the indices and any values all broadcast to one
shape.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from anyfloat.core import copies, faults, writes
from anyfloat.core.apply import apply, apply_many
from anyfloat.core.dispatch import run
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import leaf, stored_as
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import (
    Composite,
    Derivative,
    KernelPrimitive,
    Kind,
    Vjp,
    Wanted,
)
from anyfloat.core.symbols import Trace
from anyfloat.core.tensor import Tensor, planes, positions
from anyfloat.errors import ArgumentError, IndexingError
from anyfloat.formats import (
    ComplexFormat,
    arithmetic_format,
    catalogue,
    float64,
    int64,
    promote,
    real_part,
)
from anyfloat.kernels.problems import Index, Operand
from anyfloat.layout import Layout, Shape, broadcast, broadcast_shapes, shape_of
from anyfloat.numerics.reducers import Extreme
from anyfloat.ops import creation
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.manipulation.views import broadcast_to, expand_dims, moveaxis, permute_dims, reshape
from anyfloat.ops.quantization.blocks import is_blocked_as, quantize
from anyfloat.ops.reduction.multipass import RowAxes
from anyfloat.ops.reduction.scans import segmented_cumsum
from anyfloat.ops.sorting.radix import order_of_keys
from anyfloat.runtime import batches
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec

Indices = Sequence[Tensor]
#: A scatter-add accumulates in a wide copy of its whole target if that has at most this many elements for
#: each value.
_DENSE_RATIO = 2
_ANY = Extreme(catalogue.int32, largest=True)


def _problem(
    name: str, source: Operand, target: Operand, indices: Sequence[Operand], shape: Shape, *, writes: bool
) -> Index:
    """The `Index` problem of a gather or a scatter. Between equal formats, every bit is kept."""
    if source.format is target.format:
        source, target = (replace(each, format=copies.raw_format(each.format)) for each in (source, target))
    function = element_function(
        (stored_as(leaf(0, source.format), target.format),), (leaf(0, source.format),)
    )
    count = len(indices)
    indexed = target if writes else source

    def spread(operand: Operand) -> Operand:
        layout: Layout = operand.layout[count:] if operand is indexed else operand.layout
        return operand.arranged(broadcast(name, layout, shape))

    return Index(
        function, spread(source), spread(target), tuple(map(spread, indices)), indexed.layout[:count], writes
    )


@dataclass(frozen=True, eq=False)
class _Gather(KernelPrimitive):
    """A gather. One that `checks` has a second result: 1 if an index is out of range, and else 0."""

    name: str
    checks: bool

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        x, *indices = plan.inputs
        shape = broadcast_shapes(
            self.name, [shape_of(x.layout[len(indices) :]), *(shape_of(each.layout) for each in indices)]
        )
        problem = _problem(
            self.name, x, plan.result(promote([x.format]), shape), indices, shape, writes=False
        )
        plan.problems.append(
            replace(problem, fault=plan.result(catalogue.int32, ())) if self.checks else problem
        )

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        spec = kinds[0]
        assert isinstance(spec, Spec)

        def function(
            gradient: Tensor, *indices: Tensor, summed: batches.Summed = ()
        ) -> Sequence[Tensor | None]:
            while summed and (batch := batches.innermost((gradient, *indices))) and batch in summed[0]:
                indices = tuple(batch.joined(reshape(x, _padded(x.shape, gradient.ndim))) for x in indices)
                gradient = batch.joined(gradient)
            x_gradient = apply(
                Composite(self.name, _scatter_add), (gradient,), (self.name, spec.shape, indices)
            )
            return x_gradient, *(None for _ in indices)

        return Derivative(tuple(range(1, len(kinds))), function, sums_examples=True)


_gather = cache(_Gather)


def _scatter_add(
    wanted: Wanted, values: Tensor, op: str, shape: Shape, indices: Sequence[Tensor]
) -> tuple[Tensor, Vjp]:
    """The transpose of a gather from a tensor of that shape."""
    sums = creation.zeros(shape, values.dtype, device=values.device)
    add_at(op, sums, indices, values)
    return sums, Vjp(lambda gradient, *saved: (gather(op, gradient, saved),), indices)


@dataclass(frozen=True, eq=False)
class _Scatter(KernelPrimitive):
    name: str
    is_in_order: bool = False
    adds: bool = False

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        values, *indices = plan.inputs
        (x,) = plan.outputs
        shape = broadcast_shapes(
            self.name, [shape_of(x.layout[len(indices) :]), *(shape_of(each.layout) for each in indices)]
        )
        problem = replace(
            _problem(self.name, values, x, indices, shape, writes=True), is_in_order=self.is_in_order
        )
        if self.adds:
            trace = Trace()
            new = leaf(0, values.format)
            old = leaf(1, x.format)
            updated = trace.expression(astype(trace.symbol(new), x.format) + trace.symbol(old))
            source = replace(problem.source, format=values.format)
            target = replace(problem.target, format=x.format)
            problem = replace(
                problem,
                function=element_function((stored_as(updated, x.format),), (new, old)),
                source=source,
                target=target,
            )
        plan.problems.append(problem)


_scatter = cache(_Scatter)


def check_range(op: str, index: Tensor, size: int, axis: int) -> None:
    """Raise an error for an index out of range, for which the kernels only touch nothing."""
    if index.dtype.kind not in "iu":
        raise IndexingError(f"{op}: indices must be integers, got {index.dtype}; use astype")
    if index.size and not size:
        raise IndexingError(f"{op}: axis {axis} has size 0, so no index is in range")
    if index.size:
        is_outside = RowAxes.of(op, index, None).evaluate(
            lambda fold, each: fold(_ANY, (each < -size) | (each >= size)) > 0, index, key=size
        )
        _raise_if(is_outside, op, size, axis)


def _raise_if(flag: Tensor, op: str, size: int, axis: int) -> None:
    faults.raise_if(flag, IndexingError, f"{op}: an index is out of range for axis {axis}, of size {size}")


def gather(op: str, x: Tensor, indices: Indices) -> Tensor:
    """Gather by indices that have been checked."""
    return apply(_gather(op, False), (x, *indices))


def checked_gather(op: str, x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Gather by one tensor of indices, which the same kernel checks. An error calls the first axis `axis`."""
    size = x._spec.shape[0]
    if not x._spec.size or index._spec.format.kind not in "iu":  # the kernel would not look at them
        check_range(op, index, size, axis)
        return gather(op, x, (index,))
    result, flag = apply_many(_gather(op, True), (x, index))
    _raise_if(flag, op, size, axis)
    return result


def take(op: str, x: Tensor, indices: Tensor, axis: int, *, checks: bool = False) -> Tensor:
    """The slices at some indices along an axis."""
    after = x.ndim - 1 - axis
    view = expand_dims(moveaxis(x, axis, 0), tuple(range(axis + 1, axis + 1 + indices.ndim))) if axis else x
    index = expand_dims(indices, tuple(range(-after, 0))) if after else indices
    return checked_gather(op, view, index, axis) if checks else gather(op, view, (index,))


def axis_first(x: Tensor, axis: int) -> Tensor:
    """The view for indices along one axis that have as many axes as `x`."""
    return expand_dims(moveaxis(x, axis, 0), axis + 1)


def shape_of_selection(op: str, x: Tensor, indices: Indices) -> Shape:
    return broadcast_shapes(op, [x.shape[len(indices) :], *(each.shape for each in indices)])


def put_distinct(op: str, x: Tensor, indices: Indices, values: Tensor, *, in_order: bool = False) -> None:
    """Scatter without resolving collisions.

    The indices must name no element twice, or colliding values be equal, unless the writes are made
    `in_order` on the CPU.
    """
    writes.check_writable(op, x)
    safe = [copies.copy(each) if writes.overlaps(each, x) else each for each in (values, *indices)]
    run(_scatter(op, in_order), safe, (x,))
    writes.mark_written(x, tracked=False)


class _SortedWrites:
    """The writes that may collide, along one new first axis, sorted by the element that they name.

    `last` are the indices again, but out of range for all of the writes to an element but the last.
    """

    def __init__(
        self, op: str, x: Tensor, indices: Indices, values: Tensor, shape: Shape, colliding: list[int]
    ) -> None:
        count = len(indices)
        others = [axis for axis in range(len(shape)) if axis not in colliding]
        sizes = x.shape[:count]
        own = _padded(x.shape[count:], len(shape))

        def lined_up(each: Tensor) -> Tensor:
            given = _padded(each.shape, len(shape))
            wanted = [shape[axis] if axis in colliding else size for axis, size in enumerate(given)]
            return reshape(
                permute_dims(broadcast_to(each, wanted), colliding + others),
                (-1, *(given[axis] for axis in others)),
            )

        def key(*each: Tensor) -> Tensor:
            flat: Any = 0
            is_inside: Any = True
            for index, size in zip(each, sizes, strict=True):
                is_inside = (index >= -size) & (index < size) & is_inside
                flat = flat * size + where(index < 0, astype(index, int64) + size, astype(index, int64))
            return where(is_inside, flat, math.prod(sizes))

        keys = evaluate(key, *map(lined_up, indices))
        order = order_of_keys(keys, 0, math.prod(sizes).bit_length())
        self.x = reshape(x, (*sizes, 1, *(own[axis] for axis in others)), copy=False)
        self.keys = gather(op, axis_first(keys, 0), [order])
        self.values = gather(op, axis_first(lined_up(values), 0), [order])
        self.indices = [
            evaluate(partial(_digit, math.prod(sizes[n + 1 :]), sizes[n] if n else 0), self.keys)
            for n in range(count)
        ]
        first = copies.copy(self.indices[0])
        first[:-1] = where(self.keys[:-1] == self.keys[1:], sizes[0], first[:-1])
        self.last = [first, *self.indices[1:]]


def _digit(unit: int, size: int, key: Tensor) -> Tensor:
    whole = key if unit == 1 else key // unit
    return whole % size if size else whole


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _collision_axes(op: str, x: Tensor, indices: Indices) -> tuple[Shape, list[int]]:
    """The shape of the writes, and its axes along which two of them may name one element."""
    own = x.shape[len(indices) :]
    shape = shape_of_selection(op, x, indices)
    return shape, [axis for axis, size in enumerate(_padded(own, len(shape))) if size < shape[axis]]


def put(op: str, x: Tensor, indices: Indices, values: Tensor) -> None:
    """Scatter values into `x`. Of several writes to one element, the last in row-major order counts."""
    shape, colliding = _collision_axes(op, x, indices)
    if x.dtype.is_block:
        _put_blocks(op, x, indices, broadcast_to(values, shape))
        return
    spread = broadcast(op, values._spec.layout, shape)
    if 0 in shape or not any(spread[axis].stride for axis in colliding):
        put_distinct(op, x, indices, values)
    elif x.device is CPU:
        put_distinct(op, x, indices, values, in_order=True)
    else:
        sorted_writes = _SortedWrites(op, x, indices, values, shape, colliding)
        put_distinct(op, sorted_writes.x, sorted_writes.last, sorted_writes.values)


def _put_blocks(op: str, x: Tensor, indices: Indices, values: Tensor) -> None:
    format = x.dtype
    layout = x._spec.layout
    count = len(indices)
    writes.check_writable(op, x)
    blocked = tuple(
        n - x.ndim
        for n, axis in enumerate(layout)
        if n >= count and axis.block and axis.at(format.levels - 1).starts_blocks
    )
    if "tensor_scale" in format.parts or len(blocked) != len(format.tile):
        raise ArgumentError(
            f"{op}: cannot write part of a block of {format}, since all of a block shares one scale (and all "
            "of a tensor its tensor scale). Index only axes that are not blocked, or use astype first"
        )
    if not is_blocked_as(values, block_spec(format.as_block, values.shape, blocked, x.device)):
        values = quantize(values, format, axis=blocked)
    for plane, new in zip(planes(x), planes(values), strict=True):
        put(op, plane, indices, new)


def add_at(op: str, x: Tensor, indices: Indices, values: Tensor) -> None:
    """Scatter-add values into `x`.

    All that goes to one element is added up wide, in an order fixed by the indices, and rounded once.
    """
    shape, colliding = _collision_axes(op, x, indices)
    broadcast(op, values._spec.layout, shape)
    if x.dtype.is_block:
        sums = astype(x, promote([x.dtype]))
        add_at(op, sums, indices, values)
        put(op, x, indices, gather(op, sums, indices))
        return
    wide = catalogue.int32 if x.dtype.kind == "b" else arithmetic_format(promote([x.dtype, values.dtype]))
    if (
        colliding
        and x.device is CPU
        and x.size <= _DENSE_RATIO * math.prod(shape)
        and real_part(wide) is not float64
    ):
        # Accumulators of twice the precision do not stall, so they need not be sorted and added in blocks.
        writes.check_writable(op, x)
        sums = astype(x, {"f": float64, "c": ComplexFormat(float64)}.get(wide.kind, wide))
        run(_scatter(op, is_in_order=True, adds=True), (values, *indices), (sums,))
        x[...] = sums
        return
    last = indices
    if colliding and 0 not in shape:
        sorted_writes = _SortedWrites(op, x, indices, values, shape, colliding)
        x = sorted_writes.x
        indices = sorted_writes.indices
        last = sorted_writes.last
        values = segmented_cumsum(sorted_writes.values, sorted_writes.keys, wide)
    sums = evaluate(lambda old, new: astype(old + new, promote([x.dtype])), gather(op, x, indices), values)
    put_distinct(op, x, last, sums)


def surviving_writes(op: str, x: Tensor, indices: Indices) -> Tensor:
    """A mask of the writes of `put` that no later write to the same element replaces."""
    shape = shape_of_selection(op, x, indices)
    numbers = astype(positions(shape, x.device), int64)
    table = creation.empty(x.shape, int64, device=x.device)
    put(op, table, indices, numbers)
    return gather(op, table, indices) == numbers
