"""What anyfloat's own ops in a PyTorch graph compute."""

from anyfloat.core import interception
from anyfloat.core.apply import apply
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, promote, uint64
from anyfloat.formats import dtype as resolve_format
from anyfloat.frontends.torch.seeds import drawing_from
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.quantization.blocks import quantize


@interception.uninfluenced
def fake_quantize(
    x: Tensor,
    format: str,
    rounding: str | None = None,
    gradient: str | None = None,
    seed: Tensor | None = None,
) -> Tensor:
    """Round to a format and back. Stochastic rounding takes its random bits from `seed`."""
    narrow = None if gradient is None else resolve_format(gradient)
    with drawing_from(None if seed is None else astype(seed, uint64)):
        return apply(_fake_quantize, (x,), (resolve_format(format), rounding, narrow))


@composite("fake_quantize")
def _fake_quantize(
    wanted: Wanted, x: Tensor, format: Format, rounding: str | None, narrow: Format | None
) -> tuple[Tensor, Vjp]:
    def derivative(gradient: Tensor) -> tuple[Tensor]:
        return (gradient if narrow is None else _round_trip(gradient, narrow, None),)

    return _round_trip(x, format, rounding), Vjp(derivative)


def _round_trip(x: Tensor, format: Format, rounding: str | None) -> Tensor:
    return astype(astype(x, format, copy=False, rounding=rounding), promote([x.dtype]))


def packed(x: Tensor, format: str | Format, axis: int) -> Tensor:
    """Give a product's operand in a format, with blocks along its summed axis. Tiles take the last axes."""
    chosen = resolve_format(format)
    if chosen.is_block and len(chosen.tile) == 1:
        return quantize(x, chosen, axis=axis)
    return astype(x, chosen, copy=False)
