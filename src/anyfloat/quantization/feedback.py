"""Rounding a matrix a column at a time, with each error made up for by the columns that are left.

That is GPTQ, for any format. A block's scale is chosen when its columns are reached: each candidate rounds
them with feedback, and the one that loses least is kept.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

import anyfloat as af
from anyfloat.core.formulas import traced_once
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format, float32, float64
from anyfloat.quantization import grids
from anyfloat.quantization.hessians import Factor

#: Within this many columns feedback is a GEMV for each, and between such panels it is a GEMM.
_PANEL = 16
#: Rows are independent, and are rounded about this many at a time, so that the candidates stay in the cache.
_ROWS = 2048
#: A block of more values than this, as that of a whole tensor may be, keeps the scale that it is fitted with.
_MOST_SEARCHED = 1 << 22


def wide_format(source: Format, format: Format) -> Format:
    return float64 if float64 in map(arithmetic_format, (source, format)) else float32


def widths_of(format: Format, columns: int) -> tuple[int, ...]:
    """The columns of a superblock and of a block. With no superblocks they are the same."""
    if not format.is_block:
        return columns, columns
    block = format.tile[-1] or columns
    supertile = format.as_block.supertile
    return (supertile[-1] or columns) if supertile else block, block


def with_feedback(
    matrix: Tensor, format: Format, factor: Factor, rule: str | None, tensor_scale: Tensor | None
) -> Tensor:
    """A wide matrix in a format, with any blocks along its rows. With no rule, scales are searched for."""
    result = af.empty(matrix.shape, format, device=matrix.device)
    if result.dtype.is_block and result.tensor_scale is not None:
        result.tensor_scale[...] = tensor_scale
    tile = (format.as_block.supertile or format.tile) if format.is_block else ()
    height = grids.height_of(len(matrix), tile)
    step = max(_ROWS // height, 1) * height
    for first in range(0, len(matrix), step):
        rows = slice(first, first + step)
        _Rounding(matrix[rows], result[rows], factor, rule).run()
    return result


def _runs(order: np.ndarray, width: int, start: int = 0) -> Iterator[tuple[int, slice]]:
    """The number of each group of columns, and where it lies among the sorted ones."""
    for number, members in itertools.groupby(order // width):
        stop = start + len(list(members))
        yield int(number), slice(start, stop)
        start = stop


def _element(x: Tensor, step: Tensor, shift: Tensor, format: Format) -> Tensor:
    return grids.nearest(af.where(step == 0, 0.0, (x - shift) / step), format)


def _error(x: Tensor, step: Tensor, shift: Tensor, format: Format) -> Tensor:
    return x - shift - _element(x, step, shift, format) * step


class _Rounding:
    """The rounding of some rows of a matrix. Each column is held as a row, in the factor's order."""

    def __init__(self, matrix: Tensor, result: Tensor, factor: Factor, rule: str | None) -> None:
        self._result = result
        self._factor = factor
        self._rule = rule
        self._values = factor.sorted(matrix)
        self._errors = af.empty_like(self._values)
        self._elements = af.empty_like(self._values)
        self._wide = matrix.dtype
        # Errors are measured in this unit, so that their squares are safe.
        self._unit = 2.0 ** -min(max(math.frexp(abs(matrix).max().item())[1], -100), 100)
        signature = ((self._wide,) * 3, (result.dtype.code_format,), "quantize")
        self._element = traced_once(_element, *signature)
        self._error = traced_once(_error, *signature)

    def run(self) -> None:
        result = self._result
        order = self._factor.order
        if not result.dtype.is_block:
            one = af.ones((1, 1), self._wide, device=result.device)
            self._keep(slice(0, len(order)), one, 0 * one)
            result[...] = self._factor.unsorted(self._elements)
            return
        outer, inner = widths_of(result.dtype, len(order))
        for number, superblock in _runs(order, outer):
            part = result[:, number * outer : (number + 1) * outer]
            self._fit(part, superblock)
            for block, columns in _runs(order[superblock] - number * outer, inner, superblock.start):
                self._round_block(part, block, columns)
        elements = self._factor.unsorted(self._elements)
        result.codes[...] = af.astype(elements, result.codes.dtype, rounding="nearest_even", saturate=True)

    def _current(self, columns: slice) -> Tensor:
        """Some columns with the errors of all earlier ones fed to them."""
        if not columns.start:
            return self._values[columns]
        done = slice(0, columns.start)
        feedback = self._factor.feedback[done, columns]
        return af.einsum(
            "ij,in->jn", feedback, self._errors[done], alpha=-1, beta=1, addend=self._values[columns]
        )

    def _fit(self, part: Tensor, columns: slice) -> None:
        positions = af.asarray(np.argsort(self._factor.order[columns]), af.int32, device=part.device)
        values = af.take(self._current(columns), positions, axis=0).T
        fit = grids.fitted(values, part.dtype.as_block, self._rule or "search", part.tensor_scale)
        for name in part.dtype.parts.keys() - {"codes", "tensor_scale"}:
            getattr(part, name)[...] = getattr(fit, name)

    def _round_block(self, part: Tensor, block: int, columns: slice) -> None:
        rows = len(part)
        tile = part.dtype.tile
        size = (columns.stop - columns.start) * math.prod(each or rows for each in tile[-2:-1])
        searches = self._rule is None and size <= _MOST_SEARCHED
        options = grids.candidates(part, block, size, self._wide, searches=searches)
        steps, shifts = (grids.per_row(each, rows, tile) for each in options[:2])
        best = self._keep(columns, steps, shifts)
        for name, codes in options.codes.items():
            stored = grids.stored_part(part, name)
            chosen = af.take_along_axis(codes, best, axis=0)[0]
            stored[:, block] = af.astype(chosen, stored.dtype, rounding="nearest_even", saturate=True)

    def _keep(self, columns: slice, steps: Tensor, shifts: Tensor) -> Tensor:
        """Round some columns on each grid, keep the best, and give that one's number for each block."""
        values = self._current(columns)
        feedback = self._factor.feedback[columns, columns]
        errors = self._walk(values, feedback, steps, shifts)
        tile = self._result.dtype.tile
        scaled = errors * (self._factor.pivots[columns, None, None] ** 0.5 * self._unit)
        losses = grids.per_block(af.einsum("jcn,jcn->cn", scaled, scaled), tile)
        best = af.where(af.isnan(losses), math.inf, losses).argmin(axis=0, keepdims=True)
        chosen = grids.per_row(best, values.shape[1], tile)
        errors = af.take_along_axis(errors, chosen[None], axis=1)[:, 0]
        rounded = af.einsum("ij,in->jn", feedback, errors, alpha=-1, beta=1, addend=values)
        grid = (af.take_along_axis(each, chosen, axis=0) for each in (steps, shifts))
        self._elements[columns] = self._element(rounded, *grid)
        self._errors[columns] = errors
        return best

    def _walk(self, values: Tensor, feedback: Tensor, steps: Tensor, shifts: Tensor) -> Tensor:
        """The error of each column on each grid, as (columns, candidates, rows)."""
        errors = af.empty((len(values), len(steps), values.shape[1]), self._wide, device=values.device)
        for first in range(0, len(values), _PANEL):
            panel = slice(first, first + _PANEL)
            current = values[panel, None]
            if first:
                current = af.einsum(
                    "ij,icn->jcn", feedback[:first, panel], errors[:first], alpha=-1, beta=1, addend=current
                )
            for column, x in enumerate(current, first):
                if column > first:
                    done = slice(first, column)
                    x = af.einsum(
                        "i,icn->cn", feedback[done, column], errors[done], alpha=-1, beta=1, addend=x
                    )
                errors[column] = self._error(x, steps, shifts)
        return errors
