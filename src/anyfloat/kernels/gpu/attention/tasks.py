"""What attention's kernels share: a workgroup's rows and segment of keys, and where its results go."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.attention import Features, Operands, Outputs, at_row, keys_seen, masked
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.gpu.workgroups import begin
from anyfloat.kernels.loops import divide, first_lanes
from anyfloat.numerics import floats
from anyfloat.numerics.machine import format_of

#: After a row's partial results come its largest score and its sum of exponentials, and two of padding.
STATISTICS = 4
#: A matrix unit's kernel flags a row that is not finite, in a word for each thread that has part of it.
FLAGS = 4


@dataclass(frozen=True)
class AttentionSpec:
    """All that the kernels of one problem are specialised on."""

    operands: Operands
    outputs: Outputs
    #: Whether the keys are split among workgroups, whose partial results a further kernel merges.
    is_split: bool
    index: Type

    @property
    def pitch(self) -> int:
        return self.operands.value_dim.padded + STATISTICS

    def store(self, head: Value, row: Value, feature: Value, values: Value) -> None:
        """Store a run of a row's result, as far as it exists."""
        features = self.operands.value_dim
        (output,) = self.operands.located(self.outputs.accesses[:1], head)
        count = ir.minimum(features.size - feature, values.lanes) if features.is_padded else None
        with ir.when(feature < features.size):
            at_row(output, row).store(feature, self.outputs.epilogue.encode([values])[0], count)


def normalized(sums: Value, sum_exp: Value) -> Value:
    """Divide weighted sums by the sum of their weights. A row that sees no key gives zeros."""
    return sums / ir.select(sum_exp == 0, 1, sum_exp)


def shrinking(sum_exp: Value) -> Value:
    """Give the power of two that brings a sum of weights to at most 1, so that no weighted sum overflows.

    The sum is 0, NaN, or at least 1.
    """
    _, exponent = floats.split_exponent(ir.select(sum_exp > 1, sum_exp, 1))
    return floats.power_of_two(-1 - exponent, sum_exp.type) * ir.select(sum_exp > 1, sum_exp.like(1), 2)


def least_score(type: Type) -> Value:
    """What a row's largest score begins as. It is finite, so that a hidden key's exponential is 0."""
    return ir.constant(-format_of(type.scalar).max, type)


class Task:
    """A workgroup's rows and keys. Making one begins a kernel.

    Rows are counted from its first. A task that `repairs` stores only the rows that are flagged.
    """

    def __init__(self, spec: AttentionSpec, rows: int, *, repairs: bool = False) -> None:
        self._spec = spec
        self._repairs = repairs
        operands = self._operands = spec.operands
        workgroup, self.thread = begin(spec.index)
        rest, tile = divide(workgroup, ir.parameter("row_tiles"))
        self._head, split = divide(rest, ir.parameter("splits"))
        # Later rows see more keys, so they start first.
        self._first = (ir.parameter("row_tiles") - 1 - tile) * rows
        #: How many of its rows exist.
        self.count = ir.minimum(ir.parameter("rows") - self._first, rows)
        #: The number of its first row, among those of all heads and splits.
        self.number = rest * ir.parameter("rows") + self._first
        accesses = (operands.query, operands.key, operands.value, *operands.masks)
        self._query, self.key, self.value, *self._masks = operands.located(accesses, self._head)
        keys, all_rows = (ir.parameter(name).convert(ir.i64) for name in ("keys", "rows"))
        self._offset = ir.clamp(operands.offset(self._head), -all_rows, keys).convert(spec.index)
        self.start = split * ir.parameter("segment")
        self.stop = ir.minimum(self.start + ir.parameter("segment"), self._seen(self.count - 1))

    def _row(self, row: Value) -> Value:
        """Rows past the end repeat the last."""
        return self._first + ir.minimum(row, self.count - 1)

    def _seen(self, row: Value) -> Value:
        return keys_seen(self._row(row), self._offset)

    def end_of(self, row: Value) -> Value:
        """Give the first key that a row is not to take."""
        return ir.minimum(self._seen(row), self.stop)

    def query(self, row: Value, feature: Value, lanes: int) -> Value:
        return self._operands.load(
            at_row(self._query, self._row(row)), self._operands.head_dim, feature, lanes
        )

    def line(self, cursor: Cursor, key: Value) -> Cursor:
        """Move a cursor to a key, or to the workgroup's last if it is beyond that. There must be one."""
        return cursor.moved("token", ir.minimum(key, self.stop - 1))

    def of_key(self, cursor: Cursor, features: Features, key: Value, feature: Value, lanes: int) -> Value:
        """Load a run of a key or a value, or zeros past the last."""
        return ir.select(
            key < self.stop, self._operands.load(self.line(cursor, key), features, feature, lanes), 0
        )

    def scores(self, products: Value, row: Value, end: Value, key: Value) -> Value:
        """Scale and mask a row's products with some keys side by side. `end` is what `end_of` gave."""
        scores = products * self._operands.scale
        if self._masks:
            lanes = products.lanes
            keys = ir.parameter("keys")
            first = ir.minimum(key, (keys - 1) & -lanes)
            bias = self._operands.bias(
                self._masks, self._row(row), first, lanes, ir.minimum(keys - first, lanes)
            )
            scores = masked(scores, bias)
        return ir.select(first_lanes(end - key, scores), scores, -float("inf"))

    def _is_stored(self, row: Value) -> Value:
        if not self._repairs:
            return row < self.count
        place = (self.number + ir.minimum(row, self.count - 1)) * FLAGS
        return (row < self.count) & ir.any_lane(ir.buffer("flags", ir.u32).load(place, FLAGS) != 0)

    def store(self, row: Value, feature: Value, means: Value) -> None:
        """Store a run of a row's result over the workgroup's keys."""
        with ir.when(self._is_stored(row) & (feature < self._operands.value_dim.padded)):
            if self._spec.is_split:
                self._partials(means.type, row, feature, means)
            else:
                self._spec.store(self._head, self._first + row, feature, means)

    def store_statistics(self, row: Value, largest: Value, sum_exp: Value, *, is_owner: Value) -> None:
        if self._spec.is_split:
            with ir.when(self._is_stored(row) & is_owner):
                self._partials(
                    sum_exp.type, row, self._operands.value_dim.padded, ir.join([largest, sum_exp])
                )

    def _partials(self, type: Type, row: Value, place: Value | int, values: Value) -> None:
        partials = ir.buffer("partials", type.scalar)
        partials.store((self.number + row) * self._spec.pitch + place, values, manner="aligned")
