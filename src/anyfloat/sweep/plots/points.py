"""A scatter plot with a label at each point, where it hides no other."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from anyfloat.formats import Format
from anyfloat.io.atomic import replacing

_PLAIN = {"color": "#1b6ca8", "marker": "o", "label": "plain format"}
_BLOCK = {"color": "#c85a00", "marker": "s", "label": "block format"}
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
    return _BLOCK if format.is_block else _PLAIN


def save_figure(figure: Figure, path: str) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)


def draw_legend(figure: Figure, axes: Axes, **options: Any) -> None:
    """Explain each kind of mark once."""
    handles, names = axes.get_legend_handles_labels()
    if kinds := dict(zip(names, handles, strict=True)):
        figure.legend(kinds.values(), kinds, loc="lower right", ncols=len(kinds), frameon=False, **options)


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
