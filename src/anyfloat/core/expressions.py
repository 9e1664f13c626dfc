"""Elementwise expressions. Equal ones are one object, so that an expression is its own cache key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

from anyfloat import ir
from anyfloat.core.scalars import SCALAR_FORMATS, converter
from anyfloat.errors import OperandError
from anyfloat.formats import (
    ComplexFormat,
    Format,
    arithmetic_format,
    float32,
    float64,
    int64,
    real_part,
)
from anyfloat.kernels.problems import POSITION
from anyfloat.numerics.codecs.encoding import default_rounding, round_to
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.exact import Exact
from anyfloat.numerics.number import Number, parts_of
from anyfloat.numerics.random.bits import threefry
from anyfloat.runtime.plans import Converter

#: Multiples of this, 2^64 over the golden ratio, lie far apart.
_ODD_WORD = 0x9E3779B97F4A7C15


class Expression:
    """`format` is what an eager op would store the value in; `wide` is the machine format that holds it."""

    format: Format
    wide: Format
    operands: tuple[Expression, ...] = ()
    #: For a Python number that no op has given a format yet, its type.
    python_type: type | None = None
    #: A format that is known to hold the value exactly.
    exact_in: Format | None = None


class Leaf(Expression):
    """One of a call's operands, by its number: a tensor of a format, or a Python number of a type."""

    def __init__(self, number: int, kind: Format | type) -> None:
        self.number = number
        if isinstance(kind, type):
            self.python_type = kind
            self.format = SCALAR_FORMATS[kind]
        else:
            self.format = self.exact_in = int64 if kind is POSITION else kind
        self.wide = arithmetic_format(self.format)


class Parameter(Expression):
    """A Python number in the machine format that an op wants it in."""

    def __init__(self, leaf: Leaf, wide: Format, convert: Converter) -> None:
        self.leaf = leaf
        self.convert = convert
        self.format = self.wide = wide


class Signature(NamedTuple):
    """The formats that a scalar op computes in and gives, for some operands."""

    #: The machine format that each operand is brought to.
    operands: tuple[Format, ...]
    format: Format
    wide: Format
    #: The format that a Python number passes through on its way, if any.
    scalars: Format | None = None


Rule = Callable[[str, Sequence[Expression]], Signature]


@dataclass(frozen=True, eq=False)
class ScalarOp:
    """An elementwise op.

    `evaluate` is written in the kernel language. `derivative(gradient, result, *operands)` is written with
    public ops, and gives each operand's gradient or None. `exact(*operands)` gives the unrounded result
    of real floats, for ops that are to be correctly rounded. `cost` counts vector instructions, roughly.
    `is_exact` marks a step of a cast, which follows IEEE 754 on every device. An op that `overflows` has
    no pole and no zero but at 0, so that any other infinity or zero only shows the machine's range.
    """

    name: str
    rule: Rule
    evaluate: Callable[..., Number]
    derivative: Callable[..., Sequence[Any]] | None = None
    exact: Callable[..., Exact] | None = None
    cost: int = 1
    is_exact: bool = False
    overflows: bool = False


def _unchanged(name: str, operands: Sequence[Expression]) -> Signature:
    (x,) = operands
    return Signature((x.wide,), x.format, x.wide)


#: The same value, with no derivative.
DETACH = ScalarOp("detach", _unchanged, lambda x: x, cost=0)
#: What a cast gives once it has been stored and loaded again.
RELOAD = ScalarOp("reload", _unchanged, lambda x: x, cost=0)


class Application(Expression):
    def __init__(self, scalar_op: ScalarOp | Cast, *operands: Expression) -> None:
        self.scalar_op = scalar_op
        #: The operands as they were given. A derivative's may be another op's parameters.
        self.given = operands
        signature = self.signature = scalar_op.rule(scalar_op.name, operands)
        self.format = signature.format
        self.wide = signature.wide
        self.operands = tuple(
            Parameter(operand, wide, converter(scalar_op.name, _held(signature.scalars, wide), wide))
            if isinstance(operand, Leaf) and operand.python_type
            else operand
            for operand, wide in zip(operands, signature.operands, strict=True)
        )
        if isinstance(scalar_op, Cast):
            self.exact_in = scalar_op.format
        elif scalar_op is RELOAD:
            self.exact_in = self.format


def _held(format: Format | None, wide: Format) -> Format:
    return format if format and (format.kind in "fc") == (wide.kind in "fc") and wide.kind != "b" else wide


leaf = lru_cache(maxsize=1 << 12)(Leaf)
parameter = lru_cache(maxsize=1 << 12)(Parameter)
step = lru_cache(maxsize=1 << 14)(Application)


