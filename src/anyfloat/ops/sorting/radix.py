"""Sorting unsigned keys along an axis, and the keys of a tensor's elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from anyfloat.core.copies import raw_format
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import mapped
from anyfloat.core.expressions import ScalarOp, Signature, cast
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, IntegerFormat, arithmetic_format, int64, promote
from anyfloat.ir import Value
from anyfloat.kernels.problems import Operand, Sort
from anyfloat.layout import dense, shape_of
from anyfloat.numerics.codecs import keys
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.plans import Plan


def _key_format(bits: int, device: Device) -> Format:
    """The unsigned format that stores keys of this many bits. A GPU's threads can store whole words only."""
    return IntegerFormat(max(1 << (bits - 1).bit_length(), 8 if device is CPU else 32), signed=False)


@cache
def _key_conversion(format: Format, result: Format, flips: bool, way: str) -> ScalarOp:
    """The primitive that converts from codes to "keys" or "ties", or from keys back to "codes"."""
    wide = IntegerFormat(arithmetic_format(raw_format(format)).bits, signed=False)

    def turned(key: Value) -> Value:
        return keys.reversed_key(format, key) if flips else key

    def convert(x: Value) -> Value:
        if way == "codes":
            return keys.code_of(format, turned(x))
        key = keys.key_of(format, x)
        return turned(keys.tied(format, key) if way == "ties" else key)

    return ScalarOp(f"sort_{way}", lambda *_: Signature((wide,), result, wide), convert, cost=8)


@dataclass(frozen=True, eq=False)
class _Sort(KernelPrimitive):
    """A sort, which makes rows of keys and sorts them. With `key_bits`, the elements are their own keys."""

    axis: int
    descending: bool
    gives_order: bool
    key_bits: int | None = None
    name = "sort"

    def _axis_last(self, x: Operand) -> Operand:
        return x.arranged((*x.layout[: self.axis], *x.layout[self.axis + 1 :], x.layout[self.axis]))

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (x,) = plan.inputs
        format = x.format
        raw = raw_format(x.format)
        bits = x.format.bits if self.key_bits is None else self.key_bits
        result = self._axis_last(plan.result(int64 if self.gives_order else format, shape_of(x.layout)))
        x = self._axis_last(x)
        shape = shape_of(result.layout)
        key_format = _key_format(bits, plan.device)
        table = (math.prod(shape[:-1]), shape[-1])
        given = plan.temporary(key_format, table)
        ordered = plan.temporary(key_format, table)
        rows = dense(shape)
        if self.key_bits is None:
            to_keys = _key_conversion(
                format, key_format, self.descending, "ties" if self.gives_order else "keys"
            )
            first = mapped(to_keys, replace(x, format=raw), given.arranged(rows))
        else:
            first = mapped(cast(key_format), x, given.arranged(rows))
        positions = None
        if self.gives_order:
            positions = plan.temporary(_key_format(max(shape[-1].bit_length(), 32), plan.device), table)
            last = mapped(cast(int64), positions.arranged(rows), result)
        else:
            to_codes = _key_conversion(format, raw, self.descending, "codes")
            last = mapped(to_codes, ordered.arranged(rows), replace(result, format=raw))
        plan.problems += [first, Sort(given, bits, ordered, positions), replace(last, is_fresh=True)]


_sort = cache(_Sort)


def order_of_keys(given: Tensor, axis: int, bits: int) -> Tensor:
    """The stable order of integers that are not negative and have so many bits."""
    return run(_sort(axis, False, True, bits), (given,))[0]


def _plain(x: Tensor) -> Tensor:
    """`x`, or for a block tensor its decoded values, by which it is sorted."""
    return astype(x.detach(), promote([x.dtype])) if x.dtype.is_block else x


def sorted_values(x: Tensor, axis: int, *, descending: bool) -> Tensor:
    """The sorted elements of a real tensor. No gradient flows through them."""
    return run(_sort(axis, descending, False), (_plain(x),))[0]


def sorted_order(x: Tensor, axis: int, *, descending: bool) -> Tensor:
    """The indices that sort a real tensor. Equal elements keep their order."""
    return run(_sort(axis, descending, True), (_plain(x),))[0]
