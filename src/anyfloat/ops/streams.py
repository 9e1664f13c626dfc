"""Streams of random keys. The state is a tensor, so a draw is device work like any other."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfloat.core.apply import apply
from anyfloat.core.arrays import from_numpy
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Expression, Primitive, Signature
from anyfloat.core.tensor import Tensor, positions
from anyfloat.core.transfers import moved
from anyfloat.core.writes import write
from anyfloat.errors import ArgumentError
from anyfloat.formats import uint64
from anyfloat.layout import Shape
from anyfloat.numerics.random_bits import threefry, whole
from anyfloat.runtime.devices import Device


def _words(name: str, operands: Sequence[Expression]) -> Signature:
    return Signature((uint64,) * len(operands), uint64, uint64)


_TICKET = single(Primitive("random_key", _words, lambda key, count: whole(*threefry(key, count)), cost=80))
_ADVANCE = single(Primitive("random_advance", _words, lambda count: count + 1))
_lock = threading.Lock()


class Stream:
    """Each draw gets a key of its own, made from the seed and the number of draws before it."""

    def __init__(self, seed: Any) -> None:
        try:
            key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"a seed is None, an integer from 0 up or a sequence of such; got {seed!r}"
            ) from None
        self._key = from_numpy(key.reshape(()))
        self._count = from_numpy(np.zeros((), np.uint64))

    def draw(self, shape: Shape, device: Device) -> tuple[Tensor, Tensor]:
        """A key and each element's position: the two operands of `threefry`."""
        with _lock:
            ticket = apply(_TICKET, (self._key, self._count))
            write(_ADVANCE, (self._count,), (self._count,))
        return moved(ticket, device), positions(shape, device)


_shared: list[Stream] = []


def shared() -> Stream:
    """The stream of stochastic rounding and of `anyfloat.random`'s functions."""
    if not _shared:
        _shared.append(Stream(None))
    return _shared[0]


def share(stream: Stream) -> None:
    _shared[:] = [stream]


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
