"""The rows of a function, a module or a checkpoint as a picture."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from anyfloat.sweep.plots.layers import figure_of_layers
from anyfloat.sweep.plots.pareto import draw_pareto
from anyfloat.sweep.plots.points import Point, draw, draw_legend, limits, style_of
from anyfloat.sweep.report import Report, Row
from anyfloat.sweep.tables import bytes_text, seconds_text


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
    draw_legend(figure, by_size)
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
        label = row.label + remark + (" (escapes)" if row.escapes else "")
        points.append(Point(style_of(row.format, row.compute), textwrap.fill(label, 32), height))
    return points
