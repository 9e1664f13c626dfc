"""The messages of a conversation, prepared for a chat template as transformers prepares them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from anyfloat.errors import ArgumentError, OperandError

_EXAMPLE = "a list such as [{'role': 'user', 'content': 'Hi'}]"
#: Templates read the first of these names for a message's reasoning, and some the second.
_REASONING = ("reasoning_content", "thinking", "reasoning")
#: These characters for private use enclose a control token that a message only quotes.
_OPEN = "\U000f0000"
_CLOSE = "\U000f0001"


def prepared(messages: Any) -> list[dict[str, Any]]:
    """The messages as plain data.

    A key whose value is None is left out, since templates ask whether a key is there.
    """
    try:
        plain = _plain(messages)
    except RecursionError:
        raise OperandError("chat: messages may hold only what JSON can, and one holds itself") from None
    if not isinstance(plain, list) or not all(
        isinstance(each, dict) and "role" in each and len(each) > 1 for each in plain
    ):
        raise OperandError(f"chat: expected {_EXAMPLE}, got {messages!r:.100}")
    if not plain:
        raise ArgumentError(f"chat: there are no messages; give {_EXAMPLE}")
    return [_with_reasoning({key: part for key, part in each.items() if part is not None}) for each in plain]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif callable(getattr(value, "model_dump", None)):  # pydantic's models, as API clients return them
        value = value.model_dump()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise OperandError(f"chat: messages may hold only what JSON can, got {type(value).__name__}")


def _with_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    for name in _REASONING:
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message


class Quoting:
    """Quoting keeps control tokens in messages from acting as such, for `sanitize_control_tokens`."""

    def __init__(self, control_tokens: Collection[str]) -> None:
        any_token = "|".join(map(re.escape, sorted(control_tokens, key=len, reverse=True))) or "(?!)"
        self._token = re.compile(any_token)
        self._mark = re.compile(f"{_OPEN}({any_token}){_CLOSE}|[{_OPEN}{_CLOSE}]")

    def marked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.marked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.marked(each) for each in value]
        if isinstance(value, str):
            return self._token.sub(rf"{_OPEN}\g<0>{_CLOSE}", value.replace(_OPEN, "").replace(_CLOSE, ""))
        return value

    def ids(
        self, text: str, encode: Callable[[str], list[int]], spell_out: Callable[[str], list[int]]
    ) -> Iterator[int]:
        """The ids of what a template made of marked messages. `spell_out` knows no added token."""
        first, *rest = self._mark.split(text)
        yield from encode(first)
        newline = encode("\n")
        for number, piece in enumerate(rest):
            if piece:
                method = encode if number % 2 else spell_out
                ids = method("\n" + piece)  # At the start of a text, it might be given a space.
                yield from ids[len(newline) :] if ids[: len(newline)] == newline else method(piece)
