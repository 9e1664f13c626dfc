"""The gradient of every op of the table, against differences of its NumPy reference."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.grid import FORMATS, sampled
from tests.support.values import arithmetic_type, assert_equal, ordinary, part_of, values_of
from tests.table import BY_NAME, ELEMENTWISE, REDUCTIONS
from tests.table.checks import ordinary_operands

DIFFERENTIABLE = [row for row in (*ELEMENTWISE, *REDUCTIONS) if row.is_differentiable]
WIDEST = [af.float64, af.complex128]
#: The five-point rule is off by about STEP^4 from truncation and 2^-52 / STEP from rounding.
STEP, TOLERANCE = 2.0**-13, 1e-9


def takes(row, format):
    return format.kind in row.kinds


def case(row, formats, device):
    """The op and its reference as functions of the operands that have gradients, and those operands."""
    generator = np.random.default_rng(0)
    if row in REDUCTIONS:
        x = af.asarray(ordinary(formats[0], generator, (2, 3)), formats[0], device=device)
        return lambda x: row.function(x, axis=1), lambda x: row.reference(x, axis=1), [x]
    count = len(row.domains) - row.conditions
    operands = ordinary_operands(row, [af.bool] * row.conditions + [*formats][:count], device, (2, 3))
    conditions, operands = operands[: row.conditions], operands[row.conditions :]
    operands[1:] = [x[0] for x in operands[1:]]  # so that one gradient is summed over an axis
    return (
        lambda *xs: row.function(*conditions, *xs),
        lambda *xs: row.reference(*map(values_of, conditions), *xs),
        operands,
    )


def weighted(function, weights):
    """A real loss whose gradient with respect to each of the function's results is its weight."""
    return lambda *xs: sum((y * w.conj()).real.sum() for y, w in zip(function(*xs), weights, strict=True))


def weights_for(results):
    generator = np.random.default_rng(1)
    formats = [WIDEST[y.dtype.kind == "c"] for y in results]
    return [
        af.asarray(ordinary(format, generator, y.shape), device=y.device)
        for y, format in zip(results, formats, strict=True)
    ]


def gradients(loss, operands):
    return af.grad(loss, tuple(range(len(operands))))(*operands)


def assert_matches_differences(found, loss, inputs):
    """PyTorch's convention: the slope along the real part, plus i times that along the imaginary part."""
    for number, (gradient, x) in enumerate(zip(found, inputs, strict=True)):
        expected = np.zeros_like(x)
        for index in np.ndindex(x.shape):
            for direction in (1, 1j)[: 1 + (x.dtype.kind == "c")]:
                for steps, weight in ((-2, 1), (-1, -8), (1, 8), (2, -1)):
                    moved = x.copy()
                    moved[index] += steps * STEP * direction
                    value = loss(*inputs[:number], moved, *inputs[number + 1 :])
                    expected[index] += direction * weight * value / (12 * STEP)
        bound = TOLERANCE * max(np.abs(expected).max(), abs(loss(*inputs)), 1)
        np.testing.assert_allclose(values_of(gradient), expected, rtol=0, atol=bound, strict=True)


def check_first_order(function, reference, operands):
    weights = weights_for([function(*operands)])
    found = gradients(weighted(lambda *xs: [function(*xs)], weights), operands)
    loss = weighted(lambda *xs: [reference(*xs)], [values_of(w) for w in weights])
    assert_matches_differences(found, loss, [values_of(x) for x in operands])


@pytest.mark.parametrize(("row", "format"), sampled(DIFFERENTIABLE, WIDEST, 2, where=takes))
def test_first_order(row, format, device):
    function, reference, operands = case(row, [format] * 2, device)
    check_first_order(function, reference, operands)
    if row in ELEMENTWISE:
        check_first_order(af.fuse(function), reference, operands)


@pytest.mark.parametrize(
    ("row", "pair"),
    sampled(
        [BY_NAME[name] for name in ("add", "multiply", "divide", "pow", "where")],
        [(*WIDEST,), (*WIDEST[::-1],)],
        1,
    ),
)
def test_real_and_complex_operands_together(row, pair, device):
    check_first_order(*case(row, pair, device))


