"""Before any data moves, the ranks compare what they are about to do.

So a mistake is an error, not a hang.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from anyfloat.errors import Error

ENDED = "has ended"
#: A rank that has waited this long stops spinning, and leaves its core to the others.
_SPIN_SECONDS = 0.02
_give_way = getattr(os, "sched_yield", lambda: None)


class RankError(Error, RuntimeError, ValueError):
    """Ranks disagree, one has failed or ended early, or the job cannot start.

    >>> import anyfloat as af
    >>> issubclass(af.distributed.RankError, af.Error)
    True
    """


def wait(request: Any) -> None:
    """Wait for a request by polling it. MPI's own wait spins for ever, and cannot be interrupted."""
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 200, 0.002))
        else:
            _give_way()


def agree(communicator: Any, op: str, text: str, failure: Exception | None = None) -> None:
    """Return if all ranks give the same text and no failure. Otherwise all raise the same error."""
    from mpi4py import MPI

    digest = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest())
    words = np.array([digest, 1 if failure else -digest], np.int64)  # the greatest and the least
    wait(communicator.Iallreduce(MPI.IN_PLACE, words, MPI.MAX))
    if words[0] != -words[1]:
        raise _error(communicator.allgather((op, text, failure and _summary(failure)))) from failure


def _summary(failure: Exception) -> tuple[type[Exception], str]:
    """A class for the failure that every rank knows, and the failure's message."""
    kind = next(each for each in type(failure).__mro__ if each.__module__ in ("builtins", "anyfloat.errors"))
    return RankError if kind in (Exception, Error) else kind, str(failure) or type(failure).__name__


def _error(reports: Sequence[tuple[str, str, tuple[type[Exception], str] | None]]) -> Exception:
    for rank, (op, _, failure) in enumerate(reports):
        if failure:
            message = f"{op}: on rank {rank}, {failure[1].removeprefix(f'{op}: ')}"
            with suppress(TypeError):  # a few built-in errors need more than a message
                return failure[0](message)
            return RankError(message)
    groups: dict[str, list[int]] = {}
    for rank, (_, text, _) in enumerate(reports):
        groups.setdefault(text, []).append(rank)
    told = "; ".join(
        f"rank {ranks[0]}{f' (and {len(ranks) - 1} more)' if ranks[1:] else ''} {text}"
        for text, ranks in list(groups.items())[:8]
    )
    op = next(op for op, text, _ in reports if text != ENDED)
    return RankError(
        f"{op}: the ranks disagree: {told}. Every rank must make the same calls in the same order, with the "
        "same shapes and formats"
    )
