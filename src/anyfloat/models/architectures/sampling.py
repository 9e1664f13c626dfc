"""Choosing the next tokens from logits: greedily, or by sampling.

The order is transformers': the repetition penalty, the temperature, top-k, top-p and min-p.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import anyfloat as af
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ModelError
from anyfloat.formats import arithmetic_format
from anyfloat.nn.functional.checks import real_number


class Sampler:
    """A sampler serves one generation. `prompts` has the tokens that each row begins with."""

    def __init__(
        self,
        temperature: float,
        top_k: int | None,
        top_p: float,
        seed: int | None,
        min_p: float = 0,
        repetition_penalty: float = 1,
        prompts: Sequence[Sequence[int]] = (),
    ) -> None:
        self._temperature = real_number("generate", "temperature", temperature, 0, 1e30)
        self._top_p = real_number("generate", "top_p", top_p, 0, 1)
        self._min_p = real_number("generate", "min_p", min_p, 0, 1)
        self._penalty = real_number("generate", "repetition_penalty", repetition_penalty, 1e-20, 1e20)
        self._prompts = prompts
        #: For each row, which tokens of the vocabulary it has so far. Only a penalty needs that.
        self._is_present: Tensor | None = None
        self._top_k = None if top_k is None else as_integer("generate", "top_k", top_k)
        if self._top_k is not None and self._top_k < 1:
            raise ArgumentError(f"generate: top_k must be at least 1, or None; got {top_k}")
        self._generator = af.random if seed is None else af.random.default_rng(seed)

    def __call__(self, logits: Tensor) -> Tensor:
        """Choose a token for each row, and give them with an axis of size 1."""
        if self._penalty == 1:
            return self._choose(logits)
        if self._is_present is None:
            self._is_present = af.zeros(logits.shape, af.bool, device=logits.device)
            for row, prompt in enumerate(self._prompts):
                self._is_present[row, af.asarray(prompt, af.int64, device=logits.device)] = True
        logits = logits.astype(arithmetic_format(logits.dtype), copy=False)
        penalized = af.where(logits < 0, logits * self._penalty, logits / self._penalty)
        tokens = self._choose(af.where(self._is_present, penalized, logits))
        self._is_present[af.arange(len(tokens), device=tokens.device), tokens[:, 0]] = True
        return tokens

    def _choose(self, logits: Tensor) -> Tensor:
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
        if self._min_p:  # The likeliest token's score is 0.
            scores = af.where(scores >= math.log(self._min_p), scores, -math.inf)
        # The Gumbel-max trick: with this noise, each score is the largest as often as its softmax says.
        exponentials = self._generator.standard_exponential(
            scores.shape, dtype=af.float32, device=scores.device
        )
        chosen = (scores - af.log(exponentials)).argmax(-1, keepdims=True)
        return chosen if tokens is None else af.take_along_axis(tokens, chosen)
