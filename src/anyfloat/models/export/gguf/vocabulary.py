"""A model's tokenizer as GGUF metadata. One that llama.cpp would run differently is refused."""

from __future__ import annotations

import json
import re
from importlib.util import find_spec
from typing import Any

import numpy as np

from anyfloat.errors import ModelError
from anyfloat.io.checks import shown
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.export.gguf import pre_tokenizers
from anyfloat.models.export.gguf.options import unfit
from anyfloat.models.gguf.vocabulary import END_KEYS, END_TEXTS, PREFIX, ROLES, TEMPLATE, TokenType
from anyfloat.models.reading import read_model_text
from anyfloat.models.sources import HeldSource, Source
from anyfloat.models.text.tokenizer_classes import built
from anyfloat.models.text.tokenizer_config import TokenizerConfig

_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


class ExportedVocabulary:
    """`metadata` has the keys. `caveat` says for which texts llama.cpp's ids differ, if that is common."""

    def __init__(self, model: LanguageModel, size: int) -> None:
        """`size` is the number of the embedding's rows."""
        self._model = model
        source = _source_of(model)
        self._config = TokenizerConfig(source)
        self._inner = built(source.needed("tokenizer.json"), self._config)
        self._state = json.loads(self._inner.to_str())
        self.caveat: str | None = None
        self._check_kind()
        self._tokens, self._types = self._listed(size)
        stages = (self._state["normalizer"], self._state["pre_tokenizer"])
        try:
            is_byte_level = pre_tokenizers.is_byte_level(stages[1])
            keys = self._byte_level(*stages) if is_byte_level else self._sentencepiece(*stages)
        except pre_tokenizers.Unknown as error:
            raise unfit(model, str(error)) from None
        keys |= {"tokens": self._tokens, "token_type": self._types} | self._special_tokens()
        self.metadata = {PREFIX + key: value for key, value in keys.items()} | self._templates(source)

    def _check_kind(self) -> None:
        bpe = self._state["model"]
        if bpe["type"] != "BPE":
            raise unfit(self._model, f"its tokenizer is {bpe['type']}, and only BPE can be written")
        for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if bpe.get(option):
                raise unfit(self._model, f"its tokenizer has a {option}")
        for token in self._state["added_tokens"]:
            if flag := next(filter(token.get, ("lstrip", "rstrip", "single_word")), None):
                raise unfit(self._model, f"its token {shown(token['content'])} has the option {flag}")

    def _listed(self, size: int) -> tuple[list[str], Any]:
        """A text and a type for each row of the embedding."""
        ids = self._inner.get_vocab()
        if (last := max(ids.values(), default=0)) >= size:
            cause = f"its tokenizer has the id {last}, and its embedding has only {size} rows"
            raise unfit(self._model, cause, "take such tokens out, or add rows")
        tokens = [f"[PAD{number}]" for number in range(size)]
        types = np.full(size, TokenType.UNUSED, np.int32)
        for text, number in ids.items():
            tokens[number] = text
        types[list(ids.values())] = TokenType.NORMAL
        for token in self._state["added_tokens"]:
            types[token["id"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
        if len(set(tokens)) < size or len(set(ids.values())) < len(ids) or "" in ids:
            raise unfit(self._model, "its tokenizer does not give each id a text of its own")
        return tokens, types

    def _byte_level(self, normalizer: Any, pre_tokenizer: Any) -> dict[str, Any]:
        bpe = self._state["model"]
        built_in = pre_tokenizers.built_in_for(normalizer, pre_tokenizer, bpe)
        merges = [" ".join(pair) for pair in bpe["merges"]]
        if any(each.count(" ") != 1 for each in merges):
            raise unfit(self._model, "its tokenizer merges a token with a space in it")
        return {"model": "gpt2", "pre": built_in.names[0], "merges": merges}

    def _sentencepiece(self, normalizer: Any, pre_tokenizer: Any) -> dict[str, Any]:
        bpe = self._state["model"]
        ids = bpe["vocab"]
        if not bpe["byte_fallback"] or not all(each in ids for each in _BYTES):
            raise unfit(self._model, "its tokenizer is not byte-level, and has no token for each byte")
        has_prefix, self.caveat = pre_tokenizers.space_prefix_of(normalizer, pre_tokenizer)
        if normalizer and any(token["normalized"] for token in self._state["added_tokens"]):
            raise unfit(self._model, "its tokenizer normalizes added tokens before it looks for them")
        self._types[[ids[each] for each in _BYTES]] = TokenType.BYTE
        if (unknown := ids.get(bpe["unk_token"])) is not None:
            self._types[unknown] = TokenType.UNKNOWN
        self._check_merges_by_score()
        scores = np.zeros(len(self._tokens), np.float32)
        for rank, (left, right) in reversed(list(enumerate(bpe["merges"], 1))):
            scores[ids[left + right]] = -rank
        return {
            "model": "llama",
            "pre": "default",
            "scores": scores,
            "add_space_prefix": np.bool_(has_prefix),
        }

    def _check_merges_by_score(self) -> None:
        """llama.cpp has no list of merges here, and joins any two pieces that make a token."""
        if self._state["model"]["ignore_merges"]:
            raise unfit(self._model, "its tokenizer has ignore_merges, and is not byte-level")
        for number in np.flatnonzero(self._types == TokenType.NORMAL):
            pieces = self._inner.model.tokenize(self._tokens[number])
            if len(pieces) == 2:
                left, right = (shown(each.value) for each in pieces)
                raise unfit(
                    self._model, f"llama.cpp would merge {left} and {right}, which its tokenizer does not"
                )

    def _special_tokens(self) -> dict[str, Any]:
        named = self._config.named
        ids = {
            key: number
            for role, key in ROLES.items()
            if role in named and (number := self._inner.token_to_id(named[role]["content"])) is not None
        }
        before, after = self._around_a_text()
        ids |= self._end_tokens(after[0] if after else ids.get("eos_token_id"))
        if before:
            ids["bos_token_id"] = before[0]
        if "bos_token_id" not in ids:  # llama.cpp would take token 11
            own = self._model.config.get("bos_token_id")
            is_token = type(own) is int and 0 <= own < len(self._tokens)
            ids["bos_token_id"] = own if is_token else ids["eos_token_id"]
        flags = {"add_bos_token": np.bool_(bool(before)), "add_eos_token": np.bool_(bool(after))}
        return {key: np.uint32(number) for key, number in ids.items()} | flags

    def _around_a_text(self) -> tuple[list[int], list[int]]:
        """The ids that `encode` puts before a text, and after it."""
        encoding = self._inner.encode("a")
        own = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        if not own or own[0] > 1 or own[-1] < len(encoding) - 2 or max(encoding.ids) >= len(self._tokens):
            raise unfit(
                self._model, "its tokenizer puts more around a text than a start token and an end token"
            )
        return encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]

    def _end_tokens(self, eos: int | None) -> dict[str, int]:
        """The keys of the end tokens. There are three, and llama.cpp knows other tokens by their texts."""
        ends = [each for each in self._model.end_tokens if 0 <= each < len(self._tokens)]
        ends = list(dict.fromkeys(ends if eos is None else [eos, *ends]))
        if not ends:
            cause = "it has no end token, so llama.cpp would stop at one of its own choice"
            raise unfit(self._model, cause, "give its config an eos_token_id")
        ends[1:] = [
            n for n in ends[1:] if self._tokens[n] not in END_TEXTS or self._types[n] == TokenType.NORMAL
        ]
        if len(ends) > len(END_KEYS):
            cause = f"it needs {len(ends)} end tokens listed, and GGUF has room for {len(END_KEYS)}"
            raise unfit(self._model, cause, "take some out of its eos_token_id")
        return dict(zip(END_KEYS, ends, strict=False))

    def _templates(self, source: Source) -> dict[str, Any]:
        path = source.file("chat_template.jinja")
        given = read_model_text(path) if path else self._config.options.get("chat_template") or {}
        if isinstance(given, str):
            given = {"default": given}
        if isinstance(given, list) and all(isinstance(each, dict) for each in given):
            given = {str(each.get("name")): each.get("template") for each in given}
        if not isinstance(given, dict) or not all(isinstance(each, str) for each in given.values()):
            raise unfit(self._model, "its chat_template is not a text or a list of named ones", "mend that")
        others = {re.sub(r"\W", "_", name): text for name, text in given.items() if name != "default"}
        keys: dict[str, Any] = {f"{TEMPLATE}.{name}": text for name, text in others.items()}
        if others:
            keys[f"{TEMPLATE}s"] = list(others)
        if "default" in given:
            keys[TEMPLATE] = given["default"]
        return keys


def _source_of(model: LanguageModel) -> Source:
    """The files that the model would be saved with, since its folder may be gone."""
    files, unknown = model._files.read()
    if unknown:
        cause = f"the hub cannot be reached for any {', '.join(unknown)} of its tokenizer"
        raise unfit(model, cause, "try again with a network")
    if "tokenizer.json" not in files:
        raise unfit(model, "it has no tokenizer.json", "put one in its folder")
    if find_spec("tokenizers") is None:
        raise ModelError("models.save: GGUF needs the package tokenizers: pip install 'anyfloat[models]'")
    return HeldSource(model._source.name, files | {"config.json": json.dumps(model.config).encode()})
