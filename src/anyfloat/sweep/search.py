"""The search for a mix of formats, for the weights of a model or the lines of a program.

Estimates of what each site loses in each format propose mixes, and measurements decide. A mix is
proposed by taking the cheapest savings first, along the lower convex hull of each site's options. For a limit
on the error, the budget of estimates is then corrected by what each trial measured. Every single format is a
candidate too. The result is a good mix, and not provably the best.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from anyfloat.formats import Format
from anyfloat.sweep.request import Limits
from anyfloat.sweep.trials import Progress

Assignment = dict[str, Format]
Measure = Callable[[Assignment], float]

_MOST_TRIALS = 8
#: This many savings are tried as the last one that makes a mix fit.
_MOST_ENDINGS = 4
#: A mix that uses this much of the error that it may is not worth bettering.
_CLOSE_ENOUGH = 0.95
#: Where each trial is costly, a search ends after this many once it has a mix within the limit.
_COSTLY_TRIALS = 3
#: A search aims at this share of the limit if it is verified on other inputs, which give another error.
_MARGIN = 0.9


class Option(NamedTuple):
    """A format for one site. The estimate is the error that it adds, to the metric's power."""

    format: Format
    bytes: int
    estimate: float


#: Each site's options, beginning with the one that loses nothing.
Options = Mapping[str, Sequence[Option]]


class Trial(NamedTuple):
    formats: Assignment
    bytes: int
    estimate: float
    error: float


class Check(NamedTuple):
    """A mix's error as the search measured it, and as it was verified."""

    bytes: int
    search_error: float
    error: float


class Mix(NamedTuple):
    """The outcome of a search.

    - `model`: the module or the function with these formats, which can be called
    - `max_error`, `max_bytes`: the limits, or None
    - `checks`: every attempt to verify a mix. The last is this one's
    - `formats`: the format of each weight, or of each input and source line
    - `is_held_out`: whether the checks used inputs that the search had not seen
    - `is_calibrated`: whether its weights are calibrated, so that `formats` alone do not give the model
    """

    model: Any
    max_error: float | None
    checks: list[Check]
    formats: Assignment = {}  # noqa: RUF012
    max_bytes: int | None = None
    is_held_out: bool = True
    is_calibrated: bool = False

    @property
    def error(self) -> float:
        return self.checks[-1].error

    @property
    def bytes(self) -> int:
        return self.checks[-1].bytes

    @property
    def verified(self) -> bool:
        """Whether it was measured to be within the limits."""
        is_accurate = self.error < math.inf if self.max_error is None else self.error <= self.max_error
        return is_accurate and (self.max_bytes is None or self.bytes <= self.max_bytes)


def _hull_steps(options: Sequence[Option]) -> list[tuple[float, Option]]:
    """Ever smaller options along the lower convex hull, each with its error for a byte saved."""
    steps = []
    last = options[0]
    while smaller := [each for each in options if each.bytes < last.bytes]:
        prices = [(each.estimate - last.estimate) / (last.bytes - each.bytes) for each in smaller]
        price, last = min(zip(prices, smaller, strict=True), key=lambda pair: (pair[0], -pair[1].bytes))
        steps.append((price, last))
    return steps


def _savings(options: Options) -> list[tuple[str, Option]]:
    """The steps along every site's hull, the cheapest first."""
    steps = [(price, name, option) for name, each in options.items() for price, option in _hull_steps(each)]
    return [step[1:] for step in sorted(steps, key=lambda step: step[0])]


def _every(options: Options) -> list[tuple[str, Option]]:
    return [(name, option) for name, each in options.items() for option in each]


def within_estimate(options: Options, budget: float) -> dict[str, Option]:
    """Take the cheapest savings first, as long as their estimates fit in the budget."""
    chosen = {name: each[0] for name, each in options.items()}
    # What is left at the end may still pay for an option that lies above its hull.
    for name, option in _savings(options) + _every(options):
        cost = option.estimate - chosen[name].estimate
        if option.bytes < chosen[name].bytes and cost <= budget:
            chosen[name] = option
            budget -= cost
    return chosen


def within_bytes(options: Options, room: int) -> dict[str, Option]:
    """Take the cheapest savings until the mix fits, and spend what is then left where it gains most.

    The last saving may be far more than is needed, as an embedding's is. So dearer ones are tried instead.
    """
    chosen = {name: each[0] for name, each in options.items()}
    room -= sum(each.bytes for each in chosen.values())
    mixes = list[dict[str, Option]]()
    passed = set[str]()
    for name, option in _savings(options):
        if room >= 0 or len(mixes) == _MOST_ENDINGS:
            break
        if name in passed:
            continue
        left = room + chosen[name].bytes - option.bytes
        if left >= 0:
            mixes.append(_refilled(options, chosen | {name: option}, left))
            passed.add(name)
        else:
            chosen[name] = option
            room = left
    mixes = mixes or [_refilled(options, chosen, max(room, 0))]
    return min(mixes, key=lambda mix: sum(each.estimate for each in mix.values()))


def _refilled(options: Options, chosen: dict[str, Option], room: int) -> dict[str, Option]:
    while gains := [
        (chosen[name].estimate - option.estimate, name, option)
        for name, option in _every(options)
        if option.estimate < chosen[name].estimate and option.bytes - chosen[name].bytes <= room
    ]:
        _, name, option = max(gains, key=lambda gain: gain[0] / max(gain[2].bytes - chosen[gain[1]].bytes, 1))
        room -= option.bytes - chosen[name].bytes
        chosen[name] = option
    return chosen


