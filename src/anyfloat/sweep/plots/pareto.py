"""The Pareto line of a plot of error against size."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.axes import Axes


def pareto_front(sizes: Sequence[float], errors: Sequence[float]) -> list[tuple[float, float]]:
    """The finite points that no other beats in one respect and equals or beats in both, smallest first.

    >>> pareto_front([4, 2, 1, 2], [0.2, 0.1, 0.5, 0.3])
    [(1, 0.5), (2, 0.1)]
    """
    front: list[tuple[float, float]] = []
    points = [point for point in zip(sizes, errors, strict=True) if all(map(math.isfinite, point))]
    for size, error in sorted(points):
        if not front or error < front[-1][1]:
            front.append((size, error))
    return front


def draw_pareto(axes: Axes, sizes: Sequence[float], errors: Sequence[float]) -> None:
    """Draw the least error that each size can have. It has steps, since no format lies between two points."""
    front = pareto_front(sizes, errors)
    if len(front) > 1:
        xs, ys = zip(*front, strict=True)
        axes.step(xs, ys, where="post", color="0.82", linewidth=2.5, zorder=1.5, label="Pareto line")
