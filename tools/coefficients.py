"""Generate the polynomials, constants and tables of `anyfloat.numerics.elementary`.

Run `python tools/coefficients.py` to rewrite `coefficients.py` in that package.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import mpmath
from mpmath import mpf

OUTPUT = Path(__file__).parent.parent / "src/anyfloat/numerics/elementary/coefficients.py"
#: By the width of a float: its significant bits, and the bits of its exponent.
PRECISION = {32: 24, 64: 53}
EXPONENT_BITS = {32: 8, 64: 11}
#: Bits in the number of quarter turns that can be removed from an angle without fma.
QUARTER_TURN_BITS = {32: 12, 64: 20}
TANH_SWITCH = 0.75
#: erfc's polynomial is in (x - ERFC_CENTRE) / (x + ERFC_CENTRE), which brings infinity to 1.
ERFC_CENTRE = 3
GRID_POINTS = 400

Function = Callable[[mpf], mpf]


def rounded(x: mpf, bits: int) -> mpf:
    """`x` to so many significant bits."""
    with mpmath.workprec(bits):
        return +x


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """Where `count` large errors of alternating sign lie, the largest of all among them."""

    def size(at: int) -> mpf:
        return abs(errors[at])

    peaks = list(range(len(errors)))
    while True:
        peaks = [max(run, key=size) for _, run in itertools.groupby(peaks, key=lambda at: errors[at] > 0)]
        if len(peaks) <= count:
            return peaks
        # Dropping an inner peak merges its neighbours, so the last one to go must be at an end.
        peaks.remove(min(peaks if len(peaks) > count + 1 else (peaks[0], peaks[-1]), key=size))


def minimax(points: list[mpf], values: list[mpf], weights: list[mpf], terms: int) -> list[mpf]:
    """The polynomial with the least greatest weighted error on `points`, by Remez's exchange."""
    reference = [(2 * n + 1) * len(points) // (2 * terms + 2) for n in range(terms + 1)]
    for _ in range(100):
        rows = [
            [points[at] ** degree for degree in range(terms)] + [(-1) ** n / weights[at]]
            for n, at in enumerate(reference)
        ]
        *coefficients, level = mpmath.lu_solve(rows, [values[at] for at in reference])
        errors = [
            weight * (value - mpmath.polyval(coefficients[::-1], point))
            for point, value, weight in zip(points, values, weights, strict=True)
        ]
        if max(map(abs, errors)) <= abs(level) * 1.001:
            return coefficients
        reference = alternating_peaks(errors, terms + 1)
    raise ArithmeticError("Remez's exchange did not converge")


@dataclass(frozen=True)
class Fit:
    """A polynomial P near `function`. `weight` turns an error of P into a relative error of the result."""

    name: str
    meaning: str
    function: Function
    weight: Function
    interval: tuple[float, float]
    terms: dict[int, int]

    def solve(self, width: int) -> tuple[list[mpf], mpf]:
        """The coefficients and their error. Each is rounded in turn, and the later ones make up for that."""
        low, high = self.interval
        angles = [mpf(2 * n + 1) / (2 * GRID_POINTS) for n in range(GRID_POINTS)]
        points = [(low + high) / 2 - (high - low) / 2 * mpmath.cospi(angle) for angle in angles]
        values = [self.function(point) for point in points]
        weights = [abs(self.weight(point)) for point in points]
        coefficients = []
        for terms in range(self.terms[width], 0, -1):
            lowest = rounded(minimax(points, values, weights, terms)[0], PRECISION[width])
            coefficients.append(lowest)
            values = [(value - lowest) / point for value, point in zip(values, points, strict=True)]
            weights = [weight * abs(point) for weight, point in zip(weights, points, strict=True)]
        return coefficients, max(abs(value * weight) for value, weight in zip(values, weights, strict=True))


def odd_fit(name: str, function: Function, limit: float, terms: dict[int, int]) -> Fit:
    """For an odd function with slope 1 at 0."""
    return Fit(
        name.upper(),
        f"{name}(x) = x + x^3 P(x^2) for |x| <= {limit}",
        lambda square: (function(mpmath.sqrt(square)) / mpmath.sqrt(square) - 1) / square,
        lambda square: square**1.5 / function(mpmath.sqrt(square)),
        (0, limit**2),
        terms,
    )


def log_quotient(square: mpf) -> mpf:
    """log((1 + s) / (1 - s)) / s, from the square of s."""
    return 2 * mpmath.atanh(mpmath.sqrt(square)) / mpmath.sqrt(square)


def scaled_erfc(ratio: mpf) -> mpf:
    """(1 + 2 x) exp(x^2) erfc(x), which stays between 1 and 1.3."""
    x = ERFC_CENTRE * (1 + ratio) / (1 - ratio)
    return (1 + 2 * x) * mpmath.exp(x * x) * mpmath.erfc(x)


def erf_ratio(square: mpf) -> mpf:
    """erf(x) / x, from the square of x."""
    return mpmath.erf(mpmath.sqrt(square)) / mpmath.sqrt(square)


# The intervals are a little wider than log(2) / 2 and pi / 4, since a reduction picks its multiple inexactly.
FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x P(x) for |x| <= log(2) / 2",
        lambda x: mpmath.expm1(x) / x,
        lambda x: x if x < 0 else x / 2,  # in ulps, which double at exp(0)
        (-0.3467, 0.3467),
        {32: 5, 64: 11},
    ),
    Fit(
        "EXPM1",
        "exp(x) - 1 = x + x^2 P(x) for |x| <= log(2) / 2",
        lambda x: (mpmath.expm1(x) - x) / x**2,
        lambda x: x**2 / mpmath.expm1(x),
        (-0.348, 0.348),
        {32: 5, 64: 10},
    ),
    Fit(
        "LOG1P",
        "log(1 + x) = x + x^2 P(x) for sqrt(1/2) <= 1 + x <= sqrt(2)",
        lambda x: (mpmath.log1p(x) - x) / x**2,
        lambda x: x**2 / mpmath.log1p(x),
        (-0.2929, 0.4143),
        {32: 8},
    ),
    Fit(
        "LOG_QUOTIENT",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2) for |s| <= 3 - sqrt(8)",
        lambda square: (log_quotient(square) - 2) / square,
        lambda square: square / log_quotient(square),
        (0, 0.1716**2),
        {64: 7},
    ),
    Fit(
        "LOG_QUOTIENT_TAIL",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2) for |s| <= 3 - sqrt(8)",
        lambda square: (log_quotient(square) - 2 - 2 * square / 3) / square**2,
        lambda square: square**2 / log_quotient(square),
        (0, 0.1716**2),
        {32: 3, 64: 7},
    ),
    odd_fit("tanh", mpmath.tanh, TANH_SWITCH, {32: 5, 64: 12}),
    odd_fit("atan", mpmath.atan, 1, {32: 8, 64: 19}),
    odd_fit("sin", mpmath.sin, 0.795, {32: 3, 64: 6}),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2) for |x| <= 0.795",
        lambda square: (mpmath.cos(mpmath.sqrt(square)) - 1) / square,
        lambda square: square / mpmath.cos(mpmath.sqrt(square)),
        (0, 0.795**2),
        {32: 4, 64: 7},
    ),
    odd_fit("sinh", mpmath.sinh, 1, {32: 4, 64: 7}),
    odd_fit("asin", mpmath.asin, 0.5, {32: 5, 64: 12}),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2) for |x| <= 1",
        lambda square: erf_ratio(square) - 1,
        lambda square: 1 / erf_ratio(square),
        (0, 1),
        {32: 7, 64: 13},
    ),
    Fit(
        "ERFC",
        f"(1 + 2 x) exp(x^2) erfc(x) = 1 + P((x - {ERFC_CENTRE}) / (x + {ERFC_CENTRE})) for 0.5 <= x <= 28",
        lambda ratio: scaled_erfc(ratio) - 1,
        lambda ratio: 1 / scaled_erfc(ratio),
        (-0.7143, 0.8065),
        {32: 10, 64: 22},
    ),
    Fit(
        "LGAMMA",
        "lgamma(2 + x) = LGAMMA_SLOPE x + x^2 P(x) for |x| <= 0.5",
        lambda x: (mpmath.loggamma(2 + x) / x - 1 + mpmath.euler) / x,
        lambda x: x**2 / mpmath.loggamma(2 + x),
        (-0.5, 0.5),
        {32: 9, 64: 19},
    ),
]