@pytest.mark.parametrize(("row", "format"), sampled(DIFFERENTIABLE, WIDEST, 1, where=takes))
def test_second_order(row, format, device):
    """The first gradient is checked above. The op is squared, so that it depends on what flows back too."""
    function, _, operands = case(row, [format] * 2, device)
    first = weighted(lambda *xs: [af.square(function(*xs))], weights_for([function(*operands)]))
    second = weighted(lambda *xs: gradients(first, xs), weights_for(operands))
    assert_matches_differences(
        gradients(second, operands),
        lambda *xs: second(*(af.asarray(x, device=device) for x in xs)).item(),
        [values_of(x) for x in operands],
    )


@pytest.mark.parametrize(
    ("row", "format"),
    sampled(DIFFERENTIABLE, [each for each in FORMATS if each.kind in "fc"], 1, where=takes),
)
def test_a_gradient_is_computed_wide_and_has_its_own_format(row, format, device):
    function, _, operands = case(row, [format] * 2, device)
    wide = af.dtype(np.result_type(arithmetic_type(format), 1j if format.kind == "c" else 1.0))
    twins = [x.astype(wide).requires_grad_() for x in operands]
    leaves = [x.copy().requires_grad_() for x in operands]
    for xs in (twins, leaves):
        result = function(*xs)
        result.backward(af.full(result.shape, 0.75, device=device))
    kept = not isinstance(format, af.BlockFormat) and part_of(format).bits >= 16
    expected = format if kept else af.complex64 if format.kind == "c" else af.float32
    for x, twin in zip(leaves, twins, strict=True):
        assert x.grad.dtype is expected
        np.testing.assert_array_equal(values_of(x.grad), values_of(twin.grad.astype(expected)))


@pytest.mark.parametrize(
    "row", [row for row in BY_NAME.values() if row.result in ("bool", "position")], ids=str
)
def test_no_gradient_flows_through_a_bool_or_a_position(row, device):
    x = af.ones(2, device=device, requires_grad=True)
    assert not row.function(*[x] * len(getattr(row, "domains", "x"))).requires_grad


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (af.abs, [0.0, -2.0], [0, -1]),
        (af.abs, [0j, 2j], [0, 1j]),
        (lambda x: af.maximum(x, 1), [0.0, 1.0, 2.0, np.nan], [0, 0.5, 1, 1]),
        (lambda x: af.minimum(1, x), [0.0, 1.0, 2.0], [1, 0.5, 0]),
        (lambda x: af.maximum(x, 0.1), [0.0, 0.1, 2.0], [0, 0.5, 1]),
        (af.max, [3.0, 1.0, 3.0, 3.0, 3.0], [0.25, 0, 0.25, 0.25, 0.25]),
        (af.min, [1.0, np.nan, 0.0], [0, 1, 0]),
        (lambda x: x**0, [0.0, 2.0], [0, 0]),
        (lambda x: x**1, [0.0, -2.0], [1, 1]),
        (lambda x: x**3, [0.0, -2.0], [0, 12]),
        (lambda x: 0**x, [0.0, 2.0], [0, 0]),
        (af.sqrt, [0.0, 4.0], [np.inf, 0.25]),
        (af.tanh, [100.0, -100.0], [0, 0]),
        (lambda x: 3 / x, [2.0, -1.0], [-0.75, -3]),
        (lambda x: 7 % x, [2.0, -2.0], [-3, 4]),
        (lambda x: x.astype("e2m1", rounding="up"), [0.1, 100.0], [1, 1]),
    ],
)
def test_gradients_at_corners(function, at, expected, device):
    gradient = af.grad(lambda x: function(x).sum())(af.asarray(at, device=device))
    assert gradient.tolist() == expected


def test_ties_are_counted_wide(device):
    gradient = af.grad(af.max)(af.ones(1024, af.bfloat16, device=device))
    assert_equal(gradient, np.full(1024, 2.0**-10))
