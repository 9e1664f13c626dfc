"""The batching rules. Every kernel primitive states problems, so there is one rule for each kind of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.errors import MappingError
from anyfloat.formats import Format, Level
from anyfloat.kernels import problems
from anyfloat.kernels.problems import POSITION, Operand, Problem
from anyfloat.layout import Axis, dense, merge, shape_of
from anyfloat.runtime.plans import Plan


class OneAtATime(Exception):
    """No single launch can take all the examples."""


def batch_axis(size: int, format: Format, strides: Sequence[int]) -> Axis:
    """Give the axis of the examples, from the bits that lie between them in each plane."""
    steps: dict[int, int] = {Level.TENSOR: 0}
    for plane, stride in zip(format.planes, strides, strict=True):
        step = in_elements(stride, plane.format) if size > 1 else 0
        if steps.setdefault(plane.level, step) != step:
            raise OneAtATime
    superblocks = (steps.get(Level.SUPERBLOCK, 0), 0, 0, 1)
    return Axis(size, steps[Level.ELEMENT], steps.get(Level.BLOCK, 0), superblocks=superblocks)


def strides_in_bits(format: Format, axis: Axis) -> list[int]:
    steps = (axis.stride, axis.scale_stride, axis.superblocks[0], 0)
    return [steps[plane.level] * plane.format.storage_bits for plane in format.planes]


def in_elements(bits: int, format: Format) -> int:
    count, rest = divmod(bits, format.storage_bits)
    if rest:
        raise MappingError(
            f"vmap: the examples of a view as {format} lie no whole number of elements apart; view a copy"
        )
    return count


@dataclass(frozen=True, eq=False)
class Batched(KernelPrimitive):
    """The problems of one example's plan, on operands that all have the examples along a first axis."""

    name: str
    single: Plan

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        single = self.single
        size = (plan.inputs or plan.outputs)[0].layout[0].size
        own = [*plan.inputs, *plan.outputs]
        flags = [
            each.fault.field for each in single.problems if isinstance(each, problems.Index) and each.fault
        ]
        for spec in () if plan.outputs else single.results:
            own.append(plan.result(spec.format, (1 if plan.fields in flags else size, *spec.shape)))
        own += [plan.temporary(spec.format, (size, *spec.shape)) for spec in single.temporaries]
        plan.converters += single.converters
        rules = _Rules(size, own, is_fresh=bool(plan.results))
        plan.problems += map(rules.batched, single.problems)


@lru_cache(maxsize=1 << 12)
def batched(plan: Plan) -> Batched:
    return Batched(plan.name, plan)


class _Rules:
    def __init__(self, size: int, operands: Sequence[Operand], *, is_fresh: bool) -> None:
        self._size = size
        self._is_fresh = is_fresh
        self._wholes = {each.field: each for each in operands}
        #: The bits between the examples, under the field of each plane.
        self._strides = {
            each.field + 2 * number: stride
            for each in operands
            for number, stride in enumerate(strides_in_bits(each.format, each.layout[0]))
        }

    def batched(self, problem: Problem) -> Any:
        if isinstance(problem, problems.Convolution):
            return self._convolution(problem)
        if isinstance(problem, problems.Sort):  # its operands are dense, so there are just more rows
            return _with_operands(problem, self._with_more_rows)
        result = _with_operands(problem, self._with_axis, self.batched)
        if isinstance(problem, problems.Reduction | problems.RowProblem | problems.Search):
            result = replace(result, axes=tuple(axis + 1 for axis in problem.axes))
        elif isinstance(problem, problems.Scan):
            result = replace(result, axis=problem.axis + 1)
        elif isinstance(problem, problems.Index) and problem.fault:
            result = replace(result, fault=self._placed(problem.fault))
        elif isinstance(problem, problems.Repair) and result.witness and result.witness.layout[0].stride:
            result = replace(result, witness=None)
        is_given = getattr(problem, "is_fresh", False) and not self._is_fresh
        return replace(result, is_fresh=False) if is_given else result

    def _placed(self, x: Operand) -> Operand:
        """Give an operand the placement of its real memory, which differs if the examples go one by one."""
        whole = None if x.format is POSITION else self._wholes.get(x.field)
        return replace(x, placement=whole.placement) if whole else x

    def _axis(self, x: Operand) -> Axis:
        if x.format is POSITION:
            return Axis(self._size, 0)
        strides = [self._strides[x.field + 2 * number] for number in range(len(x.format.planes))]
        return batch_axis(self._size, x.format, strides)

    def _with_axis(self, x: Operand) -> Operand:
        return self._placed(x).arranged((self._axis(x), *x.layout))

    def _with_more_rows(self, x: Operand) -> Operand:
        rows, length = shape_of(x.layout)
        return x.arranged(dense((self._size * rows, length)))

    def _with_more_images(self, x: Operand) -> Operand:
        images, *others = x.layout
        examples = self._axis(x)
        joined: Axis | None = images
        if self._size != 1:
            joined = examples if images.size == 1 else merge(examples, images)
        if joined is None:
            raise OneAtATime
        return self._placed(x).arranged((joined, *others))

    def _convolution(self, problem: problems.Convolution) -> problems.Convolution:
        if self._axis(problem.weight) != Axis(self._size, 0):
            raise OneAtATime
        result: problems.Convolution = _with_operands(
            problem, lambda x: x if x is problem.weight else self._with_more_images(x)
        )
        return replace(result, weight=self._placed(problem.weight))


def _with_operands(
    problem: Any, change: Callable[[Operand], Operand], change_part: Callable[[Any], Any] | None = None
) -> Any:
    """Give a problem with other operands, and with other problems for those that it is made of."""

    def changed(value: Any) -> Any:
        if isinstance(value, Operand):
            return change(value)
        if change_part and isinstance(value, Problem):
            return change_part(value)
        return tuple(map(changed, value)) if type(value) is tuple else value

    return replace(problem, **{each.name: changed(getattr(problem, each.name)) for each in fields(problem)})
