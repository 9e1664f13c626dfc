"""Text as a model's inputs: windows for a model that predicts it, and sentences for any other."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from anyfloat.errors import ArgumentError
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import beginning
from anyfloat.sweep.language.request import measured_text
from anyfloat.sweep.pretrained.examples import BATCH_TOKENS, Examples, counted_noun
from anyfloat.sweep.pretrained.loading import Pretrained, explaining

_LONGEST_SENTENCE = 128
_RANDOM_LENGTH = 32
#: No more than this many characters are read for each token.
_CHARACTERS = 32
#: A masked language model predicts one token in so many, about as it was trained to.
_MASKED = 7
_QUERY_WORDS = 5
#: A line break ends a sentence too, unless the next line goes on in lower case.
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[.!?]\")\s+|(?<=[\u3002\uff01\uff1f])|\n(?![a-z])")
_NOTE = "SYNTHETIC: the model has no tokenizer, so the tokens are random; pass real ones with --inputs"


class Text(NamedTuple):
    """The user's text, or None for the built-in one, and how many of its tokens may be used."""

    file: str | TextFile | None
    name: str
    tokens: int

    def opening(self) -> str:
        text, _ = beginning(self.file or measured_text(), max(_CHARACTERS * self.tokens, 1 << 15))
        if not text.strip():
            raise ArgumentError(f"sweep: {self.name} is empty; give some text, or none for the built-in one")
        return text

    def sentences(self) -> list[str]:
        return [" ".join(each.split()) for each in _SENTENCE_END.split(self.opening()) if each.strip()]


def predicts_text(pretrained: Pretrained) -> bool:
    """Whether it is a causal language model."""
    return bool(pretrained.model.can_generate()) and not pretrained.config.is_encoder_decoder


def text_examples(pretrained: Pretrained, text: Text, fewest: int, most: int | None = None) -> Examples:
    """Give at least `fewest` examples if the text allows that, and no more than `most`."""
    if pretrained.tokenizer is None:
        if text.file is not None:
            raise ArgumentError(
                f"sweep: --text needs a tokenizer, and {pretrained.name} has none; save one there, or pass "
                "input_ids with --inputs"
            )
        return _random(pretrained, text.tokens, fewest, most)
    with explaining(f"the tokenizer of {pretrained.name} fails", "pass tensors with --inputs"):
        if predicts_text(pretrained) and most is None:
            return _windows(pretrained, text, fewest)
        return _sentences(pretrained, text, most)


def _examples(pretrained: Pretrained, encoded: Any, counted: torch.Tensor, description: str) -> Examples:
    tensors = {name: x for name, x in encoded.items() if name in pretrained.arguments}
    return Examples(tensors, counted, max(round(BATCH_TOKENS / counted.shape[1]), 1), description)


def _windows(pretrained: Pretrained, text: Text, fewest: int) -> Examples:
    tokenizer = pretrained.tokenizer
    ids = tokenizer.encode(text.opening(), add_special_tokens=False)[: text.tokens]
    if len(ids) < fewest:
        raise ArgumentError(f"sweep: {text.name} is too short, with {len(ids)} tokens; give more")
    opening = [each for each in tokenizer.encode("a")[:1] if each == tokenizer.bos_token_id]
    number = max(-(-len(ids) // min(BATCH_TOKENS, pretrained.context_length)), fewest)
    windows = [opening + each.tolist() for each in torch.tensor(ids).tensor_split(number)]
    encoded = tokenizer.pad({"input_ids": windows}, return_attention_mask=True, return_tensors="pt")
    description = f"{counted_noun(len(ids), 'token')} of {text.name}"
    return _examples(pretrained, encoded, encoded["attention_mask"].bool(), description)


def _columns(pretrained: Pretrained, sentences: Sequence[str]) -> list[Sequence[str]]:
    """A model that answers or ranks gets a query and a passage. The query is how a sentence begins."""
    is_ranker = pretrained.kind.endswith("SequenceClassification") and pretrained.config.num_labels == 1
    if not is_ranker and not pretrained.kind.endswith("QuestionAnswering"):
        return [sentences]
    queries = [" ".join(each.split()[:_QUERY_WORDS]) + "?" for each in sentences[::2]]
    # Every other passage lacks the sentence that its query is from.
    starts = [min(2 * number + number % 2, len(sentences) - 1) for number in range(len(queries))]
    return [queries, [" ".join(sentences[start : start + 2]) for start in starts]]


def _sentences(pretrained: Pretrained, text: Text, most: int | None) -> Examples:
    tokenizer = pretrained.tokenizer
    longest = min(_LONGEST_SENTENCE, pretrained.context_length, tokenizer.model_max_length, text.tokens)
    columns = _columns(pretrained, text.sentences()[: most or text.tokens])
    options = {"padding": True, "truncation": True, "max_length": longest, "return_tensors": "pt"}
    lengths = tokenizer(*columns, return_attention_mask=True, **options)["attention_mask"].sum(1)
    count = len(lengths) if most else int((lengths.cumsum(0) <= text.tokens).sum())
    encoded = tokenizer(*(each[:count] for each in columns), **options)
    counted = torch.arange(encoded["input_ids"].shape[1]) < lengths[:count, None]
    noun = "sentence" if len(columns) == 1 else "passage"
    description = f"{counted_noun(count, noun)} ({int(counted.sum()):,} tokens) of {text.name}"
    if not pretrained.kind.endswith("MaskedLM") or tokenizer.mask_token_id is None:
        return _examples(pretrained, encoded, counted, description)
    is_word = counted & ~torch.isin(encoded["input_ids"], torch.tensor(tokenizer.all_special_ids))
    masked = is_word & (is_word.flatten().cumsum(0).view_as(is_word) % _MASKED == 1)
    encoded["input_ids"] = encoded["input_ids"].masked_fill(masked, tokenizer.mask_token_id)
    return _examples(pretrained, encoded, masked, f"{int(masked.sum()):,} masked tokens in {description}")


def _random(pretrained: Pretrained, tokens: int, fewest: int, most: int | None) -> Examples:
    if pretrained.vocab_size is None:
        raise ArgumentError(f"sweep: {pretrained.name} has no tokenizer; pass input_ids with --inputs")
    length = min(_RANDOM_LENGTH, pretrained.context_length, tokens // fewest)
    shape = (most or tokens // length, length)
    ids = torch.randint(pretrained.vocab_size, shape, generator=torch.Generator().manual_seed(0))
    encoded = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    examples = _examples(pretrained, encoded, ids >= 0, f"{ids.numel():,} SYNTHETIC tokens")
    return examples.as_synthetic(_NOTE)
