"""Checking a contraction's result against `numpy.einsum` in float64 or complex128."""

import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anyfloat import asarray, astype, finfo, take
from anyfloat.cli.bench.cases import Case
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, Format, arithmetic_format, is_inexact, real_part
from anyfloat.ops.contraction.notation import Labels
from anyfloat.ops.contraction.plans import EinsumPlan
from anyfloat.ops.precision.options import Precision
from anyfloat.runtime.devices import CPU

Array = NDArray[Any]

#: Beyond so many flops or results a slice is checked, of no fewer than about so many results.
_MOST_FLOPS = 1 << 30
_MOST_RESULTS = 1 << 20
_FEWEST_RESULTS = 256


class Verdict(NamedTuple):
    #: The relative 2-norm error of the elements that were checked.
    error: float
    checked: int
    outside: int


def check(
    case: Case, plan: EinsumPlan, operands: Sequence[Tensor], addend: Tensor | None, result: Tensor
) -> Verdict:
    """Check a result against its error bound.

    Each element may be off by (K + 4) eps (|alpha| einsum(|A|, |B|) + |beta C|) before it is rounded.
    """
    equation = case.equation
    kept = _slice(case, plan.flops)
    values = [
        _values(_as_computed(case, x.to_device(CPU), term), term, kept)
        for x, term in zip(operands, equation.inputs, strict=True)
    ]
    added = 0 if addend is None else case.beta * _values(addend, equation.output, kept)
    exact = np.asarray(case.alpha * _contracted(case, values) + added)
    size = abs(case.alpha) * _contracted(case, [np.abs(each) for each in values]) + np.abs(added)
    got = _values(result, equation.output, kept)
    with np.errstate(all="ignore"):
        margin = _margin(case, _roundings(case, plan), size)
        is_inside = _is_inside(case, got.real, exact.real, margin)
        if case.result.kind == "c":
            is_inside &= _is_inside(case, got.imag, exact.imag, margin)
        scale = np.abs(exact).max() or 1.0  # so that the squares neither overflow nor vanish
        difference = np.linalg.norm(np.ravel(got - exact) / scale)
        error = difference / np.linalg.norm(np.ravel(exact) / scale) if difference else 0
    return Verdict(float(error), got.size, got.size - int(np.count_nonzero(is_inside)))


def _slice(case: Case, flops: int) -> dict[int, Array]:
    """The indices that are checked of each output label that is not checked whole."""
    sizes = case.equation.sizes
    generator = np.random.default_rng(case.seed)
    counts = {label: sizes[label] for label in case.equation.output}
    most = max(min(_MOST_RESULTS, math.prod(counts.values()) * _MOST_FLOPS // max(flops, 1)), _FEWEST_RESULTS)
    while math.prod(counts.values()) > most:
        longest = max(counts, key=counts.__getitem__)
        counts[longest] = -(-counts[longest] // 2)
    # The last index is always among them, since it lies in the tile that a kernel may not fill.
    return {
        label: np.append(
            np.sort(generator.choice(sizes[label] - 1, count - 1, replace=False)), sizes[label] - 1
        )
        for label, count in counts.items()
        if count < sizes[label]
    }


def _as_computed(case: Case, x: Tensor, term: Labels) -> Tensor:
    if case.compute is None:
        return x
    if not case.compute.is_block:
        part = real_part(case.compute)
        return astype(x, ComplexFormat(part) if x.dtype.kind == "c" else part)
    summed = [label for label in term if label not in case.equation.output]
    return Precision(compute=case.compute).blocked(x, term.index(max(summed)) if summed else -1)


def _values(x: Tensor, term: Labels, kept: dict[int, Array]) -> Array:
    x = x.to_device(CPU)
    if x.dtype.is_block:
        x = astype(x, "float64")
    for axis, label in enumerate(term):
        if label in kept:
            x = take(x, asarray(kept[label]), axis=axis)
    return np.asarray(astype(x, "complex128" if x.dtype.kind == "c" else "float64"))


def _contracted(case: Case, values: Sequence[Array]) -> Array:
    *inputs, output = (
        "".join(string.ascii_letters[label] for label in term)
        for term in (*case.equation.inputs, case.equation.output)
    )
    # Without room for intermediates, NumPy would loop over all labels at once.
    search: Any = ("greedy", 1 << 60)
    return np.asarray(np.einsum(f"{','.join(inputs)}->{output}", *values, optimize=search))


def _roundings(case: Case, plan: EinsumPlan) -> int:
    """The number of roundings that the bound allows, which is K + 4.

    The steps of a network add theirs up: with the product, any result would be within the bound.
    """
    specs = [case.spec] if len(case.formats) <= 2 else [step.spec for step in plan.steps]
    return sum(
        4 + math.prod(size for label, size in case.sizes.items() if label in inputs and label not in output)
        for inputs, _, output in (spec.partition("->") for spec in specs)
    )


def _margin(case: Case, roundings: int, size: Array) -> Array:
    wide = arithmetic_format(case.result)
    margin = np.zeros_like(size)
    if is_inexact(case.accumulator):
        limits = finfo(case.accumulator)
        margin = roundings * (limits.eps * size + limits.smallest_subnormal * abs(case.alpha))
    elif is_inexact(wide):  # the sum is exact, and alpha and beta are applied to it in floats
        margin = 4 * finfo(wide).eps * size
    elif float in (type(case.alpha), type(case.beta)):
        margin = 4 * finfo("float32").eps * size
    if is_inexact(wide) and wide is not case.result:  # the result passes through its arithmetic type
        margin = margin + finfo(wide).eps / 2 * size
    return margin


def _is_inside(case: Case, got: Array, exact: Array, margin: Array) -> Array:
    """Which elements are within the bound.

    Rounding the bound's two ends also covers a format's overflow, saturation and subnormals.
    """
    part = real_part(case.result)
    if part.kind == "b":  # False lies between two ends that are both True
        return np.where(got, np.abs(exact) + margin > 0, np.abs(exact) <= margin)
    wraps = not is_inexact(case.accumulator) and not is_inexact(part) and not margin.any()
    low, high = (_stored(exact + sign * margin, part, wraps) for sign in (-1, 1))
    is_inside = ((low <= got) | np.isnan(low)) & ((got <= high) | np.isnan(high))
    return np.where(
        np.isnan(got), np.isnan(low) | np.isnan(high), is_inside & ~(np.isnan(low) & np.isnan(high))
    )


def _stored(values: Array, format: Format, wraps: bool) -> Array:
    flat = asarray(np.ravel(values).astype(np.int64 if wraps else np.float64))
    return np.asarray(astype(astype(flat, format), "float64")).reshape(np.shape(values))
