"""The base class of language models: their input, prefill and decode."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import Format, FormatLike
from anyfloat.models.architectures.layers import Embedding
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.architectures.sampling import Sampler
from anyfloat.models.architectures.static_scales import CacheScales, ScaledKVCache
from anyfloat.models.text.stopping import Stops
from anyfloat.process.locks import cached_property

Caches = Sequence[nn.KVCache | None]
#: Prefill takes at most this many tokens at once, which bounds the memory of the activations.
_PREFILL_CHUNK = 512
#: KV caches make room for up to this many new tokens at once, so that one capture serves them all.
_MOST_EXPECTED = 4096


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


class _Decoder:
    """The KV caches of one generation, and the captured decode step. The next generation reuses both."""

    def __init__(self, model: LanguageModel, cache_dtype: Format | None) -> None:
        self.cache_dtype = cache_dtype
        caches = model._new_caches(512, cache_dtype)
        self.caches = caches
        weak_model = weakref.proxy(model)  # a cycle would keep the weights until the collector runs
        self.step = af.jit(lambda tokens: weak_model._logits(weak_model(tokens, _caches=caches)[:, -1]))


#: The decoder that each model has last used. A capture refers to the model's attributes, so it is not one.
_idle = weakref.WeakKeyDictionary[Model, _Decoder]()


class LanguageModel(Model):
    """`model(token_ids)` gives the logits that follow each token, for ids of (tokens,) or (batch, tokens)."""

    #: The model can attend to at most this many tokens.
    context_length: int
    _stops: Stops | None = None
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
        """The last layer's hidden states, before the final norm. `only_last` needs only the last token's."""

    @abstractmethod
    def _logits(self, hidden: Tensor) -> Tensor: ...

    def _as_tokens(self, op: str, token_ids: Any, new_tokens: int = 0) -> Tensor:
        if isinstance(token_ids, str):
            raise OperandError(f"{op}: needs token ids, got text; see models.load_tokenizer")
        tokens = af.asarray(token_ids).to_device(self.device)
        if tokens.ndim not in (1, 2) or not tokens.size:
            raise ShapeError(
                f"{op}: needs at least one token, as (tokens,) or (batch, tokens); got shape {tokens.shape}"
            )
        if tokens.dtype.kind not in "iu":
            raise OperandError(
                f"{op}: token ids must be integers, got {tokens.dtype}; use the model's tokenizer"
            )
        if tokens.shape[-1] + new_tokens > self.context_length:
            and_new = f" and {new_tokens} new ones" if new_tokens else ""
            raise ShapeError(
                f"{op}: {tokens.shape[-1]} tokens{and_new} pass the model's "
                f"context length of {self.context_length}; use fewer"
            )
        return tokens.astype(af.int64, copy=False)

    def forward(self, token_ids: Any, *, _caches: Sequence[nn.KVCache] = ()) -> Tensor:
        """Give logits.

        With KV caches, go on from them and give hidden states, perhaps the last token's only.
        """
        tokens = self._as_tokens(type(self).__name__, token_ids)
        positions = af.arange(tokens.shape[-1], device=tokens.device)
        if _caches:
            return self._hidden(tokens, positions + _caches[0].position, _caches, only_last=True)
        logits = self._logits(
            self._hidden(tokens.reshape(-1, tokens.shape[-1]), positions, [None] * self._num_layers)
        )
        return logits if tokens.ndim == 2 else logits[0]

    def stream(
        self,
        token_ids: Any,
        max_new_tokens: int = 32,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
        end_tokens: Sequence[int] | None = None,
        cache_dtype: FormatLike | None = None,
    ) -> Iterator[Any]:
        """Yield each new id as soon as it is chosen, or for a batch a list of them.

        With a `temperature` above 0 it samples, from the `top_k` likeliest tokens and from those that reach
        `top_p` together. It stops after one of `end_tokens`, by default at the model's own end tokens and
        stop strings; a row of a batch that has ended repeats its last token. `cache_dtype` is the format of
        the KV cache.
        """
        count = as_integer("generate", "max_new_tokens", max_new_tokens)
        if count < 0:
            raise ArgumentError(f"generate: max_new_tokens cannot be negative, got {count}")
        tokens = self._as_tokens("generate", token_ids, count)
        sampler = Sampler(temperature, top_k, top_p, seed)
        ends = self.end_tokens if end_tokens is None else as_integers("generate", "end_tokens", end_tokens)
        format = None if cache_dtype is None else af.dtype(cache_dtype)
        prompts = tokens.reshape(-1, tokens.shape[-1])
        watchers = []
        if end_tokens is None and self._stops and self._stops.strings:
            watchers = [self._stops.watcher(each) for each in prompts.tolist()]

        def is_end(row: int, token: int) -> bool:
            return token in ends or (bool(watchers) and watchers[row](token))

        steps = self._decode(prompts, count, sampler, is_end, format)
        return steps if tokens.ndim == 2 else (ids[0] for ids in steps)

    def generate(self, token_ids: Any, max_new_tokens: int = 32, **options: Any) -> Tensor:
        """Return the prompt followed by the new ids.

        Decoding is greedy, but for the `options` of `stream`.
        """
        new = list(self.stream(token_ids, max_new_tokens, **options))
        tokens = self._as_tokens("generate", token_ids)
        added = af.asarray(new, af.int64, device=self.device).reshape(len(new), *tokens.shape[:-1])
        return af.concat([tokens, af.moveaxis(added, 0, -1)], axis=-1)

    def _decode(
        self,
        tokens: Tensor,
        count: int,
        sampler: Sampler,
        is_end: Callable[[int, int], bool],
        cache_dtype: Format | None,
    ) -> Iterator[list[int]]:
        """Prefill, and then decode a token at a time. Each step yields an id for each row of the batch."""
        decoder = _idle.pop(self, None) or _Decoder(self, cache_dtype)
        if decoder.cache_dtype is not cache_dtype or len(decoder.caches) != self._num_layers:
            decoder = _Decoder(self, cache_dtype)
        last_tokens: dict[int, int] = {}  # the last token of each row that has ended
        try:
            for step in range(count):
                with af.no_grad():
                    logits = (
                        self._prefill(tokens, decoder.caches, count) if step == 0 else decoder.step(tokens)
                    )
                    tokens = sampler(logits)
                    del logits  # so that they are not held while the generator waits
                new = [last_tokens.get(row, token) for row, (token,) in enumerate(tokens.tolist())]
                for row, token in enumerate(new):
                    if row not in last_tokens and is_end(row, token):
                        last_tokens[row] = token
                yield new
                if len(last_tokens) == len(new):
                    return
        finally:
            _idle[self] = decoder

    def _prefill(self, tokens: Tensor, caches: Sequence[nn.KVCache], new_tokens: int = 0) -> Tensor:
        """Fill the KV caches from the prompt, and return the logits that follow its last token."""
        for cache in caches:
            cache.reset()
            cache._expected = tokens.shape[1] + min(new_tokens, _MOST_EXPECTED)
        for first in range(0, tokens.shape[1], _PREFILL_CHUNK):
            hidden = self(tokens[:, first : first + _PREFILL_CHUNK], _caches=caches)
        return self._logits(hidden[:, -1])
