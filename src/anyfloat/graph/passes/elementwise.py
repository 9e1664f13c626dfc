"""Fusion of elementwise ops, which keeps the bits.

An op joins the kernel of its readers if they are all in one, and nothing else needs its result. It then runs
at the place of that kernel's last op, its root. The edge still rounds as storing and loading it would.
"""

from dataclasses import replace
from typing import Any

from anyfloat.core.copies import COPY
from anyfloat.core.dispatch import plan_for
from anyfloat.core.elementwise import fused
from anyfloat.core.expressions import Leaf, leaves_of
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.graph.dataflow import Dataflow
from anyfloat.graph.expressions import Builder, cost_of, is_copy, is_elementwise
from anyfloat.graph.graph import Graph, Node, Value, kinds_of
from anyfloat.layout import Axis
from anyfloat.runtime.devices import CPU

#: A kernel that is larger than this spills registers and compiles slowly, and saves little more traffic.
_MAX_COST = 400
_MAX_OPS = 48
_MAX_CPU_BUFFERS = 12
#: WebGPU promises no more bindings than these.
MAX_GPU_BUFFERS = 8
#: An op whose result is broadcast along rows is computed again for each row, if it costs no more than this
#: for each element of one.
_MAX_COST_PER_COLUMN = 4


def _long_axes(value: Value) -> list[tuple[int, Axis]]:
    """Give the axes that have more than one element, counted from the last, as broadcasting does."""
    return [(number, axis) for number, axis in enumerate(reversed(value.spec.layout)) if axis.size != 1]


def _is_as_written(read: Value, written: Value) -> bool:
    """Whether a reader takes each element at the index where it was written."""
    is_same = read.planes == written.planes and read.spec.format is written.spec.format
    return is_same and _long_axes(read) == _long_axes(written)


def _within_rank(operand: Any, rank: int) -> Any:
    """Drop the leading axes that a member's operand has beyond the root's. They have one element."""
    if type(operand) is not Value or len(operand.spec.shape) <= rank:
        return operand
    layout = operand.spec.layout
    return operand._replace(spec=operand.spec.arranged(layout[len(layout) - rank :]))


class _Kernel:
    """Some ops that will be one launch, from the root backwards."""

    def __init__(self, root: int, node: Node) -> None:
        self.root = root
        self._members = [node]
        self._cost = cost_of(node)
        self._planes = {*node.reads, *node.writes}

    def absorb(self, node: Node) -> bool:
        """Add an op, unless that would repeat much work or make the kernel too large."""
        output = node.outputs[0].spec
        whole = self._members[0].outputs[0].spec
        cost = cost_of(node)
        if output.size != whole.size:
            columns = whole.shape[-1] if output.shape[-1:] in ((), (1,)) else 0
            if not columns or cost > _MAX_COST_PER_COLUMN * columns or output.device is not whole.device:
                return False
        planes = (self._planes - {*node.writes}) | {*node.reads}
        max_buffers = _MAX_CPU_BUFFERS if output.device is CPU else MAX_GPU_BUFFERS
        if self._cost + cost > _MAX_COST or len(planes) > max_buffers or len(self._members) == _MAX_OPS:
            return False
        self._members.append(node)
        self._cost += cost
        self._planes = planes
        return True

    def node(self) -> Node:
        root, *others = self._members
        if not others:
            return root
        assert root.plan
        builder = Builder()
        for each in reversed(others):
            builder.add_edge(each)
        results = builder.results_of(root)
        rank = len(root.outputs[0].spec.shape)
        operands = tuple([_within_rank(builder.operands[each.number], rank) for each in leaves_of(results)])
        primitive: KernelPrimitive = fused(results)
        if is_copy(root):  # it stores the very bits that its source would have had
            primitive = COPY if isinstance(results[0], Leaf) else fused(results[0].operands)
        outs = [each.spec for each in root.outputs] if root.plan.outputs else ()
        plan = plan_for(primitive, kinds_of(operands), outs)
        return replace(root, op=plan.name, operands=operands, plan=plan)


def _kernels(graph: Graph) -> dict[int, _Kernel]:
    """Give the kernel of each elementwise node."""
    flow = Dataflow(graph)
    kernels: dict[int, _Kernel] = {}

    def joined(number: int, node: Node) -> _Kernel | None:
        assert node.plan
        readers = [] if node.plan.outputs else flow.readers_of_intermediate(number)
        found = {kernels.get(reader) for reader, _ in readers}
        if len(found) != 1 or not all(_is_as_written(value, node.outputs[0]) for _, value in readers):
            return None
        (kernel,) = found
        can_join = kernel and flow.can_wait(node, number, kernel.root, is_elementwise=True)
        return kernel if kernel and can_join and kernel.absorb(node) else None

    for number, node in reversed(list(enumerate(graph.nodes))):
        if is_elementwise(node):
            kernels[number] = joined(number, node) or _Kernel(number, node)
    return kernels


def with_fused_elementwise(graph: Graph) -> Graph:
    kernels = _kernels(graph)
    nodes = []
    for number, node in enumerate(graph.nodes):
        if number not in kernels:
            nodes.append(node)
        elif kernels[number].root == number:
            nodes.append(kernels[number].node())
    return replace(graph, nodes=nodes)
