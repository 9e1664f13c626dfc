"""Running a piece of work again and again: from the same seed, against the clock, and without giving up."""

import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import unwrap
from typing import Any

import numpy as np

from anyfloat.core.dispatch import plans
from anyfloat.errors import Error
from anyfloat.ops import streams
from anyfloat.runtime.devices import synchronize

#: A progress callback is told how much is done, out of how much, and what comes next.
Progress = Callable[[int, int, str], None]

_ENOUGH_SECONDS = 0.2


def no_progress(done: int, total: int, label: str) -> None:
    """Ignore the progress of a sweep that nobody watches."""


def _seeding(original: Callable[..., Any]) -> Callable[..., Any]:
    """Give a `default_rng` that takes a missing seed from the global stream, in this thread's run."""
    thread = threading.get_ident()

    @wraps(original)
    def default_rng(seed: Any = None) -> Any:
        is_running = thread == threading.get_ident() and np.random.default_rng is not unwrap(original)
        return original(np.random.randint(1 << 31) if seed is None and is_running else seed)

    return default_rng


@contextmanager
def same_seed() -> Iterator[None]:
    """Seed the global streams of anyfloat, NumPy, Python and PyTorch, and then put the caller's back."""
    torch = sys.modules.get("torch")
    default_rng = np.random.default_rng
    torchs = torch and torch.get_rng_state()
    ours = streams.shared()
    numpys = np.random.get_state(legacy=False)
    pythons = random.getstate()
    try:
        streams.share(streams.Stream(0))
        np.random.seed(0)
        random.seed(0)
        vars(np.random)["default_rng"] = _seeding(default_rng)
        if torch:
            torch.default_generator.manual_seed(0)
        yield
    finally:
        vars(np.random)["default_rng"] = default_rng
        if torch:
            torch.set_rng_state(torchs)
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

    A first trial that had to plan or compile anything is not counted.
    """
    planned = len(plans)
    times = [trial() for _ in range(fewest)]
    if len(plans) != planned:
        times[0] = trial()
    while len(times) < most and sum(times) < _ENOUGH_SECONDS:
        times.append(trial())
    return min(times)


@contextmanager
def errors_named(op: str) -> Iterator[None]:
    """Have errors name what the user called, where most of its work is a sweep's or a save's."""
    try:
        yield
    except Error as error:
        if error.args and isinstance(error.args[0], str):
            error.args = (re.sub(r"^(sweep|models\.save):", f"{op}:", error.args[0]), *error.args[1:])
        raise


def reason(error: BaseException) -> str:
    """An exception in one line. anyfloat's own messages need no class name to be understood."""
    message = " ".join(str(error).split())
    if isinstance(error, Error):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
