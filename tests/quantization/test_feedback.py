"""`quantize` with a Hessian, against GPTQ as its paper has it and against rounding to nearest."""

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from anyfloat.quantization import feedback

TABLE = af.TableFormat([0.9, -1, -0.55, 0.2, -0.25, 0, 0.5, 1.4])
FORMATS = [
    "q4_0",
    "q4_1",
    "q8_0",
    "iq4_nl",
    "q4_k",
    "q3_k",
    "mxfp4",
    "nvfp4",
    "fp8_channel",
    "fp8_tensor",
    "block[int3:8x16:float16]",
    "block[uint4:48:float16:zero_point=uint4]",
    af.BlockFormat(TABLE, 20, af.float32),
    TABLE,
    "e4m3",
    "posit8",
    "int8",
]


def layer(rows=21, columns=72, tokens=400, seed=0):
    """Inputs whose features are correlated and of many sizes."""
    normal = np.random.default_rng(seed).normal
    mixing = normal(size=(columns, columns)) * 0.9 ** np.arange(columns)[:, None]
    x = normal(size=(tokens, columns)) @ mixing * np.exp(normal(0, 0.3, columns))
    return normal(0, 0.4, (rows, columns)).astype(np.float32), (x.T @ x).astype(np.float32)


def values(x):
    return np.asarray(x.to_device("cpu").astype(af.float64))


def loss(w, got, hessian):
    errors = w - values(got)
    return np.einsum("nk,kl,nl->", errors, hessian.astype(np.float64), errors)


def nearest(w, format, **options):
    x = af.asarray(w)
    if af.dtype(format).is_block:
        return af.quantize(x, format, **options)
    return x.astype(format, rounding="nearest_even")


def gptq(w, hessian, rounded):
    """With the columns in the order of the diagonal, and a new inverse for each."""
    diagonal = np.diag(hessian)
    damped = hessian + np.diag(0.01 * np.median(diagonal) + 1e-4 * diagonal)
    w = w.copy()
    left = list(np.argsort(-diagonal, kind="stable"))
    while left:
        inverse = np.linalg.inv(damped[np.ix_(left, left)])
        wanted = rounded(w[:, left[0]])
        w[:, left] -= np.outer(w[:, left[0]] - wanted, inverse[0] / inverse[0, 0])
        w[:, left.pop(0)] = wanted
    return w


@pytest.mark.parametrize("columns", [1, 17, 130])
def test_a_plain_format_gets_the_codes_of_gptq(columns):
    w, hessian = (each.astype(np.float64) for each in layer(columns=columns))
    wanted = gptq(w, hessian, lambda x: x.astype(ml_dtypes.float6_e2m3fn).astype(np.float64))
    got = af.quantize(af.asarray(w), "e2m3", hessian=hessian)
    assert got.dtype is af.float6_e2m3fn
    np.testing.assert_array_equal(values(got), wanted)


def test_a_channel_with_a_given_rule_gets_the_codes_of_gptq_on_its_grid():
    w, hessian = (each.astype(np.float64) for each in layer())
    scales = np.abs(w).max(axis=1) / 7
    wanted = gptq(w, hessian, lambda x: np.clip(np.rint(x / scales), -8, 7) * scales)
    got = af.quantize(af.asarray(w), "block[int4:all:float64]", scale_rule="nearest", hessian=hessian)
    np.testing.assert_allclose(values(got), wanted, rtol=1e-12)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_every_kind_of_format_loses_less_than_half(format):
    w, hessian = layer(columns=300 if format in ("q4_k", "q3_k") else 72)
    w *= 30 if format == "int8" else 1
    got = af.quantize(af.asarray(w), format, hessian=hessian)
    plain = nearest(w, format)
    assert (got.dtype, got.shape, got.nbytes) == (plain.dtype, plain.shape, plain.nbytes)
    assert loss(w, got, hessian) < 0.5 * loss(w, plain, hessian)


def test_it_runs_on_the_tensor_s_device(device):
    w, hessian = layer(columns=40)
    got = af.quantize(af.asarray(w, device=device), "q4_0", hessian=hessian)
    assert str(got.device) == str(device)
    assert loss(w, got, hessian) < 0.5 * loss(w, nearest(w, "q4_0"), hessian)


def test_trying_scales_with_feedback_beats_fitting_them_first():
    w, hessian = layer(rows=256, columns=64)
    tried, fitted = (
        af.quantize(af.asarray(w), "q4_0", scale_rule=rule, hessian=hessian) for rule in (None, "search")
    )
    assert loss(w, tried, hessian) < 0.95 * loss(w, fitted, hessian)


