"""Decorators that make an elementwise op's public function from its definition in the kernel language."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from anyfloat.core.apply import apply
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Rule, ScalarOp
from anyfloat.core.interception import Operation, Role, intercepted
from anyfloat.core.interception import current as interceptor
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.numerics.exact import Exact
from anyfloat.numerics.number import Complex, Number
from anyfloat.ops.elementwise import rules
from anyfloat.ops.results import compute

Definition = Callable[..., Number]
Gradients = Callable[..., Sequence[Any]]


class UnaryOp(Protocol):
    def __call__(self, x: TensorLike, /, *, out: Tensor | None = None) -> Tensor: ...


class BinaryOp(Protocol):
    def __call__(self, x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor: ...


def unary(
    rule: Rule,
    derivative: Gradients | None = None,
    *,
    exact: Callable[..., Exact] | None = None,
    cost: int = 1,
    overflows: bool = False,
) -> Callable[[Definition], UnaryOp]:
    """Define a unary op.

    The decorated function's name and docstring become the op's. See `ScalarOp` for the arguments.
    """

    def decorate(definition: Definition) -> UnaryOp:
        primitive = single(
            ScalarOp(_name(definition), rule, definition, derivative, exact, cost, overflows=overflows)
        )

        def function(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
            if interceptor() is not None:
                return intercepted(op, (x,), {"out": out})
            return apply(primitive, (x,)) if out is None else compute(primitive, (x,), out)

        _take_name(function, definition)
        op = _operation(function, rule, exact)
        return function

    return decorate


def binary(
    rule: Rule,
    derivative: Gradients | None = None,
    *,
    exact: Callable[..., Exact] | None = None,
    cost: int = 1,
    overflows: bool = False,
    prepare: Callable[[str, Any, Any], tuple[Any, Any]] | None = None,
) -> Callable[[Definition], BinaryOp]:
    """Define a binary op, as `unary` does a unary one.

    `prepare(name, x1, x2)` may replace the operands first.
    """

    def decorate(definition: Definition) -> BinaryOp:
        primitive = single(
            ScalarOp(_name(definition), rule, definition, derivative, exact, cost, overflows=overflows)
        )

        def function(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
            if interceptor() is not None:
                return intercepted(op, (x1, x2), {"out": out})
            operands = (x1, x2) if prepare is None else prepare(primitive.name, x1, x2)
            return apply(primitive, operands) if out is None else compute(primitive, operands, out)

        _take_name(function, definition)
        op = _operation(function, rule, exact)
        return function

    return decorate


def inner_op(
    name: str, definition: Callable[..., Number], rule: Rule = rules.inexact, cost: int = 4
) -> Callable[..., Tensor]:
    """An elementwise step of a larger op, in the kernel language and with no derivative of its own."""
    primitive = single(ScalarOp(name, rule, definition, cost=cost))
    return lambda *operands: apply(primitive, operands)


def _operation(function: Callable[..., Tensor], rule: Rule, exact: object) -> Operation:
    """The ops here look for an interceptor themselves, which saves each eager call a wrapper."""
    role: Role = "tests" if rule in rules.TESTS else "computes"
    approximates = exact is None and rule in rules.APPROXIMATE
    return Operation(function.__name__, function, role, is_elementwise=True, approximates=approximates)


def _name(definition: Definition) -> str:
    return definition.__name__.lstrip("_")


def _take_name(function: Any, definition: Definition) -> None:
    """Copy a definition's name and docstring.

    Unlike `functools.wraps`, this leaves the public signature in sight.
    """
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(function, name, getattr(definition, name))


def by_kind(
    x: Number, *, real: Definition, complex: Definition, integer: Definition | None = None
) -> Definition:
    """The real, complex or integer definition, whichever suits the type of `x`."""
    if isinstance(x, Complex):
        return complex
    return integer if integer and not x.type.is_float else real
