"""Real functions against NumPy in a wider type, and against mpmath where NumPy has no such function."""

import itertools
import math

import mpmath
import numpy as np
import pytest

from anyfloat import ir
from anyfloat.numerics import elementary
from tests.support.accuracy import FUNCTIONS, binary_inputs, unary_inputs, worst_real
from tests.support.kernels import evaluate
from tests.support.ulps import (
    SAMPLES,
    any_floats,
    assert_same_bits,
    assert_within,
    each_target,
    each_type,
    log_uniform,
    near_quarter_turns,
    neighbours,
    special_values,
    widened,
)
from tests.table import BY_NAME

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@each_target
@each_type
@pytest.mark.parametrize("row", FUNCTIONS, ids=str)
def test_errors_are_within_their_bounds(row, dtype, target, whole_grid):
    error, at = worst_real(row, dtype, target, 5 if whole_grid else 61)
    assert error <= max(row.ulps, 0.5), at


@each_target
@each_type
@pytest.mark.parametrize(("base", "exponents"), [(2, range(-126, 128)), (10, range(11))])
def test_whole_powers_of_a_base_are_exact_both_ways(base, exponents, dtype, target):
    powers, exponents = np.array([float(base) ** n for n in exponents], dtype), np.array(exponents, dtype)
    assert_same_bits(evaluate(getattr(elementary, f"exp{base}"), exponents, target=target), powers)
    assert_same_bits(evaluate(getattr(elementary, f"log{base}"), powers, target=target), exponents)


@each_type
@pytest.mark.parametrize("order", range(4))
def test_polygamma(order, dtype):
    x = np.concatenate([np.linspace(-6.3, 12.2, 38), [1e-3, -1e-3, 1e4, -1000.25]]).astype(dtype)
    with mpmath.workprec(100):
        exact = np.array([float(mpmath.polygamma(order, point)) for point in x.tolist()])
    result = evaluate(lambda x: elementary.polygamma(order, x), x)
    # Each power of the cotangent brings the errors of a sine and a cosine, and the two terms may cancel.
    bound = 8 * (order + 1) * np.finfo(dtype).eps
    np.testing.assert_allclose(result, exact, rtol=bound, atol=bound * math.factorial(order))


@each_target
@each_type
def test_sin_cos(dtype, target):
    turns = np.concatenate([np.arange(1, 5000), np.random.default_rng(3).integers(1, 2**20, SAMPLES)])
    multiples = neighbours(turns * (np.pi / 2), dtype, 1)
    x = np.concatenate([unary_inputs(dtype), near_quarter_turns(dtype), multiples])
    sine, cosine = evaluate(elementary.sin_cos, x, target=target)
    assert_within(2, sine, np.sin(widened(x)), x)
    assert_within(2, cosine, np.cos(widened(x)), x)


@each_target
@each_type
def test_sin_cos_pi(dtype, target):
    random = np.random.default_rng(4)
    pieces = [any_floats(random, dtype, 300), log_uniform(random, dtype, -4, 3)[: SAMPLES // 20]]
    pieces += [log_uniform(random, dtype, 3, 56)[:300], neighbours(np.arange(1, 17) / 4, dtype, 2)]
    x = np.concatenate([special_values(dtype), *pieces])
    x = x[np.isfinite(x)]
    sine, cosine = evaluate(elementary.sin_cos_pi, x, target=target)
    with mpmath.workprec(100):
        exact_sine, exact_cosine = (
            np.array([str(function(point)) for point in x.tolist()], widened(x).dtype)
            for function in (mpmath.sinpi, mpmath.cospi)
        )
    assert_within(4, sine, np.where(exact_sine == 0, np.copysign(0, x), exact_sine), x)
    assert_within(4, cosine, exact_cosine, x)
    assert np.isnan(
        evaluate(elementary.sin_cos_pi, np.array([np.inf, -np.inf, np.nan], dtype), target=target)
    ).all()


@each_target
@each_type
def test_power(dtype, target):
    info, random = np.finfo(dtype), np.random.default_rng(5)
    # The error of the logarithm is magnified most when the result is near either end of the range.
    near_one = 1 + log_uniform(random, dtype, -info.nmant, -1)
    bases = abs(np.concatenate([any_floats(random, dtype), log_uniform(random, dtype, -1, 1), near_one]))
    exponents = random.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, bases.size) / np.log2(bases)
    x, y = binary_inputs(dtype)
    x = np.concatenate([x, bases, -bases])
    y = np.concatenate([y, exponents, np.rint(exponents)]).astype(dtype)
    x, y = (np.where(np.isnan(side), np.nan, side) for side in (x, y))  # C leaves signalling NaNs open
    assert_within(4, evaluate(elementary.power, x, y, target=target), np.power(widened(x), widened(y)), x, y)


@each_target
@each_type
def test_power_is_exact_where_the_result_is_a_float(dtype, target):
    limit = 2 << np.finfo(dtype).nmant
    cases = [(x, y, x**y) for x, y in itertools.product(range(-300, 300), range(54)) if abs(x**y) <= limit]
    cases += [(x * x, 0.5, x) for x in range(4096)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    cases += [(x, 1, x) for x in any_floats(np.random.default_rng(6), dtype).tolist()]
    x, y, expected = np.array(cases, dtype).T
    assert_same_bits(evaluate(elementary.power, x, y, target=target), expected)


@each_target
@each_type
@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_division_equals_numpy(name, dtype, target):
    x, y = binary_inputs(dtype)
    assert_same_bits(evaluate(getattr(elementary, name), x, y, target=target), BY_NAME[name].reference(x, y))


def every_function(x, y):
    unary = [elementary.exp, elementary.expm1, elementary.log, elementary.log1p, elementary.tanh]
    unary += [elementary.lgamma, elementary.erfc, elementary.sinh, elementary.asinh, elementary.acos]
    binary = [
        elementary.atan2,
        elementary.hypot,
        elementary.power,
        elementary.remainder,
        elementary.floor_divide,
    ]
    waves = [*elementary.sin_cos(x), *elementary.sin_cos_pi(x)]
    return (*(function(x) for function in unary), *(function(x, y) for function in binary), *waves)


@each_type
@pytest.mark.parametrize("lanes", [8, 32])
def test_a_lane_does_not_depend_on_the_others(lanes, dtype):
    order = np.random.default_rng(7).permutation(5 * SAMPLES)[:SAMPLES]
    x, y = (side[order] for side in binary_inputs(dtype))
    together, alone = (evaluate(every_function, x, y, lanes=count) for count in (lanes, 1))
    assert_same_bits(np.array(together), np.array(alone))


def traced_nodes(function, target):
    """The nodes of a function of two float32 vectors."""

    def body():
        memory = ir.buffer("memory", ir.f32)
        for result in function(memory.load(0, 8), memory.load(8, 8)):
            memory.store(0, result)

    return list(ir.trace("test", target, body).body.walk())


@each_target
def test_float32_computes_in_32_bits(target):
    nodes = traced_nodes(every_function, target)
    wide = [node for node in nodes if node.type.bits == 64 and node.op != "constant"]
    indices = {id(node.arguments[0]) for node in nodes if node.op == "gather"}
    assert all(id(node) in indices for node in wide)


@each_target
def test_the_hot_functions_neither_branch_nor_gather(target):
    nodes = traced_nodes(lambda x, _: (elementary.exp(x), elementary.log(x), elementary.tanh(x)), target)
    assert not [node.op for node in nodes if node.blocks or node.op == "gather"]
