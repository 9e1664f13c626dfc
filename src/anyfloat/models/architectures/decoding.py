"""Prefill and decode.

Each row of a batch lies at the start of its KV cache and has a position of its own, so attention reads no
padding and needs no mask.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.architectures.sampling import Sampler

if TYPE_CHECKING:
    from anyfloat.models.architectures.language import LanguageModel

Rows = Sequence[list[int]]
#: Prefill takes at most this many tokens of a row at once, which bounds the memory of the activations.
_PREFILL_CHUNK = 512
#: A new KV cache has room for this many tokens, and grows as it needs to.
_FIRST_CAPACITY = 512
#: KV caches make room for up to this many new tokens at once, so that one capture serves them all.
_MOST_EXPECTED = 4096
#: A prompt that would need more padding than this to join longer ones begins a pass of its own.
_MOST_PADDING = 32


class NewTokens(list[int]):
    """One step's id for each row. The rows that are not `running` ended before, and repeat their last."""

    running: Sequence[int] = ()


class _Decoder:
    """The KV caches of one generation, and the captured decode step. The next generation reuses both."""

    def __init__(self, model: LanguageModel, cache_dtype: Format | None) -> None:
        self.cache_dtype = cache_dtype
        caches = model._new_caches(_FIRST_CAPACITY, cache_dtype)
        self.caches = caches
        weak_model = weakref.proxy(model)  # a cycle would keep the weights until the collector runs
        self.step = af.jit(lambda tokens: weak_model._logits(weak_model(tokens, _caches=caches)[:, -1]))

    def prefill(self, model: LanguageModel, rows: Rows, new_tokens: int) -> Tensor:
        """Fill the KV caches from the prompts, and return the logits that follow each one's last token."""
        lengths = [len(each) for each in rows]
        for cache in self.caches:
            cache.reset()
            cache._expected = max(lengths) + min(new_tokens, _MOST_EXPECTED)
        if min(lengths) == max(lengths):
            return model._logits(_run(model, rows, self.caches)[:, -1])
        # The last tokens lie in different columns, and a decode step takes just such tokens.
        lengths = [each - 1 for each in lengths]
        for group in _similar_lengths(lengths):
            width = lengths[group[0]]
            caches = model._new_caches(width, self.cache_dtype)
            # Padding at the end is seen by no token before it, and is not copied.
            _run(model, [(rows[row] + rows[row][-1:] * width)[:width] for row in group], caches)
            for cache, filled in zip(self.caches, caches, strict=True):
                cache._fill_rows(group, filled, lengths)
        logits: Tensor = self.step(af.asarray([each[-1:] for each in rows], af.int64, device=model.device))
        return logits


#: The decoder that each model has last used. It cannot be an attribute of the model, since its capture
#: refers to all of those.
_idle = weakref.WeakKeyDictionary[Model, _Decoder]()


def _run(model: LanguageModel, rows: Rows, caches: Sequence[nn.KVCache]) -> Tensor:
    """Run rows of one length into the caches, and return hidden states that end with the last token's."""
    tokens = af.asarray(rows, af.int64, device=model.device)
    for first in range(0, tokens.shape[1], _PREFILL_CHUNK):
        hidden: Tensor = model(tokens[:, first : first + _PREFILL_CHUNK], _caches=caches)
    return hidden


def _similar_lengths(lengths: Sequence[int]) -> list[list[int]]:
    """The numbers of the rows that are not empty, in groups to prefill together, from the longest down.

    >>> _similar_lengths([5, 900, 0, 20, 890])
    [[1, 4], [3, 0]]
    """
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if not lengths[row]:
            break
        if not groups or lengths[groups[-1][0]] - lengths[row] > _MOST_PADDING:
            groups.append([])
        groups[-1].append(row)
    return groups


def decode(
    model: LanguageModel,
    rows: Rows,
    count: int,
    sampler: Sampler,
    is_end: Callable[[int, int], bool],
    cache_dtype: Format | None,
) -> Iterator[NewTokens]:
    """Prefill, and then decode up to `count` tokens, until `is_end(row, token)` has ended every row."""
    decoder = _idle.pop(model, None) or _Decoder(model, cache_dtype)
    if decoder.cache_dtype is not cache_dtype or len(decoder.caches) != model._num_layers:
        decoder = _Decoder(model, cache_dtype)
    last_tokens: dict[int, int] = {}  # the last token of each row that has ended
    tokens: Tensor | None = None
    try:
        for _ in range(count):
            with af.no_grad():
                logits = decoder.prefill(model, rows, count) if tokens is None else decoder.step(tokens)
                tokens = sampler(logits)
                del logits  # so that they are not held while the generator waits
            new = NewTokens(last_tokens.get(row, token) for row, (token,) in enumerate(tokens.tolist()))
            new.running = [row for row in range(len(rows)) if row not in last_tokens]
            for row in new.running:
                if is_end(row, new[row]):
                    last_tokens[row] = new[row]
            yield new
            if len(last_tokens) == len(rows):
                return
    finally:
        _idle[model] = decoder