def pieces(x: mpf, width: int, places: list[int], floats: int = 1) -> list[mpf]:
    """`x` as a sum: a piece that ends at each of the binary `places`, and then so many full `floats`."""
    parts: list[mpf] = []
    for place in places:
        parts.append(mpmath.nint((x - sum(parts)) * 2**place) / 2**place)
    for _ in range(floats):
        parts.append(rounded(x - sum(parts), PRECISION[width]))
    return parts


def log_two_pieces(width: int) -> list[mpf]:
    return pieces(mpmath.log(2), width, [PRECISION[width] - EXPONENT_BITS[width] - 1])


def short_half_pi_pieces(width: int) -> list[mpf]:
    precision = PRECISION[width]
    spare = QUARTER_TURN_BITS[width]
    return pieces(mpmath.pi / 2, width, [precision - spare - 1, precision, 2 * precision - spare + 1])


def two_over_pi_words(width: int) -> list[int]:
    """Enough words for a window of four at the greatest exponent."""
    count = (2 ** (EXPONENT_BITS[width] - 1) - PRECISION[width] + width) // width + 4
    with mpmath.workprec(width * (count + 1)):
        bits = int(mpmath.ldexp(2 / mpmath.pi, width * (count - 1)))
    return [bits >> (width * n) & (2**width - 1) for n in reversed(range(count))]


