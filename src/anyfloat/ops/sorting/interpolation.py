"""Linear interpolation and integration of functions that are given by samples."""

from typing import Any

from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.formats import arithmetic_format, float64, promote, real_part, widest_arithmetic
from anyfloat.ops.elementwise.arithmetic import maximum, minimum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, isnan, where
from anyfloat.ops.elementwise.masking import weighted
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.interop.host import operand
from anyfloat.ops.manipulation.views import as_axis, moveaxis
from anyfloat.ops.operands import beside, float_result, real_tensor
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.sorting.searching import searchsorted


def in_double(x: Tensor) -> Tensor:
    return astype(x, promote([x.dtype, float64]))


def lerp(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """Linear interpolation within a kernel: the point `share` of the way from `low` to `high`.

    Nothing overflows on the way.
    """
    gap = high - low
    # Across zero, the gap has lost digits that the result may need.
    is_plain = isfinite(gap) & ((share == 0) | ((low.real < 0) == (high.real < 0)))
    mixture = weighted(1 - share, low) + weighted(share, high)
    return where(is_plain, low + weighted(share, gap), mixture)


@operation
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    """The values at `x` of the straight lines through the points (`xp`, `fp`). `xp` must ascend.

    Beyond its ends they are `left` and `right`, by default the first and last of `fp`. Of the first three
    operands, two may be Python numbers or lists.

    >>> import anyfloat as af
    >>> af.interp(af.asarray([-1, 0.5, 2.5], dtype="bf16"), [0, 2, 3], [0, 4, 0]).tolist()
    [0.0, 1.0, 2.0]
    """
    given = (x, xp, fp, left, right)
    tensors = [operand("interp", each) for each in given[:3] if hasattr(each, "dtype")]
    widest = max(tensors or [operand("interp", x)], key=lambda each: float_result(each).bits)
    x, xp, fp = (beside("interp", each, widest) for each in given[:3])
    x = real_tensor("interp", x)
    xp = real_tensor("interp", xp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(
            f"interp: xp and fp must be vectors of one size, above 0; got shapes {xp.shape} and {fp.shape}"
        )
    ends = [fp[n] if each is None else beside("interp", each, widest) for n, each in ((0, left), (-1, right))]
    format = float_result(*given)
    last = xp.size - 1
    # Integers such as time stamps are too close together for float32.
    wide = arithmetic_format(format if x.dtype.kind == "f" else promote([format, float64]))
    above = searchsorted(xp, x.detach(), side="right")
    indices = evaluate(lambda n: maximum(n - 1, 0), above), minimum(above, last)

    def widened(each: Tensor) -> Tensor:
        return in_double(each) if real_part(wide) is float64 else each

    def value(x: Tensor, *rest: Tensor) -> Tensor:
        at, start, stop = (astype(widened(each), real_part(wide)) for each in (x, *rest[:2]))
        low, high, before, after = (astype(widened(each), wide) for each in rest[2:])
        is_inside = start < stop
        share = where(is_inside, at - start, 0) / where(is_inside, stop - start, 1)
        line = where(at < start, before, where(at > stop, after, lerp(low, high, share)))
        return astype(where(isnan(at), at, line), format)

    return evaluate(
        value, x, *(gather_scatter.gather("interp", y, [n]) for y in (xp, fp) for n in indices), *ends
    )


@operation
def trapezoid(y: Tensor, /, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoid rule, for samples that lie at `x`, or else `dx` apart.

    `x` is a vector along the axis, or has as many axes as `y`.

    >>> import anyfloat as af
    >>> af.trapezoid(af.asarray([1, 2, 4]), [0, 1, 3]).item()
    7.5
    """
    y = operand("trapezoid", y)
    position = as_axis("trapezoid", axis, y.ndim)
    given = dx if x is None else x
    format = float_result(y, given)
    spacing = beside("trapezoid", given, y)
    wide = widest_arithmetic([format, y.dtype])
    rows = moveaxis(y, position, -1)
    spacing = moveaxis(spacing, position, -1) if spacing.ndim == y.ndim else spacing
    if x is not None:
        if spacing.ndim not in (1, y.ndim) or spacing.shape[-1] != rows.shape[-1]:
            raise ShapeError(f"trapezoid: x must have an element for each along axis {axis} of {y.shape}")
        exact = arithmetic_format(spacing.dtype) if spacing.dtype.kind in "fc" else float64
        spacing = evaluate(
            lambda start, stop: astype(astype(stop, exact) - astype(start, exact), wide),
            spacing[..., :-1],
            spacing[..., 1:],
        )
    areas = evaluate(
        lambda low, high, width: (astype(low, wide) * 0.5 + astype(high, wide) * 0.5) * width,
        rows[..., :-1],
        rows[..., 1:],
        spacing,
    )
    return reductions.sum(areas, -1, format)
