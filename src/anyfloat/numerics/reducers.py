"""How many numbers become one. A reducer's state is a few machine values that merge in any order."""

import math
from dataclasses import dataclass
from typing import Protocol

from anyfloat import ir
from anyfloat.formats import Format, IntegerFormat, arithmetic_format, real_part
from anyfloat.ir import Value
from anyfloat.numerics import number, ordering
from anyfloat.numerics.encoding import round_to
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, NumberType, as_type, from_parts, parts_of

State = tuple[Value, ...]


class Reducer(Protocol):
    """One element's state is the parts of its numbers, one after another."""

    @property
    def state_formats(self) -> tuple[Format, ...]: ...

    @property
    def is_sequential(self) -> bool:
        """Whether elements must be merged one at a time, in index order."""

    def identity(self, lanes: int) -> State: ...

    def merge(self, first: State, second: State) -> State: ...

    def results(self, state: State) -> tuple[Number, ...]: ...


@dataclass(frozen=True)
class Sum:
    """A total in `format`. Unless the machine computes in that format, each addition is rounded to it."""

    format: Format

    @property
    def type(self) -> NumberType:
        return arithmetic_type(self.format)

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (real_part(arithmetic_format(self.format)),) * self.type.parts

    @property
    def is_sequential(self) -> bool:
        return self.format is not arithmetic_format(self.format)

    def identity(self, lanes: int) -> State:
        return parts_of(self.type.constant(0, lanes))

    def merge(self, first: State, second: State) -> State:
        return parts_of(self._rounded(number.add(from_parts(first), from_parts(second))))

    def results(self, state: State) -> tuple[Number, ...]:
        return (from_parts(state),)

    def add_product(self, total: Number, first: Number, second: Number) -> Number:
        if not self.is_sequential:
            return number.multiply_add(first, second, total)
        left, right = as_type(first, self.type), as_type(second, self.type)
        return self._rounded(number.add(total, number.multiply(left, right)))

    def _rounded(self, total: Number) -> Number:
        return round_to(self.format, total) if self.is_sequential else total


@dataclass(frozen=True)
class Extreme:
    """The largest or the smallest number of a machine format, or NaN if there is one."""

    format: Format
    largest: bool
    is_sequential = False

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (real_part(self.format),) * arithmetic_type(self.format).parts

    def identity(self, lanes: int) -> State:
        ends = (
            (self.format.min, self.format.max)
            if isinstance(self.format, IntegerFormat)
            else (-math.inf, math.inf)
        )
        return parts_of(arithmetic_type(self.format).constant(ends[not self.largest], lanes))

    def merge(self, first: State, second: State) -> State:
        choose = ordering.maximum if self.largest else ordering.minimum
        return parts_of(choose(from_parts(first), from_parts(second)))

    def results(self, state: State) -> tuple[Number, ...]:
        return (from_parts(state),)


@dataclass(frozen=True)
class PositionOf:
    """Where an extreme first occurs. An element is a number and its position."""

    extreme: Extreme
    position: Format
    is_sequential = False

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (*self.extreme.state_formats, self.position)

    def identity(self, lanes: int) -> State:
        # Position 0 is right if this number wins, for then every element equals it.
        return (
            *self.extreme.identity(lanes),
            ir.constant(0, arithmetic_type(self.position).element.vector(lanes)),
        )

    def merge(self, first: State, second: State) -> State:
        old, new = from_parts(first[:-1]), from_parts(second[:-1])
        beats = ordering.less(old, new) if self.extreme.largest else ordering.less(new, old)
        is_earlier, old_is_nan = second[-1] < first[-1], ordering.is_nan(old)
        wins = (beats | (ordering.equal(old, new) & is_earlier)) | (
            ordering.is_nan(new) & (is_earlier | ~old_is_nan)
        )
        return tuple(ir.select(wins, taken, kept) for kept, taken in zip(first, second, strict=True))

    def results(self, state: State) -> tuple[Number, ...]:
        return (state[-1],)


@dataclass(frozen=True)
class Pair:
    """Two reductions in one pass."""

    first: Reducer
    second: Reducer

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return self.first.state_formats + self.second.state_formats

    @property
    def is_sequential(self) -> bool:
        return self.first.is_sequential or self.second.is_sequential

    def identity(self, lanes: int) -> State:
        return self.first.identity(lanes) + self.second.identity(lanes)

    def merge(self, first: State, second: State) -> State:
        cut = len(self.first.state_formats)
        return self.first.merge(first[:cut], second[:cut]) + self.second.merge(first[cut:], second[cut:])

    def results(self, state: State) -> tuple[Number, ...]:
        cut = len(self.first.state_formats)
        return self.first.results(state[:cut]) + self.second.results(state[cut:])
