"""What a sweep of a function or a module is asked for, checked before any work starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from anyfloat.core.arguments import check_choice
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import ROUNDING_MODES, Format
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.entries import Entries
from anyfloat.sweep.tables import read_bytes
from anyfloat.sweep.trials import Progress, no_progress

#: These stand among a function's arguments for the format that is being tried, and for the device.
THE_FORMAT = object()
THE_DEVICE = object()

#: The positional arguments and the keywords of one call.
Batch = tuple[tuple[Any, ...], dict[str, Any]]


class Limits(NamedTuple):
    """What a mix must stay within. With neither limit there is no search."""

    max_error: float | None = None
    max_bytes: int | None = None

    def __bool__(self) -> bool:
        return self.max_error is not None or self.max_bytes is not None


def checked_limits(max_error: Any, max_bytes: Any) -> Limits:
    if max_error is not None and not (_is_number(max_error) and 0 <= max_error < math.inf):
        raise ArgumentError(f"sweep: the largest error must be a number such as 0.01, got {max_error!r}")
    return Limits(
        None if max_error is None else float(max_error), None if max_bytes is None else _size(max_bytes)
    )


def _is_number(given: Any) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool)


def _size(given: Any) -> int:
    count: Any = read_bytes(given) if isinstance(given, str) else given
    if not (_is_number(count) and 1 <= count < math.inf):
        raise ArgumentError(f"sweep: the largest size must be bytes, such as 4096 or '90MB', got {given!r}")
    return int(count)


@dataclass(frozen=True)
class Request:
    formats: Entries = None
    compute: Format | None = None
    metric: Callable[[Any, Any], Any] | None = None
    limits: Limits = Limits()  # noqa: RUF009
    #: Whether to report on each layer or source line.
    layers: bool = False
    device: DeviceLike = None
    progress: Progress = no_progress
    #: Whether to calibrate a module's weights, or the calls to calibrate them on.
    calibrate: bool | Sequence[Batch] = False
    rounding: str | None = None
    #: Whether the error is that of the worst result, and not of all results together.
    judges_worst: bool = False

    @property
    def mode(self) -> str | None:
        """The rounding mode, unless it is to nearest even."""
        return None if self.rounding == "nearest_even" else self.rounding

    @property
    def manner(self) -> str:
        """What a title says of the mode."""
        return f", rounding {self.mode}" if self.mode else ""

    def __post_init__(self) -> None:
        check_choice("sweep", "rounding", self.rounding, (None, *ROUNDING_MODES))
        if self.mode and self.calibrate:
            raise ArgumentError(
                "sweep: calibration chooses each weight's rounding itself; leave out one of them"
            )
        if self.metric is not None and not callable(self.metric):
            raise OperandError(
                f"sweep: metric must be a function of a result and its reference, got {self.metric!r}"
            )
