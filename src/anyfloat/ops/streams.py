"""Streams of random keys. The state is a tensor, so a draw is device work like any other."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from anyfloat.core import capture
from anyfloat.core.apply import apply
from anyfloat.core.arrays import from_numbers
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Expression, ScalarOp, Signature
from anyfloat.core.foreign import from_numpy
from anyfloat.core.tensor import Tensor, positions
from anyfloat.core.transfers import moved
from anyfloat.core.writes import write
from anyfloat.errors import ArgumentError
from anyfloat.formats import int64, uint64
from anyfloat.layout import Shape
from anyfloat.numerics.random.bits import threefry, whole
from anyfloat.process.interrupts import imported
from anyfloat.process.locks import Lock
from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.devices import Device


def _words(name: str, operands: Sequence[Expression]) -> Signature:
    return Signature((uint64,) * len(operands), uint64, uint64)


_DERIVE_KEY = single(ScalarOp("random_key", _words, lambda key, count: whole(*threefry(key, count)), cost=80))
#: The op that counts a stream's draws.
ADVANCE_NAME = "random_advance"
_ADVANCE = single(ScalarOp(ADVANCE_NAME, _words, lambda count: count + 1))
_lock = Lock()

#: A saved state is this number, the key, the count of draws and the count of children.
_STATE_VERSION = 1
#: Children's keys come from counters that no count of draws reaches.
_FIRST_CHILD = 1 << 63


def derived(key: Tensor, count: Tensor) -> Tensor:
    return apply(_DERIVE_KEY, (key, count))


def _word(number: int) -> Tensor:
    return from_numbers(np.array(number, np.uint64))


#: The active `repeating` scopes, from the outermost in: lists that the keys of draws are noted in, or
#: iterators that they are taken from.
_repeating: ContextVar[tuple[Any, ...]] = ContextVar("repeating", default=())


def repeating(keys: list[Tensor], *, again: bool) -> setting:
    """Note the key of each draw from any stream; or, `again`, use those keys in place of new ones."""
    return setting({_repeating: (iter(keys),) if again else (*_repeating.get(), keys)})


def is_repeating() -> bool:
    return bool(_repeating.get())


def _recorded_or_replayed(repeats: tuple[Any, ...], new: Callable[[], Tensor]) -> Tensor:
    key = next(repeats[0], None) if repeats and not isinstance(repeats[0], list) else None
    key = new() if key is None else key
    for each in repeats:
        if isinstance(each, list):
            each.append(key)
    return key


class Stream:
    """A counter-based random stream.

    Each draw gets a key of its own, made from the seed and the number of draws before it.
    """

    def __init__(self, seed: Any) -> None:
        if seed is None:
            capture.give_up("makes a generator with no seed")
        try:
            key = imported("numpy.random").SeedSequence(seed).generate_state(1, np.uint64)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"a seed is None, an integer from 0 up or a sequence of such; got {seed!r}"
            ) from None
        self._begin(_word(key[0]))

    def _begin(self, key: Tensor) -> None:
        self._key = key
        self._count = _word(0)
        self._children = _word(0)

    def __setstate__(self, state: dict[str, Tensor]) -> None:
        """Restore a pickled stream. The oldest pickles have no count of children."""
        vars(self).update({"_children": _word(0), **state})

    def draw(self, shape: Shape, device: Device) -> tuple[Tensor, Tensor]:
        """A key and each element's position: the two operands of `threefry`."""
        return self.key(device), positions(shape, device)

    def key(self, device: Device) -> Tensor:
        return _recorded_or_replayed(_repeating.get(), lambda: self._new_key(device))

    def _new_key(self, device: Device) -> Tensor:
        """Under `vmap` the examples draw apart, as in a loop, unless each has made this stream for itself."""
        key = moved(self._next_key(), device)
        for batch in batches.entered():
            if self in _shared or self._count._storages[0].made_at < batch.started_at:
                key = batch.keys(key)
        return key

    def _next_key(self) -> Tensor:
        with _lock:
            key = derived(self._key, self._count)
            write(_ADVANCE, (self._count,), (self._count,))
        return key

    def child(self) -> "Stream":
        stream = Stream.__new__(Stream)
        with _lock:
            stream._begin(derived(self._key, self._children | _FIRST_CHILD))
            write(_ADVANCE, (self._children,), (self._children,))
        return stream

    def state(self) -> Tensor:
        with _lock:
            words = [each.item() for each in (self._key, self._count, self._children)]
        return from_numpy(np.array([_STATE_VERSION, *words], np.uint64).view(np.int64))

    def resume(self, state: Tensor) -> None:
        """Take up a saved state.

        The words are written in place, so that whatever holds them sees the change.
        """
        is_list = state.dtype is int64 and state.ndim == 1 and state.size > 0
        if is_list and (version := state[0].item()) != _STATE_VERSION:
            raise ArgumentError(
                f"set_state: got a state of version {version}, and this anyfloat reads version "
                f"{_STATE_VERSION}; if get_state gave it, upgrade anyfloat"
            )
        if not is_list or state.size != 4:
            raise ArgumentError(
                f"set_state: expected the four int64 that get_state gave, got {state.dtype} of shape "
                f"{state.shape}; a state cannot be converted to another format"
            )
        with _lock:
            for number, word in enumerate((self._key, self._count, self._children), 1):
                word[...] = state[number].view(uint64)


_shared: list[Stream] = []


def shared() -> Stream:
    """The stream of `anyfloat.random`'s functions, and usually of stochastic rounding."""
    if not _shared:
        with capture.paused():
            _shared.append(Stream(None))
    stream: Stream = capture.guard(lambda: _shared[0])
    return stream


_rounding: ContextVar[Stream | None] = ContextVar("rounding", default=None)


def for_rounding() -> Stream:
    """The stream of stochastic rounding."""
    return _rounding.get() or shared()


def rounding_apart() -> setting:
    """Give stochastic rounding a new stream, so that it leaves a program's own random numbers as they are."""
    return setting({_rounding: Stream(0)})


def share(stream: Stream) -> None:
    capture.give_up("seeds the shared random stream")
    _shared[:] = [stream]
