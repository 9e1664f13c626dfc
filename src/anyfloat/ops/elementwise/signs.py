"""Ops on the sign bit and the last place of a float."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from anyfloat import ir
from anyfloat.core.apply import as_operand
from anyfloat.core.elementwise import Single, single
from anyfloat.core.expressions import Expression, ScalarOp, Signature
from anyfloat.core.interception import movement, operation
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.formats import Format, arithmetic_format, float32, promote
from anyfloat.ir import Value
from anyfloat.numerics import floats, whole
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.arithmetic import sign
from anyfloat.ops.elementwise.comparisons import zero_like
from anyfloat.ops.elementwise.masking import chained
from anyfloat.ops.results import compute


def _has_signed_nan(x: Any) -> bool:
    """Whether a NaN in `x` has a sign. Only IEEE-style formats keep it when they are decoded."""
    return not isinstance(x, Tensor) or x.dtype.has_signed_nan


def _sign_source(x: Value, has_signed_nan: bool) -> Value:
    return x if has_signed_nan else ir.select(ir.is_nan(x), 0, x)


@cache
def _signbit(has_signed_nan: bool) -> Single:
    def definition(x: Value) -> Value:
        return floats.sign_bit(_sign_source(x, has_signed_nan))

    return single(ScalarOp("signbit", rules.real_predicate, definition))


def signbit(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Whether the sign bit is set, as it is for -0. A NaN has a sign only in IEEE-style formats.

    >>> import anyfloat as af
    >>> af.signbit(af.asarray([-1.0, -0.0, 0.0])).tolist()
    [True, True, False]
    """
    x = as_operand("signbit", x)
    return compute(_signbit(_has_signed_nan(x)), (x,), out)


@cache
def _copysign(has_signed_nan: bool) -> Single:
    def definition(x1: Value, x2: Value) -> Value:
        return ir.copy_sign(x1, _sign_source(x2, has_signed_nan))

    def gradients(g: Tensor, y: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
        return chained(g, sign(x1) * sign(y)), zero_like(g)

    return single(ScalarOp("copysign", rules.real_inexact, definition, gradients))


@operation
def copysign(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `x1` with the `signbit` of `x2`.

    >>> import anyfloat as af
    >>> af.copysign(af.asarray([1.5, -2.0]), -0.0).tolist()
    [-1.5, -2.0]
    """
    x2 = as_operand("copysign", x2)
    return compute(_copysign(_has_signed_nan(x2)), (x1, x2), out)


@cache
def _nextafter(format: Format) -> Single:
    def rule(name: str, operands: Sequence[Expression]) -> Signature:
        wide = arithmetic_format(format)
        return Signature((wide, promote([wide, rules.real_inexact(name, operands).wide])), format, wide)

    def gradients(g: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        return g, zero_like(g)

    definition = partial(whole.next_after, format)
    return single(ScalarOp("nextafter", rule, definition, gradients, cost=80, is_exact=True))


@movement
def nextafter(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """The next value after `x1` toward `x2`, in the float format of `x1`.

    A format without infinity stops at its largest value. If `x1` is a Python number, an integer tensor or a
    block tensor, the step is in the format that the operands promote to.

    >>> import anyfloat as af
    >>> af.nextafter(af.asarray([0.0, 2.0, 6.0], dtype="e2m1"), af.inf).tolist()
    [0.5, 3.0, 6.0]
    """
    operands = [as_operand("nextafter", each) for each in (x1, x2)]
    format = operands[0].dtype if isinstance(operands[0], Tensor) else None
    if not (format and format.is_float):
        format = promote([each.dtype for each in operands if isinstance(each, Tensor)], [float])
    # The rule refuses complex operands.
    return compute(_nextafter(format if format.is_float else float32), operands, out)
