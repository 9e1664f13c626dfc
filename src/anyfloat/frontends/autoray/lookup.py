"""The function that a name means to autoray: anyfloat's op, or NumPy's function where it runs on tensors."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.process.interrupts import imported


def find(ours: ModuleType, numpys: ModuleType, name: str) -> Any:
    """An attribute of one of our modules, which also takes the names and arguments of NumPy's module."""
    if name.startswith("_"):
        raise AttributeError(f"module {ours.__name__!r} has no attribute {name!r}")
    theirs = vars(numpys).get(name)
    if not _runs_on_tensors(theirs):
        return getattr(ours, name)
    fallback = _on_tensors(name, theirs)
    return _either(getattr(ours, name), fallback) if hasattr(ours, name) else fallback


def _runs_on_tensors(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        ufuncs = imported("anyfloat.frontends.numpy.ufuncs")
        return ufuncs.full_name(function) in ufuncs.OPS | ufuncs.COMPOSITIONS
    return callable(function) and function in imported("anyfloat.frontends.numpy.protocols").FUNCTIONS


def _on_tensors(name: str, function: Any) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        parts = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(each, np.ndarray) and each is not keywords.get("out") for each in parts):
            raise af.OperandError(
                f"{name}: only NumPy takes these arguments, so the result would be no tensor; pass a tensor "
                "and leave out what anyfloat lacks, or convert with to_numpy first"
            )
        return result

    call.__name__ = name
    call.__qualname__ = name
    return call


def _either(op: Callable[..., Any], fallback: Callable[..., Any]) -> Callable[..., Any]:
    """The op for the calls that fit its signature, since it is quicker and has `compute=` and its kin."""

    @cache
    def choose(count: int, *keywords: str) -> Callable[..., Any]:
        try:
            inspect.signature(op).bind(*range(count), **dict.fromkeys(keywords))
        except TypeError:
            return fallback
        return op

    @wraps(op)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return choose(len(arguments), *keywords)(*arguments, **keywords)

    return call
