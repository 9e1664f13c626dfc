"""How many numbers become one. A reducer's state is a few machine values that merge in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from anyfloat import ir
from anyfloat.formats import Format, IntegerFormat, arithmetic_format, int64, real_part
from anyfloat.ir import Value
from anyfloat.numerics import floats, number, ordering
from anyfloat.numerics.codecs.encoding import round_to
from anyfloat.numerics.elementary.polar import common_exponent
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, NumberType, as_type, from_parts, parts_of

State = tuple[Value, ...]


class Reducer(Protocol):
    """A way to merge states. One element's state is the parts of its numbers, one after another."""

    @property
    def state_formats(self) -> tuple[Format, ...]: ...

    @property
    def is_sequential(self) -> bool:
        """Whether elements must be merged one at a time, in index order.

        If so, the second operand of `merge` is always an element, which need not have a state's form.
        """

    def identity(self, lanes: int) -> State: ...

    def merge(self, first: State, second: State) -> State: ...

    def results(self, state: State) -> tuple[Number, ...]: ...


@dataclass(frozen=True)
class Sum:
    """A sum in a machine's own format, or in a narrow integer one, which wraps after each addition."""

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

    def term(self, factors: Sequence[Number]) -> list[Number]:
        """The element for the product of one or two numbers."""
        if len(factors) == 1:
            return [as_type(factors[0], self.type)]
        zero = self.type.constant(0, parts_of(factors[0])[0].lanes)
        return [number.multiply_add(factors[0], factors[1], zero)]

    def add_product(self, accumulator: Number, first: Number, second: Number, /) -> Number:
        return self._rounded(number.multiply_add(first, second, accumulator))

    def _rounded(self, accumulator: Number) -> Number:
        return round_to(self.format, accumulator) if self.is_sequential else accumulator


class Product(Sum):
    """A product that is kept and rounded as a `Sum` is."""

    def identity(self, lanes: int) -> State:
        return parts_of(as_type(ir.constant(1, self.type.element.vector(lanes)), self.type))

    def merge(self, first: State, second: State) -> State:
        return parts_of(self._rounded(number.multiply(from_parts(first), from_parts(second))))


@dataclass(frozen=True)
class ScaledProduct:
    """A product of machine floats as a number and a power of two, so that no order of merging overflows."""

    format: Format
    #: Whether the result stays within the normal range, for a format that has no overflow or underflow.
    saturates: bool = False
    is_sequential = False

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (*Product(self.format).state_formats, int64)

    def identity(self, lanes: int) -> State:
        return (*Product(self.format).identity(lanes), ir.constant(0, ir.i64.vector(lanes)))

    def merge(self, first: State, second: State) -> State:
        product = number.multiply(from_parts(first[:-1]), from_parts(second[:-1]))
        return self.split(product, first[-1] + second[-1])

    @staticmethod
    def split(x: Number, exponent: Value | int = 0) -> State:
        """The state for `x * 2^exponent`."""
        parts = parts_of(x)
        own = common_exponent(parts[0], parts[-1])
        factor = floats.power_of_two(-own, parts[0].type)
        return (*(part * factor for part in parts), own.convert(ir.i64) + exponent)

    def results(self, state: State) -> tuple[Number, ...]:
        type = state[0].type
        reach = type.bias - 2 if self.saturates else 2 * type.bias - 2
        exponent = ir.clamp(state[-1], -reach, reach).convert(type.signed)
        return (from_parts([floats.scale(part, exponent) for part in state[:-1]]),)


@dataclass(frozen=True)
class Deviations:
    """The sum of squared deviations from the mean, by way of a count, a mean and that sum (Chan's method)."""

    format: Format
    is_sequential = False

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (self.format,) * 3

    def identity(self, lanes: int) -> State:
        return parts_of(arithmetic_type(self.format).constant(0, lanes)) * 3

    def merge(self, first: State, second: State) -> State:
        count, mean, squares = first
        new_count, new_mean, new_squares = second
        gap = new_mean - mean
        move = gap * (new_count / ir.maximum(count + new_count, 1))
        return count + new_count, mean + move, squares + (new_squares + gap * move * count)

    def results(self, state: State) -> tuple[Number, ...]:
        return (ir.select(floats.is_finite(state[1]), state[2], math.nan),)


@dataclass(frozen=True)
class Excess:
    """A sum less 1. An element is a whole number and a rest, so that small rests are not lost beside 1."""

    format: Format
    is_sequential = False

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (self.format,) * 2

    def identity(self, lanes: int) -> State:
        return parts_of(arithmetic_type(self.format).constant(0, lanes)) * 2

    def merge(self, first: State, second: State) -> State:
        return first[0] + second[0], first[1] + second[1]

    def results(self, state: State) -> tuple[Number, ...]:
        return ((state[0] - 1) + state[1],)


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
    """Argmax or argmin: where an extreme first occurs. An element is a number and its position."""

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
        old = from_parts(first[:-1])
        new = from_parts(second[:-1])
        beats = ordering.less(old, new) if self.extreme.largest else ordering.less(new, old)
        is_earlier = second[-1] < first[-1]
        old_is_nan = ordering.is_nan(old)
        wins = (beats | (ordering.equal(old, new) & is_earlier)) | (
            ordering.is_nan(new) & (is_earlier | ~old_is_nan)
        )
        return tuple(ir.select(wins, taken, kept) for kept, taken in zip(first, second, strict=True))

    def results(self, state: State) -> tuple[Number, ...]:
        return (state[-1],)


class PositionInOrder(PositionOf):
    """A `PositionOf` whose second state always lies later, so that positions need no comparing."""

    def merge(self, first: State, second: State) -> State:
        old = from_parts(first[:-1])
        new = from_parts(second[:-1])
        holds = ordering.less_equal(new, old) if self.extreme.largest else ordering.less_equal(old, new)
        return tuple(
            ir.select(ordering.is_nan(old), kept, ir.select(holds, kept, taken))
            for kept, taken in zip(first, second, strict=True)
        )


@dataclass(frozen=True)
class ReducerPair:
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


@dataclass(frozen=True)
class Finished:
    """The results of a reducer whose one element is a state that is complete."""

    reducer: Reducer
    is_sequential = True

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return self.reducer.state_formats

    def identity(self, lanes: int) -> State:
        return self.reducer.identity(lanes)

    def merge(self, first: State, second: State) -> State:
        return second

    def results(self, state: State) -> tuple[Number, ...]:
        return self.reducer.results(state)


@dataclass(frozen=True)
class Segments:
    """A sum that starts again with each new key, for a segmented scan.

    Equal keys are neighbours, and none is negative.
    """

    sum: Sum
    key: Format
    is_sequential = False

    @property
    def state_formats(self) -> tuple[Format, ...]:
        return (*self.sum.state_formats, self.key)

    def identity(self, lanes: int) -> State:
        return (*self.sum.identity(lanes), *parts_of(arithmetic_type(self.key).constant(-1, lanes)))

    def merge(self, first: State, second: State) -> State:
        goes_on = second[-1] <= first[-1]
        sums = self.sum.merge(first[:-1], second[:-1])
        parts = (ir.select(goes_on, merged, own) for merged, own in zip(sums, second, strict=False))
        return (*parts, ir.maximum(first[-1], second[-1]))

    def results(self, state: State) -> tuple[Number, ...]:
        return self.sum.results(state[:-1])
