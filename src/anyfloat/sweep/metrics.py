"""How far a result is from its reference."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import Format, arithmetic_format
from anyfloat.ops.reduction.softmax import softmax
from anyfloat.sweep.libraries import Library, handed_over, leaves_of, named_results, numbers_in
from anyfloat.sweep.measures import Distance, distance, widened

if TYPE_CHECKING:
    from anyfloat.random import Generator
    from anyfloat.sweep.request import Request


class Score(NamedTuple):
    """An error, of which less is better. The others are NaN unless the metric has them."""

    error: float
    standard_error: float = math.nan
    top1: float = math.nan


def standard_error(values: Sequence[float], fewest: int = 2) -> float:
    """The standard error of the mean of a correlated series, by batch means.

    The n values are cut into some √n batches of neighbours, or into `fewest` if that is more, whose means are
    taken to be independent.
    """
    count = len(values)
    number = max(math.isqrt(count), min(count, fewest))
    mean = math.fsum(values) / count
    edges = [count * n // number for n in range(number + 1)]
    deviations = [math.fsum(values[start:end]) - (end - start) * mean for start, end in pairwise(edges)]
    return math.hypot(*deviations) * math.sqrt(number / (number - 1)) / count


def softmax_projection(logits: Tensor, generator: Generator, axis: int = -1) -> Tensor:
    """Project logits on noise that has the covariance of their softmax, which is the curvature of a KL."""
    probabilities = softmax(logits.detach(), axis)
    noise = probabilities**0.5 * generator.standard_normal(logits.shape, device=logits.device)
    return (logits * (noise - probabilities * noise.sum(axis=axis, keepdims=True))).sum()


class Metric(ABC):
    """A measure of error. It is given the `frozen` results of one batch at a time."""

    #: The heading of its column, and the note under the table. `{}` there stands for the reference's format.
    name: str
    note: str
    #: The errors that independent roundings cause add up, once they are raised to this power.
    power = 2

    @abstractmethod
    def compare(self, result: Any, reference: Any) -> Any:
        """Give what `score` needs to know of one batch."""

    @abstractmethod
    def score(self, parts: Sequence[Any]) -> Score:
        """Give the score of all the batches together."""

    def probe(self, result: Any, generator: Generator) -> Tensor | None:
        """Give a random projection of a result that gradients flow through, or None if none do.

        To first order, the mean square of its change is the error to the `power`, up to a factor.
        """
        floats = [each for each in leaves_of(result) if isinstance(each, Tensor) and each.dtype.kind == "f"]
        tracked = [x.astype(arithmetic_format(x.dtype), copy=False) for x in floats if x.requires_grad]
        if not tracked:
            return None
        norm = math.sqrt(sum((x.detach() * x.detach()).sum().item() for x in tracked)) or 1.0
        first, *others = ((x * generator.standard_normal(x.shape, device=x.device)).sum() for x in tracked)
        return sum(others, first) / norm


class RelativeError(Metric):
    name = "error"
    note = "error: relative 2-norm, against {}"

    def __init__(self, reference_name: str = "the reference") -> None:
        self._reference_name = reference_name

    def compare(self, result: Any, reference: Any) -> Distance:
        pairs = paired(result, reference, self._reference_name)
        return sum((distance(widened(wanted), widened(got)) for got, wanted in pairs), Distance())

    def score(self, parts: Sequence[Distance]) -> Score:
        return Score(sum(parts, Distance()).error)

    def each_result(self, result: Any, reference: Any) -> list[tuple[str, Distance]]:
        """Give each of the `named_results` with its own distance, from the largest error down."""
        got = named_results(result)
        found = [
            (name, RelativeError.compare(self, got[name], wanted))
            for name, wanted in named_results(reference).items()
            if name in got
        ]
        return sorted(found, key=lambda pair: -pair[1].error)


class LargestRelativeError(RelativeError):
    """For results that nobody chose to compare together, among which a large one would hide the others."""

    note = "error: relative 2-norm of the worst variable, against {}. To choose one, write file.py:name"

    def compare(self, result: Any, reference: Any) -> Distance:
        return self.each_result(result, reference)[0][1]


def paired(result: Any, reference: Any, name: str = "the reference") -> list[tuple[Tensor, Tensor]]:
    got = numbers_in(result)
    wanted = numbers_in(reference)
    got_shapes = [x.shape for x in got]
    wanted_shapes = [x.shape for x in wanted]
    if got_shapes != wanted_shapes:
        raise ShapeError(
            f"sweep: the results have shapes {_shown(got_shapes)} in this format and {_shown(wanted_shapes)} "
            f"in {name}; return values of one shape, or give a metric"
        )
    if any((x.dtype.kind == "c") != (y.dtype.kind == "c") for x, y in zip(got, wanted, strict=True)):
        raise OperandError(f"sweep: a result is complex in only one of this format and {name}")
    return list(zip(got, wanted, strict=True))


def _shown(shapes: list[tuple[int, ...]]) -> str:
    return str(shapes) if len(shapes) <= 6 else f"{shapes[:3]} and {len(shapes) - 3} more"


class UsersMetric(Metric):
    """A function of the user's. It gets copies in the arrays of the program's own library."""

    name = "error"
    note = "error: by the given metric, against {}"

    def __init__(self, function: Callable[[Any, Any], Any], library: Library, format: Format) -> None:
        self._function = function
        self._library = library
        self._format = format

    def compare(self, result: Any, reference: Any) -> float:
        value = self._function(
            *(handed_over(each, self._library, self._format) for each in (result, reference))
        )
        try:
            error = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise OperandError(
                f"sweep: metric must give one real number, got {type(value).__name__}; take its mean"
            ) from None
        return math.inf if math.isnan(error) else error

    def score(self, parts: Sequence[float]) -> Score:
        return Score(sum(parts) / len(parts))


def metric_for(request: Request, library: Library, format: Format) -> Metric:
    if request.metric is not None:
        return UsersMetric(request.metric, library, format)
    return (LargestRelativeError if request.judges_worst else RelativeError)(format.name)
