"""autoray's functions on tensors, against the same calls on NumPy arrays."""

import math

import numpy as np
import pytest

import anyfloat as af
from tests.ecosystem.support import FLOATS, assert_agrees
from tests.support.processes import run_python

ar = pytest.importorskip("autoray")
scipy_linalg = pytest.importorskip("scipy.linalg")
do = ar.do


def values(x):
    return np.array(x.tolist())


def creation(a):
    return [
        do("zeros", (2, 3), like=a.x),
        do("ones", 2, like=a.x),
        do("full", (2,), 0.5, like=a.x),
        do("eye", 3, 4, 1, like=a.x),
        do("identity", 3, like=a.x),
        do("array", [[a.line[0], a.line[1]], [a.line[2], a.line[3]]], like=a.x),
        do("copy", a.x),
        do("asfortranarray", a.x),
        ar.get_namespace(a.x).eye(2),
        ar.from_numpy(np.arange(3.0), like=a.x),
    ]


def numpys_spellings(a):
    return [
        do("arcsin", a.chances),
        do("power", a.chances, 2),
        do("conjugate", a.x),
        do("clip", a.x, a_min=0, a_max=1),
        do("tril", a.x, -1),
        do("take", a.x, indices=[0, 2], axis=1),
        do("tile", a.line, reps=2),
        do("ravel", a.x),
        do("pad", a.x, [[0, 1], [2, 0]], "constant", constant_values=0.0),
        do("concatenate", (a.x, a.y), 1),
        do("split", a.x, [2, 5]),
        do("tensordot", a.x, a.y, ((0,), (0,))),
        do("einsum", "ab,cb->ca", a.x, a.y),
        do("sum", a.x, axis=1, keepdims=True),
        do("fft.fftshift", a.line),
        ar.transpose(a.x, (1, 0)),
        ar.reshape(a.x, (3, -1)),
        ar.dag(a.x),
        ar.imag(do("complex", a.x, a.y)),
    ]


def linear_algebra(a):
    square = a.x.T @ a.x / 12
    u, s, vh = do("linalg.svd", a.x)
    return [
        abs(u),
        s,
        abs(vh),
        do("linalg.svd", a.x, compute_uv=False),
        abs(do("linalg.qr", a.x, "r")),
        do("linalg.eigh", square)[0],
        do("linalg.norm", a.x),
        do("linalg.solve", square, a.y[0]),
        do("linalg.expm", square),
        do("scipy.linalg.lu", a.x),
        do("scipy.linalg.lu", a.x.T, permute_l=True),
        do("scipy.linalg.solve_triangular", square, a.y[:5], lower=True),
    ]


@pytest.mark.parametrize("call", [creation, numpys_spellings, linear_algebra])
@pytest.mark.parametrize("format", [*FLOATS, "bfloat16"])
def test_results_agree_and_keep_the_format(call, format):
    def checked(a):
        results = call(a)
        if a.xp is af:
            assert {each.dtype for each in ar.tree_flatten(results)} == {af.dtype(format)}
        return results

    assert_agrees(checked, format, tolerance=None if format in FLOATS else 0.05)


def test_new_tensors_are_on_the_device_of_their_like(device):
    x = af.ones(2, dtype="e4m3", device=device)
    made = [do(name, 2, like=x) for name in ("zeros", "eye", "identity", "array", "random.array")]
    assert {each.device for each in made} == {x.device}
    assert ar.to_numpy(x).tolist() == [1, 1]
    assert ar.to_device(x, "cpu").device == "cpu"


@pytest.mark.parametrize("name", ["bfloat16", "complex32", "posit16", "float12_e5m6", "complex[bfloat16]"])
def test_formats_go_by_their_names(name):
    x = ar.astype(af.ones(2), name)
    assert x.dtype is af.dtype(name)
    assert ar.get_dtype_name(x) == name
    assert np.linalg.norm(ar.to_numpy(x), 1) == 2 and ar.to_numpy(x).dtype.char in "efdFD"
    assert do("zeros", 2, dtype=name, like="anyfloat").dtype is x.dtype


def test_trees_are_converted():
    (x,) = ar.to([np.array([0.1])], "anyfloat-bfloat16")
    assert (x.dtype, x.tolist()) == (af.bfloat16, [0.10009765625])


def test_anyfloats_own_keywords_pass():
    x = af.full((1, 1), 1.1)
    assert do("matmul", x, x, compute="e4m3").item() == 1.125**2


def test_nothing_runs_in_numpy():
    x = af.ones((2, 2))
    with pytest.raises(ImportError, match="roots"):
        do("roots", x[0])
    with pytest.raises(af.OperandError, match="unique: only NumPy"):
        do("unique", x, axis=0)


