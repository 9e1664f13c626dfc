"""A report as a picture. This module needs matplotlib, so only `--plot` imports it."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from anyfloat.formats import Format
from anyfloat.io.atomic import replacing
from anyfloat.sweep.layer_plot import figure_of_layers
from anyfloat.sweep.pareto import draw_pareto
from anyfloat.sweep.report import Report, Row
from anyfloat.sweep.tables import bytes_text, seconds_text

PLAIN = {"color": "#1b6ca8", "marker": "o", "label": "plain format"}
BLOCK = {"color": "#c85a00", "marker": "s", "label": "block format"}
MIX = {"color": "#8a2b9e", "marker": "D", "label": "mix of formats"}
_COMPUTE = {"color": "#1e7d45", "marker": "^", "label": "a@b: activations rounded to b"}
#: A mark takes this room around its centre, and a label may be this far from it, in pixels of the layout.
_MARK = 6
_DISTANCES = (9, 20, 32, 46, 62, 80, 100, 125, 150, 180, 220, 270)


class Point(NamedTuple):
    style: dict[str, str]
    label: str
    height: float


def style_of(format: Format | None, compute: Format | None) -> dict[str, str]:
    if format is None:
        return MIX
    if compute:
        return _COMPUTE
    return BLOCK if format.is_block else PLAIN


def save_figure(figure: Figure, path: str) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)


def figure_of(report: Report) -> Figure:
    """Plot error against size and against time, with a label at each point; or else any layers."""
    if report.layers and not report.mix:
        return figure_of_layers(
            report.title, report.layers, report.metric, [row.format for row in report.rows]
        )
    figure = Figure(figsize=(12, 6.5), dpi=100)
    FigureCanvasAgg(figure)
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.12, top=0.88, wspace=0.12)
    figure.suptitle(textwrap.fill(report.title, 140), fontsize=11, parse_math=False)
    by_size, by_time = figure.subplots(1, 2, sharey=True)
    rows = [row for row in report.rows if not row.failure]
    points = _points(rows)
    heights = [point.height for point in points] or [1.0]
    by_size.set(yscale="log", ylim=limits(heights, 1.5), ylabel=report.notes[0])
    sizes = [max(row.bytes, 1) for row in rows]
    times = [max(row.seconds, 1e-9) for row in rows]
    for axes, xs, name, text in (
        (by_size, sizes, "size", bytes_text),
        (by_time, times, "time", seconds_text),
    ):
        low, high = limits(xs or [1.0], 1.6)
        axes.set(xscale="log", xlim=(low, high), xlabel=name)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _, text=text: text(value)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(color="0.92")
        draw(axes, points, xs)
    # A row that did not wholly run in its format may look better than it is.
    true = [
        (size, point.height) for size, point, row in zip(sizes, points, rows, strict=True) if not row.escapes
    ]
    draw_pareto(by_size, [size for size, _ in true], [height for _, height in true])
    for size, point, row in zip(sizes, points, rows, strict=True):
        if row.standard_error > 0 and point.height == row.error:
            by_size.errorbar(size, row.error, row.standard_error, color=point.style["color"], capsize=2.5)
    if points:
        handles, names = by_size.get_legend_handles_labels()
        kinds = dict(zip(names, handles, strict=True))
        figure.legend(kinds.values(), kinds, loc="lower right", ncols=len(kinds), frameon=False)
    if failed := [row.label for row in report.rows if row.failure]:
        figure.text(0.07, 0.02, textwrap.shorten(f"failed: {', '.join(failed)}", 110), fontsize=9)
    return figure


def _points(rows: Sequence[Row]) -> list[Point]:
    """A logarithmic axis has no place for 0 or infinity, so those go just beyond the rest, and say so."""
    errors = [min(max(row.error, 1e-100), 1e100) for row in rows if 0 < row.error < math.inf] or [1.0]
    ends = {0.0: (" (exact)", min(errors) / 10), math.inf: (" (infinite error)", max(1, *errors) * 10)}
    points = []
    for row in rows:
        remark, height = ends.get(row.error, ("", min(max(row.error, min(errors)), max(errors))))
        label = row.label + remark + " (escapes)" * bool(row.escapes)
        points.append(Point(style_of(row.format, row.compute), textwrap.fill(label, 32), height))
    return points


def limits(values: Sequence[float], least_margin: float) -> tuple[float, float]:
    margin = max(least_margin, (max(values) / min(values)) ** 0.1)
    return min(values) / margin, max(values) * margin


def draw(axes: Axes, points: Sequence[Point], xs: Sequence[float]) -> None:
    spots = [(position, point.height) for position, point in zip(xs, points, strict=True)]
    pixels = [tuple(axes.transData.transform(spot)) for spot in spots]
    taken = [Bbox.from_extents(x - _MARK, y - _MARK, x + _MARK, y + _MARK) for x, y in pixels]
    to_data = axes.transData.inverted().transform
    for point, spot, (x, y) in zip(points, spots, pixels, strict=True):
        style = point.style
        color = point.style["color"]
        axes.plot(*spot, marker=style["marker"], color=color, label=style["label"], linestyle="", mec="white")
        label = axes.text(*spot, point.label, color=color, fontsize=9, ha="center", va="center")
        size = label.get_window_extent().padded(2)
        boxes = list(_boxes_around(x, y, size.width, size.height))
        inside = [box for box in boxes if all(axes.bbox.contains(*corner) for corner in box.get_points())]
        box = min(inside or boxes, key=lambda box: box.count_overlaps(taken))  # the nearest of the best
        taken.append(box)
        label.set_position(tuple(to_data(box.get_points().mean(axis=0))))
        edge = min(max(x, box.x0), box.x1), min(max(y, box.y0), box.y1)
        axes.plot(*zip(spot, to_data(edge), strict=True), color=color, linewidth=0.6, alpha=0.6, zorder=1.8)


def _boxes_around(x: float, y: float, width: float, height: float) -> Iterator[Bbox]:
    """Places for a label, from near to far, and beside the point before above or below it."""
    for distance in _DISTANCES:
        for degrees in (0, 180, 30, -30, 150, -150, 60, -60, 120, -120, 90, -90):
            across = math.cos(math.radians(degrees))
            up = math.sin(math.radians(degrees))
            side = (across > 0.1) - (across < -0.1)
            centre = x + distance * across + side * width / 2, y + (distance + height / 2) * up
            yield Bbox.from_bounds(centre[0] - width / 2, centre[1] - height / 2, width, height)
