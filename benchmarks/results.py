"""What a case reports, and the inputs that all cases share."""

from dataclasses import dataclass

import anyfloat as af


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


def normal(shape, format, seed=0, device=None):
    return af.random.default_rng(seed).standard_normal(shape, dtype=format, device=device)
