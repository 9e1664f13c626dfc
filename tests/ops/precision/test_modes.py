"""`af.precision(rounding=)` and `fma`, against exact fractions."""

import math
import operator
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.devices import capabilities

MODES = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd")
WIDE = ["bf16", "f16", "float32", "float64", af.FloatFormat(8, 40), af.FloatFormat(11, 51)]


def _root(x):
    """Within 2^-130 of the root, and on the same side of any float."""
    shift = 130 + (x.denominator.bit_length() + 1) // 2
    scaled = x * 4**shift
    whole = math.isqrt(scaled.numerator // scaled.denominator)
    return Fraction(2 * whole + (whole * whole != scaled), 2 ** (shift + 1))


OPS = {
    "add": (operator.add, np.add, 2),
    "subtract": (operator.sub, np.subtract, 2),
    "multiply": (operator.mul, np.multiply, 2),
    "divide": (operator.truediv, np.divide, 2),
    "sqrt": (_root, np.sqrt, 1),
    "fma": (lambda a, b, c: a * b + c, lambda a, b, c: a * b + c, 3),
}


def ieee(x, format, mode):
    """A fraction other than 0, rounded as IEEE 754 says."""
    sign = 1 if x.numerator > 0 else -1
    top, bottom = abs(x.numerator), x.denominator
    exponent = top.bit_length() - bottom.bit_length()
    exponent -= top << max(-exponent, 0) < bottom << max(exponent, 0)
    ulp_exponent = max(exponent, 1 - format.bias) - format.mantissa_bits
    step = bottom << max(ulp_exponent, 0)
    count, rest = divmod(top << max(-ulp_exponent, 0), step)
    is_outward = mode == ("up" if sign > 0 else "down")
    count += {
        "nearest_even": 2 * rest > step or (2 * rest == step and count % 2),
        "nearest_away": 2 * rest >= step,
        "odd": rest and not count % 2,
    }.get(mode, rest and is_outward) > 0
    if count.bit_length() + ulp_exponent <= 1024 and math.ldexp(count, ulp_exponent) <= format.max:
        return math.ldexp(count, ulp_exponent) * sign
    return (math.inf if is_outward or mode.startswith("nearest") else format.max) * sign


def exact_results(name, operands):
    """Fractions, or floats where the result is 0 or not finite."""
    exact, rough, _ = OPS[name]
    with np.errstate(all="ignore"):
        units = [
            np.where(np.isfinite(x), np.sign(x), x) * np.where(x == 0, np.copysign(1, x), 1) for x in operands
        ]
        specials = rough(*units)
    results = []
    for special, *row in zip(specials.tolist(), *(x.tolist() for x in operands), strict=True):
        is_ordinary = math.isfinite(special) and all(map(math.isfinite, row))
        value = exact(*map(Fraction, row)) if is_ordinary else special
        results.append(value or (special if special == 0 else 0.0))
    return results


def with_signed_zeros(name, operands, results, mode):
    """A sum that cancels is -0 when rounding down."""
    if mode != "down" or name not in ("add", "subtract", "fma"):
        return results
    signs = [np.signbit(x) for x in operands]
    first = signs[0] ^ signs[1] if name == "fma" else signs[0]
    has_negative = first | (~signs[-1] if name == "subtract" else signs[-1])
    return [
        -0.0 if x == 0 and is_negative else x for x, is_negative in zip(results, has_negative, strict=True)
    ]


def computed(name, format, operands, mode, device):
    tensors = [af.asarray(x, dtype=format).to_device(device) for x in operands]
    with af.precision(rounding=mode):
        result = getattr(af, name)(*tensors)
    assert result.dtype is af.dtype(format)
    return np.array(result.tolist())


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "sqrt"])
@pytest.mark.parametrize("format", ["e4m3", "e5m2", "posit8"])
def test_every_pair_of_8_bit_values(format, name, device):
    format = af.dtype(format)
    every = oracle.decode(format, np.arange(256))
    operands = [every] if name == "sqrt" else [np.repeat(every, 256), np.tile(every, 256)]
    exact = exact_results(name, operands)
    # With so many spare bits, a result that is rounded to odd stands for the exact one.
    to_odd = cache(lambda *ratio: ieee(Fraction(*ratio), af.float64, "odd"))
    stand_ins = [to_odd(*x.as_integer_ratio()) if type(x) is Fraction else x for x in exact]
    for mode in MODES if capabilities(device).exact_arithmetic else MODES[1:]:
        expected = oracle.rounded(format, np.array(with_signed_zeros(name, operands, stand_ins, mode)), mode)
        got = computed(name, format, operands, mode, device)
        oracle.assert_same(got, expected, np.transpose(operands))
    low, high = (oracle.rounded(format, np.array(stand_ins), mode) for mode in ("down", "up"))
    got = computed(name, format, operands, "stochastic", device)
    assert ((got == low) | (got == high) | (np.isnan(got) & np.isnan(low))).all()


