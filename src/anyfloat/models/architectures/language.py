"""The base class of language models: their input, prefill and decode."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import Format, FormatLike
from anyfloat.models.architectures.decoding import decode
from anyfloat.models.architectures.layers import Embedding
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.architectures.prompts import Prompts
from anyfloat.models.architectures.sampling import Sampler
from anyfloat.models.architectures.static_scales import CacheScales, ScaledKVCache
from anyfloat.models.text.stopping import Stops
from anyfloat.process.locks import cached_property

Caches = Sequence[nn.KVCache | None]


def causal_attention(
    query: Tensor, key: Tensor, value: Tensor, cache: nn.KVCache | None, scale: float | None = None
) -> Tensor:
    """Attend over (batch, heads, tokens, head_dim), and give (batch, tokens, heads * head_dim)."""
    if cache is None:
        context = nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scale, enable_gqa=True
        )
    else:
        context = cache.attend(query, key, value, scale=scale, enable_gqa=True)
    return context.swapaxes(1, 2).reshape(query.shape[0], query.shape[2], query.shape[1] * value.shape[3])


class LanguageModel(Model):
    """`model(token_ids)` gives the logits that follow each token, for ids of (tokens,) or (batch, tokens)."""

    #: The model can attend to at most this many tokens.
    context_length: int
    _stops: Stops | None = None
    #: On the device that it was loaded to, narrow matrices get activations in this format, if not float32.
    _half: Format | None = None
    _companions = (
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.jinja",
    )

    @cached_property
    def end_tokens(self) -> tuple[int, ...]:
        """The tokens that end a text or a turn, as the model's files and its tokenizer's name them."""
        return self._stops.tokens if self._stops else ()

    @abstractmethod
    def _blocks(self) -> list[nn.Module]:
        """The decoder layers that the model has now."""

    @property
    def _num_layers(self) -> int:
        return len(self._blocks())

    def _decoder_layers(self) -> dict[str, nn.Module]:
        """The decoder layers by name."""
        names = {module: name for name, module in self.named_modules()}
        return {names[block]: block for block in self._blocks()}

    def _head_layers(self) -> list[str]:
        """The names of the token embedding and of the output head, which are one layer if they are tied."""
        layers = self._matrix_layers()
        return [name for name, each in layers.items() if isinstance(each, Embedding) or name == "lm_head"]

    def _cache_scales(self) -> list[CacheScales | None]:
        """Each decoder layer's scales for its KV cache, if they are in use."""
        return [getattr(block, "cache_scales", None) for block in self._blocks()]

    def _new_caches(self, capacity: int, format: Format | None) -> list[nn.KVCache]:
        """A KV cache for each decoder layer."""
        return [
            ScaledKVCache(capacity, scales, self.device)
            if scales and scales.format is format
            else nn.KVCache(capacity, dtype=format)
            for scales in self._cache_scales()
        ]

    @abstractmethod
    def _hidden(self, tokens: Tensor, positions: Tensor, caches: Caches, only_last: bool = False) -> Tensor:
        """The last layer's hidden states, before the final norm. `only_last` needs only the last token's.

        `positions` are (tokens,), or (batch, tokens) where the caches' rows differ in length.
        """

    @abstractmethod
    def _logits(self, hidden: Tensor) -> Tensor: ...

    def _prompts(self, op: str, token_ids: Any, attention_mask: Any, new_tokens: int = 0) -> Prompts:
        prompts = Prompts.of(op, token_ids, attention_mask, self.device)
        prompts.check_lengths(op, new_tokens, self.context_length)
        return prompts

    def forward(
        self, token_ids: Any, attention_mask: Any = None, *, _caches: Sequence[nn.KVCache] = ()
    ) -> Any:
        """Give logits: a tensor, or a list of them for a list of rows that differ in length.

        `attention_mask` is 0 at padding. A row gives what it would without that, and zeros there. With KV
        caches, go on from them and give hidden states, perhaps the last token's only.
        """
        prompts = self._prompts(type(self).__name__, token_ids, attention_mask)
        # With its padding at the end, no token of a row sees any, so attention needs no mask.
        tokens = prompts.right_padded(self.context_length)
        positions = af.arange(tokens.shape[-1], device=tokens.device)
        if _caches:
            return self._hidden(tokens, positions + _caches[0].position, _caches, only_last=True)
        return prompts.as_given(self._logits(self._hidden(tokens, positions, [None] * self._num_layers)))

    def stream(
        self,
        token_ids: Any,
        max_new_tokens: int = 32,
        *,
        attention_mask: Any = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        min_p: float = 0,
        repetition_penalty: float = 1,
        seed: int | None = None,
        end_tokens: Sequence[int] | None = None,
        cache_dtype: FormatLike | None = None,
    ) -> Iterator[Any]:
        """Yield each new id as soon as it is chosen, or for a batch a list of them.

        The rows of a batch may differ in length, as lists or with an `attention_mask` that is 0 at padding.
        A `repetition_penalty` above 1 weakens the tokens that a row has already. With a `temperature` above 0
        it samples: from the `top_k` likeliest tokens, of those from the ones that reach `top_p` together, and
        of those from the ones at least `min_p` times as likely as the first. It stops after one of
        `end_tokens`, by default at the model's own end tokens and stop strings; a row of a batch that has
        ended repeats its last token. `cache_dtype` is the format of the KV cache.
        """
        count = as_integer("generate", "max_new_tokens", max_new_tokens)
        if count < 0:
            raise ArgumentError(f"generate: max_new_tokens cannot be negative, got {count}")
        prompts = self._prompts("generate", token_ids, attention_mask, count)
        rows = prompts.rows("generate")
        sampler = Sampler(temperature, top_k, top_p, seed, min_p, repetition_penalty, rows)
        ends = self.end_tokens if end_tokens is None else as_integers("generate", "end_tokens", end_tokens)
        format = None if cache_dtype is None else af.dtype(cache_dtype)
        watchers = []
        if end_tokens is None and self._stops and self._stops.strings:
            watchers = [self._stops.watcher(each) for each in rows]

        def is_end(row: int, token: int) -> bool:
            return token in ends or (bool(watchers) and watchers[row](token))

        steps = decode(self, rows, count, sampler, is_end, format)
        return steps if prompts.tokens.ndim == 2 else (ids[0] for ids in steps)

    def generate(self, token_ids: Any, max_new_tokens: int = 32, **options: Any) -> Any:
        """Return the ids as they were given, with any padding, followed by the new ones.

        That is a tensor, or a list of them for a list of rows that differ in length. In a tensor, a row that
        has ended repeats its last token; in a list it ends there. Decoding is greedy, but for the `options`
        of `stream`.
        """
        steps = list(self.stream(token_ids, max_new_tokens, **options))
        prompts = Prompts.of("generate", token_ids, options.get("attention_mask"), self.device)
        if prompts.is_ragged:
            rows = prompts.rows("generate")
            for step in steps:
                for row in step.running:
                    rows[row].append(step[row])
            return [af.asarray(each, af.int64, device=self.device) for each in rows]
        tokens = prompts.tokens
        added = af.asarray(steps, af.int64, device=self.device).reshape(len(steps), *tokens.shape[:-1])
        return af.concat([tokens, af.moveaxis(added, 0, -1)], axis=-1)
