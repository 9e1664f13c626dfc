"""The schedule of attention: which kernel, and how the keys are split if the rows are too few for the GPU."""

import math

from anyfloat.formats import float32
from anyfloat.ir import Target
from anyfloat.kernels.attention import Operands, Outputs
from anyfloat.kernels.gpu.attention import merge, mma, simt
from anyfloat.kernels.gpu.attention.tasks import FLAGS, STATISTICS, AttentionSpec
from anyfloat.kernels.gpu.matrix_units import MatrixUnit
from anyfloat.kernels.gpu.staging import FORMATS
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, index_type
from anyfloat.kernels.problems import Attention
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece

#: Enough workgroups to fill a large GPU, and the fewest keys that are worth one.
_BUSY = 512
_LEAST_SEGMENT = 256
#: The most keys times features of one workgroup, where a driver may end long loops.
_MOST_WORK = 1 << 22


def _unit(target: Target, problem: Attention, operands: Operands) -> MatrixUnit | None:
    """The matrix unit to use, if any. A result of more than 16 bits would show that its sums are cut."""
    formats = [each.format for each in (problem.query, problem.key, problem.value)]
    is_small = max(operands.head_dim.padded, operands.value_dim.padded) <= mma.MOST_FEATURES
    if problem.wide is not float32 or problem.output.format.bits > 16 or not is_small:
        return None
    kinds = (
        kind for kind in ("bfloat", "half") if all(x.is_float and FORMATS[kind].holds(x) for x in formats)
    )
    return next((unit for kind in kinds if (unit := MatrixUnit.of(target, kind))), None)


def schedule_attention(schedule: Schedule, problem: Attention) -> None:
    assert not problem.saved
    arguments: Arguments = {}
    operands = Operands.of(arguments, problem, ALIGNMENTS)
    outputs = Outputs.of(arguments, problem, ALIGNMENTS)
    *batch, group, queries, _ = (axis.size for axis in problem.query.layout)
    heads = math.prod(batch)
    rows = group * queries
    keys = problem.key.layout[-2].size
    unit = _unit(schedule.target, problem, operands)
    slot_rows = 2 if rows > simt.SLOTS and problem.wide is float32 else 1
    simt_tiles = ceiling(rows, simt.SLOTS * slot_rows)
    tiles = ceiling(rows, mma.rows_of(unit)) if unit else simt_tiles
    most = max(keys * heads * tiles // _BUSY if heads * tiles < _BUSY // 4 else keys, _LEAST_SEGMENT)
    if not schedule.target.is_exact:
        most = min(most, _MOST_WORK // (operands.head_dim.padded + operands.value_dim.padded))
    segment = even_piece(keys, most, simt.KEYS)
    splits = ceiling(keys, segment)
    lines = heads * splits * rows
    # This is the most that an index into a workspace reaches.
    size = lines * (STATISTICS + operands.value_dim.padded if splits > 1 else FLAGS)
    arguments |= {"heads": heads, "segment": segment, "splits": splits, "size": size}
    if splits > 1:
        arguments["partials"] = schedule.scratch(size * problem.wide.bits // 8)
    # No sum of float16 values overflows.
    repairs = bool(unit and (problem.hides_values or unit.kind == "bfloat"))
    if repairs:
        arguments["flags"] = schedule.scratch(lines * FLAGS * 4)
    given = (problem.query, problem.key, problem.value, *problem.masks, problem.output)
    spec = AttentionSpec(operands, outputs, splits > 1, index_type(arguments, given))
    if unit:
        parts = 2 if unit.kind == "half" or problem.output.format.precision <= 8 else 3
        schedule.launch(
            mma.MmaKernel(spec, unit, parts, problem.hides_values, repairs),
            heads * splits * tiles,
            arguments | {"row_tiles": tiles},
        )
    if repairs or not unit:
        kernel = simt.SimtKernel(spec, slot_rows, problem.hides_values, repairs)
        schedule.launch(kernel, heads * splits * simt_tiles, arguments | {"row_tiles": simt_tiles})
    if splits > 1:
        threads = heads * rows * operands.value_dim.padded // merge.RUN
        schedule.launch(merge.MergeKernel(spec), ceiling(threads, WORKGROUP_SIZE), arguments)
