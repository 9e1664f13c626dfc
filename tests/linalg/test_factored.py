"""The LU factorization and the solvers that take factors, on the host and in float64 steps."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import linalg
from tests.linalg.support import assert_gradients, assert_rounded_once, eliminated, exact_values, sample, slow

BOTH_WAYS = pytest.mark.parametrize("compute", [None, "float64"])


def transposed(a, trans):
    return [a, a.mT, a.conj().mT][trans]


@BOTH_WAYS
@pytest.mark.parametrize("kind", [slow("f"), "c"])
@pytest.mark.parametrize("shape", [(2, 5, 5), (2, 5, 3), (2, 3, 5)])
def test_factors_and_pivots_are_lapacks(shape, kind, compute):
    a = sample(shape, kind)
    lu, piv = linalg.lu_factor(a, compute=compute)
    factors, pivots = zip(*map(eliminated, a), strict=True)
    assert (piv.dtype, piv.tolist()) == (af.int32, list(pivots))
    np.testing.assert_allclose(lu.numpy(), factors, atol=1e-13)


@BOTH_WAYS
@pytest.mark.parametrize("kinds", [slow("ff"), "cf", slow("fc")])
def test_solutions_are_numpys(kinds, compute):
    a = sample((2, 1, 4, 4), kinds[0]) + 2 * np.eye(4)
    definite = a @ a.conj().mT
    for b in (sample(4, kinds[1], 1), sample((3, 4, 2), kinds[1], 1)):
        cases = []
        for trans in range(3):
            cases.append(
                (linalg.lu_solve(linalg.lu_factor(a), b, trans, compute=compute), transposed(a, trans))
            )
            for lower, unit in ((False, False), (True, False), (trans == 1, True)):
                triangle = (np.tril(a, -unit) if lower else np.triu(a, unit)) + unit * np.eye(4)
                found = linalg.solve_triangular(a, b, "NTC"[trans], lower, unit, compute=compute)
                cases.append((found, transposed(triangle, trans)))
        factor = np.linalg.cholesky(definite) + np.triu(a, 1)
        cases.append((linalg.cho_solve((factor, True), b, compute=compute), definite))
        cases.append((linalg.cho_solve((factor.conj().mT, False), b, compute=compute), definite))
        for found, matrix in cases:
            np.testing.assert_allclose(found.numpy(), np.linalg.solve(matrix, b), rtol=1e-10, strict=True)


def test_the_host_rounds_once(device):
    lu = af.asarray(sample((6, 6)) + 3 * np.eye(6)).astype("bf16", device=device)
    values = exact_values(lu)
    a = (np.tril(values, -1) + np.eye(6)) @ np.triu(values)
    found = linalg.lu_solve((lu, af.arange(6, device=device)), lu[0])
    assert_rounded_once(found, np.linalg.solve(a, values[0]), af.bfloat16, device)
    assert_rounded_once(linalg.lu_factor(lu).lu, eliminated(values)[0], af.bfloat16, device)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "compute"), [slow("f", None), ("c", None), slow("c", "float64")])
def test_gradients(kind, compute):
    for shape in ((2, 3, 3), (3, 2), (2, 3)):
        assert_gradients(lambda a: linalg.lu_factor(a, compute=compute).lu, sample(shape, kind))

    def solutions(a, b):
        return (
            *(linalg.lu_solve((a, np.array([2, 2, 2])), b, trans, compute=compute) for trans in range(3)),
            linalg.cho_solve((a, False), b[:, 0], compute=compute),
            linalg.solve_triangular(a, b, "T", True, True, compute=compute),
        )

    assert_gradients(solutions, sample((2, 3, 3), kind) + 3 * np.eye(3), sample((3, 2), kind, 1))


@BOTH_WAYS
@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0)])
def test_empty_operands(shape, compute):
    a = af.ones(shape)
    lu, piv = linalg.lu_factor(a, compute=compute)
    assert (lu.shape, piv.shape) == (shape, shape[:-1])
    for solver, first in (
        (linalg.lu_solve, (lu, piv)),
        (linalg.cho_solve, (a, True)),
        (linalg.solve_triangular, a),
    ):
        assert solver(first, af.ones(shape[-1]), compute=compute).shape == shape[:-1]


EYE = np.eye(2)
PIV = np.arange(2)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("name", "arguments", "error", "text"),
    [
        ("lu_factor", [np.ones((2, 2))], af.LinAlgError, "singular"),
        ("lu_factor", [EYE * np.nan], ValueError, "check_finite"),
        ("lu_factor", [np.ones(2)], af.ShapeError, "matrix"),
        ("lu_solve", [EYE, EYE], af.OperandError, "pair"),
        ("lu_solve", [(EYE, PIV + 1), EYE], af.ArgumentError, "subtract 1"),
        ("lu_solve", [(EYE, PIV[:1]), EYE], af.ShapeError, "2 pivots"),
        ("lu_solve", [(EYE, EYE[0]), EYE], af.OperandError, "integers"),
        ("lu_solve", [(EYE, PIV), EYE, 3], af.ArgumentError, "trans"),
        ("lu_solve", [(0 * EYE, PIV), EYE], af.LinAlgError, "singular"),
        ("cho_solve", [EYE, EYE], af.OperandError, "pair"),
        ("cho_solve", [(EYE, True), np.ones(3)], af.ShapeError, "right-hand side"),
        ("solve_triangular", [EYE[::-1], EYE], af.LinAlgError, "singular"),
        ("solve_triangular", [EYE, EYE + np.inf], ValueError, "check_finite"),
    ],
)
def test_bad_input(name, arguments, error, text, compute):
    with pytest.raises(error, match=f"^{name}: .*{text}"):
        getattr(linalg, name)(*arguments, compute=compute)


@BOTH_WAYS
def test_the_other_triangle_is_not_read(compute):
    a = np.array([[2, 1], [np.nan, 4]])
    found = linalg.solve_triangular(a, np.array([4, 8]), check_finite=False, compute=compute)
    assert found.tolist() == [1, 2]
