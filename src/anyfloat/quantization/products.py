"""Which axes a product sums over."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor


def summed_axes(op: Operation, arguments: tuple[Any, ...]) -> dict[int, int]:
    """Give each factor's summed axis, counted from the last, by its place among the arguments.

    It is empty for an op that is no product. A convolution counts as summing over its channels.
    """
    places = [number for number, each in enumerate(arguments) if isinstance(each, Tensor | np.ndarray)]
    if len(places) < 2:
        return {}
    first, second = places[:2]
    if op.name in ("linear", "vecdot"):
        return {first: -1, second: -1}
    if op.name in ("matmul", "dot"):
        return {first: -1, second: -min(arguments[second].ndim, 2)}
    if op.name in ("convolve", "convolve_transposed") and first == 2:
        rank = arguments[1]
        return {first: -1 - rank, second: -1 - rank - (op.name == "convolve_transposed")}
    if op.name == "einsum" and isinstance(arguments[0], str):
        return dict(zip(places, _einsum_axes(arguments[0]), strict=False))
    if op.name == "tensordot":
        return {first: -1, second: -arguments[second].ndim}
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