class Search:
    """The trials of one search, none of which is measured twice.

    `fixed_bytes` is the size of all that has no options, and `power` is the metric's. If a trial `is_costly`,
    as a calibration is, the estimates are trusted further.
    """

    def __init__(
        self,
        options: Options,
        measure: Measure,
        fixed_bytes: int,
        power: int,
        progress: Progress,
        *,
        is_costly: bool = False,
    ) -> None:
        self._is_costly = is_costly
        self._options = options
        self._measure = measure
        self._fixed_bytes = fixed_bytes
        self._power = power
        self._progress = progress
        self.trials: list[Trial] = []

    def _sums(self, chosen: Mapping[str, Option]) -> tuple[int, float]:
        size = self._fixed_bytes + sum(each.bytes for each in chosen.values())
        return size, sum(each.estimate for each in chosen.values())

    def _tried(self, chosen: Mapping[str, Option]) -> Trial:
        formats = {name: each.format for name, each in chosen.items()}
        if known := next((each for each in self.trials if each.formats == formats), None):
            return known
        self._progress(len(self.trials), len(self.trials) + 2, f"mix {len(self.trials) + 1}")
        self.trials.append(Trial(formats, *self._sums(chosen), self._measure(formats)))
        return self.trials[-1]

    def _single_formats(self) -> list[dict[str, Option]]:
        """Each format alone. The estimates are noisy, and a mix should not lose to one format."""
        by_format = {name: {each.format: each for each in own} for name, own in self._options.items()}
        formats = dict.fromkeys(format for own in by_format.values() for format in own)
        return [
            {name: own.get(format, self._options[name][0]) for name, own in by_format.items()}
            for format in formats
        ]

    def smallest_within(self, limit: float) -> Trial:
        """The smallest mix found within an error, or if there is none the one that loses nothing."""
        low = 0.0
        high = math.inf
        budget = limit**self._power
        close_enough = _CLOSE_ENOUGH**3 if self._is_costly else _CLOSE_ENOUGH
        earlier = len(self.trials)
        for _ in range(_MOST_TRIALS):
            trial = self._tried(within_estimate(self._options, budget))
            if close_enough * limit <= trial.error <= limit and limit:
                break
            has_one = any(each.error <= limit for each in self.trials)
            if self._is_costly and has_one and len(self.trials) - earlier >= _COSTLY_TRIALS:
                break
            if trial.error <= limit:
                low = budget
            else:
                high = min(budget, trial.estimate)
            # The estimates are off by a factor that changes slowly from one mix to the next.
            share = (1 + close_enough) / 2 * limit / trial.error if trial.error > 0 else 8.0
            budget = (budget or 1e-12) * min(max(share, 1 / 64), 64) ** self._power
            if not low < budget < high:
                budget = math.sqrt(low * high) if low else high / 2
        for chosen in sorted(self._single_formats(), key=self._sums):
            size, estimate = self._sums(chosen)
            is_likely = estimate <= (low if self._is_costly else 4 * max(limit**self._power, low))
            if is_likely and all(size < each.bytes for each in self.trials if each.error <= limit):
                self._tried(chosen)
        within = [each for each in self.trials if each.error <= limit]
        if not within:
            return self._tried({name: each[0] for name, each in self._options.items()})
        return min(within, key=lambda each: (each.bytes, each.error))

    def best_within(self, size: int) -> Trial:
        """The most accurate mix found within a size, or if there is none the smallest."""
        first = self._tried(within_bytes(self._options, size - self._fixed_bytes))
        fitting = [each for each in self._single_formats() if self._sums(each)[0] <= size]
        others = sorted(fitting, key=lambda each: self._sums(each)[1])[:2]
        if self._is_costly:
            others = [each for each in others if self._sums(each)[1] < first.estimate]
        return min([first, *map(self._tried, others)], key=lambda each: (each.bytes > size, each.error))

    def verified(self, limits: Limits, verifiers: Sequence[Measure], *, is_held_out: bool) -> Mix:
        """Search, and verify. Each further verifier serves for a tighter search, if the last mix has failed.

        The mix has no model yet.
        """
        limit = limits.max_error
        if limit is None:
            assert limits.max_bytes is not None
            trial = self.best_within(limits.max_bytes)
            checks = [Check(trial.bytes, trial.error, verifiers[0](trial.formats))]
            return Mix(None, limit, checks, trial.formats, limits.max_bytes, is_held_out)
        margin = _MARGIN if is_held_out else 1.0
        aim = margin * limit
        checks = []
        refuted = None
        for verify in verifiers:
            trial = self.smallest_within(aim)
            if limits.max_bytes is not None and trial.bytes > limits.max_bytes:
                fitting = self.best_within(limits.max_bytes)
                trial = fitting if fitting.error <= limit else trial
            if trial is refuted:  # on other inputs it might pass by luck
                break
            checks.append(Check(trial.bytes, trial.error, verify(trial.formats)))
            if checks[-1].error <= limit:
                break
            aim = _MARGIN * min(aim, trial.error) * limit / checks[-1].error
            refuted = trial
        return Mix(None, limit, checks, trial.formats, limits.max_bytes, is_held_out)
