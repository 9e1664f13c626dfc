"""A number inside a kernel: a machine value, or a pair of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from anyfloat import ir
from anyfloat.ir import Type, Value


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex number: two floats of one type."""

    real: Value
    imag: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        # Not fused, so that z * conj(z) is exactly real.
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )


Number: TypeAlias = Value | Complex


@dataclass(frozen=True)
class NumberType:
    """What a kernel computes in: a machine type, or a pair of floats."""

    element: Type
    is_complex: bool = False

    def __str__(self) -> str:
        return f"c{2 * self.element.bits}" if self.is_complex else str(self.element)

    @property
    def parts(self) -> int:
        return 2 if self.is_complex else 1

    @property
    def bytes(self) -> int:
        return self.parts * self.element.bits // 8

    def constant(self, number: float, lanes: int = 1) -> Number:
        """A constant with `number` in every part."""
        return from_parts([ir.constant(number, self.element.vector(lanes))] * self.parts)


class NumberVariable:
    """`ir.Variable` for a real or complex number."""

    def __init__(self, initial: Number) -> None:
        self._parts = [ir.Variable(part) for part in parts_of(initial)]

    @property
    def value(self) -> Number:
        return from_parts([part.value for part in self._parts])

    @value.setter
    def value(self, new: Number) -> None:
        for variable, part in zip(self._parts, parts_of(new), strict=True):
            variable.value = part


def parts_of(x: Number) -> tuple[Value, ...]:
    return (x.real, x.imag) if isinstance(x, Complex) else (x,)


def from_parts(parts: Sequence[Value]) -> Number:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def each_part(function: Callable[..., Value], *numbers: Number) -> Number:
    """Apply `function` to the real parts, and then to the imaginary ones."""
    return from_parts([function(*parts) for parts in zip(*map(parts_of, numbers), strict=True)])


def as_type(x: Number, type: NumberType) -> Number:
    """`x` in another machine type. A real type takes the real part; bool asks whether any part is not 0."""
    parts = [part.convert(type.element) for part in parts_of(x)]
    if type.element is ir.boolean:
        return parts[0] | parts[-1] if len(parts) == 2 else parts[0]
    if type.is_complex and len(parts) == 1:
        parts.append(parts[0].like(0))
    return from_parts(parts[: type.parts])


def choose(condition: Value, if_true: Number, if_false: Number) -> Number:
    return each_part(lambda first, second: ir.select(condition, first, second), if_true, if_false)


def add(x: Number, y: Number) -> Number:
    return each_part(lambda first, second: first + second, x, y)


_fused = partial(ir.multiply_add, loosely=True)


def multiply_add(x: Number, y: Number, addend: Number) -> Number:
    """`x * y + addend`, fused where the target can. A real factor may meet a complex one."""
    if isinstance(x, Complex) and isinstance(y, Complex) and isinstance(addend, Complex):
        real = _fused(-x.imag, y.imag, _fused(x.real, y.real, addend.real))
        return Complex(real, _fused(x.imag, y.real, _fused(x.real, y.imag, addend.imag)))
    left = parts_of(x)
    right = parts_of(y)
    addends = enumerate(parts_of(addend))
    return from_parts([_fused(left[n % len(left)], right[n % len(right)], part) for n, part in addends])


def multiply(x: Number, y: Number) -> Number:
    if isinstance(x, Complex) and isinstance(y, Complex):
        return x * y
    return parts_of(x)[0] * parts_of(y)[0]
