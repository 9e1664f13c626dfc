"""Running a piece of work again and again: from the same seed, against the clock, and without giving up."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from anyfloat.errors import Error
from anyfloat.ops import streams
from anyfloat.runtime.devices import synchronize

#: A progress callback is told how much is done, out of how much, and what comes next.
Progress = Callable[[int, int, str], None]

_ENOUGH_SECONDS = 0.2


def no_progress(done: int, total: int, label: str) -> None:
    """Ignore the progress of a sweep that nobody watches."""


@contextmanager
def same_seed() -> Iterator[None]:
    """Seed the global streams of anyfloat, NumPy and Python, and then put the caller's back."""
    ours = streams.shared()
    numpys = np.random.get_state(legacy=False)
    pythons = random.getstate()
    try:
        streams.share(streams.Stream(0))
        np.random.seed(0)
        random.seed(0)
        yield
    finally:
        streams.share(ours)
        np.random.set_state(numpys)
        random.setstate(pythons)


def timed(work: Callable[[], object]) -> float:
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def best_time(trial: Callable[[], float], fewest: int = 1, most: int = 5) -> float:
    """The least time of up to `most` trials, or of the `fewest` if the work is slow.

    The work's kernels must have been compiled.
    """
    times = [trial() for _ in range(fewest)]
    while len(times) < most and sum(times) < _ENOUGH_SECONDS:
        times.append(trial())
    return min(times)


def reason(error: BaseException) -> str:
    """An exception in one line. anyfloat's own messages need no class name to be understood."""
    message = " ".join(str(error).split())
    if isinstance(error, Error):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
