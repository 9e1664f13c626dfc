"""The search for the scale and shift of a block with the least squared error, in a fit's two stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anyfloat import ir
from anyfloat.formats import BlockFormat, Format
from anyfloat.ir import Type, Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.encoding import round_real
from anyfloat.numerics.codecs.fitting import (
    Fit,
    bounds,
    chosen,
    coded,
    covered,
    element_range,
    finished,
    has_one_sign,
    unpacked,
    within_reach,
)
from anyfloat.numerics.codecs.rounding import SATURATING
from anyfloat.numerics.lookup import lookup

#: Such a function adds up, over a block's values, the terms that its argument gives for each.
Totals = Callable[[Callable[[Value], Sequence[Value]]], list[Value]]


def _normalizer(low: Value, high: Value) -> Value:
    """A power of two that brings a block's values near 1, so that their squares are safe."""
    type = low.type
    exponent = ir.maximum(abs(low), abs(high)).bitcast(type.signed) >> type.mantissa_bits
    return floats.power_of_two(ir.clamp(type.bias - exponent, 2 - type.bias, type.bias - 2), type)


def _rounding_to(format: BlockFormat, fit: Fit, normalizer: Value) -> Callable[[Value], tuple[Value, Value]]:
    """The function from a value to its element and its error, under a fit of normalized values."""
    element = format.element
    inverse = ir.select(fit.scale == 0, 0.0, (1 / format.element_scale) / fit.scale)

    def rounded(x: Value) -> tuple[Value, Value]:
        y = x * normalizer - fit.shift if format.is_asymmetric else x * normalizer
        if element.is_integer:
            nearest = ir.clamp(ir.round_even(y * inverse), float(element.min), float(element.max))
        else:
            wanted = ir.maximum(y * inverse, 0.0) if element.min >= 0 else y * inverse
            nearest = round_real(element, wanted, SATURATING).convert(y.type)
        nearest = nearest if format.element_scale == 1 else nearest * format.element_scale
        return nearest, y - nearest * fit.scale

    return rounded


@dataclass(frozen=True)
class ProposalSearch:
    """The first stage. Each candidate rounds with one scale, and takes the least-squares fit to that.

    `known` holds a block's lowest and highest value, and then any tensor scale.
    """

    format: BlockFormat
    type: Type
    name = "proposal"
    candidates = 32

    @property
    def passes(self) -> int:
        return 2 if self.format.is_asymmetric else 1

    def run(self, number: Value, known: Sequence[Value], totals: Totals) -> tuple[Value, list[Value]]:
        format = self.format
        normalizer = _normalizer(*known[:2])
        low, high = (each * normalizer for each in known[:2])
        fit = (self._asymmetric_start if format.is_asymmetric else self._symmetric_start)(number, low, high)
        scale, shift, error = (ir.Variable(each.spread(number.lanes)) for each in (*fit, fit.scale))
        with ir.loop(0, self.passes):
            new, error.value = self._refitted(Fit(scale.value, shift.value), normalizer, totals)
            scale.value, shift.value = new
        fit = Fit(scale.value / normalizer, shift.value / normalizer)
        results = finished(format, fit, known[:2], known[2] if format.tensor_scale else None)
        return error.value, [each.bitcast(self.type.unsigned) for each in results[: 1 + format.is_asymmetric]]

    def _symmetric_start(self, number: Value, low: Value, high: Value) -> Fit:
        """The least scale that clips nothing, or one some way from it. Half are negative if that can help."""
        format = self.format
        lowest, highest = element_range(format)
        has_signs = (
            format.scale.min < 0 and not has_one_sign(format.scale) and not _is_mirrored(format.element)
        )
        is_negative = (number & int(has_signs)) != 0
        low, high = ir.select(is_negative, -high, low), ir.select(is_negative, -low, high)
        scale = ir.maximum(high / highest, low / lowest if lowest < 0 else 0.0)
        factors = np.repeat(_factors(format, self.candidates >> has_signs), 1 + has_signs)
        scale = scale * lookup(1 / factors, number, self.type)
        return Fit(ir.select(is_negative, -scale, scale), scale.like(0))

    def _asymmetric_start(self, number: Value, low: Value, high: Value) -> Fit:
        """A block's range, with each end moved by a part of a step."""
        format = self.format
        lowest, highest = element_range(format)
        low, high = covered(format, low, high)
        below, above = (
            lookup(each, number, self.type) * (high - low) for each in _trims(format, self.candidates)
        )
        low, high = covered(format, low + below, high - above)
        scale = within_reach(format, (high - low) / (highest - lowest), low, high)
        if not format.zero_point:
            return Fit(scale, low - scale * lowest)
        wanted = ir.select(scale > 0, (lowest - low / scale) / format.element_scale, 0.0)
        return Fit(scale, -coded(format.zero_point, wanted, None, None)[1] * format.element_scale * scale)

    def _refitted(self, fit: Fit, normalizer: Value, totals: Totals) -> tuple[Fit, Value]:
        """The best fit to the elements that a fit gives, and its squared error."""
        format = self.format
        rounded = _rounding_to(format, fit, normalizer)
        zero = ir.select(fit.scale == 0, 0.0, -fit.shift / fit.scale)

        def terms(x: Value) -> list[Value]:
            q, error = rounded(x)
            q = q - zero if format.zero_point else q
            return [error * error, error * q, q * q, *([error, q, q.like(1)] if format.offset else [])]

        squares, cross, weight, *others = totals(terms)
        if not format.offset:
            change = ir.select(weight > 0, cross / weight, 0.0)
            scale = fit.scale + change
            return Fit(scale, -zero * scale), squares - change * cross
        errors, elements, count = others
        determinant = count * weight - elements * elements
        change = ir.select(determinant > 0, (count * cross - errors * elements) / determinant, 0.0)
        move = (errors - change * elements) / count
        if has_one_sign(format.offset):
            is_held = fit.shift + move > 0
            move = ir.select(is_held, -fit.shift, move)
            change = ir.select(
                is_held, ir.select(weight > 0, (cross - move * elements) / weight, 0.0), change
            )
        gain = change * (2 * cross - change * weight) + move * (
            2 * (errors - change * elements) - move * count
        )
        return Fit(fit.scale + change, fit.shift + move), squares - gain


