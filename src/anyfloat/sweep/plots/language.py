"""The rows of a language model as a picture."""

import re
import textwrap

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from anyfloat.sweep.language.report import ModelReport, ModelRow
from anyfloat.sweep.plots.layers import figure_of_layers
from anyfloat.sweep.plots.pareto import draw_pareto
from anyfloat.sweep.plots.points import MIX, Point, draw, draw_legend, limits, style_of
from anyfloat.sweep.tables import bytes_text

_STORED = {"color": "#333333", "marker": "X", "label": "the checkpoint as served"}
_NEGLIGIBLE = 1e-7


def figure_of(report: ModelReport) -> Figure:
    """Plot the divergence against size and against speed, or that of the most sensitive layers."""
    if report.layers and not report.mix:
        return figure_of_layers(report.title, report.layers, "KL", [row.format for row in report.rows])
    figure = Figure(figsize=(11, 6.2), dpi=100)
    FigureCanvasAgg(figure)
    figure.suptitle(textwrap.fill(report.title, 110), fontsize=12, parse_math=False)
    _scatter(figure, report)
    return figure


def _style(row: ModelRow) -> dict[str, str]:
    return _STORED if row.is_stored else style_of(row.format, row.compute)


def _label(row: ModelRow) -> str:
    """A recipe goes by its name alone, and a long mix is broken between its parts."""
    parts = re.sub(r"(?=[+@])", " ", row.label.partition(" (")[0])
    return textwrap.fill(parts, 32).replace(" ", "")


def _remark(kl: float) -> str:
    return f" ({kl:.0e})" if kl else " (exact)"


def _scatter(figure: Figure, report: ModelReport) -> None:
    figure.subplots_adjust(left=0.095, right=0.985, bottom=0.15, top=0.9, wspace=0.05)
    by_size, by_speed = figure.subplots(1, 2, sharey=True)
    measured = [row for row in report.rows if not row.failure]
    # The reference has no divergence to draw, so it is a line that the others are read against.
    reference = report.reference_row
    rows = [row for row in measured if row is not reference]
    # A logarithmic axis has no place for 0, and a negligible KL would squeeze all the others together.
    drawn = [row for row in rows if row.kl >= _NEGLIGIBLE] or [row for row in rows if row.kl]
    floor = min((row.kl for row in drawn), default=1e-5) / 10
    points = [
        Point(_style(row), _label(row), row.kl)
        if row in drawn
        else Point(_style(row), _label(row) + _remark(row.kl), floor)
        for row in rows
    ]
    limit = report.mix and report.mix.max_error
    heights = [point.height for point in points] + ([limit] if limit else [])
    by_size.set(yscale="log", ylim=limits(heights or [floor], 2))
    by_size.set_ylabel("KL divergence from float32 in nats, ± its standard error", fontsize=11)
    by_size.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _decimal(value)))
    by_size.set(xscale="log", xlim=limits([row.bytes for row in measured] or [1], 1.6))
    by_size.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    by_size.xaxis.set_major_formatter(FuncFormatter(lambda value, _: bytes_text(value)))
    by_size.xaxis.set_minor_formatter(NullFormatter())
    by_speed.set_xlim(0, 1.25 * max((row.tokens_per_second for row in measured), default=1))
    for axes, name, key in (
        (by_size, "size", "bytes"),
        (by_speed, "generated tokens a second", "tokens_per_second"),
    ):
        axes.set_xlabel(name, fontsize=11)
        _lighten(axes)
        if reference:
            axes.axvline(getattr(reference, key), color="0.55", linestyle="--", linewidth=1, label="float32")
        if limit:
            axes.axhline(limit, color=MIX["color"], linestyle=":", linewidth=1, label="the limit")
        xs = [getattr(row, key) for row in rows]
        draw(axes, points, xs)
        for x, row in zip(xs, rows, strict=True):
            if row in drawn and row.kl_error > 0:
                axes.errorbar(x, row.kl, row.kl_error, color=_style(row)["color"], linewidth=0.8, capsize=2.5)
    draw_pareto(by_size, [row.bytes for row in rows], [point.height for point in points])
    draw_legend(figure, by_size, fontsize=9, columnspacing=1.2)
    if failed := [row.label for row in report.rows if row.failure]:
        figure.text(0.01, 0.06, textwrap.shorten(f"failed: {', '.join(failed)}", 140), fontsize=9)


def _decimal(value: float) -> str:
    return f"{value:f}".rstrip("0") if 1e-6 <= value < 1 else f"{value:g}"


def _lighten(axes: Axes) -> None:
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
