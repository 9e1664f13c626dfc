"""Which nodes read and write each memory, and so how far a node may be moved."""

import bisect
from collections import defaultdict

from anyfloat.graph.graph import Graph, Memory, Node, Value


def _aliases(memory: Memory) -> Memory | None:
    """Give what a write to some memory may change. None stands for all that other libraries share."""
    return None if memory.is_shared else memory


class Dataflow:
    """The readers and writers of each memory. A node is known by its number in the graph."""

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

    def readers_of_intermediate(self, number: int) -> list[tuple[int, Value]]:
        """Give the readers of a node's one result, each with its view, if nothing else needs that memory."""
        node = self._graph.nodes[number]
        if len(node.writes) != 1:
            return []
        memory = node.writes[0].memory
        if memory in self._graph.kept or self._writers[memory] != [number]:
            return []
        readers = self._readers[memory]
        is_later = all(n > number and self._graph.nodes[n].phase == node.phase for n, _ in readers)
        return readers if is_later else []

    def can_wait(self, node: Node, number: int, until: int, *, is_elementwise: bool) -> bool:
        """Whether what a node reads at its place is the same for the node at `until`.

        An elementwise kernel may write the very view that it reads.
        """
        outputs = self._graph.nodes[until].outputs
        for value in node.inputs:
            for plane in value.planes:
                aliases = _aliases(plane.memory)
                writers = self._writers.get(aliases, [])
                later = bisect.bisect_right(writers, number)
                if later < len(writers) and writers[later] < until:
                    return False
                written = [each for each in outputs if aliases in map(_aliases, each.memories)]
                if written and not (is_elementwise and written == [value]):
                    return False
        return True
