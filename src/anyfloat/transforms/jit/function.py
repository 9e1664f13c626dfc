"""`jit`: run a function once while its launches are recorded, and from then on replay them."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from anyfloat.core import capture, tape, watches, writes
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import GradientError, OperandError
from anyfloat.ops.precision import autocast, loss_scale
from anyfloat.process.locks import Lock
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.plans import is_listened_to, listening
from anyfloat.transforms.jit.keys import PLAIN, key_of
from anyfloat.transforms.jit.recording import Recorder, refusal
from anyfloat.transforms.jit.replays import Replay
from anyfloat.transforms.jit.variables import Variables
from anyfloat.transforms.pytree import each_leaf

#: The most captures that one function keeps. Each holds the memory of its intermediates.
_MOST_CAPTURES = 16


def _stand_in(x: Tensor) -> Tensor:
    """On storages of its own, so that it is told from the same tensor reached in another way."""
    storages = tuple(
        Storage(each.address, each.nbytes, each, writable=each.writable, exposure=each.exposure)
        for each in x._storages
    )
    result = wrap(x._spec, storages, x._fields, None if x._rewrites is None else 0)
    result._record = x._record
    return result


def _no_gradient(gradient: Tensor) -> NoReturn:
    raise GradientError("backward: no gradient flows out of a function under jit; call backward inside it")


def _sealed(x: Tensor, is_tracked: bool) -> Tensor:
    """A result that gradients would have flowed through says so if they are asked for."""
    if is_tracked:
        x._record = tape.Record("jit", x._spec, (tape.Record("leaf", x._spec),), _no_gradient)
    return x


def _seal_rewritten(tensors: Sequence[weakref.ref[Tensor]]) -> None:
    """Their records are of the values that they had before the function wrote to them."""
    for each in tensors:
        if (x := each()) is not None:
            writes.forget_history(x)
            _sealed(x, is_tracked=True)


class _Result:
    """Marks a tensor's place in what a function returns."""

    def __init__(self, is_tracked: bool) -> None:
        self.is_tracked = is_tracked


def _filled(form: Any, results: Sequence[Tensor]) -> Any:
    if type(form) is _Result:
        return _sealed(results[0], form.is_tracked)
    given = iter(results)
    return each_leaf(
        lambda each: _sealed(next(given), each.is_tracked) if type(each) is _Result else each,
        form,
        copies=True,
    )


