"""Timing several contenders fairly on a noisy machine."""

import time

#: Other libraries' idle threads spin for a while, and would take cores from the next contender.
SETTLE_SECONDS = 0.12
#: A contender that is this much slower than another peer cannot be the fastest, and is timed no further.
HOPELESS = 3


def _best_of(function, seconds):
    """The least time of one call. Short calls are timed in bunches of about a millisecond."""
    best = float("inf")
    calls = 1
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        end = time.perf_counter()
        best = min(best, (end - start) / calls)
        if end > deadline:
            return best
        calls = max(1, int(1e-3 / best))


def race(ours, peers, *, rounds, seconds=0.15, warms_peers=True):
    """The best time of each function. They take turns, so that a slow spell of the machine hits them all."""
    contenders = {**ours, **peers}
    for function in (contenders if warms_peers else ours).values():
        function()  # compiles
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        fastest_peer = min((best[name] for name in peers), default=0)
        for name, function in contenders.items():
            if name not in peers or not HOPELESS * fastest_peer < best[name] < float("inf"):
                time.sleep(SETTLE_SECONDS)
                best[name] = min(best[name], _best_of(function, seconds))
    return best
