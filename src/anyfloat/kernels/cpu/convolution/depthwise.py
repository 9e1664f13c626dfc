"""Convolution whose groups have one input channel. A vector that is loaded serves several rows of outputs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.cpu.convolution.bands import ACCUMULATOR_BYTES, STAGED_BYTES, Band, Bands, add_term
from anyfloat.kernels.loops import divide, piece
from anyfloat.kernels.tasks import each_task

#: The most taps down a window, which are unrolled, and in all.
MOST_VERTICAL_TAPS = 16
MOST_TAPS = 512


@dataclass(frozen=True)
class DepthwiseKernel:
    bands: Bands
    #: How many rows of outputs a tile has.
    rows: int
    name = "convolution_depthwise"

    def body(self) -> None:
        bands = self.bands
        staged = bands.scratch(STAGED_BYTES)
        sums = bands.scratch(ACCUMULATOR_BYTES)
        weights = ir.shared_array(bands.type, MOST_TAPS + 64)
        outputs = ir.parameter("outputs")
        pitch = ir.parameter("sums_pitch")
        with each_task(ir.i64) as task:
            number, block = divide(task, ir.parameter("blocks"))
            band = bands.of_task(number)
            groups = piece(block, "block_groups", "groups")
            with ir.when((block == 0) | (task == ir.group_index() * ir.parameter("group_tasks"))):
                bands.clear(staged, ir.parameter("block_groups"))
            bands.stage(staged, band, groups)
            with ir.loop(*groups) as group, ir.loop(group * outputs, group * outputs + outputs) as output:
                check = bands.new_check(bands.lanes)
                taps = bands.vertical.size * bands.horizontal.size
                bands.stage_weights(weights, 0, output, (task.like(0), task.like(taps)), check)
                origin = (group - groups[0]) * bands.phases * ir.parameter("plane")
                with ir.when(ir.any_lane(ir.is_nan(check.value)), rarely=True):
                    self._multiply(staged, origin, weights, sums, band, 1, skips_borders=True)
                with ir.otherwise():
                    self._multiply(staged, origin, weights, sums, band, self.rows, skips_borders=False)
                bands.store(sums, task.like(0), (pitch, pitch), band, output)

    def _multiply(
        self,
        staged: Array,
        origin: Value,
        weights: Array,
        sums: Array,
        band: Band,
        rows: int,
        *,
        skips_borders: bool,
    ) -> None:
        bands = self.bands
        vertical = bands.vertical
        horizontal = bands.horizontal
        lanes = bands.lanes
        plane, pitch, sums_pitch = map(ir.parameter, ("plane", "pitch", "sums_pitch"))
        _, height, width = (each[1] - each[0] for each in band)
        with ir.loop(0, height, rows) as first, ir.loop(0, width, lanes) as column:
            tile = [ir.Variable(ir.constant(0, bands.type.vector(lanes))) for _ in range(rows)]
            with ir.loop(0, horizontal.size) as across:
                lower, shift = horizontal.place(across)
                corner = origin + first * pitch + column + lower * plane + shift

                @cache
                def values(upper: int, row: int) -> Value:
                    return staged.load(corner + (upper * horizontal.phases * plane + row * pitch), lanes)

                for down in range(vertical.size):
                    weight = weights.load(across + down * horizontal.size).spread(lanes)
                    for row, each in enumerate(tile, down * vertical.dilation // vertical.stride):
                        own = values(down % vertical.phases, row)
                        each.value = add_term(each.value, weight, own, skips_borders=skips_borders)
            for row, each in enumerate(tile):
                sums.store((first + row) * sums_pitch + column, each.value)
