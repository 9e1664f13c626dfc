"""The checks of arguments that the layers share."""

from numbers import Real
from typing import Any

from anyfloat.core import faults
from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, IndexingError, OperandError
from anyfloat.formats import catalogue
from anyfloat.numerics.reducers import Extreme
from anyfloat.ops.reduction.multipass import Fold, RowAxes


def real_tensor(op: str, given: Any) -> Tensor:
    x = as_tensor(op, given)
    if x.dtype.kind == "c":
        raise OperandError(f"{op}: needs real numbers, got {x.dtype}; take .real or abs() first")
    return x


def real_number(op: str, name: str, given: Any, low: float | None = None, high: float | None = None) -> float:
    if type(given) is not float and not isinstance(given, Real):
        raise OperandError(f"{op}: {name} must be a real Python number, got {given!r}")
    number = float(given)
    if (low is not None and not number >= low) or (high is not None and not number <= high):
        span = f"at least {low:g}" if high is None else f"from {low:g} to {high:g}"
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
