"""The seven rounding modes: which way a number between two neighbours goes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Value


@dataclass(frozen=True, eq=False)
class Rounding:
    """How to round one value.

    `random` holds 32 uniform bits for the stochastic mode. `tail` is for a number that the machine float
    is only the truncation of: how much lies beyond its last place, as an unsigned fixed-point fraction.
    With it comes `beyond`, which gives the sign of that number minus the sum of two float64.
    """

    mode: str = "nearest_even"
    saturate: bool | None = None
    random: Value | None = None
    tail: Value | None = None
    beyond: Callable[[Value, Value], Value] | None = None

    def for_imaginary(self) -> "Rounding":
        """The same with its random word's halves swapped, so that two parts do not round together."""
        random = self.random
        return self if random is None else replace(self, random=(random << 16) | (random >> 16))

    def noise(self, type: ir.Type) -> Value:
        """The random bits as a fixed-point fraction in an unsigned type."""
        assert self.random is not None
        return self.random.convert(type) << (type.bits - 32)

    def steps_away(self, fraction: Value, is_odd: Value, is_negative: Value) -> Value:
        """Whether a magnitude that lies `fraction` of a step past a code goes on to the next one."""
        half = 1 << (fraction.type.bits - 1)
        match self.mode:
            case "nearest_even":
                return fraction > half - is_odd.convert(fraction.type)
            case "nearest_away":
                return fraction >= half
            case "up":
                return (fraction != 0) & ~is_negative
            case "down":
                return (fraction != 0) & is_negative
            case "odd":
                return (fraction != 0) & ~is_odd
            case "stochastic":
                return fraction > ~self.noise(fraction.type.scalar)
        return is_odd.like(False)

    def goes_up(self, x: Value, below: Value, above: Value) -> Value:
        """Whether stochastic rounding takes a float64 to the upper of two neighbours, however far apart."""
        with ir.exactly():
            threshold = (above * 0.5 - below * 0.5) * (self.noise(ir.u32).convert(ir.f64) * 2.0**-32)
            return (x > below) & (x * 0.5 - below * 0.5 > threshold)

    def overflows(self, is_negative: Value) -> Value:
        """Whether a finite number past the largest value leaves the finite ones, as IEEE 754 has it."""
        if self.mode in ("up", "down"):
            return is_negative if self.mode == "down" else ~is_negative
        return is_negative.like(self.mode not in ("toward_zero", "odd"))

    def to_whole(self, x: Value) -> Value:
        """A float rounded to a whole number."""
        if self.mode == "nearest_even":
            return ir.round_even(x)
        whole = ir.floor(abs(x))
        rest = abs(x) - whole
        is_inexact = abs(x) > whole  # `rest` cannot tell, since a subnormal one may have been flushed
        match self.mode:
            case "nearest_away":
                away = rest >= 0.5
            case "up" | "down":
                away = is_inexact & (x > 0 if self.mode == "up" else x < 0)
            case "odd":
                away = is_inexact & (ir.floor(whole * 0.5) == whole * 0.5)
            case "stochastic":
                digits = min(x.type.mantissa_bits + 1, 31)
                noise = (self.noise(ir.u32) >> (32 - digits)).convert(ir.i32)
                away = (rest * 2.0**digits > noise.convert(x.type)) | (is_inexact & (noise == 0))
            case _:
                away = rest < 0
        return ir.copy_sign(ir.select(away, whole + 1, whole), x)


NEAREST = Rounding()
SATURATING = Rounding(saturate=True)