def _is_mirrored(element: Format) -> bool:
    values = getattr(element, "ascending", None)
    return element.min == -element.max and (values is None or bool((values == -values[::-1]).all()))


def _last_step(format: BlockFormat) -> float:
    """The gap after the largest element, as a share of that element."""
    element = format.element
    return min(2 * (element.unclamped_range[1] / element.max - 1), 0.5)


def _factors(format: BlockFormat, count: int) -> np.ndarray:
    """How far beyond the last element each candidate takes a block's extreme. The first takes it there."""
    inward = 0.18 if format.element.codec == "integer" else 0.3
    outward = 1.2 * _last_step(format)
    beyond = round((count - 1) * outward / (inward + outward))
    return np.concatenate(
        [np.linspace(1, 1 - inward, count - beyond), np.linspace(1, 1 + outward, beyond + 1)[1:]]
    )


def _trims(format: BlockFormat, count: int) -> np.ndarray:
    """The shares of a block's range that each candidate cuts off its two ends. The first cuts none."""
    lowest, highest = element_range(format)
    step = min(_last_step(format) * highest / (highest - lowest), 0.3)
    spread = (np.arange(count) * np.array([[0.7548776662], [0.5698402910]]) + 0.5) % 1 - 0.5  # Roberts's R2
    return np.array(spread * step * 1.6)


@dataclass(frozen=True)
class CodeSearch:
    """The second stage, among the codes around a proposal.

    `known` holds a block's lowest and highest value, the proposal, blocked parts' units and any tensor scale.
    """

    format: BlockFormat
    type: Type
    name = "codes"
    candidates = 16
    passes = 1

    def run(self, number: Value, known: Sequence[Value], totals: Totals) -> tuple[Value, list[Value]]:
        format = self.format
        normalizer = _normalizer(*known[:2])
        proposal, units, rest = unpacked(format, [each.spread(number.lanes) for each in known[2:]])
        around = np.array([(n + 1) // 2 * (1 if n % 2 else -1) for n in range(self.candidates)])
        across = 3 if format.is_asymmetric else 1
        order = np.arange(self.candidates)
        steps = [lookup(around[each], number, ir.i32) for each in (order // across, order % across)]
        codes, fit = chosen(format, "search", proposal, units, steps)
        is_safe = number == number
        for value, bound in zip(fit[: 1 + bool(format.offset)], bounds(format), strict=False):
            is_safe = is_safe & (abs(value) * (ir.maximum(rest[0], 1.0) if rest else 1.0) <= bound)
        scale, shift = (each * rest[0] * normalizer if rest else each * normalizer for each in fit)
        rounded = _rounding_to(format, Fit(scale, shift), normalizer)
        (squares,) = totals(lambda x: [rounded(x)[1] * rounded(x)[1]])
        return ir.select(is_safe, squares, math.inf), codes
