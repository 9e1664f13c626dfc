"""Capturing one step of a loop, and finding out whether every later step would do the same.

Inside `jit`, the step is a stretch of that capture's own graph, which one node for the loop then replaces.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from anyfloat.control_flow.loops import Loop
from anyfloat.core import capture
from anyfloat.core.tensor import Tensor, planes, wrap
from anyfloat.formats import uint8
from anyfloat.graph.graph import Graph, Memory, Node, Plane, Value
from anyfloat.ops import streams
from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.plans import current_listener, listening
from anyfloat.runtime.views import dense_spec
from anyfloat.transforms.jit.captures import listener_for
from anyfloat.transforms.jit.recording import Recorder
from anyfloat.transforms.jit.state.obstacles import Obstacle
from anyfloat.transforms.jit.state.profiling import Profiler
from anyfloat.transforms.jit.state.reachable import Reachable


class StepCapture:
    """The recording of one step. `buffers` are the tensors that the loop changes from step to step."""

    def __init__(self, buffers: Sequence[Tensor]) -> None:
        outer: Any = capture.current()
        self._outer: Recorder | None = outer
        self._is_shared = type(outer) is Recorder and not outer.obstacle.reason
        recorder = outer if self._is_shared else Recorder()
        self._recorder = recorder
        listener = current_listener() if self._is_shared else listener_for(recorder)
        #: A block in which launches are part of the step.
        self.recording = setting({**capture.recording(recorder).values, **listening(listener).values})
        self._buffers = self._memories(buffers)
        for memory in self._buffers:
            memory.is_constant = False
        recorder.begin_phase()
        self._first_phase = recorder.phase
        self._first_node = len(recorder.nodes)
        self._gradient_uses = recorder.gradient_uses
        self._old = set(recorder.memories)
        self._constants = {each for each in self._old if each.is_constant}
        self._obstacle = Obstacle()
        self._left_out: list[Node] = []

    def _memories(self, tensors: Sequence[Tensor]) -> set[Memory]:
        real = [batches.underlying(plane)[0] for x in tensors for plane in planes(x)]
        return {self._recorder.value(each).planes[0].memory for each in real}

    def _outlasts(self, memory: Memory) -> bool:
        return bool(memory.nbytes) and (memory in self._old or not memory.is_new)

    @property
    def _nodes(self) -> list[Node]:
        return [each for each in self._recorder.nodes[self._first_node :] if each not in self._left_out]

    @contextmanager
    def ahead(self) -> Iterator[None]:
        """A block whose launches run once, and are no part of the step."""
        start = len(self._recorder.nodes)
        yield
        self._left_out += self._recorder.nodes[start:]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        state = Reachable(self._obstacle.add)
        try:
            state.add(function)
            with self.recording:
                result = Profiler(state, self._obstacle).run(partial(function, *arguments))
        finally:
            state.finish()
        self._check(state)
        return result

    @property
    def obstacle(self) -> str | None:
        """Why later steps may differ, as words that complete "the function ..."."""
        return self._recorder.obstacle.reason or self._obstacle.reason

    def _check(self, state: Reachable) -> None:
        recorder = self._recorder
        give_up = self._obstacle.add
        phases = [recorder.phases[number] for number in range(self._first_phase, recorder.phase + 1)]
        for memory in recorder.wrapped:
            recorder.check_wrapped(memory)
        if not state.snapshot.holds() or any(each.effects for each in phases):
            give_up("changes a variable, an attribute or a container")
        if recorder.gradient_uses != self._gradient_uses:
            give_up("uses a tensor's .grad")
        if state.has_handlers and (len(phases) > 1 or phases[0].checks):
            give_up("may catch an error that depends on a tensor's values")
        written = {plane.memory for node in self._nodes for plane in node.writes}
        if state.snapshot.has_arrays and any(each.is_shared for each in written):
            give_up("writes to memory that a NumPy array of its own may share")
        for memory in written & self._constants:
            memory.is_constant = False
            give_up("changes a tensor that was taken for a constant")
        for memory in {plane.memory for node in self._nodes for plane in (*node.reads, *node.writes)}:
            storage = memory.alive()
            if self._outlasts(memory) and (storage is None or batches.backing_of(storage)):
                give_up("replaces a tensor that it has read")

    @property
    def draws(self) -> bool:
        return any(each.op == streams.ADVANCE_NAME for each in self._nodes)

    @property
    def has_effects(self) -> bool:
        """Whether it writes to a tensor from outside, which a second run would do again."""
        nodes = [each for each in self._nodes if each.op != streams.ADVANCE_NAME]
        return any(
            self._outlasts(x.memory) and x.memory not in self._buffers for node in nodes for x in node.writes
        )

    def repeat(self, times: int, results: Sequence[Tensor]) -> None:
        """Run the step some more times. It may have allocated the `results`, which outlast it."""
        recorder = self._recorder
        self._old |= self._memories(results)
        first = self._first_phase
        nodes = [replace(each, phase=each.phase - first) for each in self._nodes]
        phases = [recorder.phases[number] for number in range(first, recorder.phase + 1)]
        used = [plane for node in nodes for plane in (*node.reads, *node.writes)]
        used += [each.source for phase in phases for each in phase.uploads]
        used += [each.flag for phase in phases for each in phase.checks]
        inputs = list({each.memory: _value(each) for each in used if self._outlasts(each.memory)}.values())
        loop = Loop(Graph(nodes, inputs, []), phases)
        if self._is_shared:
            self._replace_step(loop, inputs, times + 1)
        elif self._outer:
            self._outer.called("scan", lambda: None, (), ())
        loop.run([*map(_tensor, inputs)], times)

    def _replace_step(self, loop: Loop, inputs: list[Value], times: int) -> None:
        """Put one node for the whole loop into the graph of `jit`."""
        recorder = self._recorder
        recorder.nodes[self._first_node :] = self._left_out
        for number in range(self._first_phase, recorder.phase + 1):
            recorder.phases[number] = replace(recorder.phases[number], uploads=[], checks=[])
        count = len(inputs)
        outputs = tuple([inputs[number] for number in loop.written])
        recorder.add_call("scan", lambda *tensors: loop.run(tensors[:count], times), tuple(inputs), outputs)


def _value(plane: Plane) -> Value:
    """Give a value that only stands for a plane's place."""
    return Value(dense_spec(uint8, (0,), plane.memory.device), (plane,))


def _tensor(value: Value) -> Tensor:
    memory, offset, _ = value.planes[0]
    storage = memory.alive()
    assert storage
    return wrap(value.spec, (storage,), (storage.address, offset))
