"""`make_graph`: the ops of a call, as data."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from anyfloat.core import capture
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.graph.graph import Graph
from anyfloat.runtime.plans import listening
from anyfloat.transforms.jit.captures import listener_for
from anyfloat.transforms.jit.recording import Recorder
from anyfloat.transforms.jit.state import trust
from anyfloat.transforms.pytree import each_leaf
from anyfloat.transforms.undoing import Journal


def _calling_line() -> str:
    """Give the innermost line of the program that is not in anyfloat, NumPy or the standard library."""
    frame: FrameType | None = sys._getframe()
    while frame and trust.is_trusted(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def _tensors_in(tree: Any) -> list[Tensor]:
    found: list[Any] = []
    each_leaf(found.append, tree)
    return [each for each in found if isinstance(each, Tensor)]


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
    recorder = Recorder(source=_calling_line)
    inputs = [*map(recorder.argument, {id(x): x for x in _tensors_in((args, kwargs))}.values())]

    def traced() -> Any:
        with capture.recording(recorder), listening(listener_for(recorder)):
            return fn(*args, **kwargs)

    journal = Journal()
    with capture.paused(), listening(None):
        try:
            outputs = [*map(recorder.value, _tensors_in(journal.run(traced)))]
        finally:
            journal.undo()
    return Graph(recorder.nodes, inputs, outputs)
