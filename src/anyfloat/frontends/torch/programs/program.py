"""A PyTorch graph as plain data, which refers to no object of PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from anyfloat.core.interception import Origin
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format

#: An instruction such as a view keeps its result's format, so that a weight stays packed. One that moves
#: values reads them in any format. One that computes needs an operand that is as wide as its result.
Kind = Literal["keeps", "moves", "computes"]


@dataclass(frozen=True, slots=True)
class Slot:
    """An argument that is an input or the result of an earlier instruction."""

    number: int


@dataclass(frozen=True, slots=True)
class Recorded:
    """An argument that is a dtype, as the graph records it."""

    format: Format


@dataclass(frozen=True, slots=True)
class Fill:
    """A float argument that a tensor is filled or masked with, and that must stay finite in any format."""

    value: float


class ThisDevice:
    """An argument that stands for the device which the program runs on."""


@dataclass(frozen=True, slots=True)
class Instruction:
    """One op of a program."""

    #: The name of its overload, such as "aten.add.Tensor".
    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    kind: Kind
    #: The slot of the result, and the format that the graph records for it if it is one tensor.
    result: int
    format: Format | None
    #: The slots that no later instruction reads.
    frees: tuple[int, ...]
    origin: Origin


@dataclass(frozen=True, eq=False)
class Program:
    """A list of instructions over numbered slots, of which the inputs take the first.

    As an argument of an instruction, a program is a function to call.
    """

    input_count: int
    slot_count: int
    constants: dict[int, Tensor]
    instructions: tuple[Instruction, ...]
    #: Each is a slot or a plain value. Those that are tensors have a format.
    outputs: tuple[Any, ...]
    output_formats: tuple[Format | None, ...]
    #: The slot that each output is a view of in PyTorch. Outputs of different ones must share no memory.
    output_bases: tuple[int | None, ...]


def slots_in(argument: Any) -> Iterator[int]:
    """Give the slots that an argument reads."""
    if isinstance(argument, Slot):
        yield argument.number
    elif isinstance(argument, list | tuple):
        for each in argument:
            yield from slots_in(each)
