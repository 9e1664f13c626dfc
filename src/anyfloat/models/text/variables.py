"""The variables of a chat template, prepared as transformers prepares them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from anyfloat.errors import ArgumentError, OperandError
from anyfloat.models.text.messages import as_json
from anyfloat.process.interrupts import imported

#: These options of `apply_chat_template` shape its result. With these values it is a list of ids, as here.
_RESULT_OPTIONS = {
    "tokenize": True,
    "return_dict": False,
    "return_tensors": None,
    "return_assistant_tokens_mask": False,
    "padding": False,
    "truncation": False,
    "max_length": None,
    "tokenizer_kwargs": None,
}
_LISTS = {"tools": "JSON schemas or functions", "documents": "dicts with a title and a text"}


def prepared_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The variables as plain data. There are always `tools` and `documents`, if only as None."""
    plain: dict[str, Any] = dict.fromkeys(_LISTS)
    for name, value in variables.items():
        if name in _RESULT_OPTIONS:
            if value is not _RESULT_OPTIONS[name]:
                raise ArgumentError(
                    f"chat: it always gives one whole list of ids, so leave out {name}={value!r:.40}; "
                    "decode gives their text"
                )
        elif name == "tools" and isinstance(value, list | tuple):
            plain[name] = as_json(name, [_schema(x) if inspect.isroutine(x) else x for x in value])
        else:
            plain[name] = as_json(name, value)
    for name, items in _LISTS.items():
        value = plain[name]
        if value is not None and not (isinstance(value, list) and all(isinstance(x, dict) for x in value)):
            raise OperandError(f"chat: {name} must be a list of {items}, got {value!r:.100}")
    return plain


def _schema(function: Callable[..., Any]) -> Any:
    """Describe a function by its type hints and its docstring, as transformers does."""
    if find_spec("transformers") is None:
        raise OperandError(
            "chat: describing a function as a tool needs the package transformers; install it, or give the "
            "tool's JSON schema"
        )
    describe = imported("transformers.utils.chat_template_utils").get_json_schema
    try:
        return describe(function)
    except Exception as error:  # its errors have no base class of their own
        raise OperandError(
            f"chat: the tool {function.__name__} could not be described: {error}. Give its JSON schema"
        ) from error
