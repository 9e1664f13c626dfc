"""Attention on ordinary cores, for any formats.

Sixteen threads share one or two rows. Each finds four scores of a tile of keys, and then four in every 64 of
the results. Operands pass through a stage in shared memory, so that in float32 any size fits 16 KiB.
"""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.gpu.attention.tasks import (
    FLAGS,
    AttentionSpec,
    Task,
    least_score,
    normalized,
    shrinking,
)
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.kernels.loops import divide
from anyfloat.numerics.elementary.exponential import exp

#: So many threads share a row, and a workgroup has so many slots of them.
_ROW_THREADS = 16
SLOTS = WORKGROUP_SIZE // _ROW_THREADS
_RUN = 4
#: The keys of a tile, and the features of the values that are staged at once.
KEYS = _ROW_THREADS * _RUN
_PITCH = KEYS + _RUN
#: The features of the queries and keys, or the keys of the values, that are staged at once.
_CHUNK = 16


@dataclass(frozen=True)
class SimtKernel:
    spec: AttentionSpec
    #: The rows of each slot.
    rows: int
    #: Whether a weight of 0 must hide its value, whatever that is.
    hides_values: bool
    #: Whether it only does again the rows that a matrix unit has flagged.
    repairs: bool

    @property
    def name(self) -> str:
        return "attention_repair" if self.repairs else "attention_simt"

    def body(self) -> None:
        type = self.spec.operands.type
        task = Task(self.spec, SLOTS * self.rows, repairs=self.repairs)
        stage = ir.shared_array(type, _CHUNK * (_PITCH + SLOTS * self.rows + _RUN))
        if not self.repairs:
            self._attend(task, stage)
            return
        found = ir.shared_array(ir.u32, 1)
        with ir.when(task.thread == 0):
            found.store(0, 0)
        ir.barrier()
        flags = ir.buffer("flags", ir.u32)
        with ir.when(flags.load(task.number * FLAGS + ir.minimum(task.thread, task.count * FLAGS - 1)) != 0):
            found.store(0, 1)
        ir.barrier()
        with ir.when(found.load(0) != 0):
            self._attend(task, stage)

    def _attend(self, task: Task, stage: Array) -> None:
        operands = self.spec.operands
        type = operands.type
        weights = ir.shared_array(type, SLOTS * self.rows * _PITCH)
        slot, member = divide(task.thread, task.thread.like(_ROW_THREADS))
        rows = [slot * self.rows + n for n in range(self.rows)]
        ends = [task.end_of(row) for row in rows]
        firsts = range(0, operands.value_dim.padded, KEYS)
        largest = [ir.Variable(least_score(type)) for _ in rows]
        sums_exp = [ir.Variable(ir.constant(0, type)) for _ in rows]
        sums = [[ir.Variable(ir.constant(0, type.vector(_RUN))) for _ in rows] for _ in firsts]
        with ir.loop(task.start, task.stop, KEYS) as key:
            products = self._products(task, stage, key, rows[0], member)
            scores = [
                task.scores(*each, key + member * _RUN) for each in zip(products, rows, ends, strict=True)
            ]
            own = [ir.fold_lanes(each, ir.maximum) for each in scores]
            new = [
                ir.maximum(before.value, ir.fold_lanes(found, ir.maximum))
                for before, found in zip(largest, _all_gather(stage, rows, member, own), strict=True)
            ]
            exponentials = [exp(each - top) for each, top in zip(scores, new, strict=True)]
            own = [ir.fold_lanes(each, Value.__add__) for each in exponentials]
            # The sums are kept times `shrinking` of their row's sum of exponentials.
            for n, found in enumerate(_all_gather(stage, rows, member, own)):
                factor = exp(largest[n].value - new[n])
                sum_exp = ir.multiply_add(sums_exp[n].value, factor, ir.fold_lanes(found, Value.__add__))
                weights.store(
                    rows[n] * _PITCH + member * _RUN, exponentials[n] * shrinking(sum_exp), manner="aligned"
                )
                factor = factor * (shrinking(sum_exp) / shrinking(sums_exp[n].value))
                for each in sums:
                    each[n].value = self._weighted(factor, each[n].value, each[n].value.like(0))
                largest[n].value = new[n]
                sums_exp[n].value = sum_exp
            for first, each in zip(firsts, sums, strict=True):
                self._add_values(task, stage, weights, key, first, rows, member, each)
        for n, row in enumerate(rows):
            sum_exp = sums_exp[n].value
            task.store_statistics(row, largest[n].value, sum_exp, is_owner=member == 0)
            for first, each in zip(firsts, sums, strict=True):
                task.store(
                    row, first + member * _RUN, normalized(each[n].value, sum_exp * shrinking(sum_exp))
                )

    def _products(self, task: Task, stage: Array, key: Value, first_row: Value, member: Value) -> list[Value]:
        """Multiply the thread's rows by its keys. The stage holds [feature][key], then [feature][row]."""
        operands = self.spec.operands
        count = SLOTS * self.rows
        queries = _CHUNK * _PITCH
        products = [ir.Variable(ir.constant(0, operands.type.vector(_RUN))) for _ in range(self.rows)]
        with ir.loop(0, operands.head_dim.padded, _CHUNK) as feature:
            ir.barrier()
            line, run = divide(task.thread, key.like(_CHUNK // _RUN))
            values = task.of_key(task.key, operands.head_dim, key + line, feature + run * _RUN, _RUN)
            for lane, value in enumerate(ir.split(values, 1)):
                stage.store((run * _RUN + lane) * _PITCH + line, value)
            with ir.when(line < count):
                for lane, value in enumerate(ir.split(task.query(line, feature + run * _RUN, _RUN), 1)):
                    stage.store(queries + (run * _RUN + lane) * (count + _RUN) + line, value)
            ir.barrier()
            with ir.when(first_row < task.count):
                for step in range(_CHUNK):
                    keys = stage.load(step * _PITCH + member * _RUN, _RUN, manner="aligned")
                    factors = stage.load(
                        queries + step * (count + _RUN) + first_row, self.rows, manner="aligned"
                    )
                    for factor, each in zip(ir.split(factors, 1), products, strict=True):
                        each.value = ir.multiply_add(factor, keys, each.value)
        return [each.value for each in products]

    def _add_values(
        self,
        task: Task,
        stage: Array,
        weights: Array,
        key: Value,
        first: int,
        rows: list[Value],
        member: Value,
        sums: list[ir.Variable],
    ) -> None:
        """Add a tile's weighted values, from the feature `first` on. The stage holds [key][feature].

        A tile's terms are added apart, which keeps a long sum accurate.
        """
        features = self.spec.operands.value_dim
        added = [ir.Variable(each.value.like(0)) for each in sums]
        with ir.loop(0, ir.minimum(task.stop - key, KEYS), _CHUNK) as chunk:
            ir.barrier()
            line = task.thread >> 4
            feature = ir.minimum(first + member * _RUN, features.padded - _RUN)
            values = task.of_key(task.value, features, key + chunk + line, feature, _RUN)
            stage.store(line * _PITCH + member * _RUN, values, manner="aligned")
            ir.barrier()
            with ir.when(rows[0] < task.count):
                for step in range(0, _CHUNK, _RUN):
                    factors = [
                        ir.split(weights.load(row * _PITCH + chunk + step, _RUN, manner="aligned"), 1)
                        for row in rows
                    ]
                    for n in range(_RUN):
                        values = stage.load((step + n) * _PITCH + member * _RUN, _RUN, manner="aligned")
                        for own, each in zip(factors, added, strict=True):
                            each.value = self._weighted(own[n], values, each.value)
        for accumulator, each in zip(sums, added, strict=True):
            accumulator.value += each.value

    def _weighted(self, weight: Value, values: Value, sums: Value) -> Value:
        new = ir.multiply_add(weight, values, sums)
        return ir.select(weight == 0, sums, new) if self.hides_values else new


def _all_gather(stage: Array, rows: list[Value], member: Value, values: list[Value]) -> list[Value]:
    """Give for each row a vector of the values of all threads that share it."""
    ir.barrier()
    for row, value in zip(rows, values, strict=True):
        stage.store(row * _ROW_THREADS + member, value)
    ir.barrier()
    return [stage.load(row * _ROW_THREADS, _ROW_THREADS, manner="aligned") for row in rows]