def bernoulli_numbers(width: int) -> list[mpf]:
    return [mpmath.bernoulli(2 * n + 2) for n in range({32: 4, 64: 9}[width])]


def table(name: str, comment: str, rows: dict[int, list[mpf]] | dict[int, list[int]]) -> Iterator[str]:
    kind = "int" if any(isinstance(row[0], int) for row in rows.values()) else "float"
    yield from textwrap.wrap(comment, 110, initial_indent="#: ", subsequent_indent="#: ")
    yield f"{name}: dict[int, tuple[{kind}, ...]] = {{"
    for width, row in rows.items():
        yield f"    {width}: ("
        for number in row:
            yield f"        0x{number:0{width // 4}X}," if kind == "int" else f"        {float(number)!r},"
        yield "    ),"
    yield "}"
    yield ""


def lines() -> Iterator[str]:
    yield '"""Generated by tools/coefficients.py: edit that script, not this file.'
    yield ""
    yield "Each table is keyed by the width of the float. Polynomials begin with their constant term."
    yield '"""'
    yield ""
    yield "#: Where tanh changes from its polynomial to the exponential."
    yield f"TANH_SWITCH = {TANH_SWITCH}"
    yield "#: See ERFC."
    yield f"ERFC_CENTRE = {ERFC_CENTRE}"
    yield ""
    for fit in FITS:
        solved = {width: fit.solve(width) for width in fit.terms}
        errors = " and ".join(f"2^{float(mpmath.log(error, 2)):.1f}" for _, error in solved.values())
        rows = {width: coefficients for width, (coefficients, _) in solved.items()}
        yield from table(fit.name, f"{fit.meaning}, within {errors}.", rows)
    yield "#: A product with one of the first three SHORT_HALF_PI is exact for an integer of so many bits."
    yield f"QUARTER_TURN_BITS = {QUARTER_TURN_BITS}"
    yield ""
    constants = [
        ("LOG_TWO", "log(2) as a sum. The first piece times an exponent is exact.", log_two_pieces),
        ("TWO_THIRDS", "2/3 as a sum.", lambda width: pieces(mpf(2) / 3, width, [], 2)),
        ("LOG_TEN", "log(10) as a sum.", lambda width: pieces(mpmath.log(10), width, [], 2)),
        ("LOG2_E", "1 / log(2) as a sum.", lambda width: pieces(1 / mpmath.log(2), width, [], 2)),
        ("LOG10_E", "1 / log(10) as a sum.", lambda width: pieces(1 / mpmath.log(10), width, [], 2)),
        ("LOG_PI", "log(pi) as a sum.", lambda width: pieces(mpmath.log(mpmath.pi), width, [], 2)),
        ("LGAMMA_SLOPE", "digamma(2) as a sum.", lambda width: pieces(1 - mpmath.euler, width, [], 2)),
        ("BERNOULLI", "B(2), B(4), ...: as many as Stirling's series needs from 8.5 up.", bernoulli_numbers),
        ("HALF_PI", "pi / 2 as a sum.", lambda width: pieces(mpmath.pi / 2, width, [], 3)),
        ("SHORT_HALF_PI", "pi / 2 as a sum of pieces that need no fma.", short_half_pi_pieces),
        ("TWO_OVER_PI", "The bits of 2 / pi, beginning one word before the point.", two_over_pi_words),
    ]
    for name, comment, make in constants:
        yield from table(name, comment, {width: make(width) for width in PRECISION})
    words = (f"{width}: 0x{int(mpmath.nint(mpmath.ldexp(mpmath.pi, width - 2))):X}" for width in PRECISION)
    yield "#: The first word of pi / 4 after the point, rounded."
    yield f"QUARTER_PI_WORD = {{{', '.join(words)}}}"


if __name__ == "__main__":
    with mpmath.workprec(256):
        OUTPUT.write_text("\n".join(lines()) + "\n")
