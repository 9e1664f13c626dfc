"""Which axes a product sums over."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor
from anyfloat.ops.precision.arguments import Arguments, Keywords


def factors_by_position(
    op: Operation, arguments: Arguments, keywords: Keywords
) -> tuple[Arguments, Keywords]:
    """Give the same call with its factors among the arguments. Only `linear` lets them be named."""
    names = ("input", "weight")[len(arguments) :]
    if op.name != "linear" or not names or not all(name in keywords for name in names):
        return arguments, keywords
    others = {name: value for name, value in keywords.items() if name not in names}
    return (*arguments, *(keywords[name] for name in names)), others


def summed_axes(op: Operation, arguments: Arguments, keywords: Keywords) -> dict[int, int]:
    """Give each factor's summed axis, counted from the last, by its position among the arguments.

    It is empty for an op that is no product. A convolution counts as summing over its channels.
    """
    positions = [number for number, each in enumerate(arguments) if isinstance(each, Tensor | np.ndarray)]
    if op.role != "computes" or len(positions) < 2:
        return {}
    first, second = positions[:2]
    if op.name == "linear":
        return {first: -1, second: -1}
    if op.name == "vecdot":
        return _from_last(arguments, [[keywords.get("axis", -1)]] * 2)
    if op.name in ("matmul", "dot"):
        return {first: -1, second: -min(arguments[second].ndim, 2)}
    if op.name in ("convolve", "convolve_transposed") and first == 2:
        rank = arguments[1]
        return {first: -1 - rank, second: -1 - rank if op.name == "convolve" else -2 - rank}
    if op.name == "einsum" and isinstance(arguments[0], str):
        return dict(zip(positions, _einsum_axes(arguments[0]), strict=False))
    if op.name == "tensordot":
        axes = arguments[2] if len(arguments) > 2 else keywords.get("axes", 2)
        if isinstance(axes, int | np.integer):
            axes = range(-int(axes), 0), range(axes)
        return _from_last(arguments, axes)
    return {}


def _from_last(arguments: Arguments, axes: Any) -> dict[int, int]:
    """Give the last of each factor's summed axes. There are none if the op is going to refuse them."""
    try:
        pairs = zip(arguments[:2], axes, strict=True)
        return dict(enumerate(range(-x.ndim, 0)[np.ravel(own)[-1]] for x, own in pairs))
    except (AttributeError, IndexError, TypeError, ValueError):
        return {}


def _einsum_axes(notation: str) -> list[int]:
    given, arrow, result = notation.replace(" ", "").partition("->")
    terms = given.split(",")
    axes = []
    for term in terms:
        tail = term.rpartition("...")[2]
        summed = [each for each in tail if given.count(each) > 1 and not (arrow and each in result)]
        axes.append(tail.rindex(summed[-1]) - len(tail) if summed else -1)
    return axes
