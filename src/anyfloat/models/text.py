"""Between text and token ids."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FileFormatError, IndexingError, ModelError, OperandError
from anyfloat.models.reading import read_json, read_text
from anyfloat.models.sources import Source


def _require(op: str, package: str) -> None:
    if find_spec(package) is None:
        raise ModelError(f"{op}: needs the package {package}: pip install 'anyfloat[models]'")


class Tokenizer:
    """What `load_tokenizer` gives."""

    def __init__(self, name_or_folder: str | os.PathLike[str]) -> None:
        _require("models.load_tokenizer", "tokenizers")
        import tokenizers

        self._source = Source(name_or_folder)
        if self._source.file("tokenizer.json") is None and not self._source.folder:
            self._source.needed("config.json")  # whose error tells that there is no such model
        path = self._source.needed("tokenizer.json")
        text = read_text(path)
        try:
            self._inner = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # it raises nothing narrower
            raise FileFormatError(
                f"models.load_tokenizer: {path} is no tokenizer ({error}); download it again"
            ) from None
        self._inner.no_padding()
        self._inner.no_truncation()

    def __repr__(self) -> str:
        return f"Tokenizer({self._source.name!r})"

    def encode(self, text: str, *, special: bool = True) -> list[int]:
        """The ids of a whole text. `special` adds what the model expects around it, such as a start token."""
        if not isinstance(text, str):
            raise OperandError(f"encode: expected one str, got {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(
                f"encode: the text is not valid Unicode at character {error.start}; convert it to UTF-8"
            ) from None
        return list(self._inner.encode(text, add_special_tokens=bool(special)).ids)

    def decode(self, ids: Iterable[int] | Tensor, *, special: bool = True) -> str:
        """The text of one row of ids. With `special=False`, tokens such as the end of a text are left out.

        Many models pad their vocabulary beyond the tokenizer's. Those ids have no text.
        """
        return self._text(list(self._checked(ids)), special)

    def decode_stream(
        self, ids: Iterable[int] | Tensor, *, after: Iterable[int] | Tensor = (), special: bool = True
    ) -> Iterator[str]:
        """Pieces of text as the ids arrive. A character that spans tokens waits until it is whole.

        `after` is the prompt, on which it may depend whether the first piece begins with a space.
        """
        window = list(self._checked(after))
        shown, count = self._text(window, special), len(window)
        text = shown
        for each in self._checked(ids):
            window.append(each)
            text = self._text(window, special)
            if len(text) > len(shown) and not text.endswith("\ufffd"):
                yield text[len(shown) :]
                window = window[count:]
                text, count = self._text(window, special), len(window)
                shown = text
        if len(text) > len(shown):
            yield text[len(shown) :]

    def _text(self, ids: list[int], special: bool) -> str:
        return str(self._inner.decode(ids, skip_special_tokens=not special))

    def _checked(self, ids: Any) -> Iterator[int]:
        """The package would drop any unknown id."""
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if not isinstance(ids, Iterable):
            raise OperandError(f"decode: expected a row of ids, got {type(ids).__name__}")
        for given in ids:
            each = as_integer("decode", "an id", given)
            if 0 <= each < 1 << 32 and self._inner.id_to_token(each) is not None:
                yield each
            elif not 0 <= each < self._padded_size:
                raise IndexingError(f"decode: the tokenizer of {self._source.name} has no token {each}")

    @cached_property
    def _padded_size(self) -> int:
        """How many ids the model may give. A tokenizer may come with no model."""
        paths, _ = self._source.files(["config.json"])
        size = read_json(paths["config.json"]).get("vocab_size") if paths else None
        return size if isinstance(size, int) else 0

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """The ids of messages such as `{"role": "user", "content": "Hi"}`, up to where the answer begins."""
        from anyfloat.models import templates

        example = "a list such as [{'role': 'user', 'content': 'Hi'}]"
        if not isinstance(messages, list | tuple) or not all(
            isinstance(each, Mapping) and "role" in each and ("content" in each or "tool_calls" in each)
            for each in messages
        ):
            raise OperandError(f"chat: expected {example}, got {messages!r:.100}")
        if not messages:
            raise ArgumentError(f"chat: there are no messages; give {example}")
        plain = [dict(each) for each in messages]
        try:
            json.dumps(plain)
        except (TypeError, ValueError) as error:
            raise OperandError(f"chat: messages may hold only what JSON can ({error})") from None
        if self._template is None:
            raise ModelError(f"chat: {self._source.name} has no chat template; use encode")
        _require("chat", "jinja2")
        variables = {"messages": plain, "add_generation_prompt": True, "tools": None, "documents": None}
        try:
            text = templates.rendered(self._template, self._special_tokens | variables)
            if not text:
                raise templates.Failure("it writes nothing")
        except templates.Failure as error:
            raise ModelError(
                f"chat: the chat template of {self._source.name} failed: {error}. Change the messages or the "
                "template, or do without it (encode, or --raw)"
            ) from None
        return self.encode(text, special=False)

    def _json(self, name: str) -> dict[str, Any]:
        return read_json(path) if (path := self._source.file(name)) else {}

    @cached_property
    def _template(self) -> str | None:
        if path := self._source.file("chat_template.jinja"):
            return read_text(path)
        given = self._json("tokenizer_config.json").get("chat_template")
        if isinstance(given, list):
            named = (each for each in given if isinstance(each, dict) and each.get("name") == "default")
            given = next(named, {}).get("template", given)
        if given is not None and not isinstance(given, str):
            raise ModelError(
                f"chat: the chat_template of {self._source.name} must be a text, or a list with one named "
                "'default'; mend it, or do without it (encode, or --raw)"
            )
        return given or None

    @cached_property
    def _special_tokens(self) -> dict[str, Any]:
        given = self._json("special_tokens_map.json") | self._json("tokenizer_config.json")
        texts = {
            name: each.get("content") if isinstance(each, dict) else each for name, each in given.items()
        }
        return {
            name: each for name, each in texts.items() if name.endswith("_token") and isinstance(each, str)
        }


def load_tokenizer(name_or_folder: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer.json of a model in a folder or on the Hugging Face hub. It never pads or truncates."""
    return Tokenizer(name_or_folder)
