"""`precision` and `autocast`: formats for all the ops, or all the products, in a block of code."""

from typing import Self

from anyfloat.core import interception
from anyfloat.errors import FormatError
from anyfloat.formats import Format, FormatLike, dtype
from anyfloat.ops.precision.autocast import Mixed, choosing
from anyfloat.ops.precision.rounding import Uniform
from anyfloat.process.scopes import Values
from anyfloat.transforms.scopes import DecoratingScope


class precision(DecoratingScope):
    """Round every op's float result to `dtype`, in a `with` block or a decorated function.

    Floats that are made without a `dtype=` get it too. An op computes in the arithmetic type and rounds once,
    and so does a fused function. A `dtype=` on an op, `astype` and `asarray` of an array keep their meaning.
    The gradient of each result is rounded alike. `precision(None)` turns it off.

    >>> import anyfloat as af
    >>> third = af.asarray(1 / 3, dtype="float64")
    >>> with af.precision("bf16"):
    ...     af.ones(2) - third
    Tensor([0.66796875, 0.66796875], dtype=bfloat16)
    """

    def __init__(self, dtype: FormatLike | None = None) -> None:
        self._rounding = None if dtype is None else Uniform(_checked("precision", dtype))

    def __enter__(self) -> Self:
        interception.note_escape(None, "af.precision")
        return super().__enter__()

    def _values(self) -> Values:
        return interception.intercepting(self._rounding).values


class autocast(DecoratingScope):
    """Give `compute=` to every product of real floats that has none, in a `with` block or a decorated
    function.

    Results keep their formats, and totals stay wide. In the backward pass of such a product, the gradient of
    its result is rounded to `gradient`, which is `compute` unless it is given. `autocast(None)` turns it off.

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
