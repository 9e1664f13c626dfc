"""Merging the partial results of the workgroups that have split a row's keys."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.gpu.attention.tasks import AttentionSpec, least_score, normalized, shrinking
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE, begin
from anyfloat.kernels.loops import divide
from anyfloat.numerics.elementary.exponential import exp

#: The features that one thread takes.
RUN = 4


@dataclass(frozen=True)
class MergeKernel:
    spec: AttentionSpec
    name = "attention_merge"

    def body(self) -> None:
        spec = self.spec
        type = spec.operands.type
        features = spec.operands.value_dim.padded
        workgroup, thread = begin(spec.index)
        rows = ir.parameter("rows")
        splits = ir.parameter("splits")
        line, run = divide(workgroup * WORKGROUP_SIZE + thread, thread.like(features // RUN))
        head, row = divide(line, rows)
        partials = ir.buffer("partials", type)
        with ir.when(head < ir.parameter("heads")):
            largest = ir.Variable(least_score(type))
            sum_exp = ir.Variable(ir.constant(0, type))
            sums = ir.Variable(ir.constant(0, type.vector(RUN)))

            def place(split: Value) -> Value:
                return ((head * splits + split) * rows + row) * spec.pitch

            def weight(split: Value) -> Value:
                own_largest, own_sum = ir.split(
                    partials.load(place(split) + features, 2, manner="aligned"), 1
                )
                return exp(own_largest - largest.value) * own_sum

            with ir.loop(0, splits) as split:
                largest.value = ir.maximum(largest.value, partials.load(place(split) + features))
            with ir.loop(0, splits) as split:
                sum_exp.value += weight(split)
            factor = shrinking(sum_exp.value)
            with ir.loop(0, splits) as split:
                share = weight(split) * factor
                means = partials.load(place(split) + run * RUN, RUN, manner="aligned")
                sums.value = ir.select(share == 0, sums.value, ir.multiply_add(share, means, sums.value))
            spec.store(head, row, run * RUN, normalized(sums.value, sum_exp.value * factor))
