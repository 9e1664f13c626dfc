"""Order statistics: medians, quantiles and ranges."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

from anyfloat.core import faults
from anyfloat.core.arguments import check_choice
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import float32, float64, int64, promote
from anyfloat.ops.elementwise.arithmetic import add, maximum, minimum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isnan, where
from anyfloat.ops.elementwise.rounding import ceil, floor, round
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.interop.host import check_one_device, operand
from anyfloat.ops.manipulation.views import moveaxis, reshape
from anyfloat.ops.operands import listed_numbers, real_tensor
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.basic import Axes, checked_axes
from anyfloat.ops.sorting.interpolation import in_double, lerp
from anyfloat.ops.sorting.sort import sort

Levels: TypeAlias = "TensorLike | Sequence[float]"
_Position = Callable[[Tensor, Tensor], Tensor]


def _continuous(alpha: float, beta: float) -> _Position:
    return lambda count, q: count * q + (alpha + q * (1 - alpha - beta)) - 1


#: Where quantile q lies among so many sorted elements, counted from 0. The names are NumPy's, and all but the
#: first five are the definitions of Hyndman and Fan (1996).
_POSITIONS: dict[str, _Position] = {
    "linear": lambda count, q: (count - 1) * q,
    "lower": lambda count, q: floor((count - 1) * q),
    "higher": lambda count, q: ceil((count - 1) * q),
    "nearest": lambda count, q: round((count - 1) * q),
    "midpoint": lambda count, q: (floor((count - 1) * q) + ceil((count - 1) * q)) / 2,
    "inverted_cdf": lambda count, q: ceil(count * q - 1),
    "averaged_inverted_cdf": lambda count, q: (ceil(count * q - 1) + floor(count * q)) / 2,
    "closest_observation": lambda count, q: round(count * q) - 1,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(0.5, 0.5),
    "weibull": _continuous(0, 0),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
}
#: The methods that give one of the elements.
_DISCRETE_METHODS = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _levels(op: str, q: Levels, whole: int, x: Tensor) -> list[Tensor]:
    """Terms on the device of `x` whose sum is `q`. A rounded level could name another element."""
    text = f"{op}: q must be from 0 to {whole}"
    if isinstance(q, Tensor):
        check_one_device(op, x, real_tensor(op, q))
        faults.raise_if(~reductions.all((q >= 0) & (q <= whole)), ArgumentError, text)
        return [q]
    rest = listed_numbers(op, "q", q)
    if not all(0 <= each <= whole for each in rest.flat):
        raise ArgumentError(f"{text}, got {q!r}")
    if x.device._holds(float64):
        return [astype(operand(op, rest), float64, device=x.device)]
    terms = []
    for _ in range(math.ceil(float64.precision / float32.precision)):
        term = rest.astype("float32")
        terms.append(operand(op, term).to_device(x.device))
        rest -= term
    return terms


def _quantile(op: str, x: Tensor, q: Levels, axis: Axes, method: str, keepdims: bool) -> Tensor:
    x = real_tensor(op, x)
    whole = 100 if op.endswith("percentile") else 1
    check_choice(op, "method", method, tuple(_POSITIONS))
    axes = checked_axes(op, axis, x.ndim)
    terms = _levels(op, q, whole, x)
    size = math.prod(x.shape[n] for n in axes)
    kept = [x.shape[n] for n in range(x.ndim) if n not in axes]
    if not size:
        raise ShapeError(f"{op}: an axis of size 0 has no quantiles, and axes {axes} include one")
    rows = sort(reshape(moveaxis(x, axes, range(-len(axes), 0)), (*kept, size)))
    ordered = moveaxis(rows, -1, 0)
    shape = terms[0].shape
    skips = op.startswith("nan") and x.dtype.kind == "f"
    nans = reductions.count_nonzero(isnan(rows), -1) if skips else isnan(ordered[-1])
    operands = (nans, *(reshape(term, shape + (1,) * len(kept)) for term in terms))

    def position(nans: Tensor, *terms: Tensor) -> Tensor:
        """The quantile's position in its sorted row.

        `nans` is how many NaNs end the row, or if they are not skipped, whether any do.
        """
        missing = astype(nans, float64)
        level = reduce(add, map(in_double, terms))
        count = size - (missing if skips else missing * 0)
        found = maximum(minimum(_POSITIONS[method](count, level / whole), count - 1), 0)
        return found if skips else where(nans, size - 1, found)

    def index(rounding: str, *operands: Tensor) -> Tensor:
        return astype(position(*operands), int64, rounding=rounding)

    def interpolated(low: Tensor, high: Tensor, *operands: Tensor) -> Tensor:
        found = position(*operands)
        value = lerp(in_double(low), in_double(high), found - floor(found))
        return astype(value, promote([x.dtype], [float]))

    result = gather_scatter.gather(op, ordered, [evaluate(partial(index, "down"), *operands)])
    if method not in _DISCRETE_METHODS:
        high = gather_scatter.gather(op, ordered, [evaluate(partial(index, "up"), *operands)])
        result = evaluate(interpolated, result, high, *operands)
    if not keepdims:
        return result
    return reshape(result, (*shape, *(1 if n in axes else x.shape[n] for n in range(x.ndim))))


@operation
def quantile(
    x: Tensor, /, q: Levels, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The value below which a share `q` of the elements lie, or NaN if there is one. `q`'s axes come first.

    `method` is one of NumPy's. Those that choose an element keep the format. The others interpolate in
    float64 and round once, and give float32 for integers.

    >>> import anyfloat as af
    >>> af.quantile(af.asarray([4, 1, 2], dtype="e4m3"), [0.25, 1]).tolist()
    [1.5, 4.0]
    """
    return _quantile("quantile", x, q, axis, method, keepdims)


@operation
def percentile(
    x: Tensor, /, q: Levels, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` at `q / 100`.

    >>> import anyfloat as af
    >>> af.percentile(af.arange(11), 95).item()
    9.5
    """
    return _quantile("percentile", x, q, axis, method, keepdims)


@operation
def median(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element along some axes, or the mean of the middle two. It is NaN if any element is.

    >>> import anyfloat as af
    >>> af.median(af.asarray([9, 1, 2, 3])).item()
    2.5
    """
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


@operation
def nanquantile(
    x: Tensor, /, q: Levels, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The `quantile` of the elements that are not NaN, or NaN if there are none.

    >>> import anyfloat as af
    >>> af.nanquantile(af.asarray([4, af.nan, 2]), 0.25).item()
    2.5
    """
    return _quantile("nanquantile", x, q, axis, method, keepdims)


@operation
def nanpercentile(
    x: Tensor, /, q: Levels, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`nanquantile` at `q / 100`.

    >>> import anyfloat as af
    >>> af.nanpercentile(af.asarray([4, af.nan, 2]), 25).item()
    2.5
    """
    return _quantile("nanpercentile", x, q, axis, method, keepdims)


@operation
def nanmedian(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The `median` of the elements that are not NaN, or NaN if there are none.

    >>> import anyfloat as af
    >>> af.nanmedian(af.asarray([4, af.nan, 2])).item()
    3.0
    """
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims)


@operation
def ptp(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`max - min` along some axes. As in NumPy, signed integers may wrap.

    >>> import anyfloat as af
    >>> af.ptp(af.asarray([4, 9, 2])).item()
    7
    """
    x = operand("ptp", x)
    axes = checked_axes("ptp", axis, x.ndim)
    if any(x.shape[each] == 0 for each in axes):
        raise reductions.no_extreme("ptp", axes)
    return reductions.max(x, axes, keepdims=keepdims) - reductions.min(x, axes, keepdims=keepdims)
