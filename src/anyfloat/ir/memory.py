"""Arguments and memory access. Indices count elements, and nothing needs to be aligned."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from anyfloat.errors import KernelError
from anyfloat.ir.nodes import Memory, Parameter, Space
from anyfloat.ir.tracing import builder
from anyfloat.ir.types import Type
from anyfloat.ir.values import Operand, Value, as_value

Atomic = Literal["load", "store", "add", "and", "or", "xor", "exchange", "compare_exchange"]
#: "aligned" promises an address that is a multiple of what divides both the vector's size and 16 bytes.
#: "stream" stores past the caches, at a multiple of the vector's size.
Manner = Literal["aligned", "stream"] | None
#: The longest table that is written into a kernel's code. Each thread of a shader gets a copy of such a one.
_LONGEST_IN_CODE = {"cpu": 256, "gpu": 16}


class Array:
    """Memory that a kernel reads and writes."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.element = memory.element

    def viewed_as(self, element: Type) -> Array:
        """The same bytes, with indices that count another type."""
        return Array(replace(self.memory, element=element))

    def load(
        self, index: Operand, lanes: int = 1, count: Value | None = None, *, manner: Manner = None
    ) -> Value:
        """`lanes` consecutive elements, or one element for each lane of a vector `index`.

        With `count` (0 to `lanes`), only that many are touched, and the other lanes are zero.
        """
        position = _index(index)
        if position.lanes > 1:
            type = self.element.vector(position.lanes)
            return builder().pinned(Value, "gather", type, (position,), self.memory)
        arguments = (position,) if count is None else (position, _index(count))
        return builder().pinned(Value, "load", self.element.vector(lanes), arguments, (self.memory, manner))

    def store(
        self, index: Operand, value: Operand, count: Value | None = None, *, manner: Manner = None
    ) -> None:
        """Write consecutive elements; with `count`, only the first so many."""
        arguments = (_index(index), self._element("store", value))
        counted = arguments if count is None else (*arguments, _index(count))
        builder().statement("store", counted, (self.memory, manner))

    def prefetch(self, index: Operand, *, level: int = 1) -> None:
        """Hint that an element will be needed in a cache level. The index may be out of range."""
        builder().statement("prefetch", (_index(index),), (self.memory, level))

    def address(self, index: Operand) -> Value:
        """Where an element lies, for an `effect` that reads or writes memory."""
        return builder().pinned(Value, "address", builder().index, (_index(index),), (self.memory, None))

    def atomic(self, op: Atomic, index: Operand, *values: Operand) -> Value:
        """Access one integer atomically, in order with all other atomics, and return its earlier value."""
        arguments = (_index(index), *(self._element(op, value) for value in values))
        return builder().pinned(Value, "atomic", self.element, arguments, (self.memory, op))

    def _element(self, op: str, operand: Operand) -> Value:
        value = as_value(operand, self.element)
        if value.type.scalar is not self.element:
            raise KernelError(f"{op}: got {value.type} for an array of {self.element}")
        return value


def _index(index: Operand) -> Value:
    type = builder().index
    value = as_value(index, type)
    if not value.type.is_integer:
        raise KernelError(f"an index must be an integer, got {value.type}")
    return value.convert(type)


def _declare(parameter: Parameter) -> None:
    parameters = builder().kernel.parameters
    for other in parameters:
        if other.name == parameter.name:
            if other != parameter:
                raise KernelError(f"the parameter {parameter.name} is declared with two types")
            return
    parameters.append(parameter)


def parameter(name: str, type: Type | None = None) -> Value:
    """A scalar from the argument block, by default of the index type."""
    type = type or builder().index
    _declare(Parameter(name, type))
    return builder().pure(Value, "parameter", type, (), name)


def buffer(name: str, element: Type) -> Array:
    """A device buffer from the argument block."""
    _declare(Parameter(name, None))
    return Array(Memory(name, element, "device"))


def _array(space: Space, element: Type, length: int, contents: tuple[float, ...] = ()) -> Array:
    arrays = builder().kernel.arrays
    arrays.append(Memory(f"{space}{len(arrays)}", element, space, length, contents))
    return Array(arrays[-1])


def shared_array(element: Type, length: int) -> Array:
    """Uninitialised memory that a workgroup's threads share. On a CPU it is the worker's scratch space."""
    return _array("shared", element, length)


def private_array(element: Type, length: int) -> Array:
    """A few uninitialised elements of the thread's own."""
    return _array("private", element, length)


def table(numbers: Iterable[float] | np.ndarray[Any, Any], element: Type) -> Array:
    """A constant array. A long one of integers is a buffer, which the runtime fills once for each device."""
    kernel = builder().kernel
    if isinstance(numbers, np.ndarray) and len(numbers) > _LONGEST_IN_CODE[builder().target.family]:
        data = numbers.astype(f"<u{element.bits // 8}").tobytes()
        name = kernel.constants.setdefault(data, f"constant{len(kernel.constants)}")
        return buffer(name, element)
    contents = tuple(numbers.tolist() if isinstance(numbers, np.ndarray) else numbers)
    for known in kernel.arrays:
        if known.element is element and known.contents == contents:
            return Array(known)
    return _array("table", element, len(contents), contents)
