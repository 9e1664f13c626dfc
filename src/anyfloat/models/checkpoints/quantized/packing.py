"""How other programs store a weight's codes in the integers that their files have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, IntegerFormat
from anyfloat.io.lazy import Entry
from anyfloat.layout import Shape


class Packing(NamedTuple):
    #: The shape of the codes.
    shape: Shape
    #: This function gives the codes from the stored tensor.
    unpack: Callable[[Tensor], Tensor]
    #: Of several packings that fit a layer, only those of the lowest rank are meant.
    rank: int = 0


def packing_of(stored: Entry, shape: Shape | None, element: Format) -> Packing | None:
    """How a tensor packs such elements, or None if it cannot. `shape` is any that is stated for the codes."""
    if stored.ndim < 2 or 0 in stored.shape:
        return None
    *rows, length = stored.shape
    bits = element.bits
    if stored.dtype is element:
        return Packing(stored.shape, lambda x: x)
    if element.kind == "f":
        if stored.dtype not in (af.uint8, af.int8) or bits == 8 or length * 8 % bits:
            return None
        return Packing((*rows, length * 8 // bits), lambda x: x.view(element))
    if stored.dtype is af.int8:  # a byte for each, and of several widths the greatest holds all the others
        return Packing(stored.shape, lambda x: x, rank=8 - bits)
    if stored.dtype is not af.int32 or shape is None or list(shape[:-1]) != rows:
        return None
    # A row is padded to whole words. Before compressed-tensors let a code span two words, each word was too.
    if length == words_for(shape[-1], bits):
        return Packing(shape, partial(_from_offset_words, bits, shape[-1], 32))
    if length == -(-shape[-1] // (32 // bits)):
        return Packing(shape, partial(_from_offset_words, bits, shape[-1], 32 - 32 % bits), rank=1)
    return None


def words_for(count: int, bits: int) -> int:
    """How many words of 32 bits a stream of codes takes."""
    return -(-count * bits // 32)


def from_words(words: Tensor, bits: int, columns: int, used_bits: int = 32) -> Tensor:
    """Unpack rows of unsigned codes, from the low bits of a word up."""
    if 32 % bits:
        stream = words.view(IntegerFormat(1, signed=False)).reshape(*words.shape, 32)[..., :used_bits]
        words = af.ascontiguousarray(stream.reshape(*words.shape[:-1], -1)[..., : columns * bits])
    return words.view(IntegerFormat(bits, signed=False))[..., :columns]


def to_words(codes: Tensor) -> Tensor:
    """Pack the rows of a matrix of unsigned codes into int32, as `from_words` reads them."""
    rows, columns = codes.shape
    padded = af.zeros((rows, -(-columns // 32) * 32), codes.dtype, device=codes.device)
    padded[:, :columns] = codes
    return padded.view(af.int32)[:, : words_for(columns, codes.dtype.bits)]


def to_signed(codes: Tensor) -> Tensor:
    """Subtract half the range from unsigned codes."""
    bits = codes.dtype.bits
    return (codes ^ (1 << bits - 1)).view(IntegerFormat(bits))


def to_unsigned(codes: Tensor) -> Tensor:
    """Add half the range to signed codes."""
    bits = codes.dtype.bits
    return codes.view(IntegerFormat(bits, signed=False)) ^ (1 << bits - 1)


def _from_offset_words(bits: int, columns: int, used_bits: int, words: Tensor) -> Tensor:
    """Unpack signed codes that are stored with half the range added."""
    return to_signed(from_words(words, bits, columns, used_bits))
