"""Einstein's notation, as NumPy reads it: from a spec and some shapes to numbered labels and their sizes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Any, NamedTuple

from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.layout import Shape

Labels = tuple[int, ...]
_Term = tuple[str | int | EllipsisType, ...]


class Spec(NamedTuple):
    """An einsum spec as it was written: each operand's labels, and the output's unless they are implied."""

    inputs: tuple[_Term, ...]
    output: _Term | None


def read(op: str, arguments: Sequence[Any]) -> tuple[Spec, Sequence[Any]]:
    """The spec and the operands: text and then tensors, or each tensor followed by a list of integers."""
    if arguments and isinstance(arguments[0], str):
        return _from_text(op, arguments[0]), arguments[1:]
    if len(arguments) < 2:
        raise OperandError(
            f'{op}: expected a spec such as "ij,jk->ik" and tensors, or each tensor and then a list of its '
            "labels"
        )
    terms = [_from_list(op, each) for each in arguments[1::2]]
    output = _from_list(op, arguments[-1]) if len(arguments) % 2 else None
    return Spec(tuple(terms), output), arguments[: 2 * len(terms) : 2]


@lru_cache(maxsize=1024)
def _from_text(op: str, text: str) -> Spec:
    def term(part: str) -> _Term:
        labels: list[Any] = []
        for number, piece in enumerate(part.split("...")):
            labels += [..., *piece] if number else piece
        for label in labels:
            if label is not ... and label.isascii() and not label.isalpha():
                raise ArgumentError(
                    f"{op}: {label!r} in {text!r} is no label; a spec has letters, ',' between operands, "
                    "'...' and one '->'"
                )
        return tuple(labels)

    inputs, arrow, output = "".join(text.split()).partition("->")
    return Spec(tuple(map(term, inputs.split(","))), term(output) if arrow else None)


def _from_list(op: str, given: Any) -> _Term:
    try:
        term = tuple(each if each is ... else operator.index(each) for each in given)
    except TypeError:
        raise OperandError(
            f"{op}: an operand's labels must be a list of integers and ..., got {given!r}"
        ) from None
    if any(each is not ... and each < 0 for each in term):
        raise ArgumentError(f"{op}: labels cannot be negative, got {list(term)}")
    return term


class Equation(NamedTuple):
    """A spec with its sizes, whose labels are numbered as they first occur.

    An operand's axis of size 1 may stand for a longer one.
    """

    inputs: tuple[Labels, ...]
    output: Labels
    sizes: Shape
    names: tuple[str, ...]

    def text(self, inputs: Sequence[Labels], output: Labels) -> str:
        space = " " if any(len(name) > 1 for name in self.names) else ""
        *given, result = (space.join(self.names[label] for label in term) for term in (*inputs, output))
        return f"{','.join(given)}->{result}"


def _shown(term: _Term) -> str:
    if any(isinstance(each, int) for each in term):
        return str(list(term))
    return repr("".join("..." if each is ... else str(each) for each in term))


def _expanded(op: str, what: str, term: _Term, rank: int) -> list[str | int]:
    """A term's labels with its ellipsis expanded, into axes that are labelled -1, -2, ... from the last."""
    own = [each for each in term if each is not ...]
    if len(term) - len(own) > 1:
        raise ArgumentError(f"{op}: {what} has more than one ellipsis in {_shown(term)}")
    if len(own) > rank or (len(own) < rank and len(own) == len(term)):
        raise ShapeError(f"{op}: {what} has {rank} axes, and {_shown(term)} names {len(own)}")
    position = term.index(...) if len(own) < len(term) else 0
    return [*own[:position], *range(len(own) - rank, 0), *own[position:]]


def _name(label: str | int) -> str:
    return f"...[{label}]" if isinstance(label, int) and label < 0 else str(label)


@lru_cache(maxsize=1024)
def equation_for(op: str, spec: Spec, shapes: tuple[Shape, ...]) -> Equation:
    if len(spec.inputs) != len(shapes):
        raise ArgumentError(
            f"{op}: the spec has labels for {len(spec.inputs)} operands, and {len(shapes)} were given"
        )
    inputs = [_expanded(op, f"operand {n}", term, len(shapes[n])) for n, term in enumerate(spec.inputs)]
    sizes: dict[str | int, tuple[int, int]] = {}
    for number, (term, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[str | int, int] = {}
        for label, size in zip(term, shape, strict=True):
            if own.setdefault(label, size) != size:
                raise ShapeError(
                    f"{op}: label '{_name(label)}' has sizes {own[label]} and {size} in operand {number}; a "
                    "diagonal needs them equal"
                )
            known, source = sizes.setdefault(label, (size, number))
            if known == 1:
                sizes[label] = size, number
            elif size not in (1, known):
                raise ShapeError(
                    f"{op}: label '{_name(label)}' has size {known} in operand {source} and {size} in "
                    f"operand {number}; they must be equal, or one of them 1"
                )
    numbers = {label: number for number, label in enumerate(sizes)}
    output = _output(op, spec.output, Counter(label for term in inputs for label in term))
    *terms, result = (tuple(numbers[label] for label in term) for term in (*inputs, output))
    return Equation(tuple(terms), result, tuple(size for size, _ in sizes.values()), tuple(map(_name, sizes)))


def _output(op: str, term: _Term | None, counts: Counter[Any]) -> list[Any]:
    unnamed = sorted(label for label in counts if isinstance(label, int) and label < 0)
    if term is None:
        return unnamed + sorted(
            label for label, count in counts.items() if count == 1 and label not in unnamed
        )
    if unnamed and ... not in term:
        raise ArgumentError(
            f"{op}: an ellipsis stands for {len(unnamed)} axes, so the output {_shown(term)} needs one too"
        )
    output = _expanded(op, "the output", term, len(term) - term.count(...) + len(unnamed))
    for label, count in Counter(output).items():
        if count > 1 or label not in counts:
            raise ArgumentError(
                f"{op}: the output's label '{label}' {'is repeated' if count > 1 else 'is in no operand'}"
            )
    return output