@pytest.mark.parametrize("format", ["q4_0", "nvfp4", "block[int3:8x16:float16]"])
def test_slices_of_rows_change_nothing(format, monkeypatch):
    w, hessian = layer()
    whole = af.quantize(af.asarray(w), format, hessian=hessian)
    monkeypatch.setattr(feedback, "_ROWS", 10)
    sliced = af.quantize(af.asarray(w), format, hessian=hessian)
    assert (values(whole) != values(sliced)).mean() < 0.1  # a GEMM of another shape may round a tie apart
    assert loss(w, sliced, hessian) == pytest.approx(loss(w, whole, hessian), rel=0.05)


@pytest.mark.parametrize("format", ["q4_0", "e4m3"])
def test_any_axis_of_any_view_is_the_summed_one(format):
    w, hessian = layer(rows=12)
    wanted = values(af.quantize(af.asarray(w), format, hessian=hessian))
    x = af.permute_dims(af.asarray(w).reshape(3, 4, 72), (0, 2, 1))
    got = af.quantize(x, format, axis=1, hessian=hessian)
    np.testing.assert_array_equal(values(got).transpose(0, 2, 1).reshape(12, 72), wanted)
    assert got._spec == nearest(values(x), format, axis=1)._spec
    assert af.quantize(af.asarray(w[0]), format, hessian=hessian).shape == (72,)
    assert af.quantize(af.zeros((0, 72)), format, hessian=hessian).shape == (0, 72)


@pytest.mark.parametrize("kind", ["few tokens", "dead inputs", "one input", "zeros", "tiny", "huge"])
def test_a_singular_or_badly_scaled_hessian_loses_no_more_than_rounding_to_nearest(kind):
    w, hessian = layer(tokens=5 if kind == "few tokens" else 400)
    alive = np.arange(72) < {"dead inputs": 20, "one input": 1, "zeros": 0}.get(kind, 72)
    hessian = hessian * np.outer(alive, alive) * np.float32({"tiny": 1e-30, "huge": 1e30}.get(kind, 1))
    got = af.quantize(af.asarray(w), "q4_0", hessian=hessian)
    plain = nearest(w, "q4_0")
    assert loss(w, got, hessian) <= (0.5 if alive.sum() > 1 else 1) * loss(w, plain, hessian)
    assert np.linalg.norm(w - values(got)) < 4 * np.linalg.norm(w - values(plain))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_weights_of_any_size(scale):
    w, hessian = layer()
    w *= np.float32(scale)
    got = af.quantize(af.asarray(w), "mxfp4", hessian=hessian)
    assert loss(w, got, hessian) <= 0.5 * loss(w, nearest(w, "mxfp4"), hessian)


def test_values_that_are_clamped_lose_no_more_than_without_feedback():
    w, hessian = layer()
    w *= 1000
    got = af.quantize(af.asarray(w), "e2m3", hessian=hessian)
    assert loss(w, got, hessian) <= loss(w, nearest(w, "e2m3"), hessian)


def test_gradients_pass_straight_through_and_precision_changes_nothing():
    w, hessian = layer()
    x = af.asarray(w)
    wanted = values(af.quantize(x, "q4_0", hessian=hessian))
    gradient = af.grad(lambda x: (af.quantize(x, "q4_0", hessian=hessian) * 3).sum())(x)
    np.testing.assert_array_equal(values(gradient), np.full(w.shape, 3))
    with af.precision("e4m3"):
        got = af.quantize(x, "q4_0", hessian=hessian)
    np.testing.assert_array_equal(values(got), wanted)


def test_jit_does_not_replay_the_order_of_another_hessian():
    w, first = layer(columns=8)
    _, second = layer(columns=8, seed=1)
    x = af.asarray(w)

    def rounded(x, hessian):
        return af.quantize(x, "e2m3", hessian=hessian)

    jitted = af.jit(rounded)
    with pytest.raises(af.CaptureError):
        for hessian in map(af.asarray, (first, first, second)):
            np.testing.assert_array_equal(values(jitted(x, hessian)), values(rounded(x, hessian)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hessian": np.eye(5)}, r"hessian of \(4, 4\)"),
        ({"hessian": np.ones(4)}, r"hessian of \(4, 4\)"),
        ({"hessian": -np.eye(4)}, "positive semidefinite"),
        ({"hessian": 3 * np.ones((4, 4)) - 2 * np.eye(4) * [1, 1, 1, 1.4]}, "positive semidefinite"),
        ({"hessian": np.triu(np.ones((4, 4)))}, "symmetric"),
        ({"hessian": np.eye(4) * np.nan}, "finite"),
        ({"rounding": "up"}, "no rounding"),
        ({"dtype": "e4m3", "scale_rule": "search"}, "no scales"),
        ({"dtype": "complex64"}, "real numbers"),
        ({"dtype": "fp8_128x128", "axis": 0}, "summed one last"),
        ({"x": af.full((4, 4), np.inf)}, "must be finite"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(af.Error, match=message):
        af.quantize(**{"x": af.ones((4, 4)), "dtype": "q4_0", "hessian": np.eye(4)} | options)
