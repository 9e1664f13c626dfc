"""Elementwise functions that are traced once, and the checks that the layers share."""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any

from anyfloat.core import faults
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.formulas import traced_once
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, IndexingError, OperandError
from anyfloat.formats import Format, arithmetic_format, catalogue, promote
from anyfloat.numerics.reducers import Extreme
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.results import compute


def formula(
    function: Callable[..., Tensor],
    tensors: tuple[Tensor | None, ...],
    *settings: Hashable,
    name: str = "fuse",
    out: Tensor | None = None,
) -> Tensor:
    """`function(*tensors, *settings)` as one kernel, which a graph shows under a name.

    It must depend on nothing else, since it is traced once.
    """
    if Symbol in map(type, tensors):
        return function(*tensors, *settings)
    formats = tuple([None if each is None else each._spec.format for each in tensors])
    found = traced_once(function, formats, settings, name)
    operands = found.operands(tensors)
    return apply(found.primitive, operands) if out is None else compute(found.primitive, operands, out)


def float_format(*tensors: Tensor | None) -> Format:
    """The format of a float function of some tensors."""
    return promote([each.dtype for each in tensors if each is not None], [float])


def widened(x: Tensor, format: Format | None = None) -> Tensor:
    """`x` in the machine format for a result of `format`. Inside a kernel it costs nothing."""
    return astype(x, arithmetic_format(format or float_format(x)), copy=False)


def conjugated(x: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is not copied."""
    return conj(x) if x.dtype.kind == "c" else x


def real_tensor(op: str, given: Any) -> Tensor:
    x = as_tensor(op, given)
    if x.dtype.kind == "c":
        raise OperandError(f"{op}: needs real numbers, got {x.dtype}; take .real or abs() first")
    return x


def real_number(op: str, name: str, given: Any, low: float | None = None, high: float | None = None) -> float:
    if type(given) is not float and not isinstance(given, Real):
        raise OperandError(f"{op}: {name} must be a real number, got {given!r}")
    number = float(given)
    if (low is not None and not number >= low) or (high is not None and not number <= high):
        span = f"{low} or more" if high is None else f"from {low} to {high}"
        raise ArgumentError(f"{op}: {name} must be {span}, got {given}")
    return number


def check_labels(op: str, what: str, labels: Tensor, count: int, ignored: int | None = None) -> None:
    """Raise if a label is out of range. Unlike an index of a tensor, a label cannot be negative."""
    if labels.dtype.kind not in "iu":
        raise OperandError(f"{op}: {what} must be an integer, got {labels.dtype}; use astype")

    def any_outside(fold: Fold, label: Tensor) -> Tensor:
        is_outside = (label < 0) | (label >= count)
        is_wrong = is_outside if ignored is None else is_outside & (label != ignored)
        return fold(Extreme(catalogue.int32, largest=True), is_wrong) > 0

    if labels.size:
        allowed = f"from 0 to {count - 1}" + ("" if ignored is None else f", or ignore_index ({ignored})")
        flag = RowAxes.of(op, labels, None).evaluate(any_outside, labels, key=(count, ignored))
        faults.raise_if(flag, IndexingError, f"{op}: {what} is out of range; each must be {allowed}")
