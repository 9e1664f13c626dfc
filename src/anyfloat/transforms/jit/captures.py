"""One call of a function as it was recorded, and the conditions under which another call may replay it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

from anyfloat.core import capture, interception, tape
from anyfloat.core.apply import observing
from anyfloat.core.tensor import Tensor
from anyfloat.graph.graph import Graph, Value
from anyfloat.ops.precision import autocast, loss_scale
from anyfloat.process.locks import Lock, cached_property
from anyfloat.runtime.plans import Listener, Plan, current_listener, listening
from anyfloat.runtime.views import View
from anyfloat.transforms.jit.keys import Arguments, signature
from anyfloat.transforms.jit.overlaps import Overlaps
from anyfloat.transforms.jit.recording import Recorder, gradients_of
from anyfloat.transforms.jit.replays import Recording, Replay
from anyfloat.transforms.jit.results import Results
from anyfloat.transforms.jit.state.profiling import Profiler

#: A snapshot may take so many comparisons for each op, which then cost about what the op's Python does.
_COMPARISONS_PER_OP = 200


def mode() -> tuple[Any, ...]:
    """Give the settings of the scopes that a call is made in."""
    interceptor = interception.current()
    return (
        tape.is_recording(),
        autocast.chosen(),
        loss_scale.is_under_scale(),
        interceptor and interceptor.key,
    )


def listener_for(recorder: Recorder) -> Listener:
    """Give a listener that records launches, and passes them on to the present one."""
    outer = current_listener()
    if outer is None:
        return recorder.launched

    def both(plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
        with capture.recording(None), observing(None):
            outer(plan, views, scalars)
        recorder.launched(plan, views, scalars)

    return both


def captured(
    function: Callable[..., Any], given: tuple[Any, ...], keywords: dict[str, Any], *, is_strict: bool
) -> tuple[Any, Capture | str]:
    """Call a function as usual. Give its result, with a capture or the reason why there is none."""
    before = mode()
    arguments = Arguments(given, keywords, before)
    places = [x._fields for x in arguments.tensors]
    recorder = Recorder(is_strict=is_strict)
    values = {id(x): recorder.argument(x) for x in {id(x): x for x in arguments.tensors}.values()}
    try:
        recorder.state.add(function, *arguments.objects)
        with capture.recording(recorder), listening(listener_for(recorder)):
            returned = Profiler(recorder.state, recorder.obstacle).run(partial(function, *given, **keywords))
    finally:
        recorder.finish()
    after = Arguments(given, keywords, before)
    are_same = [*map(id, after.tensors)] == [*map(id, arguments.tensors)]
    if after.key != arguments.key or not are_same or [x._fields for x in after.tensors] != places:
        recorder.give_up("changes its arguments")
    if mode()[:2] != before[:2]:
        recorder.give_up("leaves a scope open")
    if recorder.obstacle.reason:
        return returned, recorder.obstacle.reason
    made = Capture(recorder, arguments, [values[id(x)] for x in arguments.tensors], returned)
    return returned, recorder.obstacle.reason or made


class Capture:
    def __init__(self, recorder: Recorder, arguments: Arguments, values: list[Value], returned: Any) -> None:
        """The checks here may add an obstacle to the recorder, and the capture must then be dropped."""
        state = recorder.state
        self.snapshot = state.snapshot
        self._guards = recorder.guards
        self._lock = Lock()
        #: An argument that the function also reaches in another way must stay that object, and no other may
        #: become one.
        self._reached = state.tensors
        self._shared = [(n, id(x)) for n, x in enumerate(arguments.tensors) if id(x) in state.tensors]
        read = recorder.gradients_read.items()
        self._gradients_read = [(record, [*map(signature, pair)]) for record, pair in read]
        held = [x for _, pair in read for x in pair if x is not None]
        results = Results(returned, arguments, recorder)
        self._fill = results.fill
        self._recording = _recording_of(recorder, [*values, *map(recorder.value, held)], results)
        inputs = [plane.memory for each in self._recording.graph.inputs for plane in each.planes]
        lasting = self._recording.lasting
        self._lasting = [each.alive for each in lasting]
        self._overlaps = None
        if inputs and any(each.is_written for each in (*inputs, *lasting)):
            self._overlaps = Overlaps([each.is_written for each in inputs], lasting)
        self._pinned = _pinned_offsets(self._recording.graph)
        if self._has_overlap([*arguments.tensors, *held]):
            recorder.give_up("writes to memory that it reaches in two ways")
        gradients = [id(storage) for x in held for storage in x._storages]
        if len({*gradients}) < len(gradients) or not state.storages.isdisjoint(gradients):
            recorder.give_up("reaches a gradient in two ways")
        _check_state(recorder, arguments)

    def inputs_for(self, arguments: list[Tensor]) -> list[Tensor] | None:
        """Give the arguments and the gradients that a replay reads, or None if it would not be valid."""
        if not self.snapshot.holds() or (self._lasting and not all(map(call, self._lasting))):
            return None
        if self._shared or (self._reached and not self._reached.isdisjoint(map(id, arguments))):
            shared = [(n, id(x)) for n, x in enumerate(arguments) if id(x) in self._reached]
            if shared != self._shared:
                return None
        for getter, value in self._guards:
            if getter() != value:
                return None
        inputs = list(arguments) if self._gradients_read else arguments
        for record, signatures in self._gradients_read:
            pair = gradients_of(record)
            if [*map(signature, pair)] != signatures:
                return None
            inputs += [each for each in pair if each is not None]
        if self._pinned:
            offsets = [offset for each in inputs for offset in each._fields[1::2]]
            if any(offsets[number] != offset for number, offset in self._pinned):
                return None
        return None if self._overlaps and self._has_overlap(inputs) else inputs

    @property
    def is_stale(self) -> bool:
        """Whether something that it refers to has been replaced, so that it only holds memory."""
        return self.snapshot.is_stale or not all(map(call, self._lasting))

    def _has_overlap(self, inputs: Sequence[Tensor]) -> bool:
        """Whether memory that is written is also reached in another way, which changes what ops must do."""
        storages = [storage for each in inputs for storage in each._storages]
        return self._overlaps is not None and self._overlaps.among(storages)

    @cached_property
    def replay(self) -> Replay:
        """The passes run only now, since many captures are never replayed."""
        return Replay(self._recording)

    def run(self, inputs: list[Tensor]) -> Any:
        with self._lock:
            return self._fill(self.replay.run(inputs), inputs)


def _recording_of(recorder: Recorder, inputs: list[Value], results: Results) -> Recording:
    outputs = [each for made in results.made if (each := recorder.output(*made))]
    gradients = [
        each for change in recorder.gradient_changes for each in (change.gradient, change.wide) if each
    ]
    values = [each.value for each in (*outputs, *gradients)]
    given = {plane.memory for each in inputs for plane in each.planes}
    old = [each for each in recorder.memories if not each.is_new and each not in given and each.nbytes]
    lasting = [each for each in old if each not in recorder.wrapped]
    if not all(each.alive() for each in lasting):
        recorder.give_up("puts a new tensor in the place of one that it has read")
    if any(plane.memory in recorder.wrapped for each in values for plane in each.planes):
        recorder.give_up("returns a NumPy array's memory")
    for memory in recorder.wrapped:
        recorder.check_wrapped(memory)
    changes = [
        (each.alive, storage.version - each.version)
        for each in lasting
        if each.is_written and (storage := each.alive())
    ]
    return Recording(
        Graph(recorder.nodes, inputs, values),
        [recorder.phases[number] for number in range(recorder.phase + 1)],
        outputs,
        recorder.gradient_changes,
        lasting,
        changes,
        [storage for storage, _ in recorder.wrapped.values()],
    )


def _check_state(recorder: Recorder, arguments: Arguments) -> None:
    """Give up if the Python that ran may do something that a replay would not."""
    state = recorder.state
    if not state.snapshot.holds():
        recorder.give_up("changes a variable, an attribute or a container")
    if any(map(state.has, recorder.changed)):
        recorder.give_up("reads the options that a schedule sets")
    if any(state.has(each) for each in arguments.containers if not isinstance(each, tuple)):
        recorder.give_up("also reaches a list or a dict that it was given")
    may_raise = any(each.checks for each in recorder.phases.values()) or any(
        each.work for each in recorder.nodes
    )
    if state.has_handlers and may_raise:
        recorder.give_up("may catch an error that depends on a tensor's values")
    if state.snapshot.has_arrays and any(each.is_written and each.is_shared for each in recorder.memories):
        recorder.give_up("writes to memory that a NumPy array of its own may share")
    if state.snapshot.size > _COMPARISONS_PER_OP * (len(recorder.nodes) + 5):
        recorder.give_up("reaches more state than is worth comparing")


def _pinned_offsets(graph: Graph) -> list[tuple[int, int]]:
    """Find the inputs that are viewed in an odd width, whose elements another offset may fall between."""
    planes = {(each.memory, each.bits) for node in graph.nodes for each in (*node.reads, *node.writes)}
    odd_widths = {bits for _, bits in planes if 128 % bits}
    inputs = [plane for each in graph.inputs for plane in each.planes]
    return [
        (number, each.offset)
        for number, each in enumerate(inputs)
        if any((each.memory, bits) in planes for bits in odd_widths - {each.bits})
    ]
