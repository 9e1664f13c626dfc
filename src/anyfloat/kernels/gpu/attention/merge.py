"""Merging the partial results of the workgroups that have split a row's keys."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.kernels.cursors import divide
from anyfloat.kernels.gpu.attention.tasks import Problem, least_score, normalized
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE, begin
from anyfloat.numerics.elementary.exponential import exp

#: The features that one thread takes.
RUN = 4


@dataclass(frozen=True)
class MergeKernel:
    problem: Problem
    name = "attention_merge"

    def body(self) -> None:
        problem = self.problem
        type = problem.operands.type
        features = problem.operands.value_dim.padded
        workgroup, thread = begin(problem.index)
        rows = ir.parameter("rows")
        splits = ir.parameter("splits")
        line, run = divide(workgroup * WORKGROUP_SIZE + thread, thread.like(features // RUN))
        head, row = divide(line, rows)
        partials = ir.buffer("partials", type)
        with ir.when(head < ir.parameter("heads")):
            largest = ir.Variable(least_score(type))
            total = ir.Variable(ir.constant(0, type))
            sums = ir.Variable(ir.constant(0, type.vector(RUN)))
            with ir.loop(0, splits) as split:
                place = ((head * splits + split) * rows + row) * problem.pitch
                largest.value = ir.maximum(largest.value, partials.load(place + features))
            with ir.loop(0, splits) as split:
                place = ((head * splits + split) * rows + row) * problem.pitch
                weight = exp(partials.load(place + features) - largest.value)
                total.value = ir.multiply_add(weight, partials.load(place + features + 1), total.value)
                new = ir.multiply_add(
                    weight, partials.load(place + run * RUN, RUN, manner="aligned"), sums.value
                )
                sums.value = ir.select(weight == 0, sums.value, new)
            problem.store(head, row, run * RUN, normalized(sums.value, total.value))