@pytest.mark.parametrize("format", ["bfloat16", "complex32", "float64"])
@pytest.mark.parametrize("dist", ["normal", "uniform", "rademacher"])
def test_random_arrays_have_the_moments_of_numpys(dist, format):
    like = af.ones(1, dtype=format)
    options = {"dist": dist, "loc": 1.0, "scale": 2.0, "rng": 0}
    x = do("random.array", (200, 200), like=like, **options)
    expected = do("random.array", (200, 200), like=np.ones(1, values(like).dtype), **options)
    assert (x.dtype, x.shape) == (like.dtype, (200, 200))
    for moment in (np.mean, np.var):
        np.testing.assert_allclose(moment(values(x)), moment(expected), rtol=0.05)
    generator = do("random.default_rng", 0, like=like)
    assert (
        do("random.array", (200, 200), **options | {"rng": generator, "dtype": format}).tolist() == x.tolist()
    )


def test_gradients_pass_through_lists_and_complex_and_not_through_stop_gradient():
    def function(x):
        z = do("complex", x[0], x[1])
        return do("array", [abs(z) ** 2, do("stop_gradient", x[0]) * 5], like=x).sum()

    assert af.grad(function)(af.asarray([3.0, 4.0])).tolist() == pytest.approx([6, 8])


@pytest.mark.parametrize("format", ["float64", "complex128", "float32", "complex32"])
def test_expm_of_a_batch_with_small_and_large_norms(format):
    generator = np.random.default_rng(0)
    matrices = generator.normal(size=(4, 5, 5)) + 1j * generator.normal(size=(4, 5, 5))
    matrices = matrices if "complex" in format else matrices.real
    matrices = (matrices - matrices.conj().mT) * np.array([0, 1e-3, 1, 30])[:, None, None] - 0.1
    x = af.asarray(matrices, dtype=format)
    result = do("linalg.expm", x)
    assert result.dtype is x.dtype
    bound = max(af.finfo(format).eps, 300 * af.finfo(af.result_type(x, af.float32)).eps)
    np.testing.assert_allclose(values(result), scipy_linalg.expm(values(x)), atol=bound)


def test_the_gradient_of_expm():
    matrix, weights = np.random.default_rng(0).normal(size=(2, 4, 4)) * 3
    gradient = af.grad(lambda x: (do("linalg.expm", x) * weights).sum())(af.asarray(matrix))
    np.testing.assert_allclose(values(gradient), scipy_linalg.expm_frechet(matrix.T, weights)[1], rtol=1e-10)


def test_expm_of_other_input():
    assert do("linalg.expm", af.zeros((0, 0))).shape == (0, 0)
    assert do("linalg.expm", af.asarray([[1]])).item() == pytest.approx(math.e)
    with af.precision("e4m3"):
        assert do("linalg.expm", af.ones((1, 1))).item() == 2.75
    with pytest.raises(af.ShapeError, match=r"expm: expected square matrices, got shape \(2, 3\)"):
        do("linalg.expm", af.ones((2, 3)))


def test_householder_product_gives_lapacks_q():
    matrix = np.random.default_rng(0).normal(size=(2, 5, 3, 2)) @ [1, 1j]
    reflectors, factors = np.linalg.qr(matrix, "raw")
    result = do("linalg.householder_product", af.asarray(reflectors.mT), af.asarray(factors))
    np.testing.assert_allclose(values(result), np.linalg.qr(matrix).Q, atol=1e-14)


def test_lu_of_a_batch():
    matrices = np.random.default_rng(0).normal(size=(3, 5, 5))
    for part, expected in zip(
        do("scipy.linalg.lu", af.asarray(matrices)), scipy_linalg.lu(matrices), strict=True
    ):
        np.testing.assert_allclose(values(part), expected, atol=1e-13)


def test_lazy_graphs_and_jit():
    def function(x):
        return do("sum", do("arctan", x) @ ar.dag(x))

    x = af.full((2, 3), 0.5, dtype="bf16")
    expected = function(x).item()
    assert expected == pytest.approx(6 * math.atan(0.5), rel=0.01)
    assert function(ar.lazy.array(x)).compute().item() == expected
    jitted = af.jit(function)
    assert [jitted(x).item() for _ in range(3)] == [expected] * 3


def test_either_may_be_imported_first():
    reduced = "print(autoray.do('linalg.svd', af.ones((3, 2)))[0].shape)"
    later = f"""
        import importlib.util, sys
        assert importlib.util.find_spec("autoray") and "autoray" not in sys.modules
        import autoray
        assert type(sys.modules["autoray.autoray"].__loader__) is type(autoray.__loader__)
        {reduced}
    """
    assert run_python(later) == "(3, 2)"
    earlier = f"import autoray, anyfloat as af; {reduced}"
    assert (
        run_python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {earlier!r}])") == "(3, 2)"
    )