@dataclass(frozen=True, eq=False)
class Cast:
    """Rounding to a format. A stochastic one takes a random key and a position as further operands.

    With `passing`, the value goes on in its operand's format: that is how `compute=` rounds each step. Casts
    that share a key differ in their `salt`.
    """

    format: Format
    mode: str | None
    saturate: bool | None
    passing: bool
    name: str
    salt: int = 0

    @property
    def cost(self) -> int:
        return {None: 0, "stochastic": 100}.get(self.mode, 25)

    def rule(self, name: str, operands: Sequence[Expression]) -> Signature:
        source = operands[0]
        wide = arithmetic_format(self.format)
        if source.format.kind == "c" and self.format.kind not in "cb":
            raise OperandError(
                f"{name}: {source.format} to {self.format} would drop the imaginary part; take .real first"
            )
        wanted = source.wide
        held = None
        if source.python_type is complex:
            wanted = ComplexFormat(float64)
        elif source.python_type is float or (source.python_type is int and self.format.kind in "fc"):
            wanted = float64
            held = real_part(self.format) if source.python_type is int else None
        elif source.python_type:
            wanted = real_part(wide)
            held = real_part(self.format)
        elif source.format.is_block and not self._is_safe_in_float32(source.format):
            wanted = float64
        others = (operand.wide for operand in operands[1:])
        return Signature((wanted, *others), source.format if self.passing else self.format, wide, held)

    def _is_safe_in_float32(self, source: Format) -> bool:
        """Whether it makes no difference that element times scale is rounded to float32 first."""
        if self.mode or self.saturate is not None or real_part(arithmetic_format(self.format)) is not float32:
            return False
        return real_part(self.format) is float32 or source.precision <= float32.precision

    def rounding(self, *random: Number) -> Rounding:
        mode = self.mode or default_rounding(self.format).mode
        if not random:
            return Rounding(mode, self.saturate)
        key, position = (parts_of(each)[0].convert(ir.u64) for each in random)
        return Rounding(mode, self.saturate, threefry(key + self.salt * _ODD_WORD % (1 << 64), position)[0])

    def evaluate(self, x: Number, *random: Number) -> Number:
        return round_to(self.format, x, self.rounding(*random))

    def derivative(self, gradient: Any, result: Any, x: Any, *random: Any) -> Sequence[Any]:
        return (gradient, *(None for _ in random))


_cast = cache(Cast)


def cast(format: Format, mode: str | None = None, saturate: bool | None = None, name: str = "astype") -> Cast:
    return _cast(format, None if mode == default_rounding(format).mode else mode, saturate, False, name)


def stored_as(expression: Expression, format: Format) -> Application:
    """The expression as a cast to `format`, which it may be already."""
    is_cast = isinstance(expression, Application) and isinstance(expression.scalar_op, Cast)
    if isinstance(expression, Application) and is_cast and expression.exact_in is format:
        return expression
    return step(cast(format), expression)


def reloaded(expression: Expression, format: Format) -> Expression:
    """Give what a later kernel would read, if this one stored the expression in a format."""
    stored = stored_as(expression, format)
    return step(RELOAD, stored if stored.format is format else step(cast(format), stored))


def computed_in(expression: Expression, compute: Format | None) -> Expression:
    """The expression rounded as `compute=` asks. Real values stay real, and complex ones complex."""
    if compute is None:
        return expression
    format = ComplexFormat(real_part(compute)) if expression.format.kind == "c" else real_part(compute)
    return (
        expression
        if expression.exact_in is format
        else step(_cast(format, None, None, True, "compute"), expression)
    )


def rounded_in(
    expression: Expression,
    format: Format,
    mode: str,
    random: Sequence[Expression],
    salt: int,
    *,
    passing: bool,
) -> Expression:
    """The expression rounded in a mode. Real values stay real, and complex ones complex."""
    format = ComplexFormat(real_part(format)) if expression.format.kind == "c" else real_part(format)
    name = "compute" if passing else "astype"
    return step(_cast(format, mode, None, passing, name, salt if random else 0), expression, *random)


def in_order(outputs: Iterable[Expression], given: Iterable[Expression] = ()) -> list[Expression]:
    """All that some expressions depend on, each after its operands. It stops at those that are `given`."""
    ordered: dict[Expression, None] = dict.fromkeys(given)
    pending = list(outputs)[::-1]
    while pending:
        missing = [operand for operand in pending[-1].operands if operand not in ordered]
        if missing:
            pending += missing[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)


@lru_cache(maxsize=1 << 12)
def leaves_of(outputs: tuple[Expression, ...]) -> tuple[Leaf, ...]:
    """The operands that some expressions use, in order of their numbers."""
    found = {each.leaf if isinstance(each, Parameter) else each for each in in_order(outputs)}
    return tuple(sorted((each for each in found if isinstance(each, Leaf)), key=lambda each: each.number))
