"""Convolution as an implicit GEMM: weights are broadcast, and vectors run along a band's flattened planes.

A table gives the offset of each channel's taps. The places between a row's last output and the next row's
first are computed too, and dropped.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.cpu.convolution.bands import ACCUMULATOR_BYTES, STAGED_BYTES, Band, Bands, add_term
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import Bounds, divide, piece
from anyfloat.kernels.tasks import each_task

#: The terms that are added by themselves, and the most in all.
CHUNK = 512
MOST_TERMS = 1 << 16
_TERMS_AHEAD = 9
#: The room for one output's weights.
_WEIGHT_PITCH = CHUNK + 80


@dataclass(frozen=True)
class DenseKernel:
    bands: Bands
    #: A tile has so many output channels and vectors.
    lines: int
    vectors: int
    name = "convolution"

    def body(self) -> None:
        bands = self.bands
        staged = bands.scratch(STAGED_BYTES)
        sums = bands.scratch(ACCUMULATOR_BYTES)
        offsets = self._offsets()
        channels = ir.parameter("channels")
        with each_task(ir.i64) as task:
            rest, block = divide(task, ir.parameter("blocks"))
            number, group = divide(rest, ir.parameter("groups"))
            band = bands.of_task(number)
            with ir.when((block == 0) | (task == ir.group_index() * ir.parameter("group_tasks"))):
                bands.clear(staged, channels)
                bands.stage(staged, band, (group * channels, group * channels + channels))
            start, stop = (
                group * ir.parameter("outputs") + each for each in piece(block, "block_outputs", "outputs")
            )
            with ir.loop(start, stop, self.lines) as first:
                self._multiply(staged, offsets, sums, band, (first, stop))
                with ir.loop(first, ir.minimum(first + self.lines, stop)) as output:
                    pitches = (ir.parameter("image_pitch"), ir.parameter("pitch"))
                    bands.store(sums, (output - first) * ir.parameter("plane"), pitches, band, output)

    def _offsets(self) -> Array:
        bands = self.bands
        vertical = bands.vertical
        horizontal = bands.horizontal
        taps = vertical.size * horizontal.size
        plane = ir.parameter("plane")
        offsets = ir.shared_array(ir.i32, MOST_TERMS + 16)
        offsets.store(ir.parameter("count"), ir.constant(0, ir.i32.vector(16)))
        with ir.loop(0, vertical.size) as down, ir.loop(0, horizontal.size) as across:
            upper, row = vertical.place(down)
            lower, column = horizontal.place(across)
            own = (upper * horizontal.phases + lower) * plane + row * ir.parameter("pitch") + column
            with ir.loop(0, ir.parameter("channels")) as channel:
                offset = own + channel * (bands.phases * plane)
                offsets.store(channel * taps + down * horizontal.size + across, offset.convert(ir.i32))
        return offsets

    def _multiply(self, staged: Array, offsets: Array, sums: Array, band: Band, outputs: Bounds) -> None:
        bands = self.bands
        lanes = bands.lanes
        first, stop = outputs
        weights = ir.shared_array(bands.type, self.lines * _WEIGHT_PITCH)
        images, rows, columns = (each[1] - each[0] for each in band)
        image_pitch = ir.parameter("image_pitch")
        length = (rows - 1) * ir.parameter("pitch") + columns
        if not (bands.vertical.halo or bands.horizontal.halo):  # The images make one run.
            length = length + (images - 1) * image_pitch
            images = images.like(1)
        following = Cursor.at_start(bands.weight).moved("output", first + self.lines)
        with ir.loop(0, ir.parameter("count"), CHUNK) as start:
            depths = (start, ir.minimum(start + CHUNK, ir.parameter("count")))
            check = bands.new_check(4 * lanes)
            with ir.loop(0, self.lines) as line:
                bands.stage_weights(
                    weights, line * _WEIGHT_PITCH, ir.minimum(first + line, stop - 1), depths, check
                )
            is_finite = ~ir.any_lane(ir.is_nan(check.value))

            def add_tile(place: Value, vectors: int, *, skips_borders: bool = False) -> None:
                zero = ir.constant(0, bands.type.vector(lanes))
                tile = [[ir.Variable(zero) for _ in range(vectors)] for _ in range(self.lines)]
                with ir.loop(0, depths[1] - start) as term:
                    if bands.weight.stride == "unit":
                        following.request(following.offset + start * self.lines + term * self.lines)
                    at = place + offsets.load(start + term).convert(ir.i64)
                    ahead = place + offsets.load(start + term + _TERMS_AHEAD).convert(ir.i64)
                    for n in range(0, vectors * lanes, 512 // bands.type.bits):
                        staged.prefetch(ahead + n)
                    values = [staged.load(at + n * lanes, lanes) for n in range(vectors)]
                    for n, own in enumerate(tile):
                        weight = weights.load(term + n * _WEIGHT_PITCH).spread(lanes)
                        for each, vector in zip(own, values, strict=True):
                            each.value = add_term(each.value, weight, vector, skips_borders=skips_borders)
                places = [
                    (place + n * ir.parameter("plane") + m * lanes, each.value)
                    for n, own in enumerate(tile)
                    for m, each in enumerate(own)
                ]
                with ir.when(start > 0):
                    for at, value in places:
                        sums.store(at, sums.load(at, lanes) + value)
                with ir.otherwise():
                    for at, value in places:
                        sums.store(at, value)

            with ir.loop(0, images * image_pitch, image_pitch) as origin:
                count = (length + (lanes - 1)) // lanes
                whole = ir.select(is_finite, count // self.vectors * self.vectors, 0)
                with ir.loop(origin, origin + whole * lanes, self.vectors * lanes) as place:
                    with ir.when((start == 0) & (ir.parameter("is_large") != 0)):
                        bands.prefetch_outputs(band, outputs[0], self.lines, place, self.vectors * lanes)
                    add_tile(place, self.vectors)
                with ir.when(is_finite):
                    for vectors in range(1, self.vectors):
                        with ir.when(count - whole == vectors):
                            add_tile(origin + whole * lanes, vectors)
                with ir.otherwise(), ir.loop(origin, origin + length, lanes) as place:
                    add_tile(place, 1, skips_borders=True)
