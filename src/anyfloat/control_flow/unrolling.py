"""A step on a few numbers, unrolled over its elements for the kernel that keeps them in registers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, real_part
from anyfloat.graph.graph import Graph, Memory, Node, Plane
from anyfloat.kernels.contraction.terms import TermsInOrder
from anyfloat.kernels.cpu.recurrence import Buffer, Element, Recurrence, Statement
from anyfloat.kernels.problems import POSITION, Contraction, Index, Map, Operand
from anyfloat.kernels.schedule import Arguments, Field, Schedule
from anyfloat.layout import shape_of
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.prepared import PreparedLaunches

#: A launch takes about as long as so many scalar instructions, and works on whole vectors.
_LAUNCH_COST = 60
#: More than this takes long to compile.
_MAX_COST = 3000
#: A product is unrolled if its K is no longer than this.
_MAX_K = 16

#: A problem with its node.
_Part = tuple[Node, Map | Index]


def unrolled(graph: Graph) -> "Unrolled | None":
    """Give one kernel for a graph whose inputs are single planes, if that is possible and pays."""
    parts: list[_Part] = []
    for node in graph.nodes:
        if not node.plan or node.plan.device is not CPU or node.plan.temporaries:
            return None
        for problem in node.plan.problems:
            own = _as_map(node.plan, problem) if isinstance(problem, Contraction) else problem
            if not isinstance(own, Map | Index) or not _is_plain(own):
                return None
            parts.append((node, own))
    cost = sum(_size(problem) * (problem.function.cost + 1) for _, problem in parts)
    if not cost or cost > min(_MAX_COST, _LAUNCH_COST * len(parts)):
        return None
    formats = defaultdict[Memory, list[Format]](list)
    for node, problem in parts:
        for operand in _operands(problem):
            formats[_plane(node, operand).memory].append(real_part(operand.format))
    # A float's cells stay floats, so that they stay in the registers that compute with them.
    cells = {
        memory: min(own, key=lambda x: (x.storage_bits, not x.is_float)) for memory, own in formats.items()
    }
    if any(x.storage_bits % cells[memory].storage_bits for memory, own in formats.items() for x in own):
        return None
    return Unrolled(graph, parts, cells) if _are_apart(graph, parts) else None


def _as_map(plan: Plan, problem: Contraction) -> Map | None:
    """Give a short product with each term's factors as inputs, if its kernel too adds those in order."""
    count = problem.left.layout[-1].size
    if problem.summed != 1 or count > _MAX_K or problem.accumulator.type.parts > 1:
        return None
    if [each.kernel_spec.name for each in plan.schedule(CPU._driver.target).launches] != ["gemm_small"]:
        return None

    def term(x: Operand, number: int) -> Operand:
        return x.sliced(len(x.layout) - 1, number, 1)

    factors = [term(x, number) for number in range(count) for x in (problem.left, problem.right)]
    prologues = (problem.left_prologue, problem.right_prologue)
    function = TermsInOrder(prologues, problem.accumulator, problem.epilogue, count)
    return Map(function, (*factors, *(term(x, 0) for x in problem.extras)), (term(problem.output, 0),))


def _is_plain(problem: Map | Index) -> bool:
    if isinstance(problem, Index) and (problem.fault or len(problem.function.input_types) > 1):
        return False
    return not any(each.format.is_block for each in _operands(problem))


def _operands(problem: Map | Index) -> list[Operand]:
    """Give the operands that have memory."""
    if isinstance(problem, Map):
        return [each for each in (*problem.inputs, *problem.outputs) if each.format is not POSITION]
    return [
        each for each in (problem.source, problem.target, *problem.indices) if each.format is not POSITION
    ]


def _shape(problem: Map | Index) -> tuple[int, ...]:
    return shape_of((problem.outputs[0] if isinstance(problem, Map) else problem.target).layout)


def _size(problem: Map | Index) -> int:
    return math.prod(_shape(problem))