def hard_operands(format, count, size=1500):
    """Short and long significands, with exponents that are near, far apart and at the range's ends."""
    generator = np.random.default_rng(count)
    width = format.mantissa_bits
    lowest = 1 - format.bias - width
    near = generator.integers(-3, 4, size)
    operands = []
    for _ in range(count):
        fractions = generator.integers(0, 1 << width, size) >> generator.choice(
            [0, 0, width - 1, width], size
        )
        fractions = np.where(generator.random(size) < 0.15, (1 << width) - 1 - fractions % 2, fractions)
        exponents = generator.choice(
            [
                near,
                near - width - generator.integers(-1, 3, size),
                generator.integers(lowest, format.bias + 1, size),
                generator.integers(lowest, lowest + 2 * width, size),
                generator.integers(lowest // 2 - 2, lowest // 2 + width, size),
                generator.integers(format.bias - 1, format.bias + 1, size),
            ],
            size,
        )[np.arange(size), np.arange(size)]
        values = np.ldexp(1 + fractions / 2**width, exponents) * generator.choice([-1, 1], size)
        values = np.array([x and ieee(Fraction(x), format, "toward_zero") for x in values])
        values[generator.integers(0, size, 90)] = generator.choice([0.0, -0.0, np.inf, -np.inf, np.nan], 90)
        operands.append(values)
    if count == 3:  # so that the addend cancels the product's leading bits
        operands[0][::5], operands[1][::5] = np.frexp(operands[0][::5])[0], np.frexp(operands[1][::5])[0]
        products = np.nan_to_num(operands[0][::5] * operands[1][::5], posinf=1, neginf=1)
        operands[2][::5] = [x and -ieee(Fraction(x), format, "nearest_even") for x in products]
    return operands


def on_devices_that_hold(formats):
    return [
        pytest.param(each, marks=[pytest.mark.needs_float64] * (each == "float64"), id=str(each))
        for each in formats
    ]


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("format", on_devices_that_hold(WIDE))
@np.errstate(all="ignore")
def test_hard_samples_of_wider_formats(format, name, device):
    format = af.dtype(format)
    operands = hard_operands(format, OPS[name][2])
    exact = exact_results(name, operands)
    is_exempt = not capabilities(device).exact_arithmetic and name != "fma"
    for mode in MODES[is_exempt:]:
        signed = with_signed_zeros(name, operands, exact, mode)
        expected = [ieee(x, format, mode) if isinstance(x, Fraction) else x for x in signed]
        oracle.assert_same(computed(name, format, operands, mode, device), expected, np.transpose(operands))


@pytest.mark.parametrize(
    "format", ["posit32", af.FixedFormat(16, 8), af.TableFormat([-0.3, 0, 0.1, 1 / 3, 1, 7])], ids=str
)
def test_down_and_up_are_the_neighbours_in_other_kinds_of_format(format, device):
    format = af.dtype(format)
    drawn = np.random.default_rng(0).uniform(0.05, 1, (3, 300)) * [[1], [1], [2.0**-70]]
    operands = [
        np.array(
            af.asarray(
                x,
                dtype=format,
            ).tolist()
        )
        for x in drawn
    ]
    operands[1][operands[1] == 0] = 1
    for name, (_, _, count) in OPS.items():
        given = [operands[0], operands[2]] if name == "add" else operands[:count]
        low, high = (computed(name, format, given, mode, device) for mode in ("down", "up"))
        for x, below, above in zip(exact_results(name, given), low, high, strict=True):
            if format.min <= x <= format.max:
                assert below <= x <= above and (below == above) == (x in (below, above))
                assert format.nearest((below + above) / 2) in (below, above)


@pytest.mark.parametrize("format", on_devices_that_hold(["e4m3", "bf16", "float32", "float64", "posit16"]))
@pytest.mark.parametrize("name", OPS)
def test_stochastic_rounding_is_unbiased_and_repeatable(format, name, device):
    size = 20_000
    given = [af.dtype(format).nearest(x) for x in (1.3, 0.0391 if name != "multiply" else 1.7, 0.11)]
    operands = [np.full(size, x) for x in given[: OPS[name][2]]]
    (exact,) = exact_results(name, [x[:1] for x in operands])
    af.random.seed(5)
    got, other = (computed(name, format, operands, "stochastic", device) for _ in range(2))
    af.random.seed(5)
    assert (computed(name, format, operands, "stochastic", device) == got).all()
    low, high = map(Fraction, (got.min(), got.max()))
    assert low <= exact <= high and len(set(got)) <= 2
    if low < high:
        assert (got != other).any()
        assert abs((got == got.max()).mean() - (exact - low) / (high - low)) < 2.2 / size**0.5


def test_stochastic_rounding_of_a_product_that_underflows_float64():
    with af.precision(rounding="stochastic"):
        got = (af.full(20_000, 2.0**-1074, "float64") * 0.3).numpy()
    assert set(got) == {0, 2.0**-1074} and abs((got > 0).mean() - 0.3) < 0.015


FORMS = {
    "eager": lambda x, y: x + y,
    "fused": af.fuse(lambda x, y: x + y),
    "fused steps": af.fuse(lambda x, y: (x + y) * 1, compute="bf16"),
    "jit": af.jit(lambda x, y: abs(x + y) * 1),
    "in place": lambda x, y: operator.iadd(x.copy(), y),
    "NumPy": np.add,
    "fma": lambda x, y: af.fma(x, x, y),
    "accumulator": lambda x, y: af.sum(af.stack([x, y]), axis=0, accumulate="bf16"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("given", "format"), [("bf16", None), ("bf16", "bf16"), ("float32", "bf16")])
def test_the_mode_reaches_every_way_to_add(form, given, format, device):
    x, y = (af.full(2, each, given, device=device) for each in (1, 2.0**-60))
    for mode, expected in [("up", 1.0078125), ("down", 1), (None, 1), ("odd", 1.0078125)] * 2:
        with af.precision(format, rounding=mode):
            result = FORMS[form](x, y)
        assert result.dtype is (x.dtype if form == "in place" else af.bfloat16)
        assert result.tolist() == [expected] * 2


def test_jit_draws_as_the_plain_function_does(device):
    def step(x):
        with af.precision("e5m2", rounding="stochastic"):
            y = af.fuse(lambda a: a * 1.1 + a * 1.1, compute="e4m3")(x * 0.9 + 0.3)
            return af.matmul(y * 0.7, af.exp(y).T, accumulate="e5m2") * 1.1, y

    x = af.full((9, 20), 0.3, device=device)
    results = []
    for function in (step, af.jit(step)):
        af.random.seed(1)
        results.append([[each.tolist() for each in function(x)] for _ in range(4)])
    assert results[0] == results[1] and results[0][2] != results[0][3]


def in_order(terms, format, mode, start=0, combine=operator.add):
    sums = [Fraction(start)]
    for term in terms:
        value = combine(sums[-1], term)
        sums.append(value and Fraction(ieee(value, format, mode)))
    return [float(each) for each in sums[1:]]


@pytest.mark.parametrize("mode", MODES[1:])
def test_narrow_accumulators_round_each_term_in_the_mode(mode, device):
    generator = np.random.default_rng(0)
    left, right = np.float32(
        generator.normal(size=(2, 3, 40)) * 2.0 ** generator.integers(-60, 3, (2, 3, 40))
    )
    x, y = (af.asarray(each, device=device) for each in (left, right))
    rows, columns = ([[Fraction(float(each)) for each in row] for row in matrix] for matrix in (left, right))
    sums = [in_order(row, af.bfloat16, mode) for row in rows]
    products = [[in_order(map(operator.mul, r, c), af.bfloat16, mode)[-1] for c in columns] for r in rows]
    factors = af.asarray([1.1, 0.93, 1.7, -1.3], device=device)
    with af.precision(rounding=mode):
        assert af.cumsum(x, 1, accumulate="bf16").tolist() == sums
        assert af.sum(x, 1, accumulate="bf16").tolist() == [each[-1] for each in sums]
        assert af.matmul(x, y.T, accumulate="bf16").tolist() == products
        assert af.einsum("ik,jk->ij", x, y, accumulate="bf16").tolist() == products
        assert af.vecdot(x, y, accumulate="bf16").tolist() == np.diagonal(products).tolist()
        outer = af.einsum("i,j->ij", x[:, 0], y[:, 0], accumulate="bf16").tolist()
        assert outer == [[ieee(r[0] * c[0], af.bfloat16, mode) for c in columns] for r in rows]
        expected = in_order(map(Fraction, factors.tolist()), af.bfloat16, mode, 1, operator.mul)
        assert af.cumprod(factors, accumulate="bf16").tolist() == expected


@pytest.mark.parametrize(
    "total",
    [
        lambda x: af.sum(x, 1, accumulate="e5m2"),
        lambda x: af.cumsum(x, 1, accumulate="e5m2")[:, -1],
        lambda x: af.matmul(x, x[0], accumulate="e5m2"),
        lambda x: af.einsum("ij,ij->i", x, x, accumulate="e5m2"),
        lambda x: af.sum(x * 1j, 1, accumulate="e5m2").imag,
    ],
)
def test_a_stochastic_accumulator_does_not_stall(total, device):
    x = af.ones((2000, 100), device=device, requires_grad=True)
    af.random.seed(0)
    with af.precision(rounding="stochastic"):
        sums = total(x)
    sums.sum().backward()
    got = np.array(sums.tolist())
    assert got.std() > 5 and abs(got.mean() - 100) < 4 * got.std() / len(got) ** 0.5
    assert x.grad[1:].min().item() >= 1


@pytest.mark.parametrize("format", ["bf16", "float32", "mxfp8"])
@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (af.exp, np.exp),
        (lambda x: x**1.5, lambda x: x**1.5),
        (lambda x: x @ x.T, lambda x: x @ x.T),
        (lambda x: af.var(x, axis=1), lambda x: x.var(1)),
        (af.softmax, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    ],
)
def test_other_ops_round_their_wide_result(format, ours, numpys):
    x = af.asarray(np.random.default_rng(1).uniform(0.5, 2, (8, 32)), dtype=format)
    expected = numpys(np.array(x.tolist()))
    bounds = []
    for mode in ("down", "up"):
        with af.precision(format, rounding=mode):
            bounds.append(np.array(ours(x).tolist()))
    slack = 0 if format == "float32" else 1e-6 * expected
    is_clipped = (format == "mxfp8") & (bounds[0] == bounds[1])
    assert (bounds[0] <= expected + slack).all() and ((expected - slack <= bounds[1]) | is_clipped).all()
    assert (bounds[0] < bounds[1]).mean() > 0.6


def test_casts_writes_and_new_tensors_follow_the_mode(device):
    third = af.full(2, 1 / 3, device=device)
    for mode, expected in (("down", 0.3125), ("up", 0.34375)):
        target, added = (af.zeros(2, "e4m3", device=device) for _ in range(2))
        with af.precision(rounding=mode):
            target[0], target[1:] = 1 / 3, third[1:]
            af.add.at(added, [0, 1], third)
            results = [
                target,
                added,
                third.astype("e4m3"),
                af.asarray(third, dtype="e4m3"),
                af.asarray([1 / 3] * 2, dtype="e4m3", device=device),
                af.full(2, 1 / 3, "e4m3", device=device),
                af.sum(third[None], axis=0, dtype="e4m3"),
                af.multiply(third, 1, out=af.empty(2, "e4m3", device=device)),
                af.fuse(lambda x: x * 1, dtype="e4m3")(third),
                af.fuse(lambda x: (x * 1, x.astype("e4m3")))(third)[1],
            ]
            assert third.astype("e4m3", rounding="toward_zero").tolist() == [0.3125] * 2
            assert (af.asarray(0.1, device=device).item() > 0.1) == (mode == "up")
            assert ((af.arange(1, 2, device=device) / 10).item() > 0.1) == (mode == "up")
        assert [(x.dtype.name, x.tolist()) for x in results] == [("float8_e4m3fn", [expected] * 2)] * len(
            results
        )


def test_blocks_keep_what_they_leave_out():
    one = af.ones((), "float32")
    with af.precision("bf16"), af.precision(rounding="up"):
        assert (one + 1e-9).item() == 1 + 2**-7
        with af.precision("f16"):
            assert (one + 1e-9).item() == 1 + 2**-10
        with af.precision(rounding="nearest_even"):
            assert (one + 0.003).item() == 1
        with af.precision(None):
            assert (one + 1e-9).item() == 1
        assert af.nextafter(one.astype("bf16"), af.zeros((), "bf16")).item() == 1 - 2**-8


def test_gradients_are_rounded_in_the_mode():
    def slope(mode):
        return af.grad(af.precision("e4m3", rounding=mode)(lambda x: (x + 0) / 3))(af.asarray(1.0)).item()

    assert (slope("down"), slope("up")) == (0.3125, 0.34375)


def test_an_unknown_mode_is_refused():
    with pytest.raises(af.ArgumentError, match="rounding must be"):
        af.precision("bf16", rounding="ceiling")
    with pytest.raises(af.ArgumentError, match="rounding must be"):
        af.sweep(af.exp, af.ones(2), rounding="ceiling")


def _drift(x):
    total = np.zeros(len(x))
    for _ in range(400):
        total = total + x
    return total + af.random.uniform(size=len(x))


def test_a_sweep_rounds_in_the_mode_and_says_so():
    x = np.full(500, 1.0)
    reports = {
        mode: af.sweep(_drift, x, formats="bf16", rounding=mode) for mode in (None, "stochastic", "up")
    }
    errors = {mode: report.rows[0].error for mode, report in reports.items()}
    assert errors[None] == pytest.approx(144 / 400, abs=0.01)
    assert errors["stochastic"] < 0.05 and errors["up"] > 0.3
    assert "rounding stochastic" in str(reports["stochastic"])


def test_a_sweep_of_stochastic_rounding_leaves_the_programs_random_numbers():
    def noisy(x):
        return x * 1.1 + af.random.normal(size=x.shape)

    assert af.sweep(noisy, af.ones(99), formats="bf16", rounding="stochastic").rows[0].error < 0.01


def test_a_sweep_of_a_module_rounds_its_weights_in_the_mode():
    layer = af.nn.Linear(32, 4, bias=False)
    af.nn.init.constant_(layer.weight, 1 / 3)
    for mode, weight in (("down", 0.3125), ("up", 0.34375)):
        report = af.sweep(layer, af.ones((2, 32)), formats="e4m3", rounding=mode)
        assert report.rows[0].error == pytest.approx(abs(3 * weight - 1), rel=1e-4)


@pytest.mark.parametrize(("format", "number"), [("float64", 1.1), ("bf16", 1e-30)])
@pytest.mark.parametrize("mode", ["up", "down"])
def test_a_second_power_is_rounded_from_the_exact_square(format, number, mode):
    x = af.asarray(number, format)
    with af.precision(rounding=mode):
        assert (x**2).item() == ieee(Fraction(x.item()) ** 2, x.dtype, mode)
