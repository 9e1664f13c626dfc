"""Initial values. Each function fills a tensor in place, records no gradient, and gives the tensor back.

>>> import anyfloat as af
>>> af.nn.init.constant_(af.nn.Linear(2, 1).weight, 0.5).tolist()
[[0.5, 0.5]]
"""

import math
from typing import Any

from anyfloat import linalg, random
from anyfloat.core import tape
from anyfloat.core.arguments import check_choice
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import Format, arithmetic_format
from anyfloat.ops.creation import eye
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.results import plain_format
from anyfloat.runtime.devices import CPU

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **dict.fromkeys(("linear", "sigmoid"), 1.0),
    **{f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 0.75,
}


def _checked(op: str, tensor: Tensor, least_rank: int = 0) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise OperandError(f"{op}: needs a tensor to fill, got {type(tensor).__name__}")
    if tensor.ndim < least_rank:
        raise ShapeError(f"{op}: needs {least_rank} axes or more, got shape {tensor.shape}")
    return tensor


def _wide(op: str, tensor: Tensor) -> Format:
    if _checked(op, tensor).dtype.kind not in "fc":
        raise OperandError(f"{op}: needs a float tensor, got {tensor.dtype}; use astype")
    return arithmetic_format(tensor.dtype)


def _filled(tensor: Tensor, values: Any) -> Tensor:
    with tape.recording(False):
        tensor[...] = values
    return tensor


def _fans(op: str, tensor: Tensor) -> tuple[int, int]:
    """The inputs to each output, and the outputs of each input. Those of an empty tensor do not matter."""
    outputs, inputs, *window = _checked(op, tensor, 2).shape
    return max(inputs * math.prod(window), 1), max(outputs * math.prod(window), 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for an activation's effect on the variance.

    `param` is `leaky_relu`'s slope.
    """
    check_choice("calculate_gain", "nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill a tensor with one value."""
    return _filled(_checked("constant_", tensor), val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill a tensor with 0."""
    return _filled(_checked("zeros_", tensor), 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill a tensor with 1."""
    return _filled(_checked("ones_", tensor), 1)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if _checked("eye_", tensor).ndim != 2:
        raise ShapeError(f"eye_: needs a matrix, got shape {tensor.shape}")
    return _filled(tensor, eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: random.Generator | None = None
) -> Tensor:
    """Uniform samples from `a` to `b`, rounded to the nearest values of the format."""
    wide = _wide("uniform_", tensor)
    return _filled(
        tensor, (generator or random).uniform(a, b, tensor.shape, dtype=wide, device=tensor.device)
    )


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: random.Generator | None = None
) -> Tensor:
    """Normal samples."""
    wide = _wide("normal_", tensor)
    return _filled(
        tensor, (generator or random).normal(mean, std, tensor.shape, dtype=wide, device=tensor.device)
    )


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: random.Generator | None = None,
) -> Tensor:
    """Normal samples, given that they lie from `a` to `b`. Those are values, not deviations."""
    _wide("trunc_normal_", tensor)
    values = (generator or random).truncated_normal(
        mean, std, a, b, tensor.shape, dtype=plain_format(tensor.dtype), device=tensor.device
    )
    return _filled(tensor, values)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: random.Generator | None = None) -> Tensor:
    """Uniform samples of deviation `gain * sqrt(2 / (fan_in + fan_out))` (Glorot and Bengio, 2010)."""
    bound = gain * math.sqrt(6 / sum(_fans("xavier_uniform_", tensor)))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: random.Generator | None = None) -> Tensor:
    """Normal samples of the deviation of `xavier_uniform_`."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans("xavier_normal_", tensor))), generator)


def _kaiming_deviation(op: str, tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    check_choice(op, "mode", mode, ("fan_in", "fan_out"))
    fan_in, fan_out = _fans(op, tensor)
    return calculate_gain(nonlinearity, slope) / math.sqrt(fan_in if mode == "fan_in" else fan_out)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: random.Generator | None = None,
) -> Tensor:
    """Uniform samples of deviation `calculate_gain(nonlinearity, a) / sqrt(fan)` (He and others, 2015)."""
    bound = math.sqrt(3) * _kaiming_deviation("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: random.Generator | None = None,
) -> Tensor:
    """Normal samples of the deviation of `kaiming_uniform_`."""
    return normal_(
        tensor, 0.0, _kaiming_deviation("kaiming_normal_", tensor, a, mode, nonlinearity), generator
    )


def orthogonal_(tensor: Tensor, gain: float = 1, generator: random.Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Axes after the first count as one."""
    wide = _wide("orthogonal_", _checked("orthogonal_", tensor, 2))
    rows = tensor.shape[0]
    columns = math.prod(tensor.shape[1:])
    tall = (generator or random).standard_normal((max(rows, columns), min(rows, columns)), wide, device=CPU)
    basis, triangle = linalg.qr(tall)
    # Without this, the signs would follow the decomposition's convention, and not chance.
    basis = where(linalg.diagonal(triangle).real < 0, -basis, basis) * gain
    return _filled(
        tensor, (basis.mT if rows < columns else basis).reshape(tensor.shape).to_device(tensor.device)
    )
