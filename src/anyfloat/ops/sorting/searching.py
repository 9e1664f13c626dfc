"""Finding elements: those that are not 0, positions in a sorted tensor, and members."""

from functools import partial
from typing import Any

import numpy as np

from anyfloat.core.apply import as_operand, as_tensor
from anyfloat.core.arguments import check_choice
from anyfloat.core.formulas import evaluate
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import ComplexFormat, arithmetic_format, catalogue, int64, promote, real_part
from anyfloat.ops import creation
from anyfloat.ops.elementwise.casts import astype, precise_on
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.advanced import as_indices, nonzero_indices
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.sorting.sort import sort

#: Up to so many values or members, comparing each with each is quicker than sorting.
_FEW = 4


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are true or not 0, in row-major order.

    >>> import anyfloat as af
    >>> [each.tolist() for each in af.nonzero(af.asarray([[0, 3], [af.nan, -0.0]]))]
    [[0, 1], [1, 0]]
    """
    x = as_tensor("nonzero", x)
    if not x.ndim:
        raise ShapeError("nonzero: needs at least one axis, got none; reshape the tensor to (1,)")
    return tuple(nonzero_indices(astype(x, catalogue.bool, copy=False)))


def argwhere(x: Tensor, /) -> Tensor:
    """The indices of `nonzero`, in a row for each element.

    >>> import anyfloat as af
    >>> af.argwhere(af.asarray([[0, 3], [2, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    x = as_tensor("argwhere", x)
    columns = [each[:, None] for each in nonzero(x if x.ndim else x[None])]
    return join("argwhere", columns if x.ndim else [columns[0][:, :0]], 1)


def flatnonzero(x: Tensor, /) -> Tensor:
    """The row-major positions of the elements that are true or not 0.

    >>> import anyfloat as af
    >>> af.flatnonzero(af.asarray([[0, 3], [2, 0]])).tolist()
    [1, 2]
    """
    return nonzero(reshape(as_tensor("flatnonzero", x), -1))[0]


def _operand(op: str, given: Any, partner: Any) -> Any:
    """Read an operand.

    A list becomes a tensor whose numbers compare with the partner's as each would by itself.
    """
    if isinstance(given, list | tuple | range) and isinstance(partner, Tensor):
        array = np.asarray(given)
        own = real_part(promote([partner.dtype]))
        if array.dtype.kind not in "biufc":
            return creation.asarray(given)  # which says what is wrong
        is_rounded = (
            own.kind == "f" and own.bits >= 16 and np.all(np.abs(array[np.isfinite(array)]) <= finfo(own).max)
        )
        if is_rounded or (array.dtype.kind in "fc" and own.kind == "f"):
            part = own if is_rounded else arithmetic_format(own)
            return creation.asarray(
                array, ComplexFormat(part) if array.dtype.kind == "c" else part, device=partner.device
            )
        if array.dtype.kind in "fc":
            return precise_on(partner.device, creation.asarray(array))
        return creation.asarray(array, device=partner.device)
    operand = as_operand(op, given)
    if isinstance(operand, Tensor) and isinstance(partner, Tensor):
        check_one_device(op, partner, operand)
    return operand


def _comes_before(first: Any, second: Any) -> Any:
    """Whether `first` comes before `second` in the order of `sort`. One of them may be a Python number."""
    first_is_nan, second_is_nan = (each != each for each in (first, second))
    return (first < second) | (second_is_nan & (first_is_nan ^ True))


def _binary_search(op: str, ordered: Tensor, values: Any, *, after_equals: bool) -> Tensor:
    """A binary search for all values at once."""

    def advance(step: int, position: Tensor, probe: Tensor, value: Any = values) -> Tensor:
        passes = ~_comes_before(value, probe) if after_equals else _comes_before(probe, value)
        return where(passes & (position < size - step + 1), position + step, position)

    size = ordered.size
    tensors = [values] if isinstance(values, Tensor) else []
    position = creation.zeros(getattr(values, "shape", ()), int64, device=ordered.device)
    for step in (1 << power for power in reversed(range(size.bit_length()))):
        # A probe that is out of range is not used.
        probe = gather_scatter.gather(op, ordered[step - 1 :], [position])
        position = evaluate(partial(advance, step), position, probe, *tensors)
    return position


def searchsorted(x1: Tensor, x2: Any, /, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """Where each of `x2` would go in the ascending `x1`: by default, before its equals.

    With `side="right"` it goes after them. `sorter` are the indices that sort `x1`, if it is not sorted.

    >>> import anyfloat as af
    >>> af.searchsorted(af.asarray([1, 2, 2, 4], dtype="e2m1"), af.asarray([2, 2.1, 9])).tolist()
    [1, 3, 4]
    """
    ordered = as_tensor("searchsorted", x1).detach()
    values = _operand("searchsorted", x2, ordered)
    check_choice("searchsorted", "side", side, ("left", "right"))
    if ordered.ndim != 1:
        raise ShapeError(f"searchsorted: the sorted tensor must have one axis, got shape {ordered.shape}")
    if sorter is not None:
        order = as_indices("searchsorted", sorter, ordered.device)
        if order.shape != ordered.shape:
            raise ShapeError(f"searchsorted: sorter must have shape {ordered.shape}, got {order.shape}")
        gather_scatter.check_range("searchsorted", order, ordered.size, 0)
        ordered = gather_scatter.gather("searchsorted", ordered, [order])
    return _binary_search("searchsorted", ordered, values, after_equals=side == "right")


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals one of `x2`, or with `invert` none. One may be a Python number.

    >>> import anyfloat as af
    >>> af.isin(af.arange(4), af.asarray([3.0, 0.0, 1.5])).tolist()
    [True, False, False, True]
    """
    values = _operand("isin", x1, x2)
    members = _operand("isin", x2, values)
    if not isinstance(values, Tensor) and not isinstance(members, Tensor):
        raise OperandError("isin: needs at least one tensor, got two numbers; see asarray")
    if not isinstance(values, Tensor):
        found: Tensor = (members == values).any()
    elif not isinstance(members, Tensor):
        found = values == members
    elif min(values.size, members.size) <= _FEW:
        found = (values[..., None] == reshape(members, -1)).any(-1)
    else:
        ordered = sort(members.detach(), None)
        found = (
            gather_scatter.gather(
                "isin", ordered, [_binary_search("isin", ordered, values, after_equals=False)]
            )
            == values
        )
    return ~found if invert else found
