"""Transformer layers, their stacks, and the whole encoder and decoder."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, check_choice
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import FormatLike, float32, promote
from anyfloat.formats import dtype as resolve_format
from anyfloat.nn import functional, init
from anyfloat.nn.attention import MultiheadAttention, sanitized_padding
from anyfloat.nn.containers import ModuleList
from anyfloat.nn.dropping import Dropout
from anyfloat.nn.linear import Linear
from anyfloat.nn.module import Module
from anyfloat.nn.normalization import LayerNorm
from anyfloat.ops.creation import full
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.diagonals import triu
from anyfloat.runtime.devices import DeviceLike

Function = Callable[[Tensor], Tensor]


class _Layer(Module):
    #: The names of its attentions. Each is a branch, as is the feed-forward network after them.
    _ATTENTIONS: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._ATTENTIONS:
            self.add_module(
                name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm_first = norm_first
        branches = range(1, len(self._ATTENTIONS) + 2)
        for number in branches:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
        for number in branches:
            self.add_module(f"dropout{number}", Dropout(dropout))
        if not callable(activation):
            check_choice(
                type(self).__name__, "activation, unless it is a function,", activation, ("relu", "gelu")
            )
        self.activation: Function = activation if callable(activation) else getattr(functional, activation)

    def _sanitized(self, x: Tensor, padding: Tensor | None) -> Tensor:
        if padding is None:
            return x
        x = as_tensor(type(self).__name__, x)
        result = sanitized_padding(x, padding, batch_first=self.self_attn.batch_first)
        if not x.dtype.is_block:
            return result
        # The format that a block tensor would have given the first branch and its residual connection.
        return astype(result, promote([x.dtype, self.linear1.weight.dtype]), copy=False)

    def _residual(self, number: int, x: Tensor, branch: Function) -> Tensor:
        norm: Function = getattr(self, f"norm{number}")
        dropout: Function = getattr(self, f"dropout{number}")
        return x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear2(self.dropout(self.activation(self.linear1(x))))
        return result


def _attention_branch(
    layer: Module, memory: Tensor | None, mask: Tensor | None, padding: Tensor | None, is_causal: bool
) -> Function:
    """A branch of cross-attention to a memory, or else of self-attention."""

    def branch(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        result: Tensor = layer(
            x,
            source,
            source,
            key_padding_mask=padding,
            need_weights=False,
            attn_mask=mask,
            is_causal=is_causal,
        )[0]
        return result

    return branch


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward network, each with a residual connection and a layer norm.

    >>> import anyfloat as af
    >>> layer = af.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dtype="bf16")
    >>> layer(af.ones((1, 5, 8), dtype="bf16"), is_causal=True).shape
    (1, 5, 8)
    """

    _ATTENTIONS = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        src = self._sanitized(src, src_key_padding_mask)
        x = self._residual(
            1, src, _attention_branch(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        )
        return self._residual(2, x, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """As `TransformerEncoderLayer`, with attention to a `memory` in between.

    >>> import anyfloat as af
    >>> af.nn.TransformerDecoderLayer(8, 2, 16)(af.ones((5, 8)), af.ones((3, 8))).shape
    (5, 8)
    """

    _ATTENTIONS = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        tgt = self._sanitized(tgt, tgt_key_padding_mask)
        x = self._residual(
            1, tgt, _attention_branch(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        )
        cross_attention = _attention_branch(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._residual(3, self._residual(2, x, cross_attention), self._feed_forward)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        op = type(self).__name__
        if not isinstance(layer, Module) or as_integer(op, "num_layers", num_layers) < 0:
            raise ArgumentError(
                f"{op}: needs a module and a number of copies, got {layer!r} and {num_layers}"
            )
        self.layers = ModuleList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.num_layers = num_layers
        self.norm = norm

    def _run_layers(self, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *arguments, **keywords)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer one after another, and then any `norm`. Its last two arguments have no effect.

    >>> import anyfloat as af
    >>> af.nn.TransformerEncoder(af.nn.TransformerEncoderLayer(8, 2, 16), 2)(af.ones((5, 8))).shape
    (5, 8)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._run_layers(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """Copies of a layer one after another, which all see the `memory`, and then any `norm`.

    >>> import anyfloat as af
    >>> decoder = af.nn.TransformerDecoder(af.nn.TransformerDecoderLayer(8, 2, 16), 2)
    >>> decoder(af.ones((5, 8)), af.ones((3, 8)), tgt_is_causal=True).shape
    (5, 8)
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._run_layers(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder, and a decoder that attends to its output.

    >>> import anyfloat as af
    >>> model = af.nn.Transformer(8, 2, 1, 1, 16)
    >>> model(af.ones((3, 8)), af.ones((5, 8)), tgt_mask=model.generate_square_subsequent_mask(5)).shape
    (5, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        layer = (
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            layer_norm_eps,
            batch_first,
            norm_first,
        )
        if custom_encoder is None:
            norm = LayerNorm(d_model, layer_norm_eps, **shared)
            custom_encoder = TransformerEncoder(
                TransformerEncoderLayer(*layer, **shared), num_encoder_layers, norm
            )
        if custom_decoder is None:
            norm = LayerNorm(d_model, layer_norm_eps, **shared)
            custom_decoder = TransformerDecoder(
                TransformerDecoderLayer(*layer, **shared), num_decoder_layers, norm
            )
        self.encoder = custom_encoder
        self.decoder = custom_decoder
        self.d_model = d_model
        self.nhead = nhead
        self.batch_first = batch_first
        for each in self.parameters():
            if each.ndim > 1:
                init.xavier_uniform_(each)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        result: Tensor = self.decoder(
            tgt,
            self.encoder(
                src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
            ),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return result

    @staticmethod
    @uninfluenced
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike = None, dtype: FormatLike | None = None
    ) -> Tensor:
        """A causal mask: 0, and above the diagonal minus infinity, or else the format's lowest value."""
        format = float32 if dtype is None else resolve_format(dtype)
        lowest = -math.inf if format.has_infinity else max(format.min, float32.min)
        return triu(full((sz, sz), lowest, format, device=device), k=1)
