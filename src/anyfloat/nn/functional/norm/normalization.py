"""Layer, RMS and group normalization, and vectors of unit length."""

import math
from collections.abc import Sequence

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, as_shape
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ShapeError
from anyfloat.formats import arithmetic_format
from anyfloat.nn.functional.checks import real_number, real_tensor
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.nn.functional.norm.standardize import groups_of, standardized
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.reduction.multipass import RowAxes
from anyfloat.ops.reduction.norms import _norm, real_format


def fitted(
    op: str, name: str, given: Tensor | None, shape: tuple[int, ...], view: tuple[int, ...] | None = None
) -> Tensor | None:
    if given is None:
        return None
    x = real_tensor(op, given)
    if x.shape != shape:
        raise ShapeError(f"{op}: {name} must have shape {shape}, got {x.shape}")
    return x if view in (None, shape) else reshape(x, view or ())


def _over_last(
    op: str, x: Tensor, given: int | Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    shape = as_shape(op, given)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{op}: the input's shape must end with normalized_shape {shape}, got {x.shape}")
    weight = fitted(op, "weight", weight, shape)
    bias = fitted(op, "bias", bias, shape)
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    eps = real_number(op, "eps", eps, 0)
    return standardized(
        groups_of(op, x, axes, eps, weight, bias, is_centred=op == "layer_norm"), x, weight, bias
    )


@operation
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, over the last axes.

    >>> import anyfloat as af
    >>> af.nn.functional.layer_norm(af.asarray([1e30, 3e30], dtype="bf16"), 2).tolist()
    [-1.0, 1.0]
    """
    return _over_last("layer_norm", real_tensor("layer_norm", input), normalized_shape, weight, bias, eps)


@operation
def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, over the last axes. By default `eps` is float32's, or
    float64's.

    >>> import anyfloat as af
    >>> af.nn.functional.rms_norm(af.asarray([-300.0, 300.0], dtype="f16"), 2).tolist()
    [-1.0, 1.0]
    """
    x = real_tensor("rms_norm", input)
    eps = finfo(arithmetic_format(float_format(x))).eps if eps is None else eps
    return _over_last("rms_norm", x, normalized_shape, weight, None, eps)


def with_channels(op: str, input: Tensor) -> Tensor:
    x = real_tensor(op, input)
    if x.ndim < 2:
        raise ShapeError(f"{op}: needs shape (batch, channels, ...), got {x.shape}")
    return x


@operation
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`layer_norm` of each group of channels of each sample, with a weight and a bias for each channel.

    >>> import anyfloat as af
    >>> af.nn.functional.group_norm(af.asarray([[0, 2, 10, 30]], dtype="bf16"), 2).tolist()
    [[-1.0, 1.0, -1.0, 1.0]]
    """
    op = "group_norm"
    x = with_channels(op, input)
    count = as_integer(op, "num_groups", num_groups)
    batch, channels, *rest = x.shape
    if count < 1 or channels % count:
        raise ShapeError(f"{op}: num_groups must divide the {channels} channels, got {count}")
    view = (count, channels // count, 1)
    weight = fitted(op, "weight", weight, (channels,), view)
    bias = fitted(op, "bias", bias, (channels,), view)
    grouped = reshape(x, (batch, *view[:2], math.prod(rest)))
    groups = groups_of(op, grouped, (2, 3), real_number(op, "eps", eps, 0), weight, bias)
    return owning(reshape(standardized(groups, grouped, weight, bias), x.shape))


def _over_norm(x: Tensor, norm: Tensor, eps: float) -> Tensor:
    return astype(widened(x) / where(norm < eps, eps, norm), float_format(x))


@operation
def normalize(input: Tensor, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12) -> Tensor:
    """`input` over its `p`-norm along `dim`, or over `eps` if that is larger.

    >>> import anyfloat as af
    >>> af.nn.functional.normalize(af.asarray([[1.0, 3.0]]), p=1).tolist()
    [[0.25, 0.75]]
    """
    op = "normalize"
    x = as_tensor(op, input)
    norm = _norm(
        x, RowAxes.of(op, x, dim), real_number(op, "p", p, -math.inf), arithmetic_format(real_format(x))
    )
    return formula(_over_norm, (x, norm), real_number(op, "eps", eps, 0))
