"""The grids that a block may be rounded to: a value is `element * step + shift`."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, Format
from anyfloat.ops.quantization.blocks import quantize

#: A block of this length tries `_MOST_SIDES` scales on each side of its own. Longer ones gain less by chance.
_SHORT = 32
_MOST_SIDES = 8
_FEWEST_SIDES = 2


class Grids(NamedTuple):
    """The candidate grids of some blocks.

    Each tensor has a row for each candidate, and a column for each block.
    `codes` has what the scales, and any offsets, would store.
    """

    steps: Tensor
    shifts: Tensor
    codes: dict[str, Tensor]


def stored_part(x: Tensor, name: str) -> Tensor:
    """The codes of a block tensor's part, as a view with an entry for each block."""
    part: Tensor = getattr(x, name)
    return part.codes if part.dtype.is_block else part


def fitted(x: Tensor, format: BlockFormat, rule: str, tensor_scale: Tensor | None) -> Tensor:
    """A matrix rounded to nearest, under a tensor scale that is given."""
    if tensor_scale is None:
        return quantize(x, format, scale_rule=rule, rounding="nearest_even")
    relative = fitted(x / tensor_scale.astype(x.dtype), format.replace(tensor_scale=None), rule, None)
    result = af.empty(x.shape, format, device=x.device)
    for name in format.parts:
        getattr(result, name)[...] = tensor_scale if name == "tensor_scale" else getattr(relative, name)
    return result


@cache
def _moves(format: BlockFormat, size: int) -> tuple[list[float], list[float]]:
    """Give each candidate's factor of the scale, and its shift in gaps between elements.

    The first candidate is the fitted grid itself. The shifts are spread evenly by the golden ratio.
    """
    element = format.element
    span = min(max(2 * (element.unclamped_range[1] / element.max - 1), 0.03), 0.25)
    sides = max(_MOST_SIDES * _SHORT // max(size, _SHORT), _FEWEST_SIDES)
    finest = 0 if format.scale.is_block else 2.0 ** (1.5 - format.scale.precision) / 2
    ratio = 2 if finest > 0.5 else 1 + max(span / sides, finest)
    sides = min(sides, math.ceil(span / (ratio - 1)))
    powers = np.array([0, *(sign * n for n in range(1, sides + 1) for sign in (1, -1))])
    shifts = (np.arange(len(powers)) * 0.6180339887 + 0.5) % 1 - 0.5
    return (float(ratio) ** powers).tolist(), (0.6 * shifts).tolist()


def nearest(x: Tensor, format: Format) -> Tensor:
    """The nearest values of a plain format, in the format of `x`."""
    x = af.maximum(x, format.min) if format.min >= 0 else x
    return af.astype(x, format, rounding="nearest_even", saturate=True).astype(x.dtype)


def candidates(fit: Tensor, block: int, size: int, wide: Format, *, searches: bool) -> Grids:
    """The grids of a column of a fit's blocks, of `size` values each, and if it `searches` those nearby."""
    format = fit.dtype.as_block
    moves = _moves(format, size) if searches else ([1.0], [0.0])
    factors, nudges = (af.asarray(each, wide, device=fit.device)[:, None] for each in moves)
    whole = 1.0 if fit.tensor_scale is None else fit.tensor_scale.astype(wide)
    own_scales = fit.scales[:, block].astype(wide)
    codes = {}
    codes["scales"], scales = _coded(fit.scales, own_scales * factors)
    steps = scales * format.element_scale
    shifts = af.zeros_like(steps)
    if fit.zero_points is not None:
        shifts = -fit.zero_points[:, block].astype(wide) * steps
    if fit.offsets is not None:
        element = format.element
        middle = (element.min + element.max) / 2
        gap = (element.max - element.min) / (2**element.bits - 1)
        moved = (own_scales * format.element_scale - steps) * middle + nudges * gap * steps
        codes["offsets"], shifts = _coded(fit.offsets, fit.offsets[:, block].astype(wide) + moved)
    return Grids(steps * whole, shifts * whole, codes)


def _coded(part: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The codes nearest to some scales or offsets, and what they stand for. Blocked ones keep their unit."""
    if not part.dtype.is_block:
        codes = nearest(wanted, part.dtype)
        return codes, codes
    units = per_row(part.scales[:, 0].astype(wanted.dtype), len(part), part.dtype.tile)
    codes = nearest(af.where(units == 0, 0.0, wanted / units), part.dtype.code_format)
    return codes, codes * units


def height_of(rows: int, tile: tuple[int | None, ...]) -> int:
    """How many rows of a matrix a block spans."""
    return 1 if len(tile) < 2 else min(tile[-2] or rows, rows)


def per_row(x: Tensor, rows: int, tile: tuple[int | None, ...]) -> Tensor:
    """Repeat each block's entry, along the last axis, for all the rows that the block spans."""
    height = height_of(rows, tile)
    return x if height == 1 else af.take(x, af.arange(rows, device=x.device) // height, axis=-1)


def per_block(x: Tensor, tile: tuple[int | None, ...]) -> Tensor:
    """Sum the entries for each candidate and row over the rows of each block."""
    count, rows = x.shape
    if (height := height_of(rows, tile)) == 1:
        return x
    padding = af.zeros((count, -rows % height), x.dtype, device=x.device)
    return af.concat([x, padding], axis=1).reshape(count, -1, height).sum(axis=-1)
