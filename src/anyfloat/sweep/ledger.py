"""What one run's roundings lost, at each site: a layer, an input or a source line."""

from __future__ import annotations

from collections.abc import Iterable

from anyfloat.core.tensor import Tensor
from anyfloat.runtime import batches
from anyfloat.sweep.measures import Losses, losses_and_infinities


class Ledger:
    """The counts of one run.

    `expected` is the ledger of the reference, whose infinities are the program's own and no overflow.
    """

    def __init__(self, expected: Ledger | None = None) -> None:
        self._expected = expected._infinities if expected else None
        self._infinities: dict[str, int] = {}
        self.losses: dict[str, Losses] = {}
        #: The site at which a value first overflowed.
        self.first_overflow: str | None = None

    def add(self, site: str, wanted: Tensor, got: Tensor) -> None:
        lost, infinite = losses_and_infinities(*batches.underlying(wanted, got))
        if infinite:
            before = self._infinities.get(site, 0)
            self._infinities[site] = before + infinite
            # Those after the first overflow mostly follow from it.
            if self._expected is not None and self.first_overflow is None:
                lost += Losses(overflow=max(before + infinite - self._expected.get(site, 0), 0))
        self.count(site, lost)

    def count(self, site: str, lost: Losses) -> None:
        self.losses[site] = self.losses.get(site, Losses()) + lost
        if lost.overflow and self.first_overflow is None:
            self.first_overflow = site

    def sum(self, sites: Iterable[str] | None = None) -> Losses:
        names = self.losses if sites is None else sites
        return sum((self.losses.get(each, Losses()) for each in names), Losses())
