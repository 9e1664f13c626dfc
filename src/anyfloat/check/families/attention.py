"""Attention: prefill, masks, decoding with a KV cache, and the gradient."""

from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import close, roundoff, values_of
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array
from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional import scaled_dot_product_attention

#: The error of the scores, of their exponentials and of two sums.
_ROUNDOFFS = 64


def _weights(query: Array, key: Array, bias: Array) -> Array:
    """The softmax of the scores. A row that is all hidden gives zeros."""
    powers = np.exp(query @ key.mT / np.sqrt(query.shape[-1]) + bias)
    weights: Array = powers / np.maximum(powers.sum(-1, keepdims=True), np.finfo(np.float64).tiny)
    return weights


def _hiding(is_seen: Array) -> Array:
    return np.where(is_seen, 0, -np.inf)


def _causal(queries: int, keys: int) -> Array:
    return _hiding(np.tri(queries, keys, keys - queries, bool))


def _close(what: str, result: Tensor, exact: Array, size: Array) -> None:
    """A composition in a narrow format may be off by one ulp in all."""
    narrow = 2.0**-result.dtype.precision / roundoff(result.dtype)
    close(what, result, exact, size, max(_ROUNDOFFS, narrow))


def _compare(what: str, result: Tensor, query: Array, key: Array, value: Array, bias: Array) -> None:
    key, value = (np.repeat(each, query.shape[1] // each.shape[1], 1) for each in (key, value))
    weights = _weights(query, key, bias)
    _close(what, result, weights @ value, weights @ np.abs(value))


def _operands(
    probe: Probe, format: str, heads: tuple[int, int], tokens: tuple[int, int], head_dim: int
) -> tuple[list[Tensor], list[Array]]:
    """Make a query, a key and a value. Each pair of sizes is the query's, and then that of the others."""
    pairs = [probe.normal((1, heads[side], tokens[side], head_dim), format) for side in (0, 1, 1)]
    return [x for x, _ in pairs], [values for _, values in pairs]


def _prefill(
    probe: Probe, format: str, heads: tuple[int, int], tokens: tuple[int, int], head_dim: int, is_causal: bool
) -> None:
    (query, key, value), values = _operands(probe, format, heads, tokens, head_dim)
    offset = tokens[1] - tokens[0] if is_causal else 0
    result = scaled_dot_product_attention(
        query, key, value, is_causal=is_causal, enable_gqa=True, query_offset=offset
    )
    bias = _causal(*tokens) if is_causal else np.zeros(tokens)
    _compare("attention", result, values[0], values[1], values[2], bias)


def _masked(probe: Probe) -> None:
    """One query sees nothing, and a value that none sees is NaN, which a repair must take out again."""
    (query, key, _), values = _operands(probe, "f16", (2, 2), (37, 70), 64)
    is_seen = probe.random.random((37, 70)) < 0.7
    is_seen[5] = False
    is_seen[:, 9] = False
    spoiled = values[2].copy()
    spoiled[:, :, 9] = np.nan if probe.capabilities.exact_arithmetic else 1e4
    value, _ = probe.put(spoiled, af.float16)
    result = scaled_dot_product_attention(query, key, value, probe.put(is_seen, af.bool)[0])
    _compare("attention", result, values[0], values[1], values[2], _hiding(is_seen))


def _biased(probe: Probe) -> None:
    (query, key, value), values = _operands(probe, "f32", (2, 2), (37, 70), 40)
    mask, bias = probe.normal((2, 37, 70), af.float32)
    result = scaled_dot_product_attention(query, key, value, mask)
    _compare("attention", result, values[0], values[1], values[2], bias)


def _decode(probe: Probe, format: str, cache_format: str, prompt: int) -> None:
    length = prompt + 2
    (query, key, value), values = _operands(probe, format, (4, 2), (length, length), 64)
    keys, stored = (values_of(each.to_device("cpu").astype(cache_format)) for each in (key, value))
    cache = af.nn.KVCache(dtype=cache_format)
    cache.append(key[:, :, :prompt], value[:, :, :prompt])
    for end in range(prompt + 1, length + 1):
        new = np.s_[:, :, end - 1 : end]
        result = cache.attend(query[new], key[new], value[new], enable_gqa=True)
        seen = np.s_[:, :, :end]
        _compare(f"token {end}", result, values[0][new], keys[seen], stored[seen], np.zeros(end))


def _gradient(probe: Probe, format: str) -> None:
    operands, (query, key, value) = _operands(probe, format, (2, 2), (70, 70), 64)
    cotangent, upstream = probe.normal(query.shape, format)
    _, pull_back = af.vjp(partial(scaled_dot_product_attention, is_causal=True), *operands)
    weights = _weights(query, key, _causal(70, 70))
    of_weights = upstream @ value.mT
    of_scores = weights * (of_weights - np.sum(weights * of_weights, -1, keepdims=True)) / np.sqrt(64)
    sizes = np.abs(upstream) @ np.abs(value.mT)
    sizes = weights * (sizes + np.sum(weights * sizes, -1, keepdims=True)) / np.sqrt(64)
    of_query, of_key, of_value = pull_back(cotangent)
    _close("the query's gradient", of_query, of_scores @ key, sizes @ np.abs(key))
    _close("the key's gradient", of_key, of_scores.mT @ query, sizes.mT @ np.abs(query))
    _close("the value's gradient", of_value, weights.mT @ upstream, weights.mT @ np.abs(upstream))


CASES: Cases = {
    "causal-bf16": partial(
        _prefill, format="bf16", heads=(2, 2), tokens=(150, 150), head_dim=64, is_causal=True
    ),
    "full-f32": partial(_prefill, format="f32", heads=(2, 2), tokens=(37, 70), head_dim=40, is_causal=False),
    "grouped-f16": partial(
        _prefill, format="f16", heads=(4, 2), tokens=(70, 133), head_dim=128, is_causal=True
    ),
    "mask-and-repair": _masked,
    "float-mask": _biased,
    "decode-bf16": partial(_decode, format="bf16", cache_format="bf16", prompt=1100),
    "decode-q8_0": partial(_decode, format="f32", cache_format="q8_0", prompt=70),
    **{f"gradient-{name}": partial(_gradient, format=name) for name in ("f32", "bf16")},
}
