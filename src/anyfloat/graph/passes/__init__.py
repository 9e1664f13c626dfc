"""The passes. Each is a function of a graph, and takes time in proportion to its size."""

from anyfloat.graph.graph import Graph
from anyfloat.graph.passes.dead_code import without_dead_code
from anyfloat.graph.passes.elementwise import with_fused_elementwise
from anyfloat.graph.passes.sums import with_epilogues, with_prologues


def optimized(graph: Graph) -> Graph:
    for rewrite in (without_dead_code, with_fused_elementwise, with_epilogues, with_prologues):
        graph = rewrite(graph)
    return graph
