"""Checksums of a tensor's bits, which show a change that no version counter has seen."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import lru_cache, partial

from anyfloat import ir
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import Expression, ScalarOp, Signature, leaf, step, stored_as
from anyfloat.core.tensor import Tensor, planes, wrap
from anyfloat.formats import IntegerFormat, catalogue
from anyfloat.kernels.problems import POSITION, Operand, Reduction
from anyfloat.layout import Axis, Placement, dense, placement_of, shape_of
from anyfloat.numerics.reducers import Sum
from anyfloat.runtime import batches
from anyfloat.runtime.plans import Plan, launch, listening
from anyfloat.runtime.views import Spec, spec_for

_WORD = catalogue.uint32


def _words(name: str, operands: Sequence[Expression]) -> Signature:
    return Signature((_WORD, _WORD), _WORD, _WORD)


def _mixed(word: ir.Value, position: ir.Value) -> ir.Value:
    """Every step can be undone, so a change of one word always changes the sum."""
    word = word + position * 0x9E3779B1
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word = (word ^ (word >> shift)) * factor
    return word ^ (word >> 16)


_MIX = ScalarOp("fingerprint", _words, _mixed, cost=10)


@lru_cache(maxsize=256)
def _word_bits(bits: int) -> int:
    """The width of the unsigned integers that an element of so many bits is read as."""
    return next((width for width in (32, 16, 8) if bits % width == 0), bits if bits < 8 else bits // 2)


@lru_cache(maxsize=1024)
def _plan(spec: Spec, placement: Placement) -> tuple[Spec, Plan]:
    """The words are taken in the order of memory, and those of a broadcast axis once."""
    width = _word_bits(spec.format.storage_bits)
    count = spec.format.storage_bits // width
    axes = sorted((axis for axis in spec.layout if axis.stride), key=lambda axis: -abs(axis.stride))
    layout = (*(Axis(axis.size, axis.stride * count) for axis in axes if axis.size > 1), Axis(count, 1))
    words = spec_for(IntegerFormat(width, signed=False), layout, spec.device, placement, True)
    plan = Plan("fingerprint", (words,))
    shape = shape_of(layout)
    leaves = (leaf(0, words.format), leaf(1, catalogue.int32 if words.size < 1 << 31 else catalogue.int64))
    accumulator = leaf(0, _WORD)
    plan.problems.append(
        Reduction(
            "fingerprint",
            element_function((step(_MIX, *leaves),), leaves),
            Sum(_WORD),
            element_function((stored_as(accumulator, _WORD),), (accumulator, leaf(1, catalogue.int64))),
            (plan.inputs[0], Operand(POSITION, dense(shape), 0)),
            plan.result(_WORD, ()).arranged(tuple(Axis(size, 0) for size in shape)),
            tuple(range(len(shape))),
        )
    )
    return words, plan.compile()


def _checksum(plane: Tensor) -> Tensor:
    address, offset = plane._fields
    bits = plane._spec.format.storage_bits
    width = _word_bits(bits)
    offset *= bits // width
    words, plan = _plan(plane._spec, placement_of(offset, width))
    storage = plan.results[0].size_class.take()
    result = wrap(plan.results[0], (storage,), (storage.address, 0))
    launch(plan, (wrap(words, plane._storages, (address, offset)), result), ())
    return result


def _value(checksum: Tensor) -> int:
    word = ctypes.c_uint32()
    device = checksum.device
    download = partial(device._driver.download, ctypes.addressof(word), checksum._fields[0], 4)
    if device._queues:
        device._queues.in_order(download, checksum._storages, ())
    else:
        download()
    return word.value


class Fingerprint:
    """A tensor's bits as they are now, in 32 bits. Taking one does not wait for a GPU, and comparing does.

    It is no part of what `jit` replays or `explain` lists.
    """

    __slots__ = ("_checksums", "_spec")

    def __init__(self, x: Tensor) -> None:
        (x,) = batches.underlying(x)
        self._spec = x._spec
        with listening(None):
            self._checksums = [_checksum(plane) for plane in planes(x) if plane.size]

    def matches(self, x: Tensor) -> bool:
        (x,) = batches.underlying(x)
        # The words are taken in the order of memory, which a transpose shares.
        if (x.dtype, x._spec.layout, x.device) != (self._spec.format, self._spec.layout, self._spec.device):
            return False
        return [*map(_value, self._checksums)] == [*map(_value, Fingerprint(x)._checksums)]
