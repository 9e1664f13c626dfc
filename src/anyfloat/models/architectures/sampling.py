"""Choosing the next tokens from logits: greedily, or with temperature, top-k and top-p sampling."""

from __future__ import annotations

import math

import anyfloat as af
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ModelError
from anyfloat.nn.functional.formulas import real_number


class Sampler:
    def __init__(self, temperature: float, top_k: int | None, top_p: float, seed: int | None) -> None:
        self._temperature = real_number("generate", "temperature", temperature, 0, 1e30)
        self._top_p = real_number("generate", "top_p", top_p, 0, 1)
        self._top_k = None if top_k is None else as_integer("generate", "top_k", top_k)
        if self._top_k is not None and self._top_k < 1:
            raise ArgumentError(f"generate: top_k must be at least 1, or None; got {top_k}")
        self._generator = af.random if seed is None else af.random.default_rng(seed)

    def __call__(self, logits: Tensor) -> Tensor:
        """Choose a token for each row, and give them with an axis of size 1."""
        largest = logits.max(-1, keepdims=True)
        if not all(math.isfinite(each) for (each,) in largest.tolist()):
            raise ModelError(
                f"generate: the {logits.dtype} logits are not finite; use a format with more range, or with "
                "scales"
            )
        if not self._temperature:
            return logits.argmax(-1, keepdims=True)
        scores = (logits.astype(af.float32) - largest.astype(af.float32)) / max(self._temperature, 1e-30)
        tokens = None
        if self._top_k or self._top_p < 1:
            scores, tokens = af.top_k(scores, min(self._top_k or scores.shape[1], scores.shape[1]))
        if self._top_p < 1:  # Nucleus sampling keeps the fewest tokens that reach top_p together.
            probabilities = af.softmax(scores)
            before = af.cumulative_sum(probabilities, axis=1, include_initial=True)[:, :-1]
            scores = af.where((before < self._top_p) | (before == 0), scores, -math.inf)
        # The Gumbel-max trick: with this noise, each score is the largest as often as its softmax says.
        exponentials = self._generator.standard_exponential(
            scores.shape, dtype=af.float32, device=scores.device
        )
        chosen = (scores - af.log(exponentials)).argmax(-1, keepdims=True)
        return chosen if tokens is None else af.take_along_axis(tokens, chosen)
