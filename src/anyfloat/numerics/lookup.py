"""Looking values up in a constant table: in registers while it is short, and else in memory."""

from typing import Any

import numpy as np

from anyfloat import ir
from anyfloat.ir import Type, Value

#: The most permutes that one look-up may take. A gather is quicker than more.
_MOST_PERMUTES = {8: 4, 16: 8}


def lookup(values: np.ndarray[Any, Any], index: Value, type: Type, window: range | None = None) -> Value:
    """`values[index]` as a machine type. With a `window` of the table, the index counts from its start."""
    window = window or range(len(values))
    kind = {"float": "f", "int": "i", "uint": "u"}[type.kind]
    with np.errstate(over="ignore"):
        words = values.astype(f"<{kind}{type.bits // 8}").view(f"<u{type.bits // 8}")
    own = words[window.start : window.stop]
    index = index.convert(ir.u32)
    if len(own) <= 2:
        first, last = (ir.constant(int(own[n]), type.unsigned.vector(index.lanes)) for n in (0, -1))
        return (first if len(own) == 1 else ir.select(index == 0, first, last)).bitcast(type)
    if not is_in_registers(ir.target(), len(own), index.lanes):
        return ir.table(words, type.unsigned).load(index + window.start).bitcast(type)
    halves = [_permuted(half.tolist(), index) for half in own.view("<u4").reshape(len(own), -1).T]
    if len(halves) == 1:
        return halves[0].bitcast(type)
    order = (lane + half * index.lanes for lane in range(index.lanes) for half in (0, 1))
    return ir.shuffle(halves[0], order, halves[1]).bitcast(type)


def is_in_registers(target: ir.Target, length: int, lanes: int) -> bool:
    native = target.lanes(ir.u32)
    return (
        target.has("word_lookup")
        and lanes >= 8
        and length <= _MOST_PERMUTES[native] * permuted_length(target)
    )


def permuted_length(target: ir.Target) -> int:
    """The longest table that one permute reads. It ignores the higher bits of an index."""
    return {8: 8, 16: 32}[target.lanes(ir.u32)] if target.has("word_lookup") else 0


def _permuted(words: list[int], index: Value) -> Value:
    native = ir.target().lanes(ir.u32)
    if index.lanes % native:
        padded = ir.shuffle(
            index, (lane % index.lanes for lane in range(index.lanes + -index.lanes % native))
        )
        return ir.shuffle(_permuted(words, padded), range(index.lanes))
    if index.lanes > native:
        return ir.join([_permuted(words, each) for each in ir.split(index, native)])
    length = 1 << (len(words) - 1).bit_length()
    filled = (words + words[-1:] * (length - len(words))) * max(native // length, 1)
    if len(filled) > permuted_length(ir.target()):
        half = len(filled) // 2
        is_high = (index << (32 - half.bit_length())).bitcast(ir.i32) < 0
        return ir.select(is_high, _permuted(filled[half:], index), _permuted(filled[:half], index))
    tables = (
        ir.vector_constant(filled[first : first + native], ir.u32) for first in range(0, len(filled), native)
    )
    return ir.instruction("word_lookup", "word_lookup", index.type, index, *tables)
