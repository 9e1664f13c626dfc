"""GETT: a GEMM-like contraction of any rank and strides, in one launch and with no workspace.

A model of the cycles chooses how the axes are arranged, and the size of the tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from anyfloat.ir import Target
from anyfloat.kernels.contraction.factors import Reader, type_after
from anyfloat.kernels.contraction.matrices import AxisGroups, closest_last, elements_of
from anyfloat.kernels.cpu.gemm.gett_kernel import MOST_BYTES, GettKernel
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
from anyfloat.kernels.cpu.sizes import STREAM_FROM
from anyfloat.kernels.cpu.tile_shapes import (
    CopyPlan,
    Extents,
    TileSpace,
    is_in_memory,
    memory_cycles,
    padded_pitch,
)
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece, round_up
from anyfloat.kernels.tasks import deal_tasks
from anyfloat.layout import collapse
from anyfloat.process.locks import cached_property

#: The largest K of a tile, which bounds the number of terms in an accumulator.
_MOST_DEPTH = 512
#: The cores that the model reckons with. The real number must not change the order of the additions.
_MODEL_CORES = 4
#: A core's cycles in one launch. An interrupt is answered between two.
_LAUNCH_CYCLES = 1 << 29
#: Less work than this is not worth another thread.
_WAKING_CYCLES = 1 << 15
#: Up to so many multiplications, a search for the tile would take as long as a hundred runs.
_NO_SEARCH = 1 << 23


class Gett:
    """One arrangement of a contraction, and the tile that suits it."""

    def __init__(self, target: Target, problem: Contraction, groups: AxisGroups) -> None:
        self._target = target
        self._problem = problem
        self._sizes = groups.sizes
        self._types = [
            *(
                type_after(each, problem.accumulator)
                for each in (problem.left_prologue, problem.right_prologue)
            ),
            problem.accumulator.type,
        ]
        _, rows, columns, _ = self._sizes
        micro = Microkernel.shaped(target, self._types[0], self._types[1]).suited_to(target, columns)
        vectors = even_piece(ceiling(columns * micro.right_parts, micro.lanes), micro.vectors)
        few = next(
            each for each in (1, 2, 4, 8, micro.mr) if each >= min(even_piece(rows, micro.mr), micro.mr)
        )
        self._micro = replace(micro, lines=min(few, micro.mr) * micro.left_parts, vectors=vectors)
        operands = (problem.left, problem.right, problem.output, *problem.extras)
        self._space = TileSpace(
            target, operands, dict(zip(("batch", "row", "column", "depth"), groups, strict=True))
        )
        self._budget = min(target.level2_bytes * 3 // 4, MOST_BYTES)

    def _counts(self, extents: Extents) -> list[int]:
        return [self._space.count(name, extents) for name in ("row", "column", "depth")]

    def _matrices(self, extents: Extents) -> list[tuple[int, int]]:
        """The steps and the pitch of each scratch matrix: left, right and accumulators."""
        rows, columns, depth = self._counts(extents)
        micro = self._micro
        rows = round_up(rows, micro.mr)
        columns = round_up(columns, micro.nr)
        return [
            (steps, padded_pitch(lines, 16, type))
            for (steps, lines), type in zip(
                ((depth, rows), (depth, columns), (rows, columns)), self._types, strict=True
            )
        ]

    def _room(self, extents: Extents) -> float:
        needed = sum(
            steps * pitch * type.bytes
            for (steps, pitch), type in zip(self._matrices(extents), self._types, strict=True)
        )
        return math.inf if self._space.count("depth", extents) > _MOST_DEPTH else needed / self._budget

    def _moves(self) -> Iterator[tuple[list[int], str, str]]:
        """For each scratch matrix, yield the numbers of its operands, and its steps' and lines' groups."""
        yield from (
            ([0], "depth", "row"),
            ([1], "depth", "column"),
            ([*range(2, len(self._space.operands))], "row", "column"),
        )

    def _copy_plans(self, extents: Extents) -> list[CopyPlan]:
        return [
            self._space.copy_plan(*move, extents, type, may_transpose=move[1] == "depth")
            for move, type in zip(self._moves(), self._types, strict=True)
        ]

    def _cycles(self, extents: Extents) -> float:
        space = self._space
        micro = self._micro
        batches, all_rows, all_columns, all_depth = self._sizes
        rows, columns, depth = self._counts(extents)
        bands, strips, k_tiles = (space.tiles(name, extents) for name in ("row", "column", "depth"))
        microtiles = _microtiles(all_rows, rows, bands, micro.mr) * _microtiles(
            all_columns, columns, strips, micro.nr
        )
        multiplying = microtiles * (
            all_depth * micro.step_cycles + k_tiles * (30 + 2.5 * micro.lines * micro.vectors)
        )
        moved = (
            all_rows * all_depth * (strips if k_tiles > 1 else ceiling(strips, 4)),
            all_columns * all_depth * bands,
            all_rows * all_columns,
        )
        copy_plans = self._copy_plans(extents)
        moving = sum(
            count
            * (
                copy_plan.cycles
                + sum(memory_cycles(space.operands[n], space.stretch(n, extents)) for n in numbers)
            )
            for count, copy_plan, (numbers, _, _) in zip(moved, copy_plans, self._moves(), strict=True)
        )
        # A store that does not bypass the caches reads its line first.
        if not self._streams(copy_plans[2], extents):
            moving += moved[2] * memory_cycles(space.operands[2], 1 << 20)
        return batches * (
            multiplying + moving + bands * strips * (300 + 2 * (rows + columns) + k_tiles * (100 + 3 * depth))
        )

    def _streams(self, copy_plan: CopyPlan, extents: Extents) -> bool:
        output = self._problem.output
        is_large = elements_of(output) * output.format.storage_bits >= 8 * STREAM_FROM
        return (
            self._problem.is_fresh
            and is_large
            and self._target.has("stream")
            and self._space.can_stream(2, copy_plan, extents)
        )

    @cached_property
    def _extents(self) -> list[int]:
        if math.prod(self._sizes) <= _NO_SEARCH:
            return self._space.largest(self._room)
        return self._space.search(self._cycles, self._room)

    def _tasks(self, extents: Extents) -> int:
        return self._sizes[0] * self._space.tiles("row", extents) * self._space.tiles("column", extents)

    def _partition(self, cores: int) -> tuple[float, list[int]]:
        """The tile with which so many cores are done soonest, and the cycles that they then spend or wait."""
        found = []
        for extents in self._space.smaller(self._extents, ("row", "column"), 32):
            cycles = self._cycles(extents)
            tasks = self._tasks(extents)
            busy = min(cores, ceiling(int(cycles), _WAKING_CYCLES))
            found.append((cycles * (round_up(tasks, busy) + (busy - 1) / 4) / tasks, extents))
            if tasks >= 8 * busy:
                break
        return min(found)

    def cost(self) -> float:
        return self._partition(_MODEL_CORES)[0]

    def add_to(self, schedule: Schedule, *, keeps_partial_sums: bool = False) -> None:
        """Add the launches.

        With `keeps_partial_sums`, the accumulators' parts go to the output and the extras as they are.
        """
        problem = self._problem
        space = self._space
        extents = self._partition(self._target.cores)[1]
        schedule.orders.append([(space.dimensions[n][:2], extents[n]) for n in space.ranges["depth"]])
        arguments = space.arguments(extents) | {"count": self._sizes[3]}
        copy_plans = self._copy_plans(extents)
        used = 0
        for name, (steps, pitch), type in zip(
            ("left", "right", "accumulators"), self._matrices(extents), self._types, strict=True
        ):
            arguments |= {f"{name}_origin": used // type.bytes, f"{name}_pitch": pitch}
            used += steps * pitch * type.bytes
        tile_copies, ((left,), (right,), outputs) = zip(
            *(
                space.tile_copy(arguments, f"move{n}", numbers, copy_plan, steps, lines, extents)
                for n, (copy_plan, (numbers, steps, lines)) in enumerate(
                    zip(copy_plans, self._moves(), strict=True)
                )
            ),
            strict=True,
        )
        kernel = GettKernel(
            Reader(left, problem.left_prologue, self._types[0]),
            Reader(right, problem.right_prologue, self._types[1]),
            outputs,
            tile_copies,
            Merger(None, problem.accumulator, None if keeps_partial_sums else problem.epilogue),
            self._types[2],
            self._micro,
            tuple(map(space.group, space.ranges)),
            tuple(copy_plans[n].lanes > 1 and is_in_memory(space.operands[n]) for n in (0, 1)),
            self._streams(copy_plans[2], extents),
        )
        tasks = self._tasks(extents)
        cycles = int(self._cycles(extents)) // tasks + 1
        # The tasks of a workgroup share their left matrix.
        each = max(_WAKING_CYCLES // cycles, min(tasks // (16 * self._target.cores), 16), 1)
        most = max(_LAUNCH_CYCLES // cycles, 2) * self._target.cores
        for first in range(0, tasks, most):
            own = arguments | {"first_task": first}
            schedule.launch(kernel, deal_tasks(own, min(most, tasks - first), each), own)


def _microtiles(size: int, extent: int, tiles: int, microtile: int) -> float:
    """The number of microtiles along one side.

    Tiles at an edge are smaller, by about what they lack in all.
    """
    return ceiling(extent, microtile) * (tiles + size / extent) / 2


def arrangements(target: Target, problem: Contraction) -> Iterator[tuple[str, Gett]]:
    """Yield the ways to arrange a GETT.

    Either operand may lie along the vectors, with its free axes in the output's order or in its own.
    """
    swapped = replace(
        problem,
        left=problem.right,
        right=problem.left,
        left_prologue=problem.right_prologue,
        right_prologue=problem.left_prologue,
    )
    for side, each in (("second", problem), ("first", swapped)):
        groups = AxisGroups.of(each)
        if elements_of(each.left) > elements_of(each.output):
            groups = groups._replace(rows=collapse(closest_last(groups.rows, 0)))
        yield f"gett across the {side}", Gett(target, each, groups)
        own = collapse(closest_last(groups.columns, 1))
        if own != groups.columns and elements_of(each.right) > 4 * elements_of(each.output):
            yield f"gett along the {side}", Gett(target, each, groups._replace(columns=own))