def _plane(node: Node, operand: Operand) -> Plane:
    return (*node.reads, *node.writes)[operand.field // 2]


def _indexed(problem: Map | Index) -> Operand | None:
    """Give the operand that the indices address, if there are any."""
    if isinstance(problem, Map):
        return None
    return problem.target if problem.writes else problem.source


def _are_apart(graph: Graph, parts: Sequence[_Part]) -> bool:
    """Whether all that indices reach is in memory, and no register holds any of it that changes."""
    indexed = set[Memory]()
    fixed = set[Memory]()
    for node, problem in parts:
        for operand in _operands(problem):
            (indexed if operand is _indexed(problem) else fixed).add(_plane(node, operand).memory)
    written = {plane.memory for node in graph.nodes for plane in node.writes}
    is_shared = any(each.is_shared for each in written)
    return indexed <= graph.kept and not indexed & fixed & written and not is_shared


class Unrolled:
    """One kernel for many steps. `cells` has the format of the units that each memory is divided into."""

    def __init__(self, graph: Graph, parts: Sequence[_Part], cells: dict[Memory, Format]) -> None:
        self._cells = cells
        self._numbers = {memory: number for number, memory in enumerate(cells)}
        #: Where each memory is first seen, in bits. Cells count from there, so a kernel serves any offset.
        self._origins: dict[Memory, int] = {}
        self._inputs = [each.planes[0] for each in graph.inputs]
        self._arguments: Arguments = {"steps": Field(2 * len(self._inputs))}
        self._scalars: list[Any] = []
        firsts = {}
        for node in graph.nodes:
            assert node.plan
            firsts[node] = len(self._scalars)
            for convert, scalar in zip(node.plan.converters, node.scalars, strict=False):
                self._scalars += convert(scalar)
        statements = [
            each for node, problem in parts for each in self._statements(node, problem, firsts[node])
        ]
        for slot, plane in enumerate(self._inputs):
            if (number := self._numbers.get(plane.memory)) is not None:
                self._arguments[f"buffer{number}"] = Field(2 * slot)
                self._arguments[f"buffer{number}_offset"] = Field(2 * slot + 1)
        buffers = [Buffer(cell, memory in graph.kept) for memory, cell in cells.items()]
        schedule = Schedule(CPU._driver.target, 2 * len(self._inputs) + 1)
        schedule.launch(Recurrence(tuple(buffers), tuple(statements)), 1, self._arguments)
        self._launches = PreparedLaunches(CPU, schedule)

    def _statements(self, node: Node, problem: Map | Index, first_scalar: int) -> Iterator[Statement]:
        for place in itertools.product(*map(range, _shape(problem))):
            if isinstance(problem, Map):
                inputs = tuple([self._element(node, each, place) for each in problem.inputs])
                outputs = tuple([self._element(node, each, place) for each in problem.outputs])
            else:
                inputs = (self._side(node, problem, problem.source, place),)
                outputs = (self._side(node, problem, problem.target, place),)
            yield Statement(problem.function, first_scalar, inputs, outputs)

    def _element(self, node: Node, operand: Operand, place: Sequence[int]) -> Element:
        offset = operand.origin + sum(
            [axis.stride * n for axis, n in zip(operand.layout, place, strict=True)]
        )
        if operand.format is POSITION:
            return Element(POSITION, 0, offset)
        memory, start, _ = _plane(node, operand)
        bit = (start + offset) * operand.format.storage_bits
        distance = bit - self._origins.setdefault(memory, bit)
        return Element(operand.format, self._numbers[memory], distance // self._cells[memory].storage_bits)

    def _side(self, node: Node, problem: Index, operand: Operand, place: Sequence[int]) -> Element:
        element = self._element(node, operand, place)
        if operand is not _indexed(problem):
            return element
        width = operand.format.storage_bits // self._cells[_plane(node, operand).memory].storage_bits
        indices = []
        for index, axis in zip(problem.indices, problem.axes, strict=True):
            name = f"size{len(self._arguments)}"
            self._arguments[name] = axis.size
            indices.append((self._element(node, index, place), axis.stride * width, name))
        return element._replace(indices=tuple(indices))

    def run(self, inputs: Sequence[Tensor], times: int) -> None:
        fields: list[Any] = []
        for x, (memory, offset, bits) in zip(inputs, self._inputs, strict=True):
            bit = self._origins.get(memory, 0) + (x._fields[1] - offset) * bits
            fields += (x._fields[0], bit // self._cells[memory].storage_bits if memory in self._cells else 0)
        fields += (times, *self._scalars, *self._launches.constants)
        for start, pack, pick, _, _ in self._launches.steps:
            start(pack(*pick(fields)))
