"""Where a model's files say that generating ends."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.errors import Error, FileFormatError, ModelError
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source
from anyfloat.models.text.tokenizer import Tokenizer
from anyfloat.models.text.tokenizer_config import TokenizerConfig
from anyfloat.process.locks import cached_property


class Stops:
    """The end tokens of the model and of its tokenizer, and the `stop_strings` of its generation config."""

    def __init__(self, source: Source, config: dict[str, Any]) -> None:
        self._source = source
        path = source.file("generation_config.json")
        generation = read_json(path) if path else {}
        own = generation if generation.get("eos_token_id") is not None else config
        self._own_tokens = self._listed(own, "eos_token_id", int, "an integer")
        self.strings: list[str] = self._listed(generation, "stop_strings", str, "a text")
        # The files may be gone later. But a model that is all at hand is loaded with no trip to the hub.
        if source.gguf or source.has_fetched or source._local("tokenizer.json")[0]:
            _ = self.tokens
            if self.strings:
                _ = self._tokenizer

    @cached_property
    def tokens(self) -> tuple[int, ...]:
        tokens = list(self._own_tokens)
        try:
            tokens += _ends_of_turn(self._source, tokens)
        except (FileFormatError, ModelError) as error:  # The model can still be run on ids.
            warnings.warn(f"models.load: the tokenizer's end token is not known: {error}", stacklevel=2)
        return tuple(dict.fromkeys(tokens))

    def _listed(self, options: dict[str, Any], name: str, kind: type, wanted: str) -> list[Any]:
        given = options.get(name)
        if given is None:
            return []
        items = given if isinstance(given, list) else [given]
        if not all(type(each) is kind for each in items):
            raise ModelError(
                f"models.load: the config of {self._source.name}: {name} must be {wanted} or a list of them, "
                f"and is {given!r}"
            )
        return list(items)

    @cached_property
    def _tokenizer(self) -> Tokenizer | str:
        """The tokenizer, or the reason why there is none. The model can still be run on ids then."""
        try:
            return Tokenizer(self._source.folder or self._source.name)
        except (Error, OSError) as error:
            return str(error)

    def watcher(self, prompt: Sequence[int]) -> Callable[[int], bool]:
        """A function that takes each new token of one text, and says whether it completes a stop string."""
        tokenizer = self._tokenizer
        if isinstance(tokenizer, str):
            warnings.warn(
                f"generate: the stop_strings of {self._source.name} are ignored, since finding them needs a "
                f"tokenizer ({tokenizer}). To stop at tokens alone, pass end_tokens=model.end_tokens",
                stacklevel=2,
            )
            return lambda token: False
        longest = max(map(len, self.strings))
        detokenizer = tokenizer._detokenizer()
        tail = detokenizer.add(tokenizer._tokens(prompt, True))

        def completes(token: int) -> bool:
            nonlocal tail
            old = tail[-longest:]
            tail = old + detokenizer.add(tokenizer._tokens([token], True))
            return any(each in tail[max(len(old) - len(each) + 1, 0) :] for each in self.strings if each)

        return completes


def _ends_of_turn(source: Source, known: Sequence[int]) -> list[int]:
    """The ids that end a turn, which a chat model often names only in its tokenizer's config.

    Finding them needs no package. The generation config of a GGUF file has them all.
    """
    if source.gguf or "tokenizer.json" not in source.files(["tokenizer.json"])[0]:
        return []
    config = TokenizerConfig(source)
    listed = config.numbered if config.lists_tokens else {}
    if set(config.ends) <= {each["content"] for number, each in listed.items() if number in known}:
        return []  # as is usual, so that the large file need not be read
    path = source.needed("tokenizer.json")
    stored = read_json(path)
    try:
        vocabulary = stored["model"]["vocab"]
        ids = vocabulary if isinstance(vocabulary, dict) else {x[0]: n for n, x in enumerate(vocabulary)}
        own = {each["id"]: each for each in stored.get("added_tokens") or ()}
        size = len(ids)
        for token in (*own.values(), *config.tokens_to_add(own)):
            if token["content"] and token["content"] not in ids:
                ids[token["content"]] = size
                size += 1
    except (LookupError, TypeError):
        raise FileFormatError(f"{path} is no tokenizer; download it again") from None
    return [ids[text] for text in config.ends if text in ids]
