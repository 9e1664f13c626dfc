"""`make_graph`: the ops of a call, as data."""

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from anyfloat.core import capture
from anyfloat.core.apply import observing
from anyfloat.core.primitives import Primitive
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.graph.graph import Graph, Node
from anyfloat.runtime.plans import listening
from anyfloat.transforms.jit.captures import listener_for
from anyfloat.transforms.jit.recording import Recorder
from anyfloat.transforms.jit.state import trust
from anyfloat.transforms.pytree import tensors_in
from anyfloat.transforms.undoing import Journal


def _calling_line() -> str:
    """Give the innermost line of the program that is not in anyfloat, NumPy or the standard library."""
    frame: FrameType | None = sys._getframe()
    while frame and trust.is_trusted(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


class _Outliner(Recorder):
    """Makes one node of each view and composite, in the place of the launches that it is made of."""

    def observed(self, primitive: Primitive, operands: Sequence[Any], evaluate: Callable[[], Any]) -> Any:
        start = len(self.nodes)
        given = [self.value(x) if isinstance(x, Tensor) else x for x in operands]
        results = evaluate()
        outputs = tuple(map(self.value, tensors_in(results)))
        self.nodes[start:] = [
            Node(primitive.name, tuple(given), outputs, None, None, self.phase, _calling_line())
        ]
        return results


def make_graph(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Give the ops that `fn(*args, **kwargs)` runs, before any fusion, as a graph that prints as code.

    Each of its `.nodes` has an `op`, the `dtype` and `shape` of its result, and its `source` as "file:line".
    The function is run once, and what it did to tensors, gradients, modules and random streams is undone.

    >>> import anyfloat as af
    >>> graph = af.make_graph(lambda x: af.exp(x).sum(), af.ones(8, dtype="bf16"))
    >>> [(node.op, node.dtype, node.shape) for node in graph.nodes]
    [('exp', bfloat16, (8,)), ('sum', bfloat16, ())]
    """
    if not callable(fn):
        raise OperandError(f"make_graph: expected a function, got {type(fn).__name__}")
    recorder = _Outliner(source=_calling_line)
    inputs = [*map(recorder.argument, {id(x): x for x in tensors_in((args, kwargs))}.values())]

    def traced() -> Any:
        with capture.recording(recorder), listening(listener_for(recorder)), observing(recorder.observed):
            return fn(*args, **kwargs)

    journal = Journal()
    with capture.paused(), listening(None):
        try:
            outputs = [*map(recorder.value, tensors_in(journal.run(traced)))]
        finally:
            journal.undo()
    return Graph(recorder.nodes, inputs, outputs)
