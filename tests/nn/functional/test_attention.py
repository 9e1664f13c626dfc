"""Attention, rotary embedding and the cache of keys and values."""

import mpmath
import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.nn import functional as F
from anyfloat.nn.functional.attention import scores as _scores
from tests.support.attention import cut_scores
from tests.support.derivatives import assert_derivatives
from tests.support.grid import BLOCKS, FLOATS, sampled
from tests.support.replays import run_log
from tests.support.values import arithmetic_type, assert_rounded, values_of

attend = F.scaled_dot_product_attention
SIGNED = [each for each in FLOATS if each.signed]
#: Every format gets its turn in the whole grid. Each costs a dozen kernels, so the default run takes these.
COMMON = (af.float32, af.bfloat16, af.float8_e4m3fn, af.mxfp4)
FORMATS = [
    pytest.param(each, id=str(each), marks=() if each in COMMON else pytest.mark.whole_grid)
    for each in (*SIGNED, *BLOCKS)
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def weights_of(query, key, mask=0.0):
    scores = query @ key.swapaxes(-1, -2) / np.sqrt(query.shape[-1]) + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def causal(queries, keys, offset=0):
    return np.where(np.tri(queries, keys, offset), 0, -np.inf)


def assert_near(x, exact, terms, format):
    """Rounded once, from wide arithmetic on so many terms of about 1."""
    wide = arithmetic_type(format)
    assert_rounded(x.detach(), exact, np.full(exact.shape, terms * np.finfo(wide).eps), wide)


@pytest.mark.parametrize("format", FORMATS)
def test_attention_is_rounded_once_in_every_format(format, device):
    tensors = [
        af.asarray(normal(2, 6, 32, seed=n), format, device=device, requires_grad=True) for n in range(3)
    ]
    (query, key, value), seed = (
        [values_of(each.detach()) for each in tensors],
        normal(2, 6, 32, seed=3).round(0),
    )
    result, weights = attend(*tensors, is_causal=True), weights_of(query, key, causal(6, 6))
    assert result.dtype is (af.float32 if format in BLOCKS else format)
    assert_near(result, weights @ value, 64, format)
    result.backward(af.asarray(seed, af.float32, device=device))
    shares = weights * (seed @ value.mT)
    of_scores = (shares - weights * shares.sum(-1, keepdims=True)) / np.sqrt(32)
    for x, exact in zip(tensors, (of_scores @ key, of_scores.mT @ query, weights.mT @ seed), strict=True):
        assert_near(x.grad, exact, 128, format)


@pytest.mark.parametrize(("block", "is_bool"), sampled([1 << 20, 8], [True, False], 1))
def test_a_row_that_is_all_masked_gives_zeros_and_finite_gradients(block, is_bool, device, monkeypatch):
    cut_scores(monkeypatch, block)
    x = af.asarray(normal(4, 3), af.float32, device=device, requires_grad=True)
    seen = np.repeat([[True], [False], [True], [True]], 4, 1)
    mask = af.asarray(seen if is_bool else np.where(seen, 0, -np.inf).astype(np.float32), device=device)
    result, values = attend(x, x, x, mask), values_of(x.detach())
    result.sum().backward()
    assert result[1].tolist() == [0, 0, 0]
    assert_near(result, weights_of(values, values) @ values * seen[:, :1], 16, af.float32)
    assert np.isfinite(values_of(x.grad)).all()


def test_second_derivatives_reach_every_operand():
    def function(x):
        return attend(x[:, :2], x[:, 1:3], x[:, 2:], x[:, :3] * 2, is_causal=True)

    def reference(x):
        return weights_of(x[:, :2], x[:, 1:3], x[:, :3] * 2 + causal(3, 3)) @ x[:, 2:]

    assert_derivatives(function, reference, normal(3, 4), "cpu")


@pytest.mark.parametrize("block", [1 << 20, 200])
def test_dropout_is_the_same_backwards_and_however_the_scores_are_cut(block, device, monkeypatch):
    query = af.asarray(normal(2, 20, 4), af.float32, device=device)
    value = af.eye(20, device=device).requires_grad_()
    af.random.seed(0)
    whole = values_of(attend(query, query, value, dropout_p=0.25).detach())
    cut_scores(monkeypatch, block)
    af.random.seed(0)
    result = attend(query, query, value, dropout_p=0.25)
    assert 0.19 < (whole == 0).mean() < 0.31  # four deviations
    assert ((whole[0] == 0) != (whole[1] == 0)).any()
    kept = weights_of(values_of(query), values_of(query)) * (whole != 0) / 0.75
    assert_near(result, kept, 16, af.float32)
    result.sum().backward()
    assert_near(value.grad[:, 0], kept.sum((0, 1)), 64, af.float32)
    assert (values_of(attend(query, query, value, dropout_p=0.25).detach()) != whole).any()
    assert not attend(query, query, value, dropout_p=1).any()


def test_the_scores_get_their_gradient_through_dropout():
    def function(x, value=None):
        af.random.seed(1)
        return attend(x, x, x if value is None else value, dropout_p=0.5)

    values = normal(4, 2)
    kept = function(af.asarray(values, device="cpu"), af.eye(4, dtype="f64", device="cpu")).numpy() != 0
    assert_derivatives(function, lambda x: (weights_of(x, x) * kept * 2) @ x, values, "cpu")


def test_a_long_sequence_never_holds_its_scores():
    x = af.asarray(normal(4096, 4), af.float32, device="cpu", requires_grad=True)
    af.memory.empty_cache("cpu")
    before = af.memory.info("cpu")
    attend(x, x, x).sum().backward()
    after = af.memory.info("cpu")
    # What is freed is kept for reuse, so the two together are at least the peak. All the scores take 64 MiB.
    assert 4 << 20 <= after.allocated + after.cached - before.allocated < 20 << 20


def test_blocks_leave_out_the_keys_that_causality_hides():
    assert len(_scores.blocks_of((8, 4, 128, 128), 0, _scores.BLOCK)) == 1
    rows = _scores.blocks_of((4096, 4096), 0, _scores.BLOCK)
    assert sum((q.stop - q.start) * (k.stop - k.start) for row in rows for q, k in row) < 0.55 * 4096**2


def test_heads_that_are_views_of_one_projection_merge_without_a_copy():
    values = normal(2, 5, 3, 2, 4)
    result = attend(*af.asarray(values, device="cpu").transpose(2, 0, 3, 1, 4))
    query, key, value = values.transpose(2, 0, 3, 1, 4)
    merged = af.reshape(result.swapaxes(1, 2), (2, 5, 8), copy=False)
    assert_near(merged, (weights_of(query, key) @ value).swapaxes(1, 2).reshape(2, 5, 8), 16, af.float64)


def turned(x, angles, interleaved):
    count, result = angles.shape[-1], x.copy()
    first = np.arange(count) * (1 + interleaved)
    second = first + (1 if interleaved else count)
    pairs = (x[..., first] + 1j * x[..., second]) * angles
    result[..., first], result[..., second] = pairs.real, pairs.imag
    return result


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_rotary_embedding_is_rounded_once_in_every_format(format, interleaved, device):
    x = af.asarray(normal(2, 3, 32), format, device=device, requires_grad=True)
    result, seed = (
        nn.RotaryEmbedding(24, 100, interleaved, device=device)(x, offset=5),
        normal(2, 3, 32).round(0),
    )
    angles = np.exp(1j * np.outer([5, 6, 7], 100 ** -(np.arange(12) / 12)))
    assert_near(result, turned(values_of(x.detach()), angles, interleaved), 64, format)
    result.backward(af.asarray(seed, af.float32, device=device))
    assert_near(x.grad, turned(seed, angles.conj(), interleaved), 64, format)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_has_second_derivatives_for_its_angles_too(interleaved):
    assert_derivatives(
        lambda x: F.rotary_embedding(x, x[0, :2], x[1, 3:], interleaved=interleaved),
        lambda x: turned(x, x[0, :2] + 1j * x[1, 3:], interleaved),
        normal(2, 5),
        "cpu",
    )


def test_angles_stay_accurate_far_into_a_context(device):
    places, x = [3, 1_000_003, 100_000_007], af.ones((3, 8), device=device)
    result = nn.RotaryEmbedding(8, device=device)(
        x, af.asarray(places, device=device), af.asarray(2, device=device)
    )
    with mpmath.workprec(100):
        angles = np.array(
            [[complex(mpmath.expj(mpmath.mpf(n + 2) / 10**i)) for i in range(4)] for n in places]
        )
    assert_near(result, turned(np.ones((3, 8)), angles, False), 16, af.float32)


@pytest.mark.parametrize("format", [None, "e4m3", "mxfp4"])
def test_generating_with_a_cache_is_causal_attention_to_the_stored_tokens(format, device):
    query, key, value = (
        af.asarray(normal(heads, 7, 32, seed=n), "f32", device=device) for n, heads in enumerate((4, 2, 2))
    )
    keys, values = (values_of(each.astype(format or "f32")).repeat(2, 0) for each in (key, value))
    exact, cache = weights_of(values_of(query), keys, causal(7, 7)) @ values, nn.KVCache(4, dtype=format)
    for cuts in ([3, 4], [1]):
        parts = zip(*(af.split(each, cuts, 1) for each in (query, key, value)), strict=True)
        assert_near(
            af.concat([cache.attend(*each, enable_gqa=True) for each in parts], axis=1), exact, 64, af.float32
        )
        assert cache.length == 7
        cache.reset()
    held = cache.append(key[:1], value[:1])[0]
    assert (held.shape, held.dtype) == ((1, 7, 32), af.dtype(format or "f32"))


def test_a_cache_is_unchanged_by_what_it_refuses():
    cache, x = nn.KVCache(), af.ones((2, 3, 4))
    cache.append(x, x)
    with pytest.raises(af.ShapeError, match="reset"):
        cache.append(x[:1], x[:1])
    with pytest.raises(af.ShapeError, match="must have shapes"):
        cache.attend(x[..., :2], x, x)
    with pytest.raises(af.GradientError, match="no_grad"):
        cache.append(x, x.copy().requires_grad_())
    assert cache.length == 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: attend(x, x[..., :2], x), af.ShapeError, "must have shapes"),
        (lambda x: attend(x, x[:2], x[:2]), af.ShapeError, "enable_gqa=True"),
        (lambda x: attend(x, x[:3], x[:3], enable_gqa=True), af.ShapeError, "divides"),
        (lambda x: attend(x, x, x, x), af.ShapeError, "attn_mask must broadcast"),
        (lambda x: attend(x, x, x, x[..., :3].astype("int8")), af.OperandError, "bool or float"),
        (lambda x: attend(x.astype("int8"), x, x), af.OperandError, "real floats"),
        (lambda x: attend(x, x, x, dropout_p=1.5), af.ArgumentError, "from 0 to 1"),
        (lambda x: attend(x, x, x, query_offset=1), af.ArgumentError, "is_causal"),
        (lambda x: F.rotary_embedding(x, x, x), af.ShapeError, "each pair"),
        (lambda x: nn.RotaryEmbedding(3), af.ArgumentError, "even"),
        (lambda x: nn.RotaryEmbedding(4)(x, x[0, :, 0]), af.OperandError, "integers"),
        (lambda x: nn.KVCache(dtype="nvfp4"), af.FormatError, "one scale"),
    ],
)
def test_bad_input_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(af.ones((4, 3, 4)))


def test_one_capture_serves_a_cache_at_many_lengths(device):
    tokens = af.random.default_rng(0).standard_normal((1, 2, 140, 8), device=device)
    cache, (note, runs) = af.nn.KVCache(100), run_log()

    @af.jit
    def step(pair):
        note()
        return af.concat(
            [cache.attend(*[pair[..., n : n + 1, :]] * 3) for n in (0, 1)], axis=2
        ), cache.position

    cache.append(*[af.full((1, 2, 99, 8), np.nan, device=device)] * 2)
    cache.reset()
    first = cache.attend(*[tokens[..., :91, :]] * 3)
    results, positions = zip(*(step(tokens[..., n : n + 2, :]) for n in range(91, 139, 2)), strict=True)
    x = tokens.numpy()[..., :139, :].astype(np.float64)
    weights = np.tril(np.exp(x @ x.mT / 8**0.5))
    expected = weights / weights.sum(-1, keepdims=True) @ x
    np.testing.assert_allclose(af.concat([first, *results], axis=2).numpy(), expected, atol=1e-5)
    assert [each.item() for each in positions] == list(range(93, 140, 2))
    # Up to 100 places, growing, and the rest.
    assert (cache.length, len(runs)) == (139, 3)
