"""The result of a check, as text for a bug report and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from anyfloat.check.catalogue import SPEED, VENDOR_GEMM, family_of
from anyfloat.check.outcomes import Machine, Outcome
from anyfloat.check.timings import TIMINGS

_WIDTH = 100
#: Further failures of a family are only named.
_DETAILED_FAILURES = 3


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent))


def _counts(outcomes: Iterable[Outcome]) -> Counter[str]:
    return Counter("failed" if each.is_failure else each.status for each in outcomes)


def _note(family: str, outcomes: list[Outcome]) -> str:
    notes = []
    if refused := dict.fromkeys(each.detail for each in outcomes if each.status == "refused"):
        notes.append(f"refuses {', '.join(refused)}")
    if family == VENDOR_GEMM:
        taken = sum(bool(each.library_calls) for each in outcomes)
        notes.append(f"a vendor's library took {taken or 'none'}")
    return "; ".join(notes)


@dataclass
class Report:
    machine: Machine
    #: How many cases were chosen. If there are fewer outcomes, the check was interrupted.
    planned: int
    outcomes: list[Outcome] = field(default_factory=list)
    seconds: float = 0

    @property
    def failures(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.is_failure]

    def speeds(self) -> list[dict[str, Any]]:
        """Each timing that was measured, and its ratio to the one that it is compared with."""
        rates = {each.case.removeprefix(f"{SPEED}/"): each.rate for each in self.outcomes if each.rate}
        rows = []
        for name, rate in rates.items():
            against = next((each for each in TIMINGS[name].against if each in rates), None)
            ratio = rate / rates[against] if against else None
            rows.append(
                {"name": name, "rate": rate, "unit": TIMINGS[name].unit, "against": against, "ratio": ratio}
            )
        return rows

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.machine),
            "passed": not self.failures and len(self.outcomes) == self.planned,
            "seconds": self.seconds,
            "cases": [asdict(each) for each in self.outcomes],
            "speeds": self.speeds(),
        }

    def __str__(self) -> str:
        sections = (self._heading(), self._families(), self._speeds(), self._failures(), self._verdict())
        return "\n\n".join(filter(None, map("\n".join, sections)))

    def _heading(self) -> Iterator[str]:
        machine = self.machine
        yield f"device {machine.device}: {machine.description}"
        for name, text in machine.details.items():
            yield from _wrapped(text, f"  {name:<11}")
        yield ", ".join(f"{name} {version}" for name, version in machine.versions.items())

    def _families(self) -> Iterator[str]:
        checked = [each for each in self.outcomes if family_of(each.case) != SPEED]
        if checked:
            yield f"{'family':<12}{'passed':>8}{'failed':>8}{'refused':>9}{'seconds':>9}"
        for family, group in groupby(checked, lambda each: family_of(each.case)):
            outcomes = list(group)
            counts = _counts(outcomes)
            seconds = sum(each.seconds for each in outcomes)
            numbers = f"{counts['passed']:>8}{counts['failed']:>8}{counts['refused']:>9}{seconds:>9.1f}"
            yield f"{family:<12}{numbers}  {_note(family, outcomes)}".rstrip()

    def _speeds(self) -> Iterator[str]:
        if rows := self.speeds():
            yield f"{SPEED:<18}{'rate':>10}"
        for row in rows:
            rate = f"{row['rate']:,.0f}" if row["rate"] >= 100 else f"{row['rate']:.3g}"
            ratio = f"{row['ratio']:.2f} of {row['against']}" if row["against"] else ""
            yield f"{row['name']:<18}{rate:>10} {row['unit']:<9}{ratio}".rstrip()

    def _failures(self) -> Iterator[str]:
        for _, group in groupby(self.failures, lambda each: family_of(each.case)):
            failures = list(group)
            for each in failures[:_DETAILED_FAILURES]:
                yield f"{each.case} {each.status}"
                for line in each.detail.splitlines()[:8]:
                    yield from _wrapped(line, "  ")
                yield from _wrapped(", ".join([*each.library_calls, *each.kernels]), "  kernels: ")
            yield from _wrapped(", ".join(each.case for each in failures[_DETAILED_FAILURES:]), "also ")

    def _verdict(self) -> Iterator[str]:
        counts = _counts(each for each in self.outcomes if each.is_failure or family_of(each.case) != SPEED)
        parts = [f"{counts[status]} {status}" for status in ("passed", "failed", "refused")]
        if missing := self.planned - len(self.outcomes):
            parts.append(f"{missing} not run")
        yield f"{', '.join(parts)} in {self.seconds:.0f} s"
