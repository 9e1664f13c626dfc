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
    """`summed` is the axis of its weight that blocks run along."""

    def __init__(self, weights: Weights, weight: Tensor, summed: int = 1) -> None:
        super().__init__()
        self.weight = weight
        self.summed = summed
        self.compute = weights.compute

    def rounded(self, x: Tensor, axis: int = -1) -> Tensor:
        """An input as it meets the matrix. Layers that share an input round it once."""
        format: Format | None = self.compute
        if format is None or x.dtype is format:
            return x
        return af.quantize(x, format, axis=axis) if isinstance(format, af.BlockFormat) else x.astype(format)

    def extra_repr(self) -> str:
        return f"{self.weight.shape}, {self.weight.dtype}"


class Projection(MatrixLayer):
    """A weight of (outputs, inputs), or of (inputs, outputs) if it `is_transposed`."""

    def __init__(
        self,
        weights: Weights,
        name: str,
        inputs: int,
        outputs: int,
        *,
        bias: bool,
        is_transposed: bool = False,
    ) -> None:
        shape, summed = ((inputs, outputs), 0) if is_transposed else ((outputs, inputs), 1)
        super().__init__(weights, weights.matrix([name], shape, summed), summed)
        self.register_parameter("bias", weights.plain(f"{name}.bias", outputs) if bias else None)

    def forward(self, x: Tensor, format: Format | None = None, residual: Tensor | None = None) -> Tensor:
        """The result has the `format`, by default that of the input."""
        format = format or _wide(x.dtype)
        bias = self._parameters["bias"]
        addend = bias if residual is None else residual if bias is None else residual + bias
        spec = "...i,oi->...o" if self.summed else "...i,io->...o"
        return af.einsum(
            spec, self.rounded(x), self.weight, dtype=format, beta=int(addend is not None), addend=addend
        )


class Table(MatrixLayer):
    """A vector for each token. Tied to the `head`, it gives the logits too."""

    def __init__(self, weights: Weights, name: str, count: int, width: int, head: str | None) -> None:
        super().__init__(weights, weights.matrix([name, head] if head else [name], (count, width)))

    def forward(self, tokens: Tensor, format: Format | None = None) -> Tensor:
        return functional.embedding(tokens, self.weight).astype(
            format or _wide(self.weight.dtype), copy=False
        )

    def logits(self, x: Tensor, format: Format) -> Tensor:
        return af.einsum("...i,oi->...o", self.rounded(x), self.weight, dtype=format)


def _wide(format: Format) -> Format:
    return format if format.bits >= 16 and not isinstance(format, af.BlockFormat) else af.float32


def project(layer: nn.Module, x: Tensor, format: Format, residual: Tensor | None = None) -> Tensor:
    if type(layer) is Projection:
        fused: Tensor = layer(x, format, residual)
        return fused
    y: Tensor = layer(x)
    return (y if residual is None else y + residual).astype(format, copy=False)


def project_each(layers: Sequence[nn.Module], x: Tensor, format: Format) -> list[Tensor]:
    """For layers that share an input, which is rounded once."""
    rounded: dict[Format | None, Tensor] = {}
    results = []
    for layer in layers:
        given = x
        if type(layer) is Projection:
            given = rounded[layer.compute] = layer.rounded(rounded.get(layer.compute, x))
        results.append(project(layer, given, format))
    return results


def embed(layer: nn.Module, tokens: Tensor, format: Format) -> Tensor:
    x: Tensor = layer(tokens, format) if type(layer) is Table else layer(tokens)
    return x.astype(format, copy=False)


def logits_of(head: nn.Module | None, embedding: nn.Module, x: Tensor, format: Format) -> Tensor:
    """With no head, it is tied to the embedding's own matrix. What wraps that changes only the input."""
    if head is not None:
        return project(head, x, format)
    inside = list(embedding.modules())
    for each in inside:
        if isinstance(each, Table):
            return each.logits(x, format)
    for each in inside:
        if (weight := each._parameters.get("weight")) is not None and weight.shape[1:] == x.shape[-1:]:
            return af.einsum("...i,oi->...o", x, weight, dtype=format)
    raise ModelError(
        f"the output head is tied to the embedding, and a {type(embedding).__name__} has no weight of "
        "(tokens, features); give the model an lm_head"
    )


def active_blocks(blocks: Iterable[nn.Module | None]) -> list[nn.Module]:
    """Those of a decoder, without any that an `Identity` stands in for. Each has a KV cache."""
    active = [each for each in blocks if each is not None and type(each) is not nn.Identity]
    if not active:
        raise ModelError("the model has no decoder layer left; keep at least one")
    return active


def group(**members: nn.Module) -> nn.Module:
    """A level of a checkpoint's names."""
    module = nn.Module()
    for name, member in members.items():
        module.add_module(name, member)
    return module
