"""The hard inputs of the math functions, and their errors there. `tools/accuracy.py` publishes those."""

import math
from functools import cache

import numpy as np

import anyfloat as af
from anyfloat.core.expressions import leaf
from anyfloat.core.symbols import Trace
from anyfloat.numerics.complex import functions as complex_math
from anyfloat.numerics.complex import trigonometry as complex_trigonometry
from anyfloat.numerics.number import Complex, parts_of
from tests.support.kernels import evaluate
from tests.support.ulps import (
    SAMPLES,
    any_floats,
    log_uniform,
    near_quarter_turns,
    neighbours,
    special_values,
    ulp,
    widened,
)
from tests.table.functions import ROWS

#: `angle` is `atan2`, and the error of a complex power grows with its exponent.
_UNMEASURED = ("angle", "pow", "exp2", "exp10")
#: The functions that are measured, and those of them that have a measured complex form.
FUNCTIONS = [row for row in ROWS if row.name != "angle"]
COMPLEX_FUNCTIONS = [row for row in ROWS if "c" in row.kinds and row.name not in _UNMEASURED]
#: Their reference is mpmath, which is slow.
_SPECIAL = ("erf", "erfc", "lgamma")


def definition_of(row):
    """The function of the kernel language that an op was made from, so that its row is all that it needs."""
    trace = Trace()
    operands = [trace.symbol(leaf(number, af.float32)) for number in range(len(row.domains))]
    return trace.expression(row.function(*operands)).scalar_op.evaluate


