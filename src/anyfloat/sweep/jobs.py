"""What every sweep of weights takes by default and refuses, by its job: rows, a ranking or a search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyfloat.errors import ArgumentError, FormatError
from anyfloat.formats import Format
from anyfloat.sweep.entries import Entry

#: Fewer tokens than these measure nothing.
FEWEST_TOKENS = 8
#: A search has one part of the inputs to itself. The next is for the table and for verifying, and the last
#: for verifying a tighter search.
SEARCH_PARTS = 3
#: By default, layers are ranked in this format, and a search chooses among the next ones.
RANKED_WEIGHTS = "mxfp4"
_SEARCHED_WEIGHTS = "bfloat16,q8_0,q6_k,mxfp6,q5_k,q4_k,nvfp4,q4_0,iq4_xs,mxfp4,q3_k"
#: Calibrating takes minutes, so by default these are all the rows of a calibrated sweep.
_CALIBRATED_WEIGHTS = "q5_0,iq4_nl,mxfp4"
#: These are the default numbers of tokens. Each job then takes a minute or two for 135M weights on 2 cores.
_TOKENS = 1024
RANKING_TOKENS = 256
_SEARCH_TOKENS = 3072


class Job(NamedTuple):
    """What a sweep does besides its rows."""

    searches: bool
    ranks: bool
    calibrates: bool = False

    def usual_formats(self, ladder: str) -> str:
        """The default rows. `ladder` has those of a sweep that does nothing else."""
        if self.searches:
            return _SEARCHED_WEIGHTS
        if self.ranks:
            return RANKED_WEIGHTS
        return _CALIBRATED_WEIGHTS if self.calibrates else ladder

    @property
    def usual_tokens(self) -> int:
        if self.searches:
            return _SEARCH_TOKENS
        return RANKING_TOKENS if self.ranks else _TOKENS

    def check(self, entries: Sequence[Entry], compute: Format | None) -> None:
        """Refuse rows that the job cannot be done with. `compute` is the one that was given for all rows."""
        if self.ranks and self.calibrates and not self.searches:
            raise ArgumentError(
                "sweep: layers are ranked as they are rounded to nearest; leave calibration out"
            )
        singles = [each for each in entries if each.single_format]
        if self.searches and any(each.compute is not compute for each in singles):
            raise ArgumentError(
                "sweep: a mix has one compute format; give it as --compute or compute=, and not after an @"
            )
        if (self.searches or self.ranks) and not singles:
            job = "a search chooses from" if self.searches else "layers are ranked in"
            raise ArgumentError(f"sweep: {job} single formats, and the list has none; add one, such as q4_0")


def check_compute(format: Format | None) -> None:
    if format is not None and format.kind != "f":
        raise FormatError(f"sweep: compute must be a real float or block format such as q8_0, got {format}")


def check_tokens(tokens: int | None, fewest: int = FEWEST_TOKENS) -> None:
    if tokens is not None and tokens < fewest:
        raise ArgumentError(f"sweep: needs at least {fewest} tokens, got a bound of {tokens}; allow more")
