"""Finding the products that a graph's weight matrices take part in, and the axes that they sum over."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from anyfloat.frontends.torch.programs.lowering import base_of, family

#: The places of each product's two factors, with the axis that is summed in each.
_FACTORS = {
    "_grouped_mm": {0: -1, 1: -2},
    "addmm": {1: -1, 2: -2},
    "addmv": {1: -1, 2: -1},
    "baddbmm": {1: -1, 2: -2},
    "bmm": {0: -1, 1: -2},
    "grouped_mm_fallback": {0: -1, 1: -2},
    "linear": {0: -1, 1: -1},
    "matmul": {0: -1, 1: -2},
    "mm": {0: -1, 1: -2},
    "mv": {0: -1, 1: -1},
}
_CONVOLUTION = re.compile(r"convolution|conv(_transpose)?[123]d")


class Use(NamedTuple):
    """A matrix in a product, or as a table of embeddings."""

    node: Node
    #: The graph's input that the matrix is, or is a view of, and the axis of that input which is summed.
    weight: Node
    axis: int
    #: The other factor, unless it is a weight too.
    partner: Node | None


def uses(graph: Graph, weights: Collection[Node]) -> Iterator[Use]:
    for node in graph.nodes:
        factors = {0: -1} if family(node) == "embedding" else _factors(node)
        sources = {place: base_of(node.args[place]) for place in factors}
        others: list[Any] = [node.args[place] for place in factors if sources[place] not in weights]
        for place, axis in factors.items():
            weight = sources[place]
            if weight in weights and weight.meta["val"].ndim >= 2:
                summed = _own_axis(weight, node.args[place], axis)
                yield Use(node, weight, summed, next(iter(others), None))


def activations(graph: Graph, weights: Collection[Node]) -> Iterator[tuple[Node, int, int]]:
    """Give each product of a weight matrix and an activation, with the activation's place and summed axis.

    What is computed from a matrix alone counts as one, such as its cast, or a pruned or normalized one.
    """
    derived = {each for each in weights if each.meta["val"].ndim >= 2}
    for node in graph.nodes:
        factors = _factors(node)
        sources = {place: base_of(node.args[place]) for place in factors}
        for candidates in (weights, derived):
            others = [place for place in factors if sources[place] not in candidates]
            if len(others) < len(factors):
                yield from ((node, place, factors[place]) for place in others)
                break
        inputs = [base_of(each) for each in node.all_input_nodes]
        is_static = all(each in derived or each.op in ("placeholder", "get_attr") for each in inputs)
        if is_static and not factors and family(node) != "embedding" and not derived.isdisjoint(inputs):
            derived.add(node)


def summed_axes(graph: Graph, weights: Collection[Node]) -> dict[Node, int]:
    """Give the axis that each matrix is summed over. A product has the say over an embedding."""
    found = sorted(uses(graph, weights), key=lambda use: family(use.node) != "embedding")
    return {use.weight: use.axis for use in found}


def _factors(node: Node) -> dict[int, int]:
    arguments: Any = node.args
    if _CONVOLUTION.fullmatch(name := family(node)):
        shape = arguments[1].meta["val"].shape
        is_transposed = arguments[6] if name == "convolution" else "transpose" in name
        # It sums over the channels and the window, and the longest of those axes takes the fewest scales.
        summed = (*range(len(shape) - 1, 1, -1), 0 if is_transposed else 1)
        return {0: 1 - len(shape), 1: max(summed, key=lambda axis: optimization_hint(shape[axis]))}
    factors = _FACTORS.get(name, {})
    return {place: max(axis, -arguments[place].meta["val"].ndim) for place, axis in factors.items()}


def _own_axis(weight: Node, view: Any, axis: int) -> int:
    """Find the axis of a tensor that an axis of its view runs along, by the strides in the graph."""
    own = weight.meta["val"]
    if view is weight:
        return int(axis % own.ndim)
    stride = str(view.meta["val"].stride(axis))  # comparing symbolic ones would add a guard
    matches = [n for n in range(own.ndim) if str(own.stride(n)) == stride and str(own.shape[n]) != "1"]
    return matches[-1] if matches else int(own.ndim - 1)
