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
    plain = as_json("messages", messages)
    if not isinstance(plain, list) or not all(
        isinstance(each, dict) and "role" in each and len(each) > 1 for each in plain
    ):
        raise OperandError(f"chat: expected {_EXAMPLE}, got {messages!r:.100}")
    if not plain:
        raise ArgumentError(f"chat: there are no messages; give {_EXAMPLE}")
    return [_with_reasoning({key: part for key, part in each.items() if part is not None}) for each in plain]


def as_json(name: str, value: Any) -> Any:
    """A copy of a template's variable, made of dicts, lists, text and numbers."""
    try:
        return _plain(name, value)
    except RecursionError:
        raise OperandError(f"chat: {name} may hold only what JSON can, and one holds itself") from None


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif callable(getattr(value, "model_dump", None)):  # pydantic's models, as API clients return them
        value = value.model_dump()
    if isinstance(value, Mapping):
        return {_plain(name, key): _plain(name, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(name, each) for each in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise OperandError(f"chat: {name} may hold only what JSON can, got {type(value).__name__}")


def _with_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    for name in _REASONING:
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message


class Continuation:
    """For `continue_final_message`: a mark at the end of the last message, where the chat is then cut."""

    _MARK = "ANYFLOAT_CONTINUES_HERE"

    def __init__(self, message: dict[str, Any], field: str, template: str) -> None:
        """Mark a field of the message, in place. A space follows, to tell whether the template trims it."""
        value = message.get(field)
        names = [x for x in _REASONING if message.get(x) == value] if field in _REASONING else [field]
        holder = message
        if isinstance(value, list):
            parts = [each for each in value if isinstance(each, dict) and "text" in each]
            holder = parts[-1] if parts else {}
            value = holder.get("text")
        if not isinstance(value, str):
            raise ArgumentError(
                f"chat: continue_final_message needs text in the last message's {field!r}; give it some"
            )
        if not any(each in template for each in names):
            raise ArgumentError(
                f"chat: continue_final_message would go on with {field!r}, which the template does not read; "
                "name another field"
            )
        self._text = value
        for name in names if holder is message else ["text"]:
            holder[name] = f"{value}{self._MARK} "

    def cut(self, chat: str) -> str:
        before, mark, after = chat.rpartition(self._MARK)
        if not mark or self._text.strip() not in chat:
            raise ArgumentError(
                "chat: continue_final_message needs the last message whole, and the template leaves some of "
                "it out; change the message, or encode the text yourself"
            )
        return before if after.startswith(" ") else before.rstrip()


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