def unary_inputs(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(1)
    thresholds = np.log([info.max, info.smallest_normal, info.smallest_subnormal], dtype=np.float64)
    seams = [0.75, 0.5**0.5, 2**0.5, 2**0.5 - 1, 1 - 0.5**0.5, 1, 6144, 2**17, 1.5 * 2**20, 2**30]
    seams += [
        *np.arange(1.5, 9),
        3,
        6,
        2.0 ** (info.nmant + 3),
        2.0 ** -(info.nmant + 3),
        *np.log10([info.max], dtype=float),
    ]
    centres = [*abs(thresholds), math.log(2) - thresholds[2], *(np.arange(1, 12) * math.log(2) / 4), *seams]
    edges = neighbours([*centres, info.smallest_normal, *np.exp2(np.arange(-8, 8))], dtype, 100)
    return np.concatenate(
        [
            special_values(dtype),
            edges,
            -edges,
            any_floats(random, dtype),
            log_uniform(random, dtype, -60, 0),
            log_uniform(random, dtype, -3, 3),
            log_uniform(random, dtype, 3, 32),
            log_uniform(random, dtype, info.minexp - info.nmant, info.minexp + 2),
            *(centre + log_uniform(random, dtype, -info.nmant, -1) for centre in (-1, 1, 2)),
            # Beside the poles of the gamma function are the zeros of its logarithm.
            (random.integers(-18, -1, SAMPLES) + log_uniform(random, dtype, -info.nmant, -1)).astype(dtype),
            random.uniform(-28, 28, SAMPLES).astype(dtype),
            near_quarter_turns(dtype),
            random.uniform(thresholds[2] - 3, thresholds[0] + 3, SAMPLES).astype(dtype),
        ]
    )


def binary_inputs(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(2)
    anywhere = any_floats(random, dtype)
    pairs = [
        [grid.ravel() for grid in np.meshgrid(special_values(dtype), special_values(dtype))],
        (any_floats(random, dtype), any_floats(random, dtype)),
        (anywhere, anywhere * log_uniform(random, dtype, -4, 4)),
        (anywhere * random.integers(-99, 99, SAMPLES).astype(dtype), anywhere),
        [log_uniform(random, dtype, -30, 30) for _ in range(2)],
        [log_uniform(random, dtype, info.minexp - info.nmant, info.minexp + 4) for _ in range(2)],
        [log_uniform(random, dtype, info.maxexp - 3, info.maxexp - 0.01) for _ in range(2)],
        [random.integers(-20, 20, SAMPLES).astype(dtype) for _ in range(2)],
    ]
    return [np.concatenate(side) for side in zip(*pairs, strict=True)]


def joined(real, imag):
    z = np.empty(real.shape, np.result_type(real, np.complex64))
    z.real, z.imag = real, imag
    return z


def apply_complex(name, *operands, **options):
    definition = getattr(complex_math if hasattr(complex_math, name) else complex_trigonometry, name)
    return _on_complex(definition, *operands, **options)


def _on_complex(definition, *operands, target=None, lanes=4):
    def function(*parts):
        return parts_of(definition(*map(Complex, parts[::2], parts[1::2])))

    parts = [part for z in operands for part in (z.real, z.imag)]
    result = evaluate(function, *parts, target=target, lanes=lanes)
    return joined(*result) if isinstance(result, tuple) else result


def complex_inputs(dtype, seed=0):
    info, random = np.finfo(dtype), np.random.default_rng(seed)

    def sized(low, high):
        return log_uniform(random, dtype, low, high)

    anywhere, angle, poles = any_floats(random, dtype), sized(-20, 2), near_quarter_turns(dtype)
    overflow = np.log(info.max) + sized(-4, 0)
    pairs = [
        (any_floats(random, dtype), any_floats(random, dtype)),
        (anywhere, anywhere * sized(-3, 3)),
        (sized(-3, 3), sized(-3, 3)),
        (sized(-30, 10), sized(-30, 30)),
        (np.cos(angle), np.sin(angle)),
        (np.cos(angle) - 1, np.sin(angle)),
        (1 + sized(-info.nmant - 2, -1), sized(-info.nmant - 8, -1)),
        (sized(-info.nmant - 8, -1), 1 + sized(-info.nmant - 2, -1)),
        (np.sign(angle), sized(info.minexp - info.nmant, 0)),
        (sized(-30, 0), sized(-30, 0)),
        (overflow, sized(-3, 3)),
        (-overflow - abs(sized(-2, 6)), sized(-3, 3)),
        (np.resize(sized(-80, 0), poles.size), poles),
        [sized(info.minexp - info.nmant + 1, info.minexp + 3) for _ in range(2)],
        [sized(info.maxexp - 3, info.maxexp - 0.01) for _ in range(2)],
    ]
    z = joined(*(np.concatenate([part[::4] for part in side]) for side in zip(*pairs, strict=True)))
    return z[np.isfinite(z)]


def real_errors(row, result, exact, inputs, unit):
    """In `unit(size)`. NaN, an infinity or a signed zero in the wrong place is an infinite error."""
    is_relative = (inputs[0] > 0) & (row.name == "lgamma")
    size = np.maximum(abs(exact), np.where(is_relative, 0, row.least_size))
    rounded = exact.astype(result.dtype)
    is_same = (result == rounded) & (np.signbit(result) == np.signbit(exact))
    is_same |= np.isnan(result) & np.isnan(exact)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(result) | (size == 0)
    return np.where(is_special, np.where(is_same, 0, np.inf), abs(result - exact) / unit(size))


def complex_errors(result, exact):
    """Parts that overflow must be the same infinity; the others are measured against the norm."""
    rounded = exact.astype(result.dtype)
    sides = [(result.real, rounded.real, exact.real), (result.imag, rounded.imag, exact.imag)]
    distance = np.hypot(
        *(np.where(np.isinf(near) & (got == near), 0, got - true) for got, near, true in sides)
    )
    size = abs(exact)
    unit = np.maximum(ulp(size, result.real.dtype), size * np.finfo(result.dtype).eps / 2)
    return np.where(distance == 0, 0, distance / unit)


@cache
def _real_cases(row, dtype, special_step):
    inputs = binary_inputs(dtype) if len(row.domains) == 2 else [unary_inputs(dtype)]
    if row.name in _SPECIAL:
        inputs = [np.concatenate([special_values(dtype), inputs[0][::special_step]])]
    inputs = [np.where(np.isnan(x), np.nan, x) for x in inputs]  # C leaves signalling NaNs open
    return inputs, row.reference(*map(widened, inputs))


def worst_real(row, dtype, target, special_step=1):
    """The largest error in ulps, and its operands. `special_step` thins the inputs that mpmath gets."""
    inputs, exact = _real_cases(row, dtype, special_step)
    result = evaluate(definition_of(row), *inputs, target=target)
    errors = real_errors(row, result, exact, inputs, lambda size: ulp(size, dtype))
    return errors.max(), [x[errors.argmax()] for x in inputs]


def worst_complex(row, dtype, target, step=1):
    z = complex_inputs(dtype)[::step]
    z = z[(z != 0) & (z != -1)]  # poles, which have no norm to measure by
    errors = complex_errors(_on_complex(definition_of(row), z, target=target), row.reference(widened(z)))
    return errors.max(), z[errors.argmax()]
