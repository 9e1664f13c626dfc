"""How many threads the CPU's ops use. The pool is imported late, as its back end is."""

import operator

from anyfloat.errors import ArgumentError


def get_num_threads() -> int:
    """How many threads a CPU op may use. By default, one for each core that the process may run on.

    >>> import anyfloat as af
    >>> af.get_num_threads() >= 1
    True
    """
    from anyfloat.backends.cpu import pool

    return pool.thread_count()


def set_num_threads(count: int, /) -> None:
    """Set how many threads a CPU op may use, the caller's included. Results do not depend on it.

    >>> import anyfloat as af
    >>> af.set_num_threads(af.get_num_threads())
    """
    from anyfloat.backends.cpu import pool

    try:
        number = operator.index(count)
    except TypeError:
        number = 0
    if not 1 <= number <= pool.MAX_THREADS:
        raise ArgumentError(
            f"set_num_threads: expected an integer from 1 to {pool.MAX_THREADS}, got {count!r}"
        )
    pool.set_thread_count(number)
