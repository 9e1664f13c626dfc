"""The layers that hold a model's weight matrices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.models.weights import Weights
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
        self.weight, self.summed, self.compute = weight, summed, weights.compute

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

    def forward(self, x: Tensor, format: Format, residual: Tensor | None = None) -> Tensor:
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

    def forward(self, tokens: Tensor, format: Format) -> Tensor:
        return functional.embedding(tokens, self.weight).astype(format, copy=False)

    def logits(self, x: Tensor, format: Format) -> Tensor:
        return af.einsum("...i,oi->...o", self.rounded(x), self.weight, dtype=format)


def group(**members: nn.Module) -> nn.Module:
    """A level of a checkpoint's names."""
    module = nn.Module()
    for name, member in members.items():
        module.add_module(name, member)
    return module
