"""What language models share: their input, and generating text."""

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
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.architectures.sampling import Sampler
from anyfloat.models.text.stopping import Stops
from anyfloat.process.locks import cached_property

Caches = Sequence[nn.KVCache | None]
#: The most tokens of a prompt that are taken at once, which bounds the memory of the activations.
_PROMPT_CHUNK = 512


def attended(
    query: Tensor, key: Tensor, value: Tensor, cache: nn.KVCache | None, scale: float | None = None
) -> Tensor:
    """From (batch, heads, tokens, features) to (batch, tokens, all features)."""
    if cache is None:
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scale, enable_gqa=True
        )
    else:
        mixed = cache.attend(query, key, value, scale=scale, enable_gqa=True)
    return mixed.swapaxes(1, 2).reshape(query.shape[0], query.shape[2], query.shape[1] * value.shape[3])


class _Decoder:
    """The caches of one text, and the captured step that goes on from them. It serves the next text too."""

    def __init__(self, model: LanguageModel, format: Format | None) -> None:
        self.format = format
        caches = self.caches = [nn.KVCache(512, dtype=format) for _ in range(model._depth)]
        alive = weakref.proxy(model)  # a cycle would keep the weights until the collector runs
        self.step = af.jit(lambda tokens: alive._logits(alive(tokens, _caches=caches)[:, -1]))


class LanguageModel(Model):
    """`model(token_ids)` gives the logits that follow each token, for ids of (tokens,) or (batch, tokens)."""

    #: The most tokens that it can attend to.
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

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[_Decoder] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    @cached_property
    def end_tokens(self) -> tuple[int, ...]:
        """The tokens that end a text or a turn, as the model's files and its tokenizer's name them."""
        return self._stops.tokens if self._stops else ()

    @property
    @abstractmethod
    def _depth(self) -> int:
        """The decoder layers that it has now."""

    @abstractmethod
    def _hidden(self, tokens: Tensor, places: Tensor, caches: Caches) -> Tensor:
        """What the last layer gives, before the final norm."""

    @abstractmethod
    def _logits(self, hidden: Tensor) -> Tensor: ...

    def _as_tokens(self, op: str, token_ids: Any, more: int = 0) -> Tensor:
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
        if tokens.shape[-1] + more > self.context_length:
            raise ShapeError(
                f"{op}: {tokens.shape[-1]} tokens{f' and {more} new ones' * bool(more)} pass the model's "
                f"context length of {self.context_length}; use fewer"
            )
        return tokens.astype(af.int64, copy=False)

    def forward(self, token_ids: Any, *, _caches: Sequence[nn.KVCache] = ()) -> Tensor:
        """With caches it goes on from them, and gives states, perhaps only the last token's."""
        tokens = self._as_tokens(type(self).__name__, token_ids)
        places = af.arange(tokens.shape[-1], device=tokens.device)
        if _caches:
            return self._hidden(tokens, places + _caches[0].position, _caches)
        logits = self._logits(
            self._hidden(tokens.reshape(-1, tokens.shape[-1]), places, [None] * self._depth)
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
        """Each new id as soon as it is chosen, or for a batch a list of them.

        With a `temperature` above 0 it samples, from the `top_k` likeliest tokens and from those that reach
        `top_p` together. It stops after one of `end_tokens`, by default at the model's own end tokens and
        stop strings; a row of a batch that has ended repeats its last token. `cache_dtype` is the format of
        the keys and values.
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

        rows = self._rows(prompts, count, sampler, is_end, format)
        return rows if tokens.ndim == 2 else (row[0] for row in rows)

    def generate(self, token_ids: Any, max_new_tokens: int = 32, **options: Any) -> Tensor:
        """The prompt and then the new ids. It is greedy, but for the `options` of `stream`."""
        new = list(self.stream(token_ids, max_new_tokens, **options))
        tokens = self._as_tokens("generate", token_ids)
        added = af.asarray(new, af.int64, device=self.device).reshape(len(new), *tokens.shape[:-1])
        return af.concat([tokens, af.moveaxis(added, 0, -1)], axis=-1)

    def _rows(
        self,
        tokens: Tensor,
        count: int,
        sampler: Sampler,
        is_end: Callable[[int, int], bool],
        format: Format | None,
    ) -> Iterator[list[int]]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = _Decoder(self, format)
        if decoder.format is not format or len(decoder.caches) != self._depth:
            decoder = _Decoder(self, format)
        last_tokens: dict[int, int] = {}  # of the rows that have ended
        try:
            for number in range(count):
                with af.no_grad():
                    tokens = sampler(
                        decoder.step(tokens) if number else self._after_prompt(tokens, decoder.caches)
                    )
                new = [last_tokens.get(row, token) for row, (token,) in enumerate(tokens.tolist())]
                for row, token in enumerate(new):
                    if row not in last_tokens and is_end(row, token):
                        last_tokens[row] = token
                yield new
                if len(last_tokens) == len(new):
                    return
        finally:
            self._idle[:] = [decoder]

    def _after_prompt(self, tokens: Tensor, caches: Sequence[nn.KVCache]) -> Tensor:
        for cache in caches:
            cache.reset()
        for first in range(0, tokens.shape[1], _PROMPT_CHUNK):
            hidden = self(tokens[:, first : first + _PROMPT_CHUNK], _caches=caches)
        return self._logits(hidden[:, -1])
