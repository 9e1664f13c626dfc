"""Exact sums of a few products, as floats that share no bit (Shewchuk's expansions)."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics import floats

#: float64 neither overflows nor underflows on the pieces of products whose exponents are within this.
SAFE_EXPONENT = 800
#: Other products are scaled so that the largest has this exponent, which leaves room for the smaller ones.
_TOP_EXPONENT = 900


def sign_of_sum(products: Sequence[Sequence[Value]]) -> Value:
    """A number with the sign of an exact sum, each of whose terms is the product of one or two float64."""
    with ir.exactly():
        return sum_with_rest(scaled_pieces(products)[0])[0]


def plain_sum(values: Iterable[Value]) -> Value:
    return reduce(operator.add, values)


def sum_with_rest(pieces: Sequence[Value]) -> tuple[Value, Value]:
    """A neighbour of the exact sum of two floats or more, and the rest, within a last place of its own.

    A rest that is half the neighbour's last place is exact.
    """
    if len(pieces) == 2:
        return floats.two_sum(*pieces)
    expansion: list[Value] = []
    for piece in pieces:
        for number, component in enumerate(expansion):
            piece, expansion[number] = floats.two_sum(piece, component)
        expansion.append(piece)
    # The components grow and share no bit, so the first that the sum cannot take decides the sign.
    *smaller, rest, leading = expansion
    left_out = rest.like(0)
    for component in reversed(smaller):
        further, error = floats.two_sum(leading, component)
        left_out = ir.select(rest == 0, left_out, left_out + component)
        leading = ir.select(rest == 0, further, leading)
        rest = ir.select(rest == 0, error, rest)
    return leading, ir.select(left_out == 0, rest, _between_ties(rest, left_out))


def _between_ties(rest: Value, left_out: Value) -> Value:
    """Nearly the sum of a float and of less than its lowest set bit, and never 0 or a tie that it is not."""
    shrinks = floats.sign_bit(rest) ^ floats.sign_bit(left_out)
    is_slight = abs(left_out) < abs(rest) * 2.0 ** (3 - rest.type.mantissa_bits)
    bits = abs(ir.select(is_slight, rest, rest + left_out)).bitcast(rest.type.signed)
    # The step leads away from `rest` if the sum would not, and else back toward it.
    step = ir.select(shrinks ^ is_slight, bits.like(1), -1)
    return ir.copy_sign((bits + step).bitcast(rest.type), rest)


def pieces_of(factors: Sequence[Value]) -> Sequence[Value]:
    return floats.two_product(*factors) if len(factors) == 2 else factors


def scaled_pieces(products: Sequence[Sequence[Value]]) -> tuple[list[Value], Value]:
    """The pieces of all products, divided by one power of two, and its exponent.

    A product that is too small beside the largest to be held is raised, and so still decides a tie.
    """
    normalized = []
    for factors in products:
        splits = [floats.split_exponent(x) for x in factors]
        is_zero = reduce(operator.or_, (x == 0 for x in factors))
        pieces = [ir.select(is_zero, 0.0, each) for each in pieces_of([part for part, _ in splits])]
        exponent = plain_sum(part for _, part in splits)
        normalized.append((pieces, ir.select(is_zero, -4 * ir.f64.bias, exponent)))
    shift = reduce(ir.maximum, (exponent for _, exponent in normalized)) - _TOP_EXPONENT
    scaled = [
        piece * floats.power_of_two(ir.maximum(exponent - shift, -SAFE_EXPONENT), ir.f64)
        for pieces, exponent in normalized
        for piece in pieces
    ]
    return scaled, shift
