"""SciPy on tensors. tests/conftest.py switches its Array API support on."""

import numpy as np
import pytest

import anyfloat as af
from tests.ecosystem.support import FLOATS, assert_agrees

special, stats, fft = (pytest.importorskip(f"scipy.{name}") for name in ("special", "stats", "fft"))

CALLS = {
    "erf": lambda a: (special.erf(a.x), special.ndtr(a.x), special.gammaln(a.chances)),
    "logit": lambda a: (special.logit(a.chances), special.expit(a.x)),
    "xlogy": lambda a: special.xlogy(a.x, a.chances),
    "softmax": lambda a: (special.softmax(a.x, axis=1), special.log_softmax(a.x, axis=0)),
    "logsumexp": lambda a: special.logsumexp(a.x, axis=1, b=a.chances, return_sign=True),
    "describe": lambda a: tuple(stats.describe(a.x))[1:],
    "zscore": lambda a: stats.zscore(a.x, ddof=1),
    "means": lambda a: (stats.gmean(a.chances), stats.hmean(a.chances), stats.trim_mean(a.x, 0.2)),
    "entropy": lambda a: stats.entropy(a.chances),
    "quantile": lambda a: (stats.quantile(a.x, 0.3), stats.iqr(a.x)),
    "ttest_ind": lambda a: stats.ttest_ind(a.x, a.y, equal_var=False),
    "pearsonr": lambda a: stats.pearsonr(a.x, a.y),
    "mannwhitneyu": lambda a: stats.mannwhitneyu(a.x, a.y),
    "false_discovery_control": lambda a: stats.false_discovery_control(a.chances),
    "fft": lambda a: (fft.fft(a.x, n=8, axis=0, norm="ortho"), fft.ifftn(a.x)),
    "rfft": lambda a: (fft.rfft2(a.x), fft.irfft(fft.rfft(a.line))),
    "dct": lambda a: fft.dct(a.x),
    "fftshift": lambda a: fft.fftshift(a.x),
}


@pytest.mark.parametrize("format", FLOATS)
@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_numpy(name, format):
    assert_agrees(CALLS[name], format)


@pytest.mark.parametrize("name", ["softmax", "logsumexp", "zscore", "fft"])
def test_bfloat16(name):
    assert_agrees(CALLS[name], "bfloat16", tolerance=4 * af.finfo("bfloat16").eps)


def test_gradients_flow_through_what_it_writes_with_array_ops():
    x = af.asarray([0.0, 1.0, 2.0])
    assert af.allclose(af.grad(lambda x: special.softmax(x)[0])(x), af.grad(lambda x: af.softmax(x)[0])(x))


@pytest.mark.parametrize("name", ["erf", "erfc", "exp2", "exp10", "expit", "expm1", "gammaln", "log1p"])
def test_its_ufuncs_run_on_tensors_with_gradients(name):
    ufunc = getattr(special._ufuncs, name)  # what `scipy.special` holds without its Array API support
    assert_agrees(lambda a: ufunc(a.chances), "float64")
    assert ufunc(af.ones(2, "bf16")).dtype is af.bfloat16
    slope = af.grad(ufunc)(af.asarray(0.5, "float64")).item()
    assert slope == pytest.approx((ufunc(0.5 + 1e-6) - ufunc(0.5 - 1e-6)) / 2e-6)


def test_a_ufunc_that_anyfloat_lacks_gives_an_array():
    np.testing.assert_array_equal(
        special._ufuncs.j0(af.ones(2, "float64")), special.j0(np.ones(2)), strict=True
    )
    with pytest.raises(af.GradientError, match="j0"):
        special._ufuncs.j0(af.ones(2, requires_grad=True))


def test_a_sparse_matrix_multiplies_a_tensor():
    sparse = pytest.importorskip("scipy.sparse")
    assert (sparse.csr_array([[0, 2.0], [1, 0]]) @ af.asarray([3.0, 4.0])).tolist() == [8, 3]
