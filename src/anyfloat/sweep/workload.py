"""The built-in work: a transformer's feed-forward layer, with weights and activations in each format."""

from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.random import default_rng
from anyfloat.sweep.programs.running import sweep_function
from anyfloat.sweep.report import Report
from anyfloat.sweep.request import Request
from anyfloat.transforms.fuse import fuse

_TOKENS = 64
_HIDDEN_SIZE = 512
_INTERMEDIATE_SIZE = 2048
#: Trained transformers have a few channels whose activations are tens of times the others'.
_OUTLIER_STEP = 128
_OUTLIER_FACTOR = 20.0


@fuse
def _silu(x: Tensor) -> Tensor:
    return x / (1 + exp(-x))


def feed_forward(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Run the layer.

    Each GEMM reads the format and gives a wide result, so plain and block formats do the same work.
    """
    wide = arithmetic_format(x.dtype) if x.dtype.kind == "f" else "float32"
    hidden = _silu(matmul(x, up.T, dtype=wide)).astype(x.dtype, copy=False)
    return matmul(hidden, down.T, dtype=wide)


def inputs() -> tuple[Tensor, Tensor, Tensor]:
    generator = default_rng(0)
    x, up, down = (
        generator.standard_normal(shape, dtype="float64")
        for shape in (
            (_TOKENS, _HIDDEN_SIZE),
            (_INTERMEDIATE_SIZE, _HIDDEN_SIZE),
            (_HIDDEN_SIZE, _INTERMEDIATE_SIZE),
        )
    )
    x[:, ::_OUTLIER_STEP] *= _OUTLIER_FACTOR
    return x, up * _HIDDEN_SIZE**-0.5, down * _INTERMEDIATE_SIZE**-0.5


def sweep_workload(request: Request) -> Report:
    title = (
        f"A transformer's feed-forward layer ({_TOKENS} tokens, "
        f"{_HIDDEN_SIZE} -> {_INTERMEDIATE_SIZE} -> {_HIDDEN_SIZE}, a few outlier channels)"
    )
    return sweep_function(title, feed_forward, inputs(), {}, request, "weights and activations")
