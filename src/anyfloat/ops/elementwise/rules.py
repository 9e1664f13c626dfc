"""Type promotion rules: the operand, compute and result formats of each family of elementwise ops."""

from collections.abc import Sequence

from anyfloat.core.expressions import Expression, Rule, Signature
from anyfloat.core.scalars import Double
from anyfloat.errors import OperandError
from anyfloat.formats import (
    Format,
    arithmetic_format,
    catalogue,
    float32,
    float64,
    is_inexact,
    promote,
    real_part,
)

_BOOL = catalogue.bool


def _common(operands: Sequence[Expression], *scalars: type) -> tuple[Format, Format]:
    """The format that operands promote to, and the machine format that they meet in."""
    tensors = [each for each in operands if not each.python_type]
    types = [*scalars, *(float if each.python_type is Double else each.python_type for each in operands)]
    python_types = [each for each in types if each]
    format = promote((each.format for each in tensors), python_types)
    inexact = [each.wide for each in tensors if is_inexact(each.wide)]
    return format, promote(inexact, python_types) if inexact else arithmetic_format(format)


def arithmetic(name: str, operands: Sequence[Expression]) -> Signature:
    """The rule for ops on any formats. Bools are computed as integers, and a result other than 0 is true."""
    format, wide = _common(operands)
    return Signature(
        (catalogue.int32 if wide is _BOOL else wide,) * len(operands), format, wide, _scalar_format(format)
    )


def _scalar_format(format: Format) -> Format | None:
    """The format that a Python integer must fit: an integer tensor's. A float tensor's narrows no scalar."""
    return None if is_inexact(format) else format


def _real(rule: Rule) -> Rule:
    """The same rule, for an op that has no meaning on complex numbers."""

    def checked(name: str, operands: Sequence[Expression]) -> Signature:
        if any(each.format.kind == "c" for each in operands):
            raise OperandError(
                f"{name}: is not defined for complex numbers, got {_common(operands)[0]}; take .real or abs"
            )
        return rule(name, operands)

    return checked


def inexact(name: str, operands: Sequence[Expression]) -> Signature:
    """The rule for float functions. Integers give float32."""
    format, wide = _common(operands, float)
    return Signature((wide,) * len(operands), format, wide)


def real_result(name: str, operands: Sequence[Expression]) -> Signature:
    signature = arithmetic(name, operands)
    return signature._replace(format=real_part(signature.format), wide=real_part(signature.wide))


def inexact_real_result(name: str, operands: Sequence[Expression]) -> Signature:
    signature = inexact(name, operands)
    return signature._replace(format=real_part(signature.format), wide=real_part(signature.wide))


def bitwise(name: str, operands: Sequence[Expression]) -> Signature:
    signature = arithmetic(name, operands)
    if is_inexact(signature.format):
        given = " and ".join(str(each.format) for each in operands)
        raise OperandError(
            f"{name}: needs integers or bools with a common format, got {given}; see view(dtype)"
        )
    return signature


def power(name: str, operands: Sequence[Expression]) -> Signature:
    """The rule for `pow`, whose exponent need not fit a narrow integer format."""
    signature = arithmetic(name, operands)
    return signature._replace(scalars=None) if operands[1].python_type else signature


def shift(name: str, operands: Sequence[Expression]) -> Signature:
    """The rule for shifts, whose count need not fit the format."""
    signature = bitwise(name, operands)
    return signature._replace(scalars=None) if operands[1].python_type else signature


def logical(name: str, operands: Sequence[Expression]) -> Signature:
    return Signature((_BOOL,) * len(operands), _BOOL, _BOOL)


def predicate(name: str, operands: Sequence[Expression]) -> Signature:
    return Signature((_common(operands, float)[1],), _BOOL, _BOOL)


def comparison(name: str, operands: Sequence[Expression]) -> Signature:
    """The rule for comparisons.

    Integers keep their value: beside a float, wide ones are compared in float64.
    """
    signature = arithmetic(name, operands)
    wide = signature.operands[0]
    part = real_part(signature.format)
    tensors = [each for each in operands if not each.python_type]
    if is_inexact(wide) and len(tensors) == 2 and not any(is_inexact(each.format) for each in tensors):
        return Signature((tensors[0].wide, tensors[1].wide), _BOOL, _BOOL)  # uint64 and a signed integer
    if is_inexact(wide) and (
        any(each.python_type is Double for each in operands)
        or any(each.format.kind in "iu" and each.format.bits > float32.precision for each in tensors)
    ):
        wide = promote([wide, float64])
    is_float_tensor = any(real_part(each.format).is_float for each in tensors)
    rounds = is_float_tensor and part.bits >= 16
    return Signature((wide, wide), _BOOL, _BOOL, signature.format if rounds else signature.scalars)


def selection(name: str, operands: Sequence[Expression]) -> Signature:
    signature = arithmetic(name, operands[1:])
    return signature._replace(operands=(_BOOL, *signature.operands))


real_arithmetic = _real(arithmetic)
real_inexact = _real(inexact)
real_predicate = _real(predicate)
#: The rules of functions such as `exp`.
APPROXIMATE = (inexact, real_inexact, inexact_real_result, real_result, power)
#: The rules that never give a float.
TESTS = (bitwise, shift, logical, predicate, real_predicate, comparison)
