"""`RotaryEmbedding`: rotary position embedding (RoPE) as a module."""

import math
from numbers import Real

from anyfloat.core import tensor
from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import arithmetic_format, int64
from anyfloat.nn.functional.attention.rotary import rotary_embedding
from anyfloat.nn.module import Module
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.trigonometry import cos, sin
from anyfloat.runtime.devices import DeviceLike
from anyfloat.transforms.fuse import fuse


class RotaryEmbedding(Module):
    """RoPE: rotates pair i of the first `dim` features by `position * base ** (-2 * i / dim)`.

    It is called on (..., tokens, features). The tokens are at `offset`, `offset + 1` and so on, or at
    `offset` plus integer `positions` that broadcast to (..., tokens).

    >>> import anyfloat as af
    >>> af.nn.RotaryEmbedding(2)(af.asarray([[1, 0], [1, 0]], dtype="e4m3")).tolist()
    [[1.0, 0.0], [0.5625, 0.8125]]
    """

    #: Each pair's angle for one position, in 2^-64 of a turn. So whole turns drop out of a product exactly,
    #: where float32 would be off by a twentieth of a radian at a million tokens.
    _steps: Tensor
    dim: int
    base: float
    interleaved: bool

    def __init__(
        self, dim: int, base: float = 10000.0, interleaved: bool = False, *, device: DeviceLike = None
    ) -> None:
        super().__init__()
        dim = as_integer("RotaryEmbedding", "dim", dim)
        if dim <= 0 or dim % 2 or not isinstance(base, Real) or not float(base) >= 1:
            raise ArgumentError(
                f"RotaryEmbedding: dim must be even and positive, and base at least 1; got {dim} and {base!r}"
            )
        self.dim = dim
        self.base = float(base)
        self.interleaved = interleaved
        steps = [round(self.base ** (-each / dim) / math.tau * 2**64) for each in range(0, dim, 2)]
        self.register_buffer("_steps", asarray(steps, int64, device=device), persistent=False)

    def forward(self, x: Tensor, positions: Tensor | None = None, offset: int | Tensor = 0) -> Tensor:
        op = "RotaryEmbedding"
        x = as_tensor(op, x)
        if x.ndim < 2 or x.shape[-1] < self.dim:
            raise ShapeError(f"{op}: expected (..., tokens, at least {self.dim} features), got {x.shape}")
        token_positions = tensor.positions((x.shape[-2], 1), x.device)
        if positions is not None:
            token_positions = _integers(op, "positions", positions)
        start = (
            _integers(op, "offset", offset)
            if isinstance(offset, Tensor)
            else as_integer(op, "offset", offset)
        )
        wide = arithmetic_format(x.dtype)

        def table(token_positions: Tensor, start: Tensor | int, steps: Tensor) -> tuple[Tensor, Tensor]:
            position = astype(token_positions, int64) + (
                astype(start, int64) if isinstance(start, Tensor) else start
            )
            angle = astype(position * steps, wide) * (math.tau / 2**64)
            return cos(angle), sin(angle)

        return rotary_embedding(
            x, *fuse(table)(token_positions, start, self._steps), interleaved=self.interleaved
        )

    def extra_repr(self) -> str:
        return f"{self.dim}, base={self.base}, interleaved={self.interleaved}"


def _integers(op: str, name: str, given: Tensor) -> Tensor:
    """Check that a tensor holds integers, and give it a last axis for the pairs."""
    x = as_tensor(op, given)
    if x.dtype.kind not in "iu":
        raise OperandError(
            f"{op}: {name} must be integers, got {x.dtype}; for other angles see functional.rotary_embedding"
        )
    return x[..., None]
