"""What a case reports, and the inputs that all cases share."""

import math
import statistics
from dataclasses import dataclass

import anyfloat as af

HEADING = "| Case | Format | Time | Rate | Against | Its time | Ratio | Target |\n" + "|---" * 8 + "|"
MEMORY_HEADING = (
    "| Megabytes | After a first op | Peak beyond that, 10 steps | Steps | Peak then |\n" + "|---" * 5 + "|"
)
GROWTH_HEADING = (
    "| Work | Size | Time | Ten times the size | Memory | Ten times the size |\n" + "|---" * 6 + "|"
)


@dataclass
class Result:
    """`ratio` is the other's time over ours, so more is better."""

    case: str
    format: str
    seconds: float
    against: str
    other_seconds: float
    target: float | None
    rate: str = ""

    @property
    def ratio(self):
        return self.other_seconds / self.seconds


def geometric_mean(results, format, target, against="the fastest"):
    ours, theirs = (
        statistics.geometric_mean(getattr(each, name) for each in results)
        for name in ("seconds", "other_seconds")
    )
    return Result("geometric mean", format, ours, against, theirs, target)


def duration(seconds):
    return (
        ""
        if math.isnan(seconds)
        else f"{seconds * 1e3:.3g} ms"
        if seconds > 1e-4
        else f"{seconds * 1e6:.3g} µs"
    )


def row(result):
    ratio = "" if math.isnan(result.ratio) else f"{result.ratio:.2f}"
    verdict = (
        ""
        if not result.target
        else f"{result.target:.3g}{'' if result.ratio >= result.target else ' missed'}"
    )
    cells = (
        result.case,
        result.format,
        duration(result.seconds),
        result.rate,
        result.against,
        duration(result.other_seconds),
    )
    return f"| {' | '.join((*cells, ratio, verdict))} |"


def normal(shape, format, seed=0, device=None):
    return af.random.default_rng(seed).standard_normal(shape, dtype=format, device=device)
