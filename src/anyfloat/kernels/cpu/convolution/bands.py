"""A band: some rows and columns of the outputs of a few images, and the input that they read.

The input is staged as a plane for each channel and each phase of the strides, so that every tap reads a run.
Borders are -0 there, and the input's own zeros +0, so a weight that is not finite can leave the borders out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Array, Type, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import Bounds, divide, first_lanes, piece, vector_loop
from anyfloat.kernels.merging import Merger
from anyfloat.numerics.number import NumberType, parts_of

#: The room in scratch space for the staged input, and for accumulators.
STAGED_BYTES = 1280 << 10
ACCUMULATOR_BYTES = 128 << 10


class Taps(NamedTuple):
    """A window along one axis."""

    size: int
    stride: int
    dilation: int

    @property
    def phases(self) -> int:
        """How many phases of the stride the taps read. Each is staged as a plane."""
        return len({tap * self.dilation % self.stride for tap in range(self.size)})

    @property
    def halo(self) -> int:
        """How many more places than outputs a phase needs."""
        return (self.size - 1) * self.dilation // self.stride

    def place(self, tap: Value) -> tuple[Value, Value]:
        """The phase that a tap reads, and how far beyond the output's own place."""
        return tap % self.phases, tap * self.dilation // self.stride

    def start(self, phase: Value) -> Value:
        return phase * self.dilation % self.stride


class Band(NamedTuple):
    images: Bounds
    rows: Bounds
    columns: Bounds


