"""What attention's kernels share: finding a head's operands, and reading their rows.

A head is one matrix of keys and values. Its rows are the queries of all the query heads that share it, by
query and then by query head.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Array, Type, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import divide, first_lanes
from anyfloat.kernels.problems import Attention, Function, Operand, scalar_parameter
from anyfloat.kernels.schedule import Arguments, round_up
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import NumberType, parts_of

#: Rows in scratch space are padded with zeros to a multiple of this.
PADDING = 16


class Features(NamedTuple):
    """The last axis of the keys or of the values: the parameter for its size, and that size padded."""

    label: str
    padded: int
    is_padded: bool

    @staticmethod
    def of(label: str, size: int) -> Features:
        return Features(label, round_up(size, PADDING), bool(size % PADDING))

    @property
    def size(self) -> ir.Operand:
        return ir.parameter(self.label) if self.is_padded else self.padded

    @property
    def pitch(self) -> int:
        """The distance between rows in scratch space, which spreads them over the cache's sets."""
        return self.padded | PADDING

    def width(self, most: int = 64) -> int:
        """How many are decoded at once."""
        return math.gcd(self.padded, most)


@dataclass(frozen=True)
class Operands:
    """All that every kernel knows of a problem's inputs."""

    type: Type
    query: Access
    key: Access
    value: Access
    masks: tuple[Access, ...]
    position: Access | None
    head_dim: Features
    value_dim: Features
    batch: tuple[str, ...]

    @staticmethod
    def of(arguments: Arguments, problem: Attention, alignments: Sequence[int] = (8,)) -> Operands:
        *batch, group, queries, head_dim = (axis.size for axis in problem.query.layout)
        keys, value_dim = (axis.size for axis in problem.value.layout[-2:])
        labels = tuple(f"batch{number}" for number in range(len(batch)))
        arguments.update(zip(labels, batch, strict=True))
        arguments |= {"group": group, "rows": group * queries, "keys": keys}
        arguments |= {"head_dim": head_dim, "value_dim": value_dim}
        return Operands(
            arithmetic_type(problem.wide).element,
            described(arguments, "query", problem.query, alignments),
            described(arguments, "key", problem.key, alignments),
            described(arguments, "value", problem.value, alignments),
            tuple(described(arguments, f"mask{n}", each, alignments) for n, each in enumerate(problem.masks)),
            described(arguments, "position", problem.position, alignments) if problem.position else None,
            Features.of("head_dim", head_dim),
            Features.of("value_dim", value_dim),
            labels,
        )

    @property
    def scale(self) -> Value:
        return parts_of(scalar_parameter(0, NumberType(self.type)))[0]

    def offset(self, head: Value) -> Value:
        """The causal offset of a head: its query i sees no key beyond i plus this."""
        (offset,) = parts_of(scalar_parameter(1, NumberType(ir.i64)))
        if self.position is None:
            return offset
        (position,) = self.located((self.position,), head)
        return offset + parts_of(position.load(head.like(0), 1, None, NumberType(ir.i64)))[0]

    def located(self, accesses: Sequence[Access], head: Value) -> list[Cursor]:
        return locate([Cursor.at_start(each) for each in accesses], self.batch, head)

    def load(self, line: Cursor, features: Features, index: Value, lanes: int) -> Value:
        """Some of a row's numbers, and zeros for its padding."""
        if not features.is_padded:
            return parts_of(line.load(index, lanes, None, NumberType(self.type)))[0]
        size = ir.parameter(features.label)
        start = ir.minimum(index, (size - 1) & -lanes)
        (values,) = parts_of(line.load(start, lanes, ir.minimum(size - start, lanes), NumberType(self.type)))
        return ir.select(first_lanes(size - index, values), values, 0)

    def stage(
        self, line: Cursor, features: Features, target: Array, at: Value, largest: ir.Variable | None = None
    ) -> None:
        """Decode a row into scratch space. `largest` gathers magnitudes as integers, so NaN is the top."""
        width = features.width()
        with ir.loop(0, features.padded, width) as index:
            values = self.load(line, features, index, width)
            target.store(at + index, values)
            if largest:
                for each in ir.split(abs(values).bitcast(self.type.signed), largest.type.lanes):
                    largest.value = ir.maximum(largest.value, each)

    def bias(self, masks: Sequence[Cursor], row: Value, first: Value, lanes: int, count: Value) -> Value:
        """What the masks add to a row's scores from one key on. It is minus infinity where they hide one."""
        lines = [at_row(each, row) for each in masks]
        added = ir.constant(0, self.type.vector(lanes))
        is_hidden = added != 0
        for line in lines:
            if line.access.format.kind == "b":
                is_hidden = is_hidden | ~parts_of(line.load(first, lanes, count, NumberType(ir.boolean)))[0]
            else:
                (values,) = parts_of(line.load(first, lanes, count, NumberType(self.type)))
                is_hidden = is_hidden | (values == -math.inf)
                added = added + values
        return ir.select(is_hidden, -math.inf, added)


def described(arguments: Arguments, name: str, operand: Operand, alignments: Sequence[int] = (8,)) -> Access:
    labels = (*(f"batch{number}" for number in range(len(operand.layout) - 3)), "head", "token", "inner")
    return describe(arguments, name, operand, labels, "inner", alignments)


def at_row(cursor: Cursor, row: Value) -> Cursor:
    query, head = divide(row, ir.parameter("group"))
    return cursor.moved("head", head).moved("token", query)


def keys_seen(row: Value, offset: Value) -> Value:
    """How many keys causality leaves to a row."""
    return ir.minimum(row // ir.parameter("group") + offset + 1, ir.parameter("keys"))


def masked(scores: Value, bias: Value) -> Value:
    return ir.select(bias == -math.inf, bias, scores + bias)


def prefetch(line: Cursor, features: Features) -> None:
    if line.access.stride == "unit":
        line.request(line.offset, features.padded)


@dataclass(frozen=True)
class Outputs:
    """The result, and if a gradient will be wanted, that again unrounded and the rows' statistics."""

    accesses: tuple[Access, ...]
    epilogue: Function

    @staticmethod
    def of(arguments: Arguments, problem: Attention, alignments: Sequence[int] = (8,)) -> Outputs:
        operands = enumerate((problem.output, *problem.saved))
        return Outputs(
            tuple(described(arguments, f"output{n}", each, alignments) for n, each in operands),
            problem.epilogue,
        )

    def store(
        self,
        cursors: Sequence[Cursor],
        row: Value,
        features: Features,
        source: Array,
        at: Value,
        *statistics: Value,
    ) -> None:
        """Store a row from scratch space, with its largest score and its sum of exponentials."""
        result, *saved = (at_row(each, row) for each in cursors)
        width = features.width(32)
        with ir.loop(0, features.size, width) as index:
            count = ir.minimum(features.size - index, width) if features.is_padded else None
            values = source.load(at + index, width)
            result.store(index, self.epilogue.encode([values])[0], count)
            if saved:
                saved[0].store(index, (values.bitcast(values.type.unsigned),), count)
        for number, each in enumerate(statistics if saved else ()):
            saved[1].store(row.like(number), (each.bitcast(each.type.unsigned),), None)
