"""The smallest mix of formats within a divergence. Estimates propose mixes, and measurements decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from anyfloat.formats import Format
from anyfloat.sweep.language.estimates import Option

_MOST_TRIALS = 7
#: A mix that uses this much of the divergence that it may is not worth bettering.
_CLOSE_ENOUGH = 0.95


class Trial(NamedTuple):
    formats: dict[str, Format]
    bytes: int
    estimate: float
    kl: float


def _hull_steps(options: Sequence[Option]) -> list[tuple[float, Option]]:
    """Ever smaller options along the lower convex hull, each with its divergence for a byte saved."""
    steps = []
    last = options[0]
    while smaller := [each for each in options if each.bytes < last.bytes]:
        prices = [(each.estimate - last.estimate) / (last.bytes - each.bytes) for each in smaller]
        price, last = min(zip(prices, smaller, strict=True), key=lambda pair: (pair[0], -pair[1].bytes))
        steps.append((price, last))
    return steps


def proposal(options: Mapping[str, Sequence[Option]], budget: float) -> dict[str, Option]:
    """Choose an option for each matrix.

    The cheapest savings come first, as long as their estimates fit in the budget.
    """
    chosen = {name: each[0] for name, each in options.items()}
    steps = [(price, name, option) for name, each in options.items() for price, option in _hull_steps(each)]
    # What is left at the end may still pay for an option that lies above its hull.
    rest = [(name, option) for name, each in options.items() for option in each]
    for name, option in [step[1:] for step in sorted(steps, key=lambda step: step[0])] + rest:
        cost = option.estimate - chosen[name].estimate
        if option.bytes < chosen[name].bytes and cost <= budget:
            chosen[name] = option
            budget = budget - cost
    return chosen


def _totals(chosen: Mapping[str, Option]) -> tuple[int, float]:
    return sum(each.bytes for each in chosen.values()), sum(each.estimate for each in chosen.values())


class Search:
    def __init__(
        self, options: Mapping[str, Sequence[Option]], measure: Callable[[dict[str, Format]], float]
    ) -> None:
        self._options = options
        self._measure = measure
        self.trials: list[Trial] = []

    def _tried(self, chosen: Mapping[str, Option]) -> Trial:
        formats = {name: each.format for name, each in chosen.items()}
        if known := next((each for each in self.trials if each.formats == formats), None):
            return known
        self.trials.append(Trial(formats, *_totals(chosen), self._measure(formats)))
        return self.trials[-1]

    def _try_single_formats(self, limit: float) -> None:
        """Try each format alone, since the estimates are noisy and a mix should not lose to one format."""
        by_format = {name: {each.format: each for each in own} for name, own in self._options.items()}
        for format in dict.fromkeys(format for own in by_format.values() for format in own):
            chosen = {name: own.get(format, self._options[name][0]) for name, own in by_format.items()}
            size, estimate = _totals(chosen)
            if estimate <= 2 * limit and all(size < each.bytes for each in self.trials if each.kl <= limit):
                self._tried(chosen)

    def smallest_within(self, limit: float) -> Trial:
        """The smallest mix found within the limit, or if there is none the matrices as they are stored."""
        low = 0.0
        high = math.inf
        budget = limit
        for _ in range(_MOST_TRIALS):
            trial = self._tried(proposal(self._options, budget))
            if _CLOSE_ENOUGH * limit <= trial.kl <= limit:
                break
            if trial.kl <= limit:
                low = budget
            else:
                high = min(budget, trial.estimate)
            # The estimates are off by a factor that changes slowly from one mix to the next.
            factor = (1 + _CLOSE_ENOUGH) / 2 * limit / trial.kl if trial.kl else math.inf
            budget *= min(max(factor, 1 / 16), 16)
            if not low < budget < high:
                budget = math.sqrt(low * high) if low else high / 2
        self._try_single_formats(limit)
        within = [each for each in self.trials if each.kl <= limit]
        if not within:
            return self._tried({name: each[0] for name, each in self._options.items()})
        return min(within, key=lambda each: (each.bytes, each.kl))
