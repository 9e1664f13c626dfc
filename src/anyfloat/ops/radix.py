"""Sorting unsigned keys along an axis, and the keys of a tensor's elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from anyfloat.core.apply import apply, run
from anyfloat.core.arrays import relabelled
from anyfloat.core.copies import raw_format
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Primitive, Signature
from anyfloat.core.operations import Kind, Operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, IntegerFormat, arithmetic_format, int64, promote
from anyfloat.ir import Value
from anyfloat.kernels.problems import Sort
from anyfloat.layout import shape_of
from anyfloat.numerics import keys
from anyfloat.ops.casts import ascontiguousarray, astype
from anyfloat.ops.shapes import reshape, swapaxes
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.plans import Plan


@dataclass(frozen=True)
class _Sort(Operation):
    bits: int
    with_positions: bool
    name = "sort"

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (given,) = plan.inputs
        shape = shape_of(given.layout)
        ordered = plan.result(given.format, shape)
        places = (
            plan.result(_carrier(max(shape[1].bit_length(), 32), plan.device), shape)
            if self.with_positions
            else None
        )
        plan.problems.append(Sort(given, self.bits, ordered, places))


def _carrier(bits: int, device: Device) -> Format:
    """A GPU's threads can store whole words only."""
    return IntegerFormat(max(1 << (bits - 1).bit_length(), 8 if device is CPU else 32), signed=False)


def _sorted_rows(rows: Tensor, bits: int, *, with_positions: bool) -> Tensor:
    """Along the last axis: the keys, or where each came from."""
    carried = ascontiguousarray(astype(rows, _carrier(bits, rows.device), copy=False))
    table = reshape(carried, (math.prod(rows.shape[:-1]), rows.shape[-1]))
    return reshape(run(_Sort(bits, with_positions), (table,))[-1], rows.shape)


def order_of_keys(given: Tensor, axis: int, bits: int) -> Tensor:
    """The stable order of integers that are not negative and have so many bits."""
    return astype(
        swapaxes(_sorted_rows(swapaxes(given, axis, -1), bits, with_positions=True), axis, -1), int64
    )


@cache
def _keying(format: Format, result: Format, flips: bool, way: str) -> Operation:
    """From codes to "keys" or "ties", or from keys back to "codes"."""
    wide = IntegerFormat(arithmetic_format(raw_format(format)).bits, signed=False)

    def turned(key: Value) -> Value:
        return keys.reversed_key(format, key) if flips else key

    def convert(x: Value) -> Value:
        if way == "codes":
            return keys.code_of(format, turned(x))
        key = keys.key_of(format, x)
        return turned(keys.tied(format, key) if way == "ties" else key)

    return single(Primitive(f"sort_{way}", lambda *_: Signature((wide,), result, wide), convert, cost=8))


def _keys(x: Tensor, axis: int, descending: bool, way: str) -> tuple[Tensor, Format]:
    """With the axis last. A block tensor is sorted by its values."""
    x = astype(x.detach(), promote([x.dtype]), copy=False)
    codes = relabelled(swapaxes(x, axis, -1), raw_format(x.dtype))
    return apply(_keying(x.dtype, _carrier(x.dtype.bits, x.device), descending, way), (codes,)), x.dtype


def sorted_values(x: Tensor, axis: int, *, descending: bool) -> Tensor:
    """Of a real tensor. No gradient flows through it."""
    given, format = _keys(x, axis, descending, "keys")
    ordered = swapaxes(_sorted_rows(given, format.bits, with_positions=False), axis, -1)
    return relabelled(apply(_keying(format, raw_format(format), descending, "codes"), (ordered,)), format)


def sorted_order(x: Tensor, axis: int, *, descending: bool) -> Tensor:
    """Of a real tensor. Equal elements keep their order."""
    given, format = _keys(x, axis, descending, "ties")
    return astype(swapaxes(_sorted_rows(given, format.bits, with_positions=True), axis, -1), int64)
