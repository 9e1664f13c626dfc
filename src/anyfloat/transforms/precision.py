"""`precision` and `autocast`: formats for all the ops, or all the products, in a block of code."""

import copy
from typing import Self

from anyfloat.core import interception
from anyfloat.core.arguments import check_choice
from anyfloat.errors import FormatError
from anyfloat.formats import ROUNDING_MODES, Format, FormatLike, dtype
from anyfloat.ops.precision.autocast import Mixed, choosing
from anyfloat.ops.precision.rounding import Uniform
from anyfloat.process.scopes import Values
from anyfloat.transforms.scopes import DecoratingScope


class precision(DecoratingScope):
    """Round every op's float result to `dtype`, in a `with` block or a decorated function.

    Floats that are made without a `dtype=` get it too. An op computes in the arithmetic type and rounds once,
    and so does a fused function. A `dtype=` on an op, `astype` and `asarray` of an array keep their formats.
    The gradient of each result is rounded alike.

    `rounding` is one of the modes of `astype`, for results, casts and narrow accumulators. `+ - * /`, `sqrt`
    and `fma` round their exact result, so that `"down"` and `"up"` enclose it. What is left out stays as an
    outer block has it, and `precision(None)` turns both off.

    >>> import anyfloat as af
    >>> third = af.asarray(1 / 3, dtype="float64")
    >>> with af.precision("bf16"):
    ...     (af.ones(2) - third).tolist()
    [0.66796875, 0.66796875]
    >>> with af.precision("bf16", rounding="up"):
    ...     (af.ones(()) + 2.0**-60).item()
    1.0078125
    """

    def __init__(self, dtype: FormatLike | None = None, *, rounding: str | None = None) -> None:
        check_choice("precision", "rounding", rounding, (None, *ROUNDING_MODES))
        self._format = None if dtype is None else _checked("precision", dtype)
        self._mode = rounding

    def __enter__(self) -> Self:
        if self._format is not None or self._mode is None:
            interception.note_escape(None, "af.precision")
        return super().__enter__()

    def _values(self) -> Values:
        if self._format is None and self._mode is None:
            return interception.intercepting(None).values
        outer = interception.current()
        format = self._format or (outer.default if isinstance(outer, Uniform) else None)
        mode = self._mode or (outer.mode if outer else None)
        mode = None if mode == "nearest_even" else mode
        if self._format is None and outer is not None and not isinstance(outer, Uniform):
            rounding = copy.copy(outer)  # a sweep keeps its formats
            rounding.mode = mode
            return interception.intercepting(rounding).values
        return interception.intercepting(Uniform(format, mode) if format or mode else None).values


class autocast(DecoratingScope):
    """Give `compute=` to every product of real floats that has none, in a `with` block or a decorated
    function.

    Results keep their formats, and accumulators stay wide. In the backward pass of such a product, the
    gradient of its result is rounded to `gradient`, by default `compute`. `autocast(None)` turns it off.

    >>> import anyfloat as af
    >>> x = af.full(2, 1.1)
    >>> with af.autocast("e4m3", gradient="e5m2"):
    ...     x @ x
    Tensor(2.53125, dtype=float32)
    """

    def __init__(
        self, compute: FormatLike | None, gradient: FormatLike | None = None, *, enabled: bool = True
    ) -> None:
        self._mixed = None
        if compute is not None and enabled:
            self._mixed = Mixed(
                _checked("autocast", compute), _checked("autocast", compute if gradient is None else gradient)
            )

    def _values(self) -> Values:
        return choosing(self._mixed).values


def _checked(op: str, given: FormatLike) -> Format:
    if (format := dtype(given)).kind != "f":
        raise FormatError(f"{op}: needs a real float or block format, got {format}")
    return format
