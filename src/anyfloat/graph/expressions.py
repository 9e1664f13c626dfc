"""The expressions of elementwise nodes, written again over one list of operands."""

from typing import Any

from anyfloat.core.copies import COPY
from anyfloat.core.elementwise import Elementwise
from anyfloat.core.expressions import (
    Application,
    Expression,
    Leaf,
    Parameter,
    in_order,
    leaf,
    parameter,
    reloaded,
    step,
)
from anyfloat.graph.graph import Memory, Node, Value


def is_copy(node: Node) -> bool:
    return node.plan is not None and node.plan.primitive is COPY


def is_elementwise(node: Node) -> bool:
    return is_copy(node) or (node.plan is not None and isinstance(node.plan.primitive, Elementwise))


def _expressions(node: Node) -> tuple[tuple[Expression, ...], tuple[Leaf, ...]]:
    """Give a node's results, and the leaf that stands for each operand."""
    assert node.plan
    if is_copy(node):
        source = (leaf(0, node.inputs[0].spec.format),)
        return source, source
    primitive: Elementwise = node.plan.primitive
    return primitive.expressions(node.plan.kinds)


def cost_of(node: Node) -> int:
    """Give about how many vector instructions an elementwise node takes."""
    ordered = in_order(_expressions(node)[0])
    return sum(each.scalar_op.cost for each in ordered if isinstance(each, Application))


class Builder:
    """Joins the expressions of several nodes, and collects the operands that they read."""

    def __init__(self) -> None:
        #: The values and Python numbers that the leaves stand for, by their numbers.
        self.operands: list[Any] = []
        self.leaves: list[Leaf] = []
        self._known: dict[Value, Expression] = {}
        self._edges: dict[Memory, Expression] = {}

    def expression(self, operand: Any) -> Expression:
        is_tensor = type(operand) is Value
        if is_tensor and (known := self._edges.get(operand.planes[0].memory) or self._known.get(operand)):
            return known
        made = leaf(len(self.operands), operand.spec.format if is_tensor else operand.__class__)
        self.operands.append(operand)
        self.leaves.append(made)
        # Each op has a leaf of its own for a block tensor, since the op decides how wide that is decoded.
        if is_tensor and len(operand.planes) == 1:
            self._known[operand] = made
        return made

    def results_of(self, node: Node) -> tuple[Expression, ...]:
        results, leaves = _expressions(node)
        new: dict[Expression, Expression] = dict(
            zip(leaves, map(self.expression, node.operands), strict=True)
        )
        for each in in_order(results, leaves)[len(leaves) :]:
            if isinstance(each, Parameter):
                new[each] = parameter(new[each.leaf], each.wide, each.convert)
            elif isinstance(each, Application):
                new[each] = step(each.scalar_op, *[new[operand] for operand in each.given])
        return tuple([new[each] for each in results])

    def add_edge(self, node: Node) -> Expression:
        """Give a node's result as a reader would load it, and use that wherever its memory is read."""
        (result,) = self.results_of(node)
        (output,) = node.outputs
        edge = result if is_copy(node) else reloaded(result, output.spec.format)
        self._edges[output.planes[0].memory] = edge
        return edge
