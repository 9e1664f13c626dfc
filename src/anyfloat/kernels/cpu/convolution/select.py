"""The schedule of a convolution: its kernel, and the sizes of its bands.

No size changes the order in which terms are added, so they may follow the caches and the cores.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from anyfloat.kernels.access import describe, describe_outputs
from anyfloat.kernels.cpu.convolution import dense, depthwise
from anyfloat.kernels.cpu.convolution.bands import ACCUMULATOR_BYTES, STAGED_BYTES, Bands, Taps
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
from anyfloat.kernels.cpu.sizes import GROUP_WORK
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.problems import Convolution, Operand, Sliding
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece, round_up
from anyfloat.kernels.tasks import deal_tasks
from anyfloat.layout import Axis, collapse, shape_of

#: Bands begin at multiples of so many columns, and a plane has room for a vector after its end.
_GRAIN = 16
#: The most outputs in a band of a dense convolution, and the staged bytes of a depthwise task.
_PLACES = 1024
_DEPTHWISE_BYTES = 16 << 10
_LINES = 6


class _Shape(NamedTuple):
    images: int
    rows: int
    columns: int

    def distances(self, vertical: Taps, horizontal: Taps) -> tuple[int, int, int]:
        """The pitch of rows, of images and of planes. Planes have an odd number of cache lines."""
        pitch = self.columns + horizontal.halo
        image_pitch = (self.rows + vertical.halo) * pitch
        return pitch, image_pitch, round_up(self.images * image_pitch + _GRAIN, _GRAIN) | _GRAIN


def _taps(sliding: Sliding) -> Taps:
    return Taps(sliding.taps, sliding.stride, sliding.dilation if sliding.taps > 1 else 1)


def _room(channels: int, vertical: Taps, horizontal: Taps, nbytes: int) -> int:
    """The most numbers in a plane."""
    planes = channels * vertical.phases * horizontal.phases
    return min(STAGED_BYTES // planes, ACCUMULATOR_BYTES // _LINES) // nbytes


def fits(channels: int, windows: tuple[Sliding, Sliding], nbytes: int) -> bool:
    """Whether the smallest band of so many channels in a group fits the scratch space."""
    vertical, horizontal = map(_taps, windows)
    plane = _Shape(1, 1, _GRAIN).distances(vertical, horizontal)[2]
    has_room = plane <= _room(channels, vertical, horizontal, nbytes)
    return has_room and channels * vertical.size * horizontal.size <= dense.MOST_TERMS


def _flattened(problem: Convolution) -> Convolution:
    """A pointwise convolution with its planes as single rows, if all operands allow that."""
    operands = (problem.input, problem.output, *problem.extras)
    is_pointwise = all(each[:2] == (1, 1) and not each.before for each in problem.windows)
    if not is_pointwise or shape_of(problem.input.layout)[2:] != shape_of(problem.output.layout)[2:]:
        return problem
    planes = collapse(zip(*(each.layout[2:] for each in operands), strict=True))
    if len(planes) != 1:
        return problem
    input, output, *extras = (
        each.arranged((*each.layout[:2], Axis(1, 0), axis))
        for each, axis in zip(operands, planes[0], strict=True)
    )
    return replace(problem, input=input, output=output, extras=tuple(extras))


def _largest(whole: _Shape, suits: Callable[[_Shape], bool]) -> _Shape:
    """Grow a band by columns, rows and then images, for as long as it suits. The smallest always does."""
    shape = _Shape(1, 1, min(whole.columns, _GRAIN))
    for field, grain in (("columns", _GRAIN), ("rows", 1), ("images", 1)):
        size = getattr(whole, field)
        pieces = 1
        while (own := min(round_up(ceiling(size, pieces), grain), size)) > grain:
            if suits(shape._replace(**{field: own})):
                break
            pieces += 1 + pieces // 16
        shape = shape._replace(**{field: own})
        if own < size and field != "columns":
            break
    return shape


def _described(arguments: Arguments, problem: Convolution) -> Bands:
    vertical, horizontal = map(_taps, problem.windows)
    image, channel, row, pixel = problem.input.layout
    thinning = horizontal.stride if pixel.stride == 1 and horizontal.stride in (2, 4) else 1
    strided = problem.input.arranged(
        (image, channel, row, pixel, Axis(pixel.size, pixel.stride * horizontal.stride // thinning))
    )
    labels = ("image", "channel", "row", "column")

    def is_planar(extra: Operand) -> bool:
        return not any(axis.stride and axis.size > 1 for axis in extra.layout[2:])

    arguments |= {"height": row.size, "width": pixel.size, "count": problem.weight.layout[1].size}
    arguments |= {"height_before": problem.windows[0].before, "width_before": problem.windows[1].before}
    arguments["input_ahead"] = 4 * channel.stride
    return Bands(
        problem.accumulator.type.element,
        describe(arguments, "input", strided, (*labels[:3], "pixel", "column"), "column"),
        describe(arguments, "weight", problem.weight, ("output", "term"), "term"),
        describe_outputs(arguments, (problem.output, *problem.extras), labels, "column"),
        Merger(None, problem.accumulator, problem.epilogue),
        vertical,
        horizontal,
        tuple(n for n, each in enumerate(problem.extras) if is_planar(each)),
        thinning,
    )


def schedule_convolution(schedule: Schedule, problem: Convolution) -> None:
    problem = _flattened(problem)
    target = schedule.target
    arguments: Arguments = {}
    bands = _described(arguments, problem)
    vertical = bands.vertical
    horizontal = bands.horizontal
    nbytes = problem.accumulator.type.bytes
    images, all_outputs, rows, columns = shape_of(problem.output.layout)
    whole = _Shape(images, rows, columns)
    groups = problem.groups
    channels = problem.input.layout[1].size // groups
    outputs = all_outputs // groups
    taps = vertical.size * horizontal.size
    is_depthwise = (
        channels == 1
        and outputs <= 4
        and vertical.size <= depthwise.MOST_VERTICAL_TAPS
        and taps <= depthwise.MOST_TAPS
    )
    room = _room(channels, vertical, horizontal, nbytes)
    cached = target.level2_bytes // 2 // (channels * bands.phases * nbytes)

    wanted = 2 * target.cores if target.cores > 1 else 1
    # Each task stages its input and its weights. With so many places, those take about as long.
    even = math.isqrt(math.prod(whole) * groups * outputs * taps // (bands.phases * wanted))
    most_places = min(max(even, 4 * _GRAIN), _PLACES)

    def suits(shape: _Shape) -> bool:
        plane = shape.distances(vertical, horizontal)[2]
        places = shape.images * shape.rows * shape.columns
        if is_depthwise:
            return (
                shape.images == 1
                and plane <= room // 2
                and shape.rows * round_up(shape.columns, _GRAIN) <= room
            )
        return plane <= room and places <= most_places and (plane <= cached or places <= 4 * _GRAIN)

    shape = _largest(whole, suits)
    pitch, image_pitch, plane = shape.distances(vertical, horizontal)
    counts = [ceiling(*each) for each in zip(whole, shape, strict=True)]
    has_borders = any(each.before > 0 or each.taps > 1 for each in problem.windows) or whole != tuple(
        a * b for a, b in zip(counts, shape, strict=True)
    )
    arguments |= {"images": images, "rows": rows, "columns": columns, "groups": groups, "outputs": outputs}
    arguments |= {"band_images": shape.images, "band_rows": shape.rows, "band_columns": shape.columns}
    arguments |= {"row_bands": counts[1], "column_bands": counts[2], "channels": channels}
    arguments |= {"pitch": pitch, "image_pitch": image_pitch, "plane": plane}
    arguments["first_border"] = (
        0 if has_borders or _overruns(problem) else shape.images * image_pitch & -_GRAIN
    )
    tasks = counts[0] * counts[1] * counts[2]
    work = shape.images * shape.rows * round_up(shape.columns, _GRAIN) * (channels * taps + 8)
    kernel: dense.DenseKernel | depthwise.DepthwiseKernel
    if is_depthwise:
        kernel = depthwise.DepthwiseKernel(bands, even_piece(shape.rows, 8))
        block = even_piece(groups, _DEPTHWISE_BYTES // (plane * bands.phases * nbytes))
        arguments |= {
            "block_groups": block,
            "blocks": ceiling(groups, block),
            "sums_pitch": round_up(shape.columns, _GRAIN),
        }
        tasks *= ceiling(groups, block)
        work *= block * outputs
    else:
        micro = Microkernel.shaped(target, problem.accumulator.type, problem.accumulator.type)
        lines = even_piece(outputs, _LINES if target.has("fma") else 4)
        kernel = dense.DenseKernel(bands, lines, micro.lines * micro.vectors // _LINES or 1)
        tasks *= groups
        blocks = (
            1
            if tasks >= 4 * wanted
            else next(n for n in range(ceiling(wanted, tasks), wanted + 1) if tasks * n % target.cores == 0)
        )
        block = round_up(ceiling(outputs, blocks), lines)
        arguments["is_large"] = int(
            math.prod(whole) * all_outputs * nbytes > 2 * target.cores * target.level2_bytes
        )
        arguments |= {"block_outputs": block, "blocks": ceiling(outputs, block)}
        tasks *= ceiling(outputs, block)
        work *= block
    schedule.launch(kernel, deal_tasks(arguments, tasks, GROUP_WORK // work), arguments)


def _overruns(problem: Convolution) -> bool:
    """Whether the last window along an axis begins beyond the input."""
    sizes = zip(problem.windows, problem.input.layout[2:], problem.output.layout[2:], strict=True)
    return any((output.size - 1) * each.stride - each.before >= input.size for each, input, output in sizes)
