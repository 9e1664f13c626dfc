"""`Linear` and `Embedding`."""

from typing import Self

from anyfloat.core import tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.formats import FormatLike, arithmetic_format
from anyfloat.nn import init
from anyfloat.nn.functional.affine import embedding, linear, padding_row
from anyfloat.nn.layer import Layer
from anyfloat.nn.parameter import Parameter, parameter
from anyfloat.ops.creation import empty
from anyfloat.runtime.devices import DeviceLike


class Linear(Layer):
    """`input @ weight.T + bias`, along the last axis.

    >>> import anyfloat as af
    >>> layer = af.nn.Linear(64, 3, dtype=af.mxfp4)
    >>> layer(af.ones((5, 64))).shape, layer.weight.dtype, layer.bias.dtype
    ((5, 3), mxfp4, float32)
    """

    bias: Tensor | None
    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = self._empty_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", self._empty_parameter(out_features, device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._init_uniform(self.in_features**-0.5 if self.in_features else 0.0, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A table of vectors, looked up by integers. The row `padding_idx` starts at 0 and gets no gradient.

    >>> import anyfloat as af
    >>> af.nn.Embedding(10, 2, padding_idx=0)(af.asarray([0])).tolist()
    [[0.0, 0.0]]
    """

    _shown = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = padding_row("Embedding", padding_idx, num_embeddings)
        shape = (num_embeddings, embedding_dim)
        if _weight is None:
            self.weight = self._empty_parameter(shape, device, dtype)
            self.reset_parameters()
        else:
            self.weight = _weight if isinstance(_weight, Parameter) else parameter(_weight)
            if self.weight.shape != shape:
                raise ShapeError(f"Embedding: _weight must have shape {shape}, got {self.weight.shape}")

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A table on the memory of a matrix, in its format. It is trained only with `freeze=False`.

        >>> import anyfloat as af
        >>> af.nn.Embedding.from_pretrained(af.eye(2, dtype="e2m1"))(af.asarray([1])).tolist()
        [[0.0, 1.0]]
        """
        weight = parameter(as_tensor("from_pretrained", embeddings), requires_grad=not freeze)
        if weight.ndim != 2:
            raise ShapeError(f"from_pretrained: the embeddings must be a matrix, got shape {weight.shape}")
        return cls(weight.shape[0], weight.shape[1], padding_idx, _weight=weight)

    def reset_parameters(self) -> None:
        # The row is cleared before rounding, since it may share its blocks' scales with others.
        weight = self.weight
        values = init.normal_(empty(weight.shape, arithmetic_format(weight.dtype), device=weight.device))
        if self.padding_idx is not None:
            values[self.padding_idx] = 0
        with tape.recording(False):
            weight[...] = values

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)
