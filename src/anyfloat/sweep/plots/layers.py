"""The report on each layer or line as a picture."""

import math
import textwrap
from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from anyfloat.formats import Format, dtype, real_part
from anyfloat.formats.limits import float_info
from anyfloat.sweep.entries import name_of
from anyfloat.sweep.layers import Layer, short_name
from anyfloat.sweep.tables import clipped

_MOST_BARS = 30
_LONGEST_LABEL = 48
#: These are always drawn, beside the formats that were swept.
_USUAL = ("float16", "e5m2", "e4m3")
_VALUES = "#1b6ca8"
_INPUTS = "#1e7d45"
_ERRORS = "#c85a00"


def figure_of_layers(
    title: str, layers: Sequence[Layer], metric: str, swept: Iterable[Format | None]
) -> Figure:
    """Plot the exponent ranges of the most sensitive layers against the formats' own, and their errors."""
    formats = list(dict.fromkeys(each.format for each in layers))
    shown = [each for each in layers if each.format is formats[0]][:_MOST_BARS]
    parts = (real_part(each) for each in (*formats, *filter(None, swept), *map(dtype, _USUAL)))
    rulers = [each for each in dict.fromkeys(parts) if each.kind == "f"][:8]
    height = 1.8 + 0.24 * (len(shown) + len(rulers))
    figure = Figure(figsize=(10 + 2.5 * len(formats), max(height, 4)), dpi=100, layout="constrained")
    FigureCanvasAgg(figure)
    figure.suptitle(textwrap.fill(title, 110), fontsize=12, parse_math=False)
    ranges, *bars = figure.subplots(1, 1 + len(formats), sharey=True, width_ratios=[3] + [1] * len(formats))
    _draw_ranges(ranges, shown, rulers)
    for axes, format in zip(bars, formats, strict=True):
        errors = {each.name: each.error for each in layers if each.format is format}
        _draw_errors(axes, [errors[each.name] for each in shown], len(rulers))
        axes.set_xlabel(f"{metric} with this alone\nin {name_of(format)}")
    for axes in (ranges, *bars):
        axes.grid(axis="x", color="0.92")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower right", ncols=4, frameon=False, fontsize=9)
    return figure


def _exponents(format: Format, largest: float) -> tuple[float, float, float]:
    """The exponents of a format's least value, of its least normal one and of its largest.

    For a block format they are those within a block whose largest value has the exponent `largest`.
    """
    if format.is_float:
        limits = float_info(format)
        top = max(limits.max, -limits.min, limits.smallest_normal)
        return math.log2(limits.smallest_subnormal), math.log2(limits.smallest_normal), math.log2(top)
    element = format.code_format
    if element.is_integer:
        return largest - element.bits + 1, largest - element.bits + 1, largest
    least, normal, _ = _exponents(element, largest)
    top = math.log2(element.full_scale)
    return largest + least - top, largest + normal - top, largest


def _draw_ranges(axes: Axes, layers: Sequence[Layer], rulers: Sequence[Format]) -> None:
    exponents = list[float]()
    for position, each in enumerate(layers, len(rulers)):
        if each.largest_input > 0:
            spans = [
                (each.smallest, each.largest, _VALUES, "weights", -0.18),
                (each.smallest_input, each.largest_input, _INPUTS, "activations", 0.18),
            ]
        else:
            spans = [(each.smallest, each.largest, _VALUES, "values", 0.0)]
        for smallest, largest, color, label, shift in spans:
            if largest > 0:
                ends = math.log2(smallest), math.log2(largest)
                is_new = not any(line.get_color() == color for line in axes.lines)
                axes.plot(ends, [position + shift] * 2, "|-", color=color, label=label if is_new else None)
                exponents += ends
    low = min([*exponents, -26]) - 2
    high = max([*exponents, 16]) + 2
    top = max((math.log2(each.largest) for each in layers if each.largest > 0), default=0.0)
    for position, format in enumerate(rulers):
        least, normal, largest = _exponents(format, top)
        axes.barh(position, normal - least, 0.6, least, color="0.8", label=None if position else "subnormal")
        axes.barh(position, largest - normal, 0.6, normal, color="0.5", label=None if position else "normal")
        if position == 0:
            for end in (least, largest):
                axes.axvline(end, color="0.4", linestyle=":", linewidth=1)
    names = [f"{name_of(each)}, within a block" if each.is_block else name_of(each) for each in rulers]
    names += [short_name(each.name, with_code=True) for each in layers]
    labels = [clipped(each, _LONGEST_LABEL, keeps_end=":" not in each) for each in names]
    axes.set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    axes.set(xlim=(low, high), ylim=(len(labels) - 0.4, -0.6), xlabel="exponent: log2 of the magnitude")


def _draw_errors(axes: Axes, errors: Sequence[float], first: int) -> None:
    longest = max((each for each in errors if each < math.inf), default=1.0) or 1.0
    axes.barh(range(first, first + len(errors)), [min(each, 1.1 * longest) for each in errors], color=_ERRORS)
    axes.set_xscale("log" if max(errors) > 0 else "linear")
    for position, error in enumerate(errors, first):
        if error == math.inf:
            axes.text(
                1.1 * longest, position, "overflow ", ha="right", va="center", color="white", fontsize=8
            )
