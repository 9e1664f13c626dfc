"""How far a model's logits, embeddings or other outputs are from the reference's.

A result is a list of pairs: values of shape [examples, positions, features], and a mask of shape [examples,
positions] that is false for padding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from anyfloat.core.tensor import Tensor
from anyfloat.formats import float64
from anyfloat.linalg import vector_norm
from anyfloat.nn.functional import log_softmax
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.sweep.measures import Distance
from anyfloat.sweep.metrics import Metric, RelativeError, Score, softmax_projection, standard_error
from anyfloat.transforms.fuse import fuse

if TYPE_CHECKING:
    from anyfloat.random import Generator

Result = Sequence[tuple[Tensor, Tensor]]

#: About this many values are held in float64 at once.
_SLICE = 1 << 20
_TINY = 1e-30


def _counted(result: Result) -> list[Tensor]:
    """Give the rows of each output that are no padding."""
    return [values[mask] for values, mask in result]


def _slices(result: Result, reference: Result) -> Iterator[tuple[Tensor, Tensor]]:
    for got, wanted in zip(_counted(result), _counted(reference), strict=True):
        step = max(_SLICE // got.shape[1], 1)
        for start in range(0, len(got), step):
            yield got[start : start + step].astype(float64), wanted[start : start + step].astype(float64)


def _mean(errors: Sequence[float]) -> Score:
    if not all(map(math.isfinite, errors)):
        return Score(math.inf)
    mean = max(math.fsum(errors) / max(len(errors), 1), 0.0)
    return Score(mean, standard_error(errors, fewest=8) if len(errors) > 1 else math.nan)


def _scaled_sum(projections: Sequence[Tensor], rows: Sequence[Tensor]) -> Tensor:
    """Both measures are the mean, over the rows, of half a square."""
    return sum(projections[1:], projections[0]) / math.sqrt(2 * max(sum(map(len, rows)), 1))


@fuse
def _divergence_terms(wanted: Tensor, got: Tensor) -> Tensor:
    """A class that the reference rules out adds nothing."""
    return where(wanted == -math.inf, 0.0, exp(wanted) * (wanted - got))


class Divergence(Metric):
    """The mean KL divergence of some softmaxes, and the share of them whose likeliest class is unchanged."""

    name = "KL"
    power = 1

    def __init__(self, subject: str) -> None:
        self.note = (
            f"KL: the mean divergence of {subject} from {{0}}'s, in nats, with its standard error. "
            "top-1: how often the likeliest is {0}'s"
        )

    def compare(self, result: Result, reference: Result) -> tuple[list[float], int]:
        divergences: list[float] = []
        agreed = 0
        for got, wanted in _slices(result, reference):
            terms = _divergence_terms(log_softmax(wanted, -1), log_softmax(got, -1))
            divergences += terms.sum(axis=-1).tolist()
            agreed += (got.argmax(axis=-1) == wanted.argmax(axis=-1)).sum().item()
        return divergences, agreed

    def score(self, parts: Sequence[tuple[list[float], int]]) -> Score:
        divergences = [each for own, _ in parts for each in own]
        score = _mean(divergences)
        if score.error == math.inf or not divergences:
            return score
        return score._replace(top1=sum(agreed for _, agreed in parts) / len(divergences))

    def probe(self, result: Result, generator: Generator) -> Tensor:
        rows = _counted(result)
        return _scaled_sum([softmax_projection(each, generator) for each in rows], rows)


def _directions(rows: Tensor) -> Tensor:
    return rows / maximum(vector_norm(rows, axis=-1, keepdims=True), _TINY)


class CosineDistance(Metric):
    """1 - cosine is half the squared distance of two unit vectors, in which nothing cancels."""

    name = "1 - cos"
    power = 1

    def __init__(self, subject: str) -> None:
        self.note = f"1 - cos: the mean cosine distance of {subject} from {{}}'s, with its standard error"

    def compare(self, result: Result, reference: Result) -> list[float]:
        distances: list[float] = []
        for got, wanted in _slices(result, reference):
            change = _directions(got) - _directions(wanted)
            distances += ((change * change).sum(axis=-1) / 2).tolist()
        return distances

    def score(self, parts: Sequence[list[float]]) -> Score:
        return _mean([each for own in parts for each in own])

    def probe(self, result: Result, generator: Generator) -> Tensor:
        rows = _counted(result)
        noises = [generator.standard_normal(each.shape, device=each.device) for each in rows]
        return _scaled_sum(
            [(_directions(x) * noise).sum() for x, noise in zip(rows, noises, strict=True)], rows
        )


class OutputError(RelativeError):
    """The relative error of what is no padding."""

    def __init__(self, subject: str) -> None:
        super().__init__()
        self.note = f"error: relative 2-norm of {subject}, against {{}}"

    def compare(self, result: Any, reference: Any) -> Distance:
        return super().compare(_counted(result), _counted(reference))

    def probe(self, result: Any, generator: Generator) -> Tensor | None:
        return super().probe(_counted(result), generator)
