"""The table of NumPy's functions that run on tensors.

An implementation has NumPy's names for the parameters that it supports. It is never given an argument that
has NumPy's default, nor `out`. A call with any other argument is left to NumPy, so none is ever ignored.
"""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from anyfloat.frontends.numpy.operands import Call, Unsupported, as_format, as_tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Converter = Callable[[Any, Call], Any]
_Parameter = inspect.Parameter
_NO_VALUE = vars(np)["_NoValue"]


@dataclass(frozen=True)
class Signature:
    #: The parameters that can be given by position, and the one that takes any further such arguments.
    positional: tuple[str, ...]
    rest: str | None
    defaults: dict[str, Any]

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self.positional, args, strict=False)), **kwargs}

    def is_default(self, name: str, value: Any) -> bool:
        default = self.defaults.get(name, _NO_VALUE)
        is_equal = type(value) is type(default) and isinstance(value, str | int | float) and value == default
        return value is default or value is _NO_VALUE or is_equal


@cache
def signature_of(function: Callable[..., Any]) -> Signature | None:
    """A function's signature. Before NumPy 2.4, those written in C have none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    return Signature(
        tuple(each.name for each in parameters if each.kind <= _Parameter.POSITIONAL_OR_KEYWORD),
        next((each.name for each in parameters if each.kind is _Parameter.VAR_POSITIONAL), None),
        {each.name: each.default for each in parameters if each.default is not _Parameter.empty},
    )


@dataclass(frozen=True)
class Entry:
    implementation: Callable[..., Any]
    #: NumPy's signature, or the implementation's where NumPy gives none.
    signature: Signature
    #: The supported parameters, each with its conversion if it has one. The key "**" admits all others.
    parameters: dict[str, Converter | None]
    #: The parameters with a default, for which None is no operand.
    optional: Collection[str]

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], call: Call) -> Any:
        signature = self.signature
        named = {}
        for name, value in signature.named(args, kwargs).items():
            if name != "out" and not signature.is_default(name, value):
                if name not in self.parameters and "**" not in self.parameters:
                    raise Unsupported(f"{name}=")
                named[name] = self._converted(name, value, call)
        rest = args[len(signature.positional) :]
        if not rest:
            return self.implementation(**named)
        if signature.rest is None:
            raise Unsupported(f"{len(args)} arguments")
        first = [named.pop(name) for name in signature.positional]
        return self.implementation(*first, *(self._converted(signature.rest, x, call) for x in rest), **named)

    def _converted(self, name: str, value: Any, call: Call) -> Any:
        convert = self.parameters.get(name)
        return value if convert is None or (value is None and name in self.optional) else convert(value, call)


FUNCTIONS: dict[Callable[..., Any], Entry] = {}


def entry_for(implementation: Callable[..., Any], function: Callable[..., Any] | None = None) -> Entry:
    parameters = {
        "**" if each.kind is _Parameter.VAR_KEYWORD else each.name: getattr(
            each.annotation, "__metadata__", (None,)
        )[0]
        for each in inspect.signature(implementation).parameters.values()
    }
    own = signature_of(implementation)
    assert own
    return Entry(implementation, (function and signature_of(function)) or own, parameters, own.defaults)


def implements(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        for function in functions:
            FUNCTIONS[function] = entry_for(implementation, function)
        return implementation

    return register


def delegate(source: Any, target: Any, names: str, operands: int = 1) -> None:
    """Let ops stand for NumPy's functions of the same names, whose first so many parameters are tensors.

    The options that both have must agree in their meanings and defaults.
    """
    for name in names.split():
        function = getattr(source, name)
        FUNCTIONS[function] = _delegated(function, target, name, operands)


def _delegated(function: Callable[..., Any], target: Any, name: str, operands: int) -> Entry:
    signature = signature_of(function)
    assert signature
    first = signature.positional[:operands]

    def implementation(**named: Any) -> Any:
        return getattr(target, name)(*[named.pop(each) for each in first], **named)

    options = list(inspect.signature(getattr(target, name)).parameters)[operands:]
    parameters: dict[str, Converter | None] = {
        each: as_format if each == "dtype" else None for each in options
    }
    return Entry(implementation, signature, parameters | dict.fromkeys(first, as_tensor), options)
