"""Act-order: a layer whose groups are scattered over its inputs, as its `g_idx` says.

Its weight is kept with the columns sorted by group, which makes it an ordinary block tensor. Column j then
multiplies input `input_order[j]`, and the layer gathers its input in that order.
"""

from __future__ import annotations

from collections.abc import Mapping

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.io.lazy import LazyTensors
from anyfloat.models.checkpoints.quantized.parts import Layer, format_and_shape

INPUT_ORDER = "input_order"
#: Outside a model, such a weight has this name, so that nobody takes it for one in the usual order.
PERMUTED = "weight_permuted"


def note_order(layer: Layer, g_idx: Tensor, columns: int, group_size: int | None) -> Tensor | None:
    """Give a layer the `input_order` that sorts its groups, and return it. Sorted groups need none."""
    sorted_groups = af.arange(columns, device=g_idx.device) // (group_size or columns)
    is_vector = g_idx.dtype.kind in "iu" and g_idx.shape == (columns,)
    if not (is_vector and af.all(af.sort(g_idx) == sorted_groups)):
        raise layer.refusal(
            f"has a g_idx of {format_and_shape(g_idx)} that does not put its {columns} inputs into groups of "
            f"{group_size or columns}"
        )
    if af.all(g_idx == sorted_groups):
        return None
    order = af.argsort(g_idx, stable=True).astype(af.int32)
    layer.tensors[f"{layer.name}.{INPUT_ORDER}"] = order
    return order


def is_permutation(order: Tensor, length: int) -> bool:
    is_vector = order.dtype.kind in "iu" and order.shape == (length,)
    return is_vector and bool(af.all(af.sort(order) == af.arange(length, device=order.device)))


def in_group_order(codes: Tensor, order: Tensor | None) -> Tensor:
    return codes if order is None else af.take(codes, order, axis=1)


def in_usual_order(weight: Tensor, order: Tensor) -> Tensor:
    return af.take(weight, af.argsort(order), axis=1)


def dequantizes(format: Format) -> bool:
    """Whether a conversion to a format ends the need for groups, so that the columns go back in order."""
    return not format.is_block and format.bits >= 16


def with_inner_names(tensors: LazyTensors) -> LazyTensors:
    """Call each permuted weight `weight`, as its layer does."""
    return LazyTensors(
        {_renamed(name, tensors, PERMUTED, "weight"): x for name, x in tensors.entries.items()}
    )


def with_outer_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {_renamed(name, tensors, "weight", PERMUTED): x for name, x in tensors.items()}


def _renamed(name: str, tensors: Mapping[str, Tensor], old: str, new: str) -> str:
    layer, _, own = name.rpartition(".")
    is_permuted = own == old and f"{layer}.{INPUT_ORDER}" in tensors
    return f"{layer}.{new}" if is_permuted and f"{layer}.{new}" not in tensors else name