@dataclass(frozen=True)
class Bands:
    """What both kernels share: staging a band's input and weights, and storing its outputs.

    The parameters "pitch", "image_pitch" and "plane" are the distances in the staged input.
    """

    type: Type
    input: Access
    weight: Access
    #: The output, and then the epilogue's extras.
    outputs: tuple[Access, ...]
    merger: Merger
    vertical: Taps
    horizontal: Taps
    #: The numbers of the extras that have one value for a whole plane.
    planar: tuple[int, ...]
    #: If it is not 1, the input's columns are not strided yet: whole runs are loaded, and thinned out.
    thinning: int

    @property
    def lanes(self) -> int:
        return ir.target().lanes(self.type)

    @property
    def phases(self) -> int:
        return self.vertical.phases * self.horizontal.phases

    def scratch(self, nbytes: int) -> Array:
        return ir.shared_array(self.type, nbytes * 8 // self.type.bits)

    def of_task(self, number: Value) -> Band:
        rest, column = divide(number, ir.parameter("column_bands"))
        image, row = divide(rest, ir.parameter("row_bands"))
        return Band(
            piece(image, "band_images", "images"),
            piece(row, "band_rows", "rows"),
            piece(column, "band_columns", "columns"),
        )

    def clear(self, staged: Array, channels: Value) -> None:
        """Make borders of so many channels' planes. They last for as long as the band stays the same."""
        plane = ir.parameter("plane")
        zeros = ir.constant(-0.0, self.type.vector(self.lanes))
        # Without borders, only what a last vector reads beyond a plane's end must be a number.
        first = ir.parameter("first_border")
        with (
            ir.loop(0, channels * self.phases * plane, plane) as start,
            ir.loop(first, plane, self.lanes) as place,
        ):
            staged.store(start + place, zeros)

    def stage(self, staged: Array, band: Band, channels: Bounds) -> None:
        vertical = self.vertical
        horizontal = self.horizontal
        lanes = 8 if self.input.is_gathered else self.lanes
        pitch = ir.parameter("pitch")
        source = Cursor.at_start(self.input)
        with ir.loop(0, self.phases) as phase:
            down, across = divide(phase, phase.like(horizontal.phases))
            top, rows = _inside(vertical, down, band.rows, "height")
            left, columns = _inside(horizontal, across, band.columns, "width")
            corner = source.moved("pixel", left + columns[0] * horizontal.stride)
            with ir.loop(*channels) as channel, ir.loop(*band.images) as image:
                plane = corner.moved("channel", channel).moved("image", image)
                origin = ((channel - channels[0]) * self.phases + phase) * ir.parameter("plane")
                origin = origin + (image - band.images[0]) * ir.parameter("image_pitch") + columns[0]
                with ir.loop(*rows) as row:
                    line = plane.moved("row", top + row * vertical.stride)

                    def step(index: Value, count: Value | None) -> None:
                        if self.input.stride == "unit":
                            line.request(line.offset + index * self.thinning + ir.parameter("input_ahead"))
                        values = self._load(line, index, lanes, count) + 0.0
                        if count is not None:
                            values = ir.select(first_lanes(count, values), values, -0.0)
                        staged.store(origin + row * pitch + index, values)

                    vector_loop(pitch.like(0), ir.maximum(columns[1] - columns[0], 0), lanes, step)

    def _load(self, line: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
        step = self.thinning
        if step > 1:
            count = ((index.like(lanes) if count is None else count) - 1) * step + 1
        (run,) = parts_of(line.load(index * step, lanes * step, count, NumberType(self.type)))
        return ir.shuffle(run, range(0, lanes * step, step))

    def stage_weights(
        self, target: Array, at: ir.Operand, output: Value, depths: Bounds, check: ir.Variable
    ) -> None:
        """Decode some of an output's weights. `check` becomes NaN if one is not finite."""
        line = Cursor.at_start(self.weight).moved("output", output)
        lanes = check.type.lanes

        def step(index: Value, count: Value | None) -> None:
            (values,) = parts_of(line.load(index, lanes, count, NumberType(self.type)))
            values = values if count is None else ir.select(first_lanes(count, values), values, 0)
            target.store(index - depths[0] + at, values)
            check.value = ir.multiply_add(values, 0.0, check.value)

        vector_loop(*depths, lanes, step)

    def new_check(self, lanes: int) -> ir.Variable:
        return ir.Variable(ir.constant(0, self.type.vector(max(lanes, 8))))

    def store(self, sums: Array, at: Value, pitches: Bounds, band: Band, output: Value) -> None:
        """Take a band's channel through the epilogue. `pitches` are the sums', by image and by row."""
        starts = [Cursor.at_start(each).moved("channel", output) for each in self.outputs]
        lanes = 8 if self.outputs[0].is_gathered else max(self.lanes, 8)
        first, end = band.columns
        with ir.loop(*band.images) as image:
            planes = [each.moved("image", image) for each in starts]
            constant = self.merger.fixed(planes, lanes)
            fixed = {n: each for n, each in constant.items() if n in self.planar}
            with ir.loop(*band.rows) as row:
                lines = [each.moved("row", row) for each in planes]
                own = self.merger.fixed(lines, lanes) | fixed
                origin = (
                    at + (image - band.images[0]) * pitches[0] + (row - band.rows[0]) * pitches[1] - first
                )

                def step(index: Value, count: Value | None) -> None:
                    self.merger.store(lines, index, (sums.load(origin + index, lanes),), count, fixed=own)

                vector_loop(first, end, lanes, step, once=any(each.is_gathered for each in self.outputs))

    def prefetch_outputs(self, band: Band, first: Value, channels: int, place: Value, count: int) -> None:
        """Prefetch what the epilogue will read and write for some channels, from a place in a plane on."""
        image, rest = divide(place, ir.parameter("image_pitch"))
        row, column = divide(rest, ir.parameter("pitch"))
        for number, access in enumerate(self.outputs):
            if number - 1 not in self.planar and access.stride == "unit":
                line = (
                    Cursor.at_start(access)
                    .moved("image", band.images[0] + image)
                    .moved("row", band.rows[0] + row)
                )
                with ir.loop(first, first + channels) as channel:
                    own = line.moved("channel", channel)
                    own.request(own.offset + band.columns[0] + column, count)


def _inside(taps: Taps, phase: Value, outputs: Bounds, size: str) -> tuple[Value, Bounds]:
    """Where in the input a phase's first place lies, and which of its places are not border."""
    first = outputs[0] * taps.stride + taps.start(phase) - ir.parameter(f"{size}_before")
    low, high = (
        (ir.maximum(each - first, 0) + (taps.stride - 1)) // taps.stride
        for each in (first.like(0), ir.parameter(size))
    )
    return first, (low, ir.minimum(high, outputs[1] - outputs[0] + taps.halo))


def add_term(accumulator: Value, weight: Value, values: Value, *, skips_borders: bool) -> Value:
    new = ir.multiply_add(weight, values, accumulator)
    if not skips_borders:
        return new
    return ir.select(values.bitcast(values.type.unsigned) == 1 << values.type.bits - 1, accumulator, new)
