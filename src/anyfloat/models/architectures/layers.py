"""The layers that hold a model's weight matrices.

A user may wrap or replace any of them. So a model calls them through the functions here, which give another
module only its input, as PyTorch's models do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format
from anyfloat.models.architectures.static_scales import StaticScale
from anyfloat.models.checkpoints.quantized.act_order import INPUT_ORDER
from anyfloat.models.checkpoints.weights import Weights
from anyfloat.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "swish": functional.silu,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
}


class MatrixLayer(nn.Module):
    """A layer with a weight matrix. `summed` is the weight's K axis, which its blocks run along."""

    #: With one of these, the input is rounded under the checkpoint's scale, and not one found from the input.
    static_scale: StaticScale | None = None

    def __init__(self, weights: Weights, names: Sequence[str], shape: Sequence[int], summed: int = 1) -> None:
        """A layer has several names if its matrix is tied."""
        super().__init__()
        self.weight = weights.matrix(names, shape, summed)
        self.summed = summed
        self.compute = weights.compute.of_layer(names)

    def rounded(self, x: Tensor, axis: int = -1) -> Tensor:
        """Round an input to the compute format. Layers that share an input round it once."""
        format: Format | None = self.compute
        if format is not None and self.static_scale:
            return self.static_scale.rounded(x, axis)
        if format is None or x.dtype is format:
            return x
        return af.quantize(x, format, axis=axis) if format.is_block else x.astype(format)

    def extra_repr(self) -> str:
        return f"{self.weight.shape}, {self.weight.dtype}"


class Linear(MatrixLayer):
    """A linear layer. Its weight is (out_features, in_features), or the reverse if it `is_transposed`.

    With act-order it has an `input_order`, and the weight multiplies `x[..., input_order]`.
    """

    def __init__(
        self,
        weights: Weights,
        name: str,
        in_features: int,
        out_features: int,
        *,
        bias: bool,
        is_transposed: bool = False,
    ) -> None:
        shape = (in_features, out_features) if is_transposed else (out_features, in_features)
        summed = 0 if is_transposed else 1
        super().__init__(weights, [name], shape, summed)
        self.register_parameter("bias", weights.plain(f"{name}.bias", out_features) if bias else None)
        if (order := weights.input_order(name, in_features)) is not None:
            self.register_buffer(INPUT_ORDER, order)

    def forward(self, x: Tensor, format: Format | None = None, residual: Tensor | None = None) -> Tensor:
        """The result has `format`, by default the input's. The GEMM adds the bias and the `residual`."""
        format = format or _activation_format(x.dtype)
        if (order := self._buffers.get(INPUT_ORDER)) is not None:
            x = af.take(x, order, axis=-1)
        bias = self._parameters["bias"]
        addend = bias
        if residual is not None:
            addend = residual if bias is None else residual + bias
        spec = "...i,oi->...o" if self.summed else "...i,io->...o"
        return af.einsum(
            spec, self.rounded(x), self.weight, dtype=format, beta=int(addend is not None), addend=addend
        )


class Embedding(MatrixLayer):
    """A token embedding. If it is tied to the output `head`, it gives the logits too."""

    def __init__(
        self, weights: Weights, name: str, vocab_size: int, hidden_size: int, head: str | None
    ) -> None:
        super().__init__(weights, [name, head] if head else [name], (vocab_size, hidden_size))

    def forward(self, tokens: Tensor, format: Format | None = None) -> Tensor:
        return functional.embedding(tokens, self.weight).astype(
            format or _activation_format(self.weight.dtype), copy=False
        )

    def logits(self, x: Tensor, format: Format) -> Tensor:
        return af.einsum("...i,oi->...o", self.rounded(x), self.weight, dtype=format)


def _activation_format(format: Format) -> Format:
    return format if format.bits >= 16 and not format.is_block else af.float32


def project(layer: nn.Module, x: Tensor, format: Format, residual: Tensor | None = None) -> Tensor:
    """Apply a `Linear`, or whatever stands in its place, and add any `residual` to a result in `format`."""
    if type(layer) is Linear:
        fused: Tensor = layer(x, format, residual)
        return fused
    y: Tensor = layer(x)
    return (y if residual is None else y + residual).astype(format, copy=False)


def project_each(layers: Sequence[nn.Module], x: Tensor, format: Format) -> list[Tensor]:
    """Apply layers that share an input, and round that input only once."""
    rounded: dict[Format | None, Tensor] = {}
    results = []
    for layer in layers:
        given = x
        if type(layer) is Linear and not layer.static_scale and INPUT_ORDER not in layer._buffers:
            given = layer.rounded(rounded.get(layer.compute, x))
            rounded[layer.compute] = given
        results.append(project(layer, given, format))
    return results


def embed(layer: nn.Module, tokens: Tensor, format: Format) -> Tensor:
    x: Tensor = layer(tokens, format) if type(layer) is Embedding else layer(tokens)
    return x.astype(format, copy=False)


def logits_of(head: nn.Module | None, embedding: nn.Module, x: Tensor, format: Format) -> Tensor:
    """Apply the output head, or with none the embedding's own matrix, to which the head is then tied.

    A wrapper around the embedding changes only the model's input.
    """
    if head is not None:
        return project(head, x, format)
    submodules = list(embedding.modules())
    for each in submodules:
        if isinstance(each, Embedding):
            return each.logits(x, format)
    for each in submodules:
        if (weight := each._parameters.get("weight")) is not None and weight.shape[1:] == x.shape[-1:]:
            return af.einsum("...i,oi->...o", x, weight, dtype=format)
    raise ModelError(
        f"the output head is tied to the embedding, and a {type(embedding).__name__} has no weight of "
        "(vocab_size, hidden_size); give the model an lm_head"
    )


def active_blocks(blocks: Iterable[nn.Module | None]) -> list[nn.Module]:
    """A decoder's layers, without any that an `Identity` stands in for. Each has a KV cache."""
    active = [each for each in blocks if each is not None and type(each) is not nn.Identity]
    if not active:
        raise ModelError("the model has no decoder layer left; keep at least one")
    return active


def group(**members: nn.Module) -> nn.Module:
    """A bare module that holds `members`, and so adds a level to the names in the state dict."""
    module = nn.Module()
    for name, member in members.items():
        module.add_module(name, member)
    return module
