"""A captured step, made ready to be repeated."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from anyfloat.control_flow.unrolling import unrolled
from anyfloat.core import capture
from anyfloat.core.tensor import Tensor
from anyfloat.graph.graph import Graph
from anyfloat.graph.passes.dead_code import without_dead_code
from anyfloat.process.locks import Lock
from anyfloat.runtime.plans import listening
from anyfloat.transforms.jit.recording import Phase
from anyfloat.transforms.jit.replays import Recording, Replay

#: Native code returns to Python about this often, so that an interrupt is answered.
_SECONDS = 0.05


class Loop:
    """A step that can be repeated. Its graph's inputs are all the memory that outlasts it, a plane each."""

    def __init__(self, graph: Graph, phases: list[Phase]) -> None:
        self._lock = Lock()
        written = {plane.memory for node in graph.nodes for plane in node.writes}
        #: The numbers of the inputs that it writes to.
        self.written = [n for n, each in enumerate(graph.inputs) if each.planes[0].memory in written]
        #: How many steps the next native call may take.
        self._chunk = 1
        live = without_dead_code(replace(graph, kept={each.planes[0].memory for each in graph.inputs}))
        is_plain = len(phases) == 1 and not phases[0].checks and not phases[0].uploads
        self._runner = (is_plain and unrolled(live)) or Replay(Recording(graph, phases, [], [], [], [], []))
        self._is_native = not isinstance(self._runner, Replay) or self._runner.is_one_list

    def run(self, inputs: Sequence[Tensor], steps: int) -> None:
        for number in self.written:
            inputs[number]._storages[0].version += 1
        with self._lock, capture.paused(), listening(None):
            while steps:
                count = min(self._chunk, steps)
                start = perf_counter()
                self._runner.run(inputs, count)
                if self._is_native:
                    fitting = int(count * _SECONDS / (perf_counter() - start + 1e-6))
                    self._chunk = max(min(fitting, 64 * self._chunk), 1)
                steps -= count
