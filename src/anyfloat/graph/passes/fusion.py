"""Fusion of elementwise ops, which keeps the bits.

An op joins the kernel of its readers if they are all in one, and nothing else needs its result. It then runs
at the place of that kernel's last op, its root. The edge still rounds as storing and loading it would.
"""

import bisect
from collections import defaultdict
from dataclasses import replace
from typing import Any

from anyfloat.core.copies import COPY
from anyfloat.core.dispatch import plan_for
from anyfloat.core.elementwise import Elementwise, fused
from anyfloat.core.expressions import (
    Application,
    Expression,
    Leaf,
    Parameter,
    in_order,
    leaf,
    leaves_of,
    reloaded,
    step,
)
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.graph.graph import Graph, Memory, Node, Value
from anyfloat.runtime.devices import CPU

#: A kernel that is larger than this spills registers and compiles slowly, and saves little more traffic.
_MAX_COST = 400
_MAX_OPS = 48
_MAX_CPU_BUFFERS = 12
#: WebGPU promises no more bindings than these.
_MAX_GPU_BUFFERS = 8


def _expressions(node: Node) -> tuple[tuple[Expression, ...], tuple[Expression, ...]]:
    """Give a node's results, and the leaf that stands for each operand."""
    assert node.plan
    if node.plan.primitive is COPY:
        source = (leaf(0, node.inputs[0].spec.format),)
        return source, source
    primitive: Elementwise = node.plan.primitive
    return primitive.expressions(node.plan.kinds)


def _is_elementwise(node: Node) -> bool:
    return bool(node.plan and (node.plan.primitive is COPY or isinstance(node.plan.primitive, Elementwise)))


def _cost(node: Node) -> int:
    ordered = in_order(_expressions(node)[0])
    return sum(each.scalar_op.cost for each in ordered if isinstance(each, Application))


def _aliases(memory: Memory) -> Memory | None:
    """Give what a write to some memory may change. None stands for all that other libraries share."""
    return None if memory.is_shared else memory


def _is_whole(read: Value, written: Value) -> bool:
    """Whether a reader takes each element at the index where it was written."""
    if read.planes != written.planes or read.spec.format is not written.spec.format:
        return False
    return _long_axes(read) == _long_axes(written)


def _long_axes(value: Value) -> list[Any]:
    """Give the axes that have more than one element, counted from the last, as broadcasting does."""
    return [(number, axis) for number, axis in enumerate(reversed(value.spec.layout)) if axis.size != 1]


class _Kernel:
    """Some ops that will be one launch, from the root backwards."""

    def __init__(self, root: int, node: Node) -> None:
        self.root = root
        self.members = [node]
        self._cost = _cost(node)
        self._planes = {*node.reads, *node.writes}

    def absorb(self, node: Node) -> bool:
        """Add an op, unless the kernel would be too large."""
        planes = (self._planes - {*node.writes}) | {*node.reads}
        cost = self._cost + _cost(node)
        max_buffers = _MAX_CPU_BUFFERS if node.outputs[0].spec.device is CPU else _MAX_GPU_BUFFERS
        if cost > _MAX_COST or len(planes) > max_buffers or len(self.members) == _MAX_OPS:
            return False
        self.members.append(node)
        self._cost = cost
        self._planes = planes
        return True

    def node(self) -> Node:
        root = self.members[0]
        if len(self.members) == 1:
            return root
        assert root.plan
        builder = _Builder()
        for each in self.members[:0:-1]:
            builder.add_edge(each)
        results = builder.results_of(root)
        operands = tuple([builder.operands[each.number] for each in leaves_of(results)])
        primitive: KernelPrimitive = fused(results)
        if root.plan.primitive is COPY:  # it stores the very bits that its source would have had
            primitive = COPY if isinstance(results[0], Leaf) else fused(results[0].operands)
        kinds = [each.spec if type(each) is Value else type(each) for each in operands]
        plan = plan_for(primitive, kinds, [each.spec for each in root.outputs] if root.plan.outputs else ())
        return root._replace(op=plan.name, operands=operands, plan=plan)


