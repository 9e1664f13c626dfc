"""`numpy.pad`, with the modes that `anyfloat.pad` lacks."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import Array, Unsupported, float_format, is_inexact
from anyfloat.frontends.numpy.table import implements

_COPYING = ("edge", "reflect", "symmetric", "wrap")
_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
#: The keyword that goes with each mode.
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    if isinstance(pad_width, dict):
        widths = [(0, 0)] * array.ndim
        for axis, width in pad_width.items():
            widths[axis] = _pairs(width, 1)[0]
        pad_width = widths
    if mode in ("reflect", "symmetric") and kwargs.get("reflect_type") == "even":
        del kwargs["reflect_type"]
    option = kwargs.pop(_OPTIONS.get(mode, ""), None)
    if kwargs:
        raise Unsupported(f"{min(kwargs)}=")
    if mode in _COPYING:
        return af.pad(array, pad_width, mode)
    if mode in ("constant", "empty"):
        return af.pad(array, pad_width, constant_values=option)
    if mode not in _OPTIONS:
        raise Unsupported(f"mode={mode!r}")
    result = array
    options = _pairs(0 if option is None and mode == "linear_ramp" else option, array.ndim)
    for axis, (before, after) in enumerate(_pairs(pad_width, array.ndim)):
        x = af.moveaxis(result, axis, 0)
        first = _border(x, before, mode, options[axis][0])
        last = af.flip(_border(af.flip(x, 0), after, mode, options[axis][1]), 0)
        result = af.moveaxis(af.concat([first, x, last]), 0, axis)
    return result


def _pairs(given: Any, rank: int) -> Any:
    return np.broadcast_to(np.asarray(given), (rank, 2)).tolist()


def _border(x: Tensor, width: int, mode: str, option: Any) -> Tensor:
    """What comes before `x` along its first axis."""
    if mode == "linear_ramp":
        edge = af.astype(x[0], float_format(x) if is_inexact(x) else af.float64)
        ramp: Any = np.linspace(option, edge, width, endpoint=False, dtype=x.dtype)
        return af.asarray(ramp)
    is_rounded = not is_inexact(x) and mode in ("mean", "median")
    values = af.astype(x[:option], af.float64) if is_rounded else x[:option]
    statistic = getattr(af, _STATISTICS[mode])(values, 0)
    statistic = af.astype(af.round(statistic) if is_rounded else statistic, x.dtype, copy=False)
    return af.broadcast_to(statistic, (width, *x.shape[1:]))
