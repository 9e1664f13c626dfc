"""Checking the arguments of an op that are no tensors."""

import operator
from typing import Any

from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.layout import Shape

_SEQUENCES = (tuple, list, range)


def as_integers(op: str, what: str, given: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(given) is int:
        return (given,)
    try:
        is_single = not isinstance(given, _SEQUENCES) and not getattr(given, "ndim", 0)
        return tuple(map(operator.index, [given] if is_single else given))
    except TypeError:
        raise OperandError(f"{op}: {what} must be an integer or a tuple of them, got {given!r}") from None


def as_integer(op: str, what: str, given: Any) -> int:
    try:
        return operator.index(given)
    except TypeError:
        raise OperandError(f"{op}: {what} must be an integer, got {given!r}") from None


def as_shape(op: str, given: Any) -> Shape:
    shape = as_integers(op, "a shape", given)
    if shape and min(shape) < 0:
        raise ShapeError(f"{op}: sizes cannot be negative, got {shape}")
    return shape


def check_choice(op: str, name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise ArgumentError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
