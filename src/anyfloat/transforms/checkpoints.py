"""`checkpoint`: keeping a function's arguments for the backward pass, and not all that its ops save."""

from collections.abc import Callable
from typing import Any

from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError, OperandError
from anyfloat.ops import mixed, streams
from anyfloat.transforms.trees import each_leaf


class _Segment:
    def __init__(self, function: Callable[..., Any], given: Any) -> None:
        self._function, self._mixed = function, mixed.chosen()
        self._given = each_leaf(lambda each: tape.Saved(each) if isinstance(each, Tensor) else each, given)
        self.tickets: list[Tensor] = []
        self._specs: list[Any] = []
        #: The leaves that it saves, such as parameters, which are kept anyway and must not change.
        self._leaves: list[tape.Saved] = []
        self._again: dict[int, Tensor] = {}

    def defer(self, x: Tensor) -> Callable[[], Tensor]:
        if x._record and not x._record.parents:
            with tape.deferring(None):
                self._leaves.append(tape.Saved(x))
        self._specs.append(x._spec)
        number = len(self._specs) - 1
        return lambda: self._take(number)

    def _take(self, number: int) -> Tensor:
        """Each is let go of as it is used. A second backward pass runs the function once more."""
        if number not in self._again:
            self._again = dict(enumerate(self._run_again()))
        return self._again.pop(number)

    def _run_again(self) -> list[Tensor]:
        found: list[tape.Saved] = []

        def keep(x: Tensor) -> Callable[[], Tensor]:
            with tape.deferring(None):
                found.append(saved := tape.Saved(x.detach()))
            return lambda: saved.restore("checkpoint")

        for each in self._leaves:
            each.restore("checkpoint")
        arguments, keywords = each_leaf(
            lambda each: each.restore("checkpoint") if isinstance(each, tape.Saved) else each, self._given
        )
        with (
            tape.recording(True),
            tape.deferring(keep),
            mixed.choosing(self._mixed),
            streams.repeating(self.tickets, again=True),
        ):
            self._function(*arguments, **keywords)
        tensors = [each.restore("checkpoint") for each in found]
        if [(each.shape, each.dtype) for each in tensors] != [
            (each.shape, each.format) for each in self._specs
        ]:
            raise GradientError(
                "checkpoint: the function ran other ops in the backward pass than at first; it must depend "
                "on its arguments alone"
            )
        return tensors


def checkpoint(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`fn(*args, **kwargs)`, which saves nothing for the backward pass, and is run again in it. The gradients
    are the same.

    The second run gets the same random numbers and `autocast`. Whatever else it changes, it changes twice.

    >>> import anyfloat as af
    >>> af.grad(lambda x: af.checkpoint(lambda y: af.exp(y * y), x))(af.asarray(0.0)).item()
    0.0
    """
    if not callable(fn):
        raise OperandError(f"checkpoint: expected a function, got {type(fn).__name__}")
    if not tape.is_recording():
        return fn(*args, **kwargs)
    segment = _Segment(fn, (args, kwargs))
    with tape.deferring(segment.defer), streams.repeating(segment.tickets, again=False):
        return fn(*args, **kwargs)
