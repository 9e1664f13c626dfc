"""Attention's kernels, over several tiles and tasks, against NumPy in float64."""

import pickle

import numpy as np
import pytest

import anyfloat as af
from tests.support.threads import assert_same_at_any_thread_count
from tests.support.values import arithmetic_type, assert_rounded, values_of

attend = af.nn.functional.scaled_dot_product_attention


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def expected(query, key, value, bias, gradient):
    """The result and the gradients, for heads that are not grouped."""
    scale = query.shape[-1] ** -0.5
    scores = query @ key.mT * scale + bias
    powers = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    shares = weights * (gradient @ value.mT)
    of_scores = (shares - weights * shares.sum(-1, keepdims=True)) * scale
    return weights @ value, of_scores @ key, of_scores.mT @ query, weights.mT @ gradient


@pytest.mark.parametrize(
    ("format", "heads", "shared", "queries", "keys", "features", "offset", "mask"),
    [
        ("f32", 1, 1, 700, 700, (16, 16), 0, None),
        ("f32", 6, 2, 50, 201, (20, 9), 140, "bool"),
        ("f32", 3, 1, 2, 900, (64, 80), 777, None),
        pytest.param("f64", 2, 2, 1, 300, (24, 40), None, "float", marks=pytest.mark.needs_float64),
        ("bf16", 4, 2, 75, 190, (48, 40), 100, "float"),
        ("q8_0", 2, 1, 20, 130, (64, 32), None, None),
    ],
)
def test_results_and_gradients(format, heads, shared, queries, keys, features, offset, mask, device):
    shapes = [(heads, queries, features[0]), (shared, keys, features[0]), (shared, keys, features[1])]
    tensors = [
        af.asarray(normal(2, *each, seed=n), device=device).astype(format).requires_grad_()
        for n, each in enumerate(shapes)
    ]
    bias = np.where(np.tri(queries, keys, keys if offset is None else offset), 0, -np.inf)
    given = None
    if mask:
        is_seen = (normal(2, 1, queries, keys) > -0.5) & (np.arange(keys) // 64 != 1)
        is_seen[1, 0, 0] = False
        own = np.where(is_seen, normal(keys) * (mask == "float"), -np.inf).astype(np.float32)
        given = af.asarray(is_seen if mask == "bool" else own, device=device)
        bias = bias + own
    result = attend(*tensors, given, is_causal=offset is not None, query_offset=offset or 0, enable_gqa=True)
    gradient = normal(*result.shape, seed=3).round()
    result.backward(af.asarray(gradient, device=device))
    query, key, value = (values_of(each.detach()) for each in tensors)
    exact = expected(query, *(each.repeat(heads // shared, 1) for each in (key, value)), bias, gradient)
    wide = arithmetic_type(af.dtype(format))
    for x, own in zip((result.detach(), *(each.grad for each in tensors)), exact, strict=True):
        own = own.reshape(2, x.shape[1], -1, *x.shape[2:]).sum(2)
        assert_rounded(x, own, np.full(own.shape, 32 * np.finfo(wide).eps * abs(own).max()), wide)


@pytest.mark.parametrize("format", ["f32", "bf16"])
@pytest.mark.parametrize("queries", [2, 64])
def test_what_is_hidden_changes_no_bit(format, queries, device):
    is_seen = np.arange(150) % 7 != 3

    def outcomes(poison):
        arrays = [
            normal(queries, 32),
            *(np.where(is_seen[:, None], normal(150, 32, seed=n), poison) for n in (1, 2)),
        ]
        tensors = [af.asarray(each, device=device).astype(format).requires_grad_() for each in arrays]
        result = attend(*tensors, af.asarray(is_seen, device=device))
        result.backward(af.asarray(normal(queries, 32, seed=3), device=device))
        return [each.tolist() for each in (result, *(x.grad for x in tensors))]

    clean = outcomes(0.0)
    for poison in (np.nan, -np.inf, 3e38, 1e-40):
        result, query_gradient, *others = outcomes(poison)
        assert [result, *others] == [clean[0], *clean[2:]]
        if str(device) == "cpu":
            assert query_gradient == clean[1]
        else:  # a GPU sums a masked product that met a NaN again, in another order
            ulp = af.finfo(format).eps * np.abs(clean[1]).max()
            np.testing.assert_allclose(
                query_gradient, clean[1], rtol=0, atol=(1 if format == "bf16" else 8) * ulp
            )


@pytest.mark.parametrize("format", ["f32", "bf16"])
@pytest.mark.parametrize("queries", [2, 64])
@pytest.mark.only_on("cpu", "cuda:*", "hip:*")  # WebGPU may flush subnormals
def test_the_whole_range_counts(format, queries, device):
    def result(query, key, value):
        rows = [np.full(queries, query), key, value]
        tensors = [
            af.asarray(np.pad(np.array(each, float)[:, None], ((0, 0), (0, 31))))
            .astype(format)
            .to_device(device)
            for each in rows
        ]
        return attend(*tensors, scale=1)[-1, 0].item()

    near = 2.0**-7 if format == "bf16" else 1e-5
    assert result(0, [0] * 300, [1.5 * 2.0**127] * 300) == 1.5 * 2.0**127
    assert result(0, [0] * 4, [2.0**-128] * 4) == 2.0**-128
    assert result(1, [0, -88], [0, 2.0**127]) == pytest.approx(np.exp(-88) * 2.0**127, rel=near)
    assert result(2.0**-127, [0, 2.0**127], [0, 1]) == pytest.approx(1 / (1 + np.exp(-1)), rel=near)
    assert result(1, [0, 1], [1, np.inf]) == np.inf
    assert np.isnan(result(1, [0, np.nan], [1, 1]))


def test_it_is_one_launch_and_decoding_two():
    x = af.ones((4, 300, 32))
    assert [each.name for each in af.explain(lambda: attend(x, x, x, is_causal=True))] == ["attention"]
    assert len(af.explain(lambda: attend(x[:, :1], x, x))) == 2


def test_the_threads_change_no_bit():
    x = af.asarray(normal(1, 600, 16)).requires_grad_()

    def outcomes():
        result = attend(x, x, x, is_causal=True)
        x.grad = None
        result.backward(x.detach())
        return af.concat([result, x.grad, attend(x[:, :1], x, x)], axis=1).detach()

    assert_same_at_any_thread_count(outcomes)


@pytest.mark.parametrize("format", ["f32", "q8_0"])
def test_a_cache_never_reads_beyond_its_length(format, device):
    tokens = af.asarray(normal(2, 400, 32), device=device)
    cache = af.nn.KVCache(512, dtype=format)
    cache.append(*[af.full((2, 512, 32), np.nan, device=device)] * 2)
    cache.reset()
    cache.append(*[tokens[:, :250]] * 2)
    step = af.jit(lambda x: cache.attend(x, x, x))
    results = af.concat([step(tokens[:, n : n + 1].copy()) for n in range(250, 400)], axis=1)
    held = values_of(tokens.astype(format))
    bias = np.where(np.tri(150, 400, 250), 0, -np.inf)
    exact, *_ = expected(values_of(tokens)[:, 250:], held, held, bias, np.zeros((2, 150, 32)))
    np.testing.assert_allclose(results.numpy(), exact, atol=1e-5)


def test_a_pickled_cache_holds_nothing_beyond_its_length():
    cache = af.nn.KVCache(64)
    cache.append(*[af.full((64, 16), 1234.5)] * 2)
    cache.reset()
    cache.append(*[af.ones((2, 16))] * 2)
    data = pickle.dumps(cache)
    assert np.float32(1234.5).tobytes() not in data
    assert pickle.loads(data).append(*[af.ones((1, 16))] * 2)[0].tolist() == [[1] * 16] * 3
