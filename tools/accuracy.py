"""Writes the math functions' errors into docs/numerics.md: `python -m tools.accuracy [NAME ...]`.

With names, only those functions are measured, and the other rows stay as they are.
"""

import math
import re
import sys
from pathlib import Path

import numpy as np

import anyfloat as af
from anyfloat.formats import BUILT_IN
from tests.support import oracle
from tests.support.accuracy import COMPLEX_FUNCTIONS, FUNCTIONS, real_errors, worst_complex, worst_real
from tests.support.kernels import runnable_targets
from tests.support.values import values_of

PAGE = Path(__file__).parent.parent / "docs/numerics.md"
FLOATS = [each for each in BUILT_IN.values() if isinstance(each, af.FloatFormat)]
NARROW = {
    "8 bits or fewer": [each for each in FLOATS if each.bits <= 8],
    "bfloat16": [af.bfloat16],
    "float16": [af.float16],
}
#: A function of two operands gets every value of one beside as many of the other as make so many pairs.
PAIRS = 1 << 20
#: Of the hard inputs of float32 and float64, mpmath gets one in so many.
SPECIAL_STEP = 3
_TABLE = re.compile(r"(?<=<!-- errors -->\n).*(?=<!-- end of errors -->)", re.DOTALL)


def worst_narrow(row, format):
    """Through the public op, on every code. A result beyond the format must be stored as a cast stores it."""
    values = oracle.decode(format, np.arange(1 << format.bits, dtype=np.uint64))
    inputs = [values]
    if len(row.domains) == 2:
        partners = np.random.default_rng(0).permutation(values)[: PAIRS // values.size]
        inputs = [grid.ravel() for grid in np.meshgrid(values, partners)]
    result = values_of(row.function(*(af.asarray(x, format) for x in inputs)))
    exact = row.reference(*inputs)
    stored = oracle.rounded(format, exact)
    is_inside = (format.min <= exact) & (exact <= format.max)
    exact = np.where(is_inside & (exact != 0), exact, stored)

    def unit(size):
        exponent = np.frexp(np.maximum(size, 2.0**format.min_exponent))[1] - 1
        return np.ldexp(1.0, exponent - format.mantissa_bits)

    return real_errors(row, result, exact, inputs, unit).max()


def cells(row):
    def shown(errors):
        return " / ".join(f"{math.ceil(error * 100) / 100:.2f}" for error in errors)

    targets = runnable_targets()
    yield f"`{row}`"
    for formats in NARROW.values():
        yield shown([max(worst_narrow(row, format) for format in formats)])
    for dtype in ("float32", "float64"):
        yield shown(worst_real(row, dtype, each, SPECIAL_STEP)[0] for each in targets)
    for dtype in ("float32", "float64"):
        yield (
            shown(worst_complex(row, dtype, each)[0] for each in targets) if row in COMPLEX_FUNCTIONS else ""
        )


def line(cells):
    return f"| {' | '.join(cells)} |\n"


def table(old, names):
    """Measure the functions that are named or have no row yet, or all of them if none is named."""
    heads = ["Function", *NARROW, "float32", "float64", "complex64", "complex128"]
    known = {each.split("`")[1]: each for each in old.splitlines(keepends=True) if each.startswith("| `")}
    kept = {name: each for name, each in known.items() if names and name not in names}
    rows = [kept.get(str(row)) or line(cells(row)) for row in sorted(FUNCTIONS, key=str)]
    return "".join([line(heads), line(["---"] * len(heads)), *rows])


if __name__ == "__main__":
    if [target.has("fma") for target in runnable_targets()] != [True, False]:
        raise SystemExit("This needs an x86-64 CPU with fma, which can also run code without it.")
    names = sys.argv[1:]
    if unknown := set(names) - set(map(str, FUNCTIONS)):
        raise SystemExit(f"tests/table/functions.py has no row to measure for {', '.join(sorted(unknown))}.")
    with np.errstate(all="ignore"):
        text = _TABLE.sub(lambda old: table(old[0], names), PAGE.read_text("utf-8"))
    PAGE.write_text(text, "utf-8")
