"""Holding a result to its reference, and saying where it departs."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.check.reference import Array, ulp
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format, real_part

#: A sum may be off by so many roundoffs of its accumulator, relative to the sum of its terms' magnitudes.
SUM_ROUNDOFFS = 12


class Mismatch(Exception):
    """A result breaks the rules of docs/numerics.md."""


def values_of(x: Tensor) -> Array:
    """A tensor's values, with floats widened to 64 bits. The CPU decodes them."""
    wide = {"f": af.float64, "c": af.complex128, "i": af.int64, "u": af.uint64, "b": af.bool}[x.dtype.kind]
    values: Array = x.detach().to_device("cpu").astype(wide).numpy()
    return values


def roundoff(format: Format) -> float:
    """The unit roundoff of a format's arithmetic type."""
    return 2.0 ** -real_part(arithmetic_format(format)).precision


def _values(what: str, result: Tensor | Array, expected: Array) -> Array:
    got = values_of(result) if isinstance(result, Tensor) else result
    if got.shape != expected.shape:
        raise Mismatch(f"{what}: the shape is {got.shape}, and should be {expected.shape}")
    return got


def require(what: str, is_right: Array, **shown: Any) -> None:
    """Raise unless all elements are right. The message has the first wrong one of each array in `shown`."""
    if is_right.all():
        return
    first = tuple(np.argwhere(~is_right)[0].tolist())
    numbers = ", ".join(
        f"{name} {np.broadcast_to(array, is_right.shape)[first].item()!r}"
        for name, array in shown.items()
        if array is not None
    )
    raise Mismatch(f"{what}: {np.sum(~is_right)} of {is_right.size} wrong; at {list(first)}, {numbers}")


def same(what: str, result: Tensor | Array, expected: Array, given: Array | None = None) -> None:
    """The values must be equal, in the sign of a zero too. Any NaN equals any other."""
    expected = np.asarray(expected)
    got = _values(what, result, expected)
    is_right = got == expected
    if got.dtype.kind == "f":
        is_right &= np.signbit(got) == np.signbit(expected)
        is_right |= np.isnan(got) & np.isnan(expected)
    require(what, is_right, input=given, got=got, expected=expected)


def within(what: str, result: Tensor | Array, exact: Array, bound: Array, given: Array | None = None) -> None:
    exact = np.asarray(exact)
    got = _values(what, result, exact)
    is_right = (np.abs(got - exact) <= bound) | (got == exact) | (np.isnan(got) & np.isnan(exact))
    require(what, is_right, input=given, got=got, expected=exact, bound=bound)


def close(what: str, result: Tensor, exact: Array, size: Array, roundoffs: float = SUM_ROUNDOFFS) -> None:
    """The result must be one rounding from a number that is within so many roundoffs of `size` of `exact`."""
    slack = roundoffs * roundoff(result.dtype) * size
    rounding = ulp(np.abs(exact) + slack, real_part(result.dtype))
    within(what, result, exact, slack + (rounding if result.dtype.kind == "c" else rounding / 2))
