"""Rounding activations and the KV cache under scales that were calibrated beforehand, as servers do."""

from __future__ import annotations

from typing import Any, NamedTuple

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format
from anyfloat.runtime.devices import Device


def without_tensor_scale(format: Format) -> Format | None:
    """What is left of a format when a static scale stands in for the scale of the whole tensor.

    It is None for a format that has no place for one, such as mxfp4 or one with a scale for each token.
    """
    if not format.is_block:
        return format
    if "tensor_scale" in format.parts:
        return format.as_block.replace(tensor_scale=None)
    return format.code_format if format.tile == (None, None) and len(format.planes) == 2 else None


class StaticScale(NamedTuple):
    """An activation is `scale * (code - zero_point)`, with a code in `format`, which saturates."""

    format: Format
    scale: float
    zero_point: int = 0

    def codes(self, x: Tensor) -> Tensor:
        """Give the codes as they are before rounding."""
        quotient = x.astype(arithmetic_format(x.dtype), copy=False) / self.scale
        return quotient + self.zero_point if self.zero_point else quotient

    def rounded(self, x: Tensor, axis: int) -> Tensor:
        """The values that the codes stand for, in the arithmetic format."""
        exact = self.codes(x)
        if self.format.is_block:
            codes = af.quantize(exact, self.format, axis=axis)
        else:
            codes = exact.astype(self.format, rounding="nearest_even", saturate=True)
        values = codes.astype(exact.dtype)
        return (values - self.zero_point if self.zero_point else values) * self.scale


class CacheScales(NamedTuple):
    """A decoder layer's scales for a KV cache in `format`. Each has one value, or one for each KV head."""

    format: Format
    key: tuple[float, ...]
    value: tuple[float, ...]


class ScaledKVCache(nn.KVCache):
    """A KV cache that holds keys and values divided by their scales."""

    def __init__(self, capacity: int, scales: CacheScales, device: Device) -> None:
        super().__init__(capacity, dtype=scales.format)
        self._key_scale = af.asarray(scales.key, af.float32, device=device).reshape(-1, 1, 1)
        self._value_scale = af.asarray(scales.value, af.float32, device=device).reshape(-1, 1, 1)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, **options: Any
    ) -> Tensor:
        """Attention is linear in the values and its scores in the keys, so the cache need not be decoded."""
        context = super().attend(
            _scaled_heads(query, self._key_scale),
            key / self._key_scale,
            value / self._value_scale,
            attn_mask,
            **options,
        )
        return _scaled_heads(context, self._value_scale).astype(query.dtype, copy=False)


def _scaled_heads(x: Tensor, scales: Tensor) -> Tensor:
    """Multiply each query head of (batch, heads, tokens, head_dim) by the scale of its KV head."""
    groups = x.reshape(x.shape[0], len(scales), -1, *x.shape[2:])
    return (groups * scales[..., None]).reshape(x.shape)