class _Builder:
    """Writes the expressions of several ops over one list of operands."""

    def __init__(self) -> None:
        self.operands: list[Any] = []
        self._leaves: dict[Value, Expression] = {}
        self._edges: dict[Memory, Expression] = {}

    def _expression(self, operand: Any) -> Expression:
        is_tensor = type(operand) is Value
        if is_tensor and (known := self._edges.get(operand.planes[0].memory) or self._leaves.get(operand)):
            return known
        made = leaf(len(self.operands), operand.spec.format if is_tensor else operand.__class__)
        self.operands.append(operand)
        # Each op has a leaf of its own for a block tensor, since the op decides how wide that is decoded.
        if is_tensor and len(operand.planes) == 1:
            self._leaves[operand] = made
        return made

    def results_of(self, node: Node) -> tuple[Expression, ...]:
        results, leaves = _expressions(node)
        new = dict(zip(leaves, map(self._expression, node.operands), strict=True))
        for each in in_order(results, leaves)[len(leaves) :]:
            if isinstance(each, Parameter):
                new[each] = new[each.leaf]
            elif isinstance(each, Application):
                new[each] = step(each.scalar_op, *[new[operand] for operand in each.operands])
        return tuple([new[each] for each in results])

    def add_edge(self, node: Node) -> None:
        (result,) = self.results_of(node)
        (output,) = node.outputs
        is_copy = node.plan and node.plan.primitive is COPY
        self._edges[output.planes[0].memory] = result if is_copy else reloaded(result, output.spec.format)


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._readers = defaultdict[Memory, list[tuple[int, Value]]](list)
        self._writers = defaultdict[Memory | None, list[int]](list)
        for number, node in enumerate(graph.nodes):
            for value in node.inputs:
                for plane in value.planes:
                    self._readers[plane.memory].append((number, value))
            for plane in node.writes:
                self._writers[_aliases(plane.memory)].append(number)
        #: The kernel of each elementwise node.
        self.kernels: dict[int, _Kernel] = {}
        for number, node in reversed(list(enumerate(graph.nodes))):
            if _is_elementwise(node):
                kernel = self._kernel_of_readers(number, node)
                has_joined = kernel and self._can_wait(number, node, kernel) and kernel.absorb(node)
                self.kernels[number] = kernel if kernel and has_joined else _Kernel(number, node)

    def _kernel_of_readers(self, number: int, node: Node) -> _Kernel | None:
        """Give the one kernel that needs a node's result, if it takes each element once."""
        assert node.plan
        output, *others = node.outputs
        memory = output.planes[0].memory
        if others or node.plan.outputs or memory in self._graph.kept or self._writers[memory] != [number]:
            return None
        readers = self._readers[memory]
        kernels = {self.kernels.get(reader) for reader, _ in readers}
        if len(kernels) != 1 or not all(_is_whole(value, output) for _, value in readers):
            return None
        (kernel,) = kernels
        if kernel is None:
            return None
        root = kernel.members[0]
        return kernel if root.phase == node.phase and root.shape == node.shape else None

    def _can_wait(self, number: int, node: Node, kernel: _Kernel) -> bool:
        """Whether what a node reads stays as it is until the root, which may write it in place."""
        root = kernel.members[0]
        for value in node.inputs:
            for plane in value.planes:
                aliases = _aliases(plane.memory)
                writers = self._writers.get(aliases, [])
                later = bisect.bisect_right(writers, number)
                if later < len(writers) and writers[later] < kernel.root:
                    return False
                for each in root.outputs:
                    if _aliases(each.planes[0].memory) is aliases and each != value:
                        return False
        return True


def with_fused_elementwise(graph: Graph) -> Graph:
    kernels = _Fusion(graph).kernels
    nodes = []
    for number, node in enumerate(graph.nodes):
        if number not in kernels:
            nodes.append(node)
        elif kernels[number].root == number:
            nodes.append(kernels[number].node())
    return replace(graph, nodes=nodes)
