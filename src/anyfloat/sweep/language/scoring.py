"""How well a model predicts a text, how far it is from the reference, and how fast it generates."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, float64, int64
from anyfloat.models import LanguageModel
from anyfloat.models.architectures.language import Caches
from anyfloat.nn.functional import log_softmax
from anyfloat.ops.creation import arange, asarray
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.process.locks import cached_property
from anyfloat.runtime.devices import CPU
from anyfloat.sweep.language.texts import Window, predictions
from anyfloat.sweep.metrics import standard_error
from anyfloat.transforms.fuse import fuse

#: Logits are made for this many tokens at once: enough for a quick GEMM, and 25 MB at 50,000 words.
_CHUNK = 128
#: This many tokens of a chunk are compared at once, in float64.
_SLICE = 16
#: The reference's logits are kept up to this size, and beyond it are made again from its hidden states.
_KEPT_BYTES = 256 << 20
#: A timing has this many tokens of prefill, of decode steps that capture the step, and of timed steps.
_PROMPT = 8
_UNTIMED = 3
_TIMED = 24


class Score(NamedTuple):
    """How well a model predicts a text. `kl` is infinite if any logit is infinite or NaN."""

    perplexity: float = math.nan
    kl: float = math.inf
    top1: float = math.nan
    kl_error: float = math.nan


def hidden_states(model: LanguageModel, window: Window, caches: Caches | None = None) -> Tensor:
    """The last layer's hidden states, with a row for each prediction. Any KV caches must be empty."""
    tokens = asarray([[*window.opening, *window.tokens[:-1]]], int64, device=model.device)
    positions = arange(tokens.shape[1], device=model.device)
    return model._hidden(tokens, positions, caches or [None] * model._num_layers)[0, len(window.opening) :]


@fuse
def _divergence_terms(wanted: Tensor, got: Tensor) -> Tensor:
    return exp(wanted) * (wanted - got)


class Reference:
    """A float32 model's predictions for some windows, which other models are scored against."""

    def __init__(self, model: LanguageModel, windows: Sequence[Window]) -> None:
        self.model = model
        self.windows = windows
        self._hidden = [hidden_states(model, each) for each in windows]
        self._kept: dict[tuple[int, int], Tensor] = {}

    def _logits(self, number: int, first: int) -> Tensor:
        if (logits := self._kept.get((number, first))) is None:
            logits = self.model._logits(self._hidden[number][first : first + _CHUNK]).to_device(CPU)
            if logits.nbytes + sum(each.nbytes for each in self._kept.values()) <= _KEPT_BYTES:
                self._kept[number, first] = logits
        return logits

    @cached_property
    def own_score(self) -> Score:
        return self.score(self.model)

    def score(self, model: LanguageModel, states: Callable[[int], Tensor] | None = None) -> Score:
        """Score a model. `states` is another way to its hidden states for the window of some number."""
        log_loss = 0.0
        divergences: list[float] = []
        agreed = 0.0
        for number, window in enumerate(self.windows):
            if model is self.model:
                hidden = self._hidden[number]
            else:
                hidden = states(number) if states else hidden_states(model, window)
            following = asarray(window.tokens[1:], int64)
            for first in range(0, len(hidden), _CHUNK):
                # Not every device has float64, which a divergence of 1e-6 needs.
                ours = model._logits(hidden[first : first + _CHUNK]).to_device(CPU)
                theirs = self._logits(number, first)
                targets = following[first : first + _CHUNK]
                for start in range(0, len(ours), _SLICE):
                    rows = slice(start, start + _SLICE)
                    wanted, got = (log_softmax(each[rows].astype(float64), -1) for each in (theirs, ours))
                    log_loss -= got[arange(len(got)), targets[rows]].sum().item()
                    divergences += _divergence_terms(wanted, got).sum(axis=-1).tolist()
                    agreed += (wanted.argmax(axis=-1) == got.argmax(axis=-1)).sum().item()
                if not all(map(math.isfinite, divergences[-len(ours) :])):
                    return Score()
        count = predictions(self.windows)
        perplexity = math.exp(log_loss / count) if log_loss / count < 709 else math.inf
        kl = max(sum(divergences) / count, 0.0)
        return Score(perplexity, kl, agreed / count, standard_error(divergences))


def decode_seconds(model: LanguageModel, window: Window, cache_dtype: Format | None = None) -> float:
    """The median time of a decode step, in greedy generation that no token ends."""
    prompt = [*window.opening, *window.tokens][: min(_PROMPT, model.context_length // 2)]
    count = min(_UNTIMED + _TIMED, model.context_length - len(prompt))
    tokens = model.stream(prompt, count, end_tokens=(), cache_dtype=cache_dtype)
    times = [time.perf_counter(), *(time.perf_counter() for _ in tokens)]
    steps = [after - before for before, after in pairwise(times)]
    return statistics.median(steps[_UNTIMED:] or steps[-1:])
