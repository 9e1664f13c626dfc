"""`autocast`: mixed precision for all the products in a block of code."""

from anyfloat.errors import FormatError
from anyfloat.formats import Format, FormatLike, dtype
from anyfloat.ops.precision.autocast import Mixed, choosing
from anyfloat.process.scopes import Values
from anyfloat.transforms.scopes import DecoratingScope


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
            self._mixed = Mixed(_checked(compute), _checked(compute if gradient is None else gradient))

    def _values(self) -> Values:
        return choosing(self._mixed).values


def _checked(given: FormatLike) -> Format:
    if (format := dtype(given)).kind != "f":
        raise FormatError(f"autocast: needs a real float or block format, got {format}")
    return format
