"""Values and their operators. A Python number takes the other operand's type; a scalar spreads to lanes."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import NoReturn, TypeAlias

from anyfloat.errors import KernelError
from anyfloat.ir.nodes import Node
from anyfloat.ir.tracing import builder
from anyfloat.ir.types import Type, boolean, machine_type

Operand: TypeAlias = "Value | int | float"


class Value(Node):
    """A scalar or a vector computed by a kernel.

    Integer arithmetic wraps. `//` and `%` truncate, and the divisor must not be 0. A shift must be
    below the type's width; `>>` keeps the sign of signed types. Comparisons with NaN are false but for `!=`.
    """

    __slots__ = ()
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self.op}: {self.type}>"

    def __bool__(self) -> NoReturn:
        raise KernelError("a kernel's value is not known while tracing; use `select` or `when`")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, number: float) -> Value:
        """A constant of this value's type and lanes."""
        return constant(number, self.type)

    def convert(self, element: Type) -> Value:
        """The same number in another type.

        Integers wrap, and floats round to nearest. Float to integer truncates, and is undefined out of range.
        """
        wanted = element.vector(self.lanes)
        if wanted is self.type:
            return self
        if wanted.kind == "bool":
            return self != 0
        if self.op == "constant" and not self.type.is_float and not wanted.is_float:
            return constant(self.attribute, wanted)
        return builder().pure(Value, "convert", wanted, (self,))

    def bitcast(self, element: Type) -> Value:
        """The same bits as another type. The lanes follow from the widths, with lane 0 lowest."""
        lanes, rest = divmod(self.type.bits * self.lanes, element.bits)
        if rest or "bool" in (self.type.kind, element.kind):
            raise KernelError(f"bitcast: cannot read {self.type} as {element.scalar}")
        wanted = element.vector(lanes)
        source = self.arguments[0] if self.op == "bitcast" else self
        if source.type is wanted and isinstance(source, Value):
            return source
        return builder().pure(Value, "bitcast", wanted, (source,))

    def spread(self, lanes: int) -> Value:
        """This scalar in every lane. A vector of that many lanes is returned as it is."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise KernelError(f"cannot use {self.type} where {lanes} lanes are needed")
        if self.op == "constant":
            return builder().pure(Value, "constant", self.type.vector(lanes), (), self.attribute)
        return builder().pure(Value, "spread", self.type.vector(lanes), (self,))

    def __add__(self, other: Operand) -> Value:
        return binary("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return binary("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return binary("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return binary("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return binary("multiply", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return binary("multiply", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return binary("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return binary("divide", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return binary("quotient", self, other)

    def __rfloordiv__(self, other: Operand) -> Value:
        return binary("quotient", other, self)

    def __mod__(self, other: Operand) -> Value:
        return binary("remainder", self, other)

    def __and__(self, other: Operand) -> Value:
        return binary("and", self, other)

    def __rand__(self, other: Operand) -> Value:
        return binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return binary("or", self, other)

    def __ror__(self, other: Operand) -> Value:
        return binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return binary("xor", self, other)

    def __rxor__(self, other: Operand) -> Value:
        return binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return binary("shift_left", self, other)

    def __rlshift__(self, other: Operand) -> Value:
        return binary("shift_left", other, self)

    def __rshift__(self, other: Operand) -> Value:
        return binary("shift_right", self, other)

    def __rrshift__(self, other: Operand) -> Value:
        return binary("shift_right", other, self)

    def __neg__(self) -> Value:
        return builder().pure(Value, "negate", self.type, (self,)) if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.kind in ("uint", "bool"):
            return self
        return builder().pure(Value, "abs", self.type, (self,))

    def __lt__(self, other: Operand) -> Value:
        return _compare("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return _compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _compare("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return _compare("less_equal", other, self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _compare("equal", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _compare("not_equal", self, other)


def constant(number: float, type: Type) -> Value:
    """A constant in every lane. Integers wrap into the type, and floats round to it."""
    return builder().pure(Value, "constant", type, (), constant_attribute(number, type))


def constant_attribute(number: float, type: Type) -> int:
    """A constant as a node holds it. A float becomes its bits, so that -0 and NaN compare as they should."""
    if type.kind == "float":
        if type.bits == 64:
            return int.from_bytes(struct.pack("<d", number), "little")
        try:
            return int.from_bytes(struct.pack("<f", number), "little")
        except OverflowError:
            return 0x7F800000 if number > 0 else 0xFF800000
    if not isinstance(number, int):
        raise KernelError(f"the constant {number!r} is not an integer, as {type} needs")
    wrapped = number & ((1 << type.bits) - 1)
    return wrapped - (1 << type.bits) if type.kind == "int" and wrapped >> (type.bits - 1) else wrapped


def as_value(operand: Operand, type: Type) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, type)


def unify(op: str, *operands: Operand) -> tuple[Value, ...]:
    """Bring operands to one type and one number of lanes."""
    widest: Type | None = None
    for operand in operands:
        if isinstance(operand, Value):
            type = operand.type
            if widest is None:
                widest = type
            elif type is not widest:
                if type.scalar is not widest.scalar:
                    raise KernelError(f"{op}: got {widest} and {type}; convert one of them")
                widest = machine_type(type.kind, type.bits, max(type.lanes, widest.lanes))
    if widest is None:
        raise KernelError(f"{op}: needs at least one traced value to take its type from")
    return tuple(
        [
            (operand if operand.type is widest else operand.spread(widest.lanes))
            if isinstance(operand, Value)
            else constant(operand, widest)
            for operand in operands
        ]
    )


_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "minimum": min,
    "maximum": max,
}
_RIGHT_IDENTITY = {"multiply": 1, "quotient": 1} | dict.fromkeys(
    ("add", "subtract", "or", "xor", "shift_left", "shift_right"), 0
)
_INTEGER_ONLY = frozenset({"quotient", "remainder", "and", "or", "xor", "shift_left", "shift_right"})


def binary(op: str, first: Operand, second: Operand) -> Value:
    left, right = unify(op, first, second)
    type = left.type
    is_undefined = op in _INTEGER_ONLY if type.is_float else op == "divide"
    if is_undefined:
        raise KernelError(f"{op}: is not defined for {type}")
    if not type.is_float:
        if left.op == "constant" and right.op != "constant" and op in ("add", "multiply", "or"):
            left, right = right, left
        if right.op == "constant":
            if left.op == "constant" and op in _FOLDS:
                return constant(_FOLDS[op](left.attribute, right.attribute), type)
            if _RIGHT_IDENTITY.get(op) == right.attribute:
                return left
            if op in ("multiply", "and") and right.attribute == 0:
                return right
        if op in ("quotient", "remainder"):
            return builder().pinned(Value, op, type, (left, right))
    state = builder()
    return state.pure(Value, op, type, (left, right), state.is_exact and type.is_float)


def _compare(op: str, first: Operand, second: Operand) -> Value:
    left, right = unify(op, first, second)
    return builder().pure(Value, op, boolean.vector(left.lanes), (left, right))
