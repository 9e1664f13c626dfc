"""Constant folding: a small tensor that follows from Python numbers alone is made once, for all replays."""

from collections import defaultdict
from dataclasses import replace

from anyfloat.graph.expressions import is_elementwise
from anyfloat.graph.graph import Graph, Memory, Node
from anyfloat.kernels.problems import POSITION

#: Such a tensor shares its buffer with no other. For a larger one, that costs more than a launch does.
_MAX_BYTES = 1 << 20


def split_constants(graph: Graph) -> tuple[list[Node], Graph]:
    """Give the nodes that need to run only once, and the graph without them, which keeps their memory.

    Later ops may overwrite a part of it, as the inside of a padded copy, if all do so before it is read.
    """
    writers = defaultdict[Memory, list[int]](list)
    first_reads: dict[Memory, int] = {}
    for number, node in enumerate(graph.nodes):
        for plane in node.reads:
            first_reads.setdefault(plane.memory, number)
        for plane in node.writes:
            writers[plane.memory].append(number)

    def is_constant(number: int, node: Node) -> bool:
        if len(node.writes) != 1 or any(each.spec.format is not POSITION for each in node.inputs):
            return False
        memory = node.writes[0].memory
        own = writers[memory]
        is_private = memory not in graph.kept and memory.nbytes <= _MAX_BYTES
        is_settled = own[0] == number and own[-1] < first_reads.get(memory, 0)
        return is_private and is_settled and all(is_elementwise(graph.nodes[each]) for each in own)

    constants = {node: None for number, node in enumerate(graph.nodes) if is_constant(number, node)}
    kept = graph.kept | {each.writes[0].memory for each in constants}
    others = [each for each in graph.nodes if each not in constants]
    return list(constants), replace(graph, nodes=others, kept=kept)
