"""`checkpoint`: keeping a function's arguments for the backward pass, and not all that its ops save."""

from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core import copies, interception, tape
from anyfloat.core.fingerprints import Fingerprint
from anyfloat.core.saving import Saved, deferring
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError, OperandError
from anyfloat.ops import streams
from anyfloat.ops.precision import autocast
from anyfloat.runtime.allocator import Storage, clock
from anyfloat.transforms.pytree import map_leaves
from anyfloat.transforms.undoing import Journal


class _Segment:
    """One call of the function. Its second run must give the operands that its first would have saved."""

    def __init__(self, function: Callable[..., Any], given: Any) -> None:
        self._function = function
        self._mixed = autocast.chosen()
        self._interceptor = interception.current()
        self._given = map_leaves(lambda each: Saved(each) if isinstance(each, Tensor) else each, given)
        self._tickets: list[Tensor] = []
        #: For each operand, its fingerprint; or itself if it is a leaf, such as a parameter, and kept anyway.
        self._operands: list[Fingerprint | Saved] = []
        #: The state that the first run changed, as it found it. The second run begins from there too.
        self._changes = _journal_of_state()
        self._again: dict[int, Tensor] = {}

    def run(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with deferring(self._defer), streams.repeating(self._tickets, again=False):
            return self._changes.run(lambda: self._function(*arguments, **keywords))

    def _defer(self, x: Tensor) -> Callable[[], Tensor]:
        is_kept = x._record and not x._record.parents and not self._changes.has_written(x)
        with deferring(None):
            self._operands.append(Saved(x) if is_kept else Fingerprint(x))
        number = len(self._operands) - 1
        return lambda: self._take(number)

    def _take(self, number: int) -> Tensor:
        """Give an operand and let go of it. So a second backward pass runs the function once more."""
        if number not in self._again:
            changes = _journal_of_state()
            try:
                self._again = dict(enumerate(changes.run(lambda: self._run_again(changes))))
            finally:
                changes.undo()
        return self._again.pop(number)

    def _run_again(self, changes: Journal) -> list[Tensor]:
        found: list[Saved] = []

        def keep(x: Tensor) -> Callable[[], Tensor]:
            if len(found) == len(self._operands) or not _is_same(self._operands[len(found)], x):
                raise _differed()
            with deferring(None):
                saved = Saved(copies.copy(x.detach()) if changes.has_written(x) else x.detach())
            found.append(saved)
            return lambda: saved.restore("checkpoint")

        self._changes.undo()
        for each in self._operands:
            if isinstance(each, Saved):
                each.restore("checkpoint")
        arguments, keywords = map_leaves(
            lambda each: each.restore("checkpoint") if isinstance(each, Saved) else each, self._given
        )
        with (
            tape.recording(True),
            deferring(keep),
            autocast.choosing(self._mixed),
            interception.intercepting(self._interceptor),
            streams.repeating(self._tickets, again=True),
        ):
            self._function(*arguments, **keywords)
        if len(found) < len(self._operands):
            raise _differed()
        return [each.restore("checkpoint") for each in found]


def _journal_of_state() -> Journal:
    """Make a journal of what exists already. It must not hold on to what the function computes."""
    start = next(clock)

    def is_state(changed: object) -> bool:
        if isinstance(changed, Tensor):
            return any(map(is_state, changed._storages))
        if isinstance(changed, Storage):
            return not changed.is_pooled or changed.made_at < start
        return not isinstance(changed, tape.Record) or not changed.parents

    return Journal(is_state)


def _differed() -> GradientError:
    return GradientError(
        "checkpoint: the function ran other ops or computed other values in the backward pass than at first, "
        "so something that it reads has changed meanwhile; change that after backward, or pass it as an "
        "argument that nothing changes"
    )


def _is_same(first: Fingerprint | Saved, second: Tensor) -> bool:
    if isinstance(first, Saved):
        leaf = first.restore("checkpoint")
        if (leaf._spec, leaf._fields) == (second._spec, second._fields):
            return True
        first = Fingerprint(leaf)
    return first.matches(second)


def checkpoint(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`fn(*args, **kwargs)`, which saves nothing for the backward pass, and is run again in it. The gradients
    are the same.

    The second run gets the same random numbers, `autocast` and `precision`, and leaves tensors and modules as
    it found them. If it computes other values than the first, `backward` raises.

    >>> import anyfloat as af
    >>> af.grad(lambda x: af.checkpoint(lambda y: af.exp(y * y), x))(af.asarray(0.0)).item()
    0.0
    """
    if not callable(fn):
        raise OperandError(f"checkpoint: expected a function, got {type(fn).__name__}")
    if not tape.is_recording():
        return fn(*args, **kwargs)
    return _Segment(fn, (args, kwargs)).run(args, kwargs)
