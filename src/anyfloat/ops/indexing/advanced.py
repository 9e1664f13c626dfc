"""Advanced indexing: reading, writing and adding to elements that tensors of indices select, with VJPs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anyfloat.core import writes
from anyfloat.core.apply import as_operand
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import KIND_RANKS, Vjp
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, positions
from anyfloat.errors import Error, IndexingError, OperandError
from anyfloat.formats import Format, arithmetic_format, catalogue, int64, promote
from anyfloat.ops import creation
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.basic import format_for_values, set_slice
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.reduction.scans import cumsum
from anyfloat.runtime.devices import CPU, Device


def as_indices(op: str, given: Any, device: Device) -> Tensor:
    """Indices as a tensor of integers or bools. Lists and NumPy arrays are taken to the device."""
    if isinstance(given, Tensor):
        indices = given
    else:
        try:
            array = given if isinstance(given, np.ndarray) else creation.asarray(given)
        except (Error, OverflowError) as error:
            raise IndexingError(
                f"{op}: cannot use this {type(given).__name__} as indices ({error})"
            ) from None
        indices = creation.asarray(
            array, int64 if array is not given and not array.size else None, device=device
        )
    if indices.dtype.kind not in "biu":
        raise IndexingError(f"{op}: indices must be integers, got {indices.dtype}; use astype")
    return indices


def as_values(op: str, given: Any, format: Format, device: Device) -> Tensor:
    """The values to write, as a tensor. Anything but a tensor is first put on the device, in `format`."""
    if not isinstance(given, Tensor | list | tuple | range | np.ndarray):
        number = creation.empty((), format, device=device)
        set_slice(number, ..., as_operand(op, given))
        return number
    if type(given) is Symbol:
        raise OperandError(f"{op}: a fused function cannot write to a tensor; return the value instead")
    return given if isinstance(given, Tensor) else creation.asarray(given, format, device=device)


def nonzero_indices(mask: Tensor) -> list[Tensor]:
    """For each axis of a mask, the indices of its true elements, by a prefix sum and a scatter.

    It waits for the device, to learn how many.
    """
    counts = reshape(cumsum(mask, dtype=catalogue.int32 if mask.size < 1 << 31 else int64), mask.shape)
    count = int(counts[(-1,) * mask.ndim]) if mask.size else 0
    found = [creation.empty(count, int64, device=mask.device) for _ in mask.shape]
    if count:
        # In order, a false element can write too, to the next true one's slot. That needs no branch.
        in_order = mask.device is CPU
        slots = (
            counts - mask if in_order else evaluate(lambda mask, n: where(mask, n - 1, count), mask, counts)
        )
        for axis, each in enumerate(found):
            numbers = positions((mask.shape[axis], *[1] * (mask.ndim - 1 - axis)), mask.device)
            gather_scatter.put_distinct("nonzero", each, [slots], numbers, in_order=in_order)
    return found


class Selection:
    """The elements of a tensor that some indices select. The indices have been checked.

    `arrange` gives a view of the tensor in the form that `ops/indexing/gather_scatter.py` takes.
    """

    def __init__(self, op: str, arrange: Callable[[Tensor], Tensor], indices: Sequence[Tensor]) -> None:
        self._op = op
        self._arrange = arrange
        self._indices = indices

    def get(self, x: Tensor) -> Tensor:
        return gather_scatter.gather(self._op, self._arrange(x), self._indices)

    def put(self, x: Tensor, given: Any) -> None:
        op = self._op
        arrange = self._arrange

        def gradients(gradient: Tensor, *indices: Tensor) -> tuple[Tensor, Tensor]:
            selection = Selection(op, arrange, indices)
            part = where(
                gather_scatter.surviving_writes(op, arrange(gradient), indices), selection.get(gradient), 0
            )
            selection.put(gradient, 0)
            return gradient, part

        self._write(gather_scatter.put, x, as_values(op, given, format_for_values(x), x.device), gradients)

    def add(self, x: Tensor, given: Any) -> None:
        op = self._op
        arrange = self._arrange
        if not isinstance(given, Tensor):
            own = promote([x.dtype], [{"b": bool, "f": float, "c": complex}.get(_kind(given), int)])
            given = as_values(op, given, arithmetic_format(own), x.device)
        if KIND_RANKS[given.dtype.kind] > KIND_RANKS[x.dtype.kind]:
            raise OperandError(f"{op}: cannot add {given.dtype} into a tensor of {x.dtype}; use astype first")
        self._write(
            gather_scatter.add_at,
            x,
            given,
            lambda gradient, *indices: (gradient, Selection(op, arrange, indices).get(gradient)),
        )

    def _write(
        self, write: Callable[..., None], x: Tensor, values: Tensor, gradients: Callable[..., Any]
    ) -> None:
        op = self._op
        view = self._arrange(x.detach())
        writes.check_writable(op, view)
        shape = gather_scatter.shape_of_selection(op, view, self._indices)
        while values.ndim > len(shape) and values.shape[0] == 1:
            values = values[0]
        work = partial(write, op, view, self._indices, values)
        writes.overwrite(op, x, values, work, Vjp(gradients, self._indices))


def _kind(given: Any) -> str:
    """NumPy's kind letter for a number, or for the widest in some nested lists."""
    if isinstance(given, list | tuple | range):
        return max(map(_kind, given), key=KIND_RANKS.__getitem__, default="b")
    if isinstance(given, Tensor):
        return given.dtype.kind
    return "i" if type(given) is int else creation.asarray(given).dtype.kind
