"""Attention as one problem, and on the CPU its VJP as another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat.core.dispatch import run
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import leaf, stored_as
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.scalars import converter
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.formats import Format, int64
from anyfloat.kernels.problems import Attention, AttentionGradient, Operand
from anyfloat.kernels.schedule import ceiling, round_up
from anyfloat.layout import Axis, Shape, broadcast
from anyfloat.nn.functional.attention.scores import OP
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import dense_spec

#: Heads of up to this size fit a CPU's scratch space.
_MAX_HEAD_DIM = 512
#: More planes of the keys and values would take more bindings than WebGPU promises.
_MOST_BOUND_PLANES = 4
#: An offset under which every query sees every key.
_ALL_KEYS = 1 << 40
#: The backward pass deals each head's rows to enough tasks for this many in all, each with at least so many.
_BACKWARD_TASKS = 8
_LEAST_ROWS = 256


def takes(shape: Shape, key: Tensor, value: Tensor) -> bool:
    """Whether there is a schedule for scores of a shape, and for some keys and values."""
    fits = (
        all(0 < x.shape[-1] <= _MAX_HEAD_DIM for x in (key, value)) and 0 not in shape and shape[-1] < 1 << 30
    )
    planes = len(key.dtype.planes) + len(value.dtype.planes)
    return fits and (planes <= _MOST_BOUND_PLANES or not key.device._driver.capabilities.has_few_bindings)


@dataclass(frozen=True)
class FusedAttention(KernelPrimitive):
    """Its operands are the query, the key, the value, masks, any position, the scale and the offset.

    A position is a tensor that is added to the offset. Heads that share their keys share their position.
    """

    #: The shape of the scores.
    shape: Shape
    wide: Format
    masks: int
    has_position: bool
    hides_values: bool
    name = OP

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        plan.problems.append(self.problem(plan, plan.outputs))

    def has_groups(self, key: Shape, value: Shape) -> bool:
        """Whether the heads along the last batch axis share their keys and values."""
        return len(key) > 2 and key[-3] == value[-3] == 1

    def problem(self, plan: Plan, outputs: Sequence[Operand]) -> Attention:
        query, key, value = plan.inputs[:3]
        has_groups = self.has_groups(*(tuple(axis.size for axis in each.layout) for each in (key, value)))

        def spread(x: Operand, last: Shape | None = None) -> Operand:
            last = last or (x.layout[-2].size, x.layout[-1].size)
            layout = broadcast(OP, x.layout, (*self.shape[:-2], *last))
            return x.arranged(layout if has_groups else (*layout[:-2], Axis(1, 0), *layout[-2:]))

        position = plan.inputs[3 + self.masks] if self.has_position else None
        wide = leaf(0, self.wide)
        plan.converters += [converter(OP, self.wide, self.wide), converter(OP, int64, int64)]
        return Attention(
            spread(query),
            spread(key),
            spread(value),
            tuple(spread(each, self.shape[-2:]) for each in plan.inputs[3 : 3 + self.masks]),
            position and spread(position, (1, 1)),
            spread(outputs[0]),
            tuple(map(spread, outputs[1:])),
            self.wide,
            element_function((stored_as(wide, outputs[0].format),), (wide,)),
            self.hides_values,
        )

    def write(
        self, result: Tensor, operands: Sequence[Tensor], scale: float, offset: int | None, *, saves: bool
    ) -> list[Tensor]:
        """Write the result. If it `saves`, return the unrounded result and each row's softmax statistics."""
        shapes = (result.shape, (*result.shape[:-1], 2)) if saves else ()
        saved = [allocate(dense_spec(self.wide, each, result.device)) for each in shapes]
        run(self, (*operands, scale, _bounded(offset)), (result, *saved))
        return saved

    def gradients(
        self,
        of_query: Tensor,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        scale: float,
        offset: int | None,
    ) -> list[Tensor]:
        """The gradients of query, key and value, whose batch axes may be broadcast.

        `results` are the result's gradient and what was saved. The first gradient is written to `of_query`.
        """
        _, key, value = operands[:3]
        has_groups = self.has_groups(key.shape, value.shape)
        batch = self.shape[: -3 if has_groups else -2]
        heads = math.prod(batch)
        rows = math.prod(self.shape[:-1]) // heads
        parts = min(ceiling(_BACKWARD_TASKS, heads), ceiling(rows, _LEAST_ROWS))
        keys = self.shape[-1]
        shares = [
            allocate(
                dense_spec(self.wide, (*batch, parts, round_up(keys, 4), round_up(x.shape[-1], 16)), x.device)
            )
            for x in (key, value)
        ]
        run(_Gradient(self), (*operands, *results, scale, _bounded(offset)), (of_query, *shares))
        found = [of_query]
        for each, x in zip(shares, (key, value), strict=True):
            own = each[..., :keys, : x.shape[-1]]
            own = own if parts == 1 else reductions.sum(own, -3, keepdims=True)
            found.append(own if has_groups else own[..., 0, :, :])
        return found


def _bounded(offset: int | None) -> int:
    return _ALL_KEYS if offset is None else min(offset, _ALL_KEYS)


@dataclass(frozen=True)
class _Gradient(KernelPrimitive):
    forward: FusedAttention
    name = f"{OP}_backward"

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        forward = self.forward.problem(plan, plan.inputs[-3:])
        of_query, *others = plan.outputs
        if len(of_query.layout) < len(forward.query.layout):
            of_query = of_query.arranged((*of_query.layout[:-2], Axis(1, 0), *of_query.layout[-2:]))
        plan.problems.append(AttentionGradient(forward, (of_query, *others)))
