"""Stand-ins for tensors. An elementwise op on one computes nothing, and extends an expression instead."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from anyfloat.core.expressions import (
    DETACH,
    Cast,
    Expression,
    ScalarOp,
    computed_in,
    leaf,
    leaves_of,
    rounded_in,
    step,
)
from anyfloat.core.tape import is_recording
from anyfloat.core.tensor import Tensor, positions
from anyfloat.errors import OperandError
from anyfloat.formats import Format, real_part
from anyfloat.layout import Shape, broadcast_shapes
from anyfloat.runtime.devices import CPU, Device


class Trace:
    """The tensors and Python numbers that some symbols were made from, numbered as they were met."""

    __slots__ = ("_key", "_numbers", "_salt", "_was_recording", "compute", "draw", "mode", "operands")

    def __init__(self, operands: Sequence[Any] = ()) -> None:
        self.operands = list(operands)
        self._numbers: dict[int, int] = {}
        self._was_recording = is_recording()
        #: The format that every inexact operand and step is rounded to, if any.
        self.compute: Format | None = None
        #: The mode of that rounding and of casts, if any; and for the stochastic one, what draws a key.
        self.mode: str | None = None
        self.draw: Callable[[Device], Tensor] | None = None
        self._key: Tensor | None = None
        self._salt = 0

    def expression(self, operand: Any) -> Expression:
        if type(operand) is Symbol:
            if operand._trace is not self:
                raise OperandError(
                    "fuse: a value of one fused call is used in another; pass it in as an argument, "
                    "or return it"
                )
            return operand._expression
        if type(operand) is not Tensor:
            self.operands.append(operand)
            return leaf(len(self.operands) - 1, operand.__class__)
        number = self._numbers.setdefault(id(operand), len(self.operands))
        if number == len(self.operands):
            self.operands.append(operand)
        return leaf(number, operand._spec.format)

    def symbol(self, expression: Expression) -> Symbol:
        symbol = object.__new__(Symbol)
        symbol._trace = self
        symbol._expression = expression
        return symbol

    def step(self, scalar_op: ScalarOp | Cast, operands: Sequence[Any]) -> Symbol:
        expressions = map(self.expression, operands)
        if self.compute is None:
            result: Expression = step(scalar_op, *expressions)
        else:
            result = self.rounded(step(scalar_op, *map(self.rounded, expressions)))
        if self._was_recording and not is_recording():  # a `no_grad` block inside the function
            result = step(DETACH, result)
        return self.symbol(result)

    def rounded(self, expression: Expression) -> Expression:
        """A value as `compute` leaves it."""
        is_exempt = expression.python_type or expression.format.kind not in "fc"
        if is_exempt or self.compute is None:
            return expression
        if self.mode is None or (
            expression.exact_in and real_part(expression.exact_in) is real_part(self.compute)
        ):
            return computed_in(expression, self.compute)
        return self.in_mode(expression, self.compute, self.mode, passing=True)

    def in_mode(
        self,
        expression: Expression,
        format: Format,
        mode: str,
        random: Sequence[Expression] = (),
        *,
        passing: bool = False,
    ) -> Expression:
        """Round a value. Stochastic roundings share one key, since a GPU takes few buffers."""
        if mode == "stochastic" and not random:
            assert self.draw
            x = self.symbol(expression)
            self._key = self.draw(x.device) if self._key is None else self._key
            self._salt += 1
            random = [self.expression(self._key), self.expression(positions(x.shape, x.device))]
        return rounded_in(expression, format, mode, random, self._salt, passing=passing)


class Symbol(Tensor):
    __slots__ = ("_expression", "_trace")
    _expression: Expression
    _trace: Trace

    def _refuse(self) -> NoReturn:
        raise OperandError(
            "fuse: only elementwise ops can be fused, and a fused value has no contents to read, index, "
            "reshape or reduce. Do that outside the fused function, and use `where` in place of `if`"
        )

    def __bool__(self) -> bool:
        self._refuse()

    _spec = _storages = _fields = property(_refuse)
    _record = _rewrites = None

    @property
    def _tensors(self) -> list[Tensor]:
        operands = (self._trace.operands[each.number] for each in leaves_of((self._expression,)))
        return [operand for operand in operands if isinstance(operand, Tensor)]

    @property
    def dtype(self) -> Format:
        return self._expression.format

    @property
    def shape(self) -> Shape:
        return broadcast_shapes("fuse", [tensor.shape for tensor in self._tensors])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return next((tensor.device for tensor in self._tensors), CPU)

    def __repr__(self) -> str:
        return f"Tensor(<in a fused function>, shape={self.shape}, dtype={self.dtype})"
