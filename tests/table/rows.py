"""What a row of the table says."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import anyfloat as af

#: Ranges of ordinary inputs.
ANY, POSITIVE = (-3.0, 3.0), (0.6, 3.0)


@dataclass(frozen=True)
class Row:
    name: str
    #: In NumPy, for real and complex floats.
    reference: Callable | None
    #: "promoted", "inexact" (integers give float32), "real" (the promoted format's part), "bool",
    #: "inexact real" (both), "total" (integers give 64 bits) or "position".
    result: str = "promoted"
    #: The kinds of format that it takes, by NumPy's letters. Any other is a bad input.
    kinds: str = "biufc"

    def __str__(self):
        return self.name

    @property
    def function(self):
        return getattr(af, self.name)

    @property
    def is_differentiable(self):
        return self.result not in ("bool", "position") and "f" in self.kinds

    def result_format(self, *operands):
        if self.result in ("bool", "position"):
            return af.bool if self.result == "bool" else af.int64
        format = af.result_type(*operands, *([1.0] if "inexact" in self.result else []))
        if self.result == "total" and format.kind in "biu":
            return af.uint64 if format.kind == "u" else af.int64
        return format.part if "real" in self.result and format.kind == "c" else format


@dataclass(frozen=True)
class Elementwise(Row):
    #: For each operand, a range in which the op is defined and well conditioned.
    domains: tuple[tuple[float, float], ...] = (ANY,)
    #: On Python integers, before the result wraps to its format.
    integer: Callable | None = None
    #: On fractions, for an op that is correctly rounded in one real format.
    fraction: Callable | None = None
    #: The error in the arithmetic type, for complex numbers by norm. 0 asks for NumPy's own result there.
    ulps: float = 0
    complex_ulps: float = 0
    #: Whether a zero result has the sign that NumPy gives it.
    signs_zeros: bool = True
    #: Whether it is float arithmetic that is neither correctly rounded nor measured in ulps.
    divides: bool = False
    #: How many leading operands are conditions, which take no part in promotion.
    conditions: int = 0
    #: Keyword arguments of every call, as pairs.
    options: tuple = ()
    #: Smaller results are measured in the ulps of this number, since they are differences of larger ones.
    least_size: float = 0

    @property
    def function(self):
        return partial(super().function, **dict(self.options)) if self.options else super().function

    @property
    def is_arithmetic(self):
        """Whether real floats pass through the machine's arithmetic, not just its moves and comparisons."""
        return bool(self.fraction or self.ulps or self.divides)

    def result_format(self, *operands):
        return super().result_format(*operands[self.conditions :])


@dataclass(frozen=True)
class Reduction(Row):
    #: Whether it adds, so that each element may bring one rounding error. If not, it is exact.
    adds: bool = False
    #: What it gives for no elements. None makes that a bad input.
    of_nothing: float | None = None
    takes_several_axes: bool = True
