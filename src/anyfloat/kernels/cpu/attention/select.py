"""The schedule of attention and of its gradient: which kernel, and how the work is cut."""

import math

from anyfloat.formats import float32
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Target
from anyfloat.kernels.attention import Operands, Outputs, described
from anyfloat.kernels.cpu.attention.backward import BackwardKernel
from anyfloat.kernels.cpu.attention.decode import LEAST_SEGMENT, STATISTICS, DecodeKernel, MergeKernel
from anyfloat.kernels.cpu.attention.forward import ForwardKernel, Products
from anyfloat.kernels.cpu.attention.tile_products import TileProducts
from anyfloat.kernels.cpu.attention.tiles import Tiling
from anyfloat.kernels.cpu.sizes import GROUP_WORK
from anyfloat.kernels.problems import Attention, AttentionGradient
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece
from anyfloat.kernels.tasks import deal_tasks

#: Up to so many rows, the keys go along the SIMD lanes.
_FEW_ROWS = 8
#: Decoding splits the keys until there are so many tasks. That fixes the order of additions.
_DECODE_TASKS = 32
#: The most bytes of a task's blocks.
_BLOCKS_BYTES = 384 << 10


def _sizes(problem: Attention) -> tuple[int, int, int]:
    """The numbers of heads, and of each one's rows and keys."""
    *batch, group, queries, _ = (axis.size for axis in problem.query.layout)
    return math.prod(batch), group * queries, problem.key.layout[-2].size


def _deal_scores(arguments: Arguments, operands: Operands, tasks: int, scores: int) -> int:
    """Add the arguments for some tasks of so many scores each, and give the number of workgroups."""
    work = scores * (operands.head_dim.padded + operands.value_dim.padded)
    return deal_tasks(arguments, tasks, GROUP_WORK // work)


def _tiling(target: Target, operands: Operands, rows: int, copies: int) -> Tiling:
    """The blocks for a kernel that keeps so many copies of each."""
    lanes = target.lanes(operands.type)
    most = 4 if target.vector_registers > 16 else 3 if target.has("fma") else 2
    vectors = most if rows > 2 * most * lanes else even_piece(ceiling(rows, lanes), most)
    row_bytes = copies * (operands.head_dim.pitch + operands.value_dim.pitch) * operands.type.bits // 8
    return Tiling(operands, vectors, min(max(_BLOCKS_BYTES // (row_bytes * vectors * lanes), 1), 8))


def _suits_tiles(target: Target, problem: Attention, tiling: Tiling) -> bool:
    formats = (each.format for each in (problem.query, problem.key, problem.value))
    are_held = all(each.is_float and bfloat16.holds(each) for each in formats)
    return target.has("amx") and problem.wide is float32 and are_held and tiling.vectors % 2 == 0


def schedule_attention(schedule: Schedule, problem: Attention) -> None:
    target = schedule.target
    arguments: Arguments = {}
    operands = Operands.of(arguments, problem)
    outputs = Outputs.of(arguments, problem)
    heads, rows, keys = _sizes(problem)
    if rows <= _FEW_ROWS:
        splits = min(ceiling(_DECODE_TASKS, heads), ceiling(keys, LEAST_SEGMENT))
        numbers = heads * splits * rows * (operands.value_dim.padded + STATISTICS)
        arguments |= {"splits": splits, "partials": schedule.scratch(numbers * operands.type.bits // 8)}
        groups = _deal_scores(arguments, operands, heads * splits, 16 * ceiling(keys, splits))
        schedule.launch(DecodeKernel(operands, rows, problem.hides_values), groups, arguments)
        group_heads = max(heads * GROUP_WORK // 8 // numbers, 1)
        arguments = arguments | {"heads": heads, "group_heads": group_heads}
        schedule.launch(MergeKernel(operands, outputs, rows), ceiling(heads, group_heads), arguments)
        return
    tiling = _tiling(target, operands, rows, 1)
    block_rows = tiling.vectors * target.lanes(operands.type)
    # How blocks are dealt to tasks changes no result, so it may follow the cores.
    most = min(tiling.blocks, heads * ceiling(rows, block_rows) // (4 * target.cores))
    task_rows = even_piece(rows, most * block_rows, block_rows)
    arguments |= {"task_rows": task_rows, "parts": ceiling(rows, task_rows)}
    groups = _deal_scores(arguments, operands, heads * ceiling(rows, task_rows), task_rows * keys)
    products = TileProducts if _suits_tiles(target, problem, tiling) else Products
    schedule.launch(ForwardKernel(tiling, outputs, products), groups, arguments)


def schedule_attention_gradient(schedule: Schedule, problem: AttentionGradient) -> None:
    arguments: Arguments = {}
    operands = Operands.of(arguments, problem.forward)
    heads, rows, keys = _sizes(problem.forward)
    tiling = _tiling(schedule.target, operands, rows, 3)
    parts = problem.gradients[1].layout[-3].size
    block_rows = tiling.vectors * schedule.target.lanes(operands.type)
    most = min(tiling.blocks, ceiling(rows, block_rows) // (2 * parts) if parts > 1 else rows)
    arguments |= {"task_rows": even_piece(rows, most * block_rows, block_rows), "parts": parts}
    others = (problem.forward.output, *problem.forward.saved, *problem.gradients)
    accesses = tuple(described(arguments, f"other{n}", each) for n, each in enumerate(others))
    groups = _deal_scores(arguments, operands, heads * parts, 3 * ceiling(rows, parts) * keys)
    schedule.launch(BackwardKernel(tiling, accesses), groups, arguments)