class _Jitted:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._lock = Lock()
        self._variables = Variables(function)
        #: By their arguments, the most recently made last. One without a replay has been run, but not kept.
        self._captures: list[tuple[Any, Replay | None, Any]] = []

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tensors: list[Tensor] = []
        key = (
            key_of(arguments, tensors),
            keywords and key_of(keywords, tensors),
            tape.is_recording(),
            autocast.chosen(),
            loss_scale.is_iteration_open(),
        )
        if is_listened_to() or Symbol in map(type, tensors):  # inside jit, explain or fuse
            return self._function(*arguments, **keywords)
        with self._lock:
            plain, is_same = self._variables.look()
            if not is_same:
                self._captures.clear()
            has_run = False
            whole_key = (key, plain)
            for known, replay, form in reversed(self._captures):
                if known == whole_key:
                    has_run |= replay is None
                    if replay and (inputs := replay.inputs_for(tensors)) is not None:
                        if replay.has_overlap(inputs):
                            return self._function(*arguments, **keywords)
                        return _filled(form, replay.run(inputs))
            return self._capture(key, (arguments, keywords), tensors, has_run=has_run)

    def _capture(self, key: Any, given: Any, tensors: list[Tensor], *, has_run: bool) -> Any:
        recorder = Recorder()
        stand_ins = [*map(_stand_in, tensors)]
        planes = [*map(recorder.planes, stand_ins)]
        storages = [storage for each in stand_ins for storage in each._storages]
        # One with no record stays without: the key of a sealed one would be new at each call.
        tracked = [(x, each._storages[0]) for x, each in zip(tensors, stand_ins, strict=True) if x._record]
        _in_order(tensors)
        try:
            form, results = self._recorded(recorder, given, stand_ins)
        finally:
            _in_order(tensors)
            for storage in storages:
                storage.owner.version += storage.version  # type: ignore[attr-defined]
            for x, _ in tracked:
                if x._record and x._record.is_frozen:  # by way of its stand-in
                    x.requires_grad_(False)
            _seal_rewritten([weakref.ref(x) for x, storage in tracked if storage.rewrites])
            _seal_rewritten(kept := [each for each in recorder.rewritten.values() if each() is not None])
        if kept:
            recorder.effects.append(functools.partial(_seal_rewritten, kept))
        # What the call itself has done to its variables is no reason to run it again.
        key = key, self._variables.look()[0]
        replay = Replay(recorder, planes, results)
        own = {id(each): each.owner for each in storages}
        for each in results:
            each._storages = tuple(own.get(id(storage), storage) for storage in each._storages)  # type: ignore[misc]
            each._rewrites = each._rewrites if each._rewrites is None else each._storages[0].rewrites
        if not recorder.is_replayable or (replay.leaves_tensors and not has_run):
            self._captures.append((key, None, None))
        else:
            held = [x for pair in recorder.gradients_read.values() for x in pair if x is not None]
            replay.complete()
            if not replay.has_overlap([*tensors, *held]):
                self._captures.append((key, replay, form))
        del self._captures[:-_MOST_CAPTURES]
        return _filled(form, results)

    def _recorded(self, recorder: Recorder, given: Any, stand_ins: list[Tensor]) -> tuple[Any, list[Tensor]]:
        """Nothing of the call outlasts this but the results' memory, and what the function has kept."""
        results: list[Tensor] = []

        def place(each: Any) -> Any:
            if isinstance(each, Tensor):
                results.append(wrap(each._spec, each._storages, each._fields, each._rewrites))
                return _Result(each.requires_grad)
            if not isinstance(each, PLAIN):
                raise refusal(
                    f"returns a {type(each).__name__}",
                    "return tensors and numbers, in tuples, lists and dicts",
                )
            return each

        unused = iter(stand_ins)
        arguments, keywords = each_leaf(
            lambda each: next(unused) if isinstance(each, Tensor | np.ndarray) else each, given
        )
        with capture.recording(recorder), watches.watching(recorder), listening(recorder.launched):
            return each_leaf(place, self._function(*arguments, **keywords)), results


def _in_order(tensors: Sequence[Tensor]) -> None:
    """Stand-ins are not known to a device's streams, so their tensors are taken to be written now."""
    for each in tensors:
        if each.device._queues:
            each.device._queues.in_order(lambda: None, (), each._storages)


def jit(fn: Callable[..., Any], /) -> Callable[..., Any]:
    """`fn`, which is run once and then replayed without Python, with the same bits: a whole training step, if
    you like.

    It is captured again for other shapes, strides, formats or devices of the arguments, other values of those
    that are no tensors or of the variables that it reads, and another mode or attribute of a module that it
    uses. Results are new tensors. Tensors that it closes over are read and written where they are, and random
    numbers and learning rates move on. Reading a value on the host inside it raises.

    >>> import anyfloat as af
    >>> total = af.zeros(())
    >>> @af.jit
    ... def step(x):
    ...     total[...] += x.sum()
    ...     return x * total
    >>> [step(af.ones(2)).tolist() for _ in range(3)]
    [[2.0, 2.0], [4.0, 4.0], [6.0, 6.0]]
    """
    if not callable(fn):
        raise OperandError(f"jit: expected a function, got {type(fn).__name__}")
    jitted = _Jitted(fn)

    @functools.wraps(fn, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        return jitted.call(arguments, keywords)

    return call
