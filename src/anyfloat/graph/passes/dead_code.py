"""Dead code elimination."""

from dataclasses import replace

from anyfloat.graph.graph import Graph


def without_dead_code(graph: Graph) -> Graph:
    """Drop the launches whose results nothing reads. A call on the host may have effects, and stays."""
    live = set(graph.kept)
    nodes = []
    for node in reversed(graph.nodes):
        if node.work or any(plane.memory in live for plane in node.writes):
            live.update(plane.memory for plane in node.reads)
            nodes.append(node)
    return replace(graph, nodes=nodes[::-1])
