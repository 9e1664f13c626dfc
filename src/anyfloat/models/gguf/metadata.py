"""The values of a file's metadata, none of which is trusted."""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np

from anyfloat.errors import ModelError
from anyfloat.io.checks import is_unicode, shown

_T = TypeVar("_T", int, float, bool, str)
_WORDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "a text in UTF-8"}


def _is_sound(value: str | float) -> bool:
    return is_unicode(value) if isinstance(value, str) else 0 <= value < math.inf


class Metadata:
    def __init__(self, values: dict[str, Any], where: str) -> None:
        self.values = values
        self._where = where

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def refusal(self, text: str) -> ModelError:
        return ModelError(f"models.load: {self._where}: {text}")

    def damaged(self, text: str) -> ModelError:
        return self.refusal(f"{text}; download or convert it again")

    def _given(self, key: str) -> Any:
        if key not in self.values:
            raise self.damaged(f"its metadata lacks {key}")
        return self.values[key]

    def get(self, key: str, kind: type[_T], default: _T | None = None) -> _T:
        """Read one value. A number must not be negative."""
        if default is not None and key not in self.values:
            return default
        value = self._given(key)
        if isinstance(value, np.generic):  # a float32 becomes the shortest decimal that rounds to it
            value = float(str(value)) if isinstance(value, np.floating) else value.item()
        if type(value) is kind and _is_sound(value):
            found: _T = value
            return found
        raise self.damaged(f"{key} must be {_WORDS[kind]}, and is {shown(value)}")

    def size(self, key: str, default: int | None = None) -> int:
        """A positive integer. llama.cpp takes one for each layer too, and those must be equal here."""
        value = self.values.get(key)
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.size:
            if (value != value[0]).any():
                raise self.refusal(f"{key} differs between layers, which is not supported")
            size = int(value[0])
        else:
            size = self.get(key, int, default)
        if not 0 < size < 1 << 32:
            raise self.damaged(f"{key} must be from 1 to 2^32 - 1, and is {size}")
        return size

    def texts(self, key: str) -> list[str]:
        value = self._given(key)
        if not isinstance(value, list) or not is_unicode("".join(value)):
            raise self.damaged(f"{key} must be a list of texts in UTF-8")
        return value

    def numbers(self, key: str, count: int, default: int) -> list[Any]:
        """The first `count` of a list of finite numbers."""
        if key not in self.values:
            return [default] * count
        value = self.values[key]
        if not isinstance(value, np.ndarray) or len(value) < count or not np.isfinite(value[:count]).all():
            raise self.damaged(f"{key} must be a list of {count} finite numbers")
        return list(value[:count].tolist())
