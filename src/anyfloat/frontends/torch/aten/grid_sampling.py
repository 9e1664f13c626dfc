"""Sampling an image or a volume at the points of a grid."""

import math
from collections.abc import Sequence

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Thunk, pull_back, widened
from anyfloat.frontends.torch.aten.table import op
from anyfloat.frontends.torch.aten.upsampling import cubic_far, cubic_near

# ATen's numbers for the modes of interpolation, and for those of padding.
_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _padded(coordinate: Tensor, length: int, padding_mode: int, align_corners: bool) -> Tensor:
    """The coordinate inside the axis that the padding shows at another."""
    if padding_mode == _ZEROS:
        return coordinate
    if padding_mode == _REFLECTION and length > 1:
        edge = 0.0 if align_corners else -0.5
        span = length - 1 - 2 * edge
        coordinate = edge + span - abs(af.remainder(coordinate - edge, 2 * span) - span)
    # A coordinate on the border has no gradient.
    return af.where(coordinate <= 0, 0, af.where(coordinate >= length - 1, length - 1, coordinate))


def _taps(
    unit: Tensor, length: int, mode: int, padding_mode: int, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """For coordinates from -1 to 1 along one axis, the indices to read and their weights, on a new axis."""
    coordinate = (unit + 1) * ((length - 1) / 2) if align_corners else ((unit + 1) * length - 1) / 2
    if mode != _BICUBIC:
        coordinate = _padded(coordinate, length, padding_mode, align_corners)
    start = (af.round if mode == _NEAREST else af.floor)(coordinate.detach())
    share = coordinate - start
    if mode == _NEAREST:
        weights = {0: af.ones_like(share)}
    elif mode == _BILINEAR:
        weights = {0: 1 - share, 1: share}
    else:
        weights = {
            -1: cubic_far(1 + share, -0.75),
            0: cubic_near(share, -0.75),
            1: cubic_near(1 - share, -0.75),
            2: cubic_far(2 - share, -0.75),
        }
    sources = af.stack([start + offset for offset in weights], -1)
    if mode == _BICUBIC:
        sources = _padded(sources, length, padding_mode, align_corners)
    is_inside = (sources >= 0) & (sources < length)
    indices = af.astype(af.where(is_inside, sources, 0), af.int64)
    return indices, af.where(is_inside, af.stack(list(weights.values()), -1), 0)


@op("grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """The grid's last axis lists the coordinates from the input's last axis to its first spatial one."""
    batch, channels, *lengths = input.shape
    points = math.prod(grid.shape[1:-1])
    units = widened(grid).reshape(batch, points, len(lengths))
    options = (interpolation_mode, padding_mode, align_corners)
    indices, weights = _taps(units[..., -1], lengths[0], *options)
    for axis, length in enumerate(lengths[1:], 1):
        more_indices, more_weights = _taps(units[..., -1 - axis], length, *options)
        shape = (batch, points, indices.shape[-1] * more_indices.shape[-1])
        indices = (indices[..., None] * length + more_indices[..., None, :]).reshape(shape)
        weights = (weights[..., None] * more_weights[..., None, :]).reshape(shape)
    planes = input.reshape(batch, channels, 1, math.prod(lengths))
    values = af.take_along_axis(planes, indices[:, None], -1)
    weights = weights[:, None]
    terms = values * weights
    if not weights.requires_grad:  # A tap outside the input must not meet an infinity.
        terms = af.where(weights == 0, 0, terms)
    return af.sum(terms, -1).reshape(batch, channels, *grid.shape[1:-1])


@op("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sampler_backward(
    grad_output: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    output_mask: Sequence[bool],
) -> tuple[Thunk | None, Thunk]:
    options = (interpolation_mode, padding_mode, align_corners)

    def of_input() -> Tensor:
        return pull_back(lambda x: grid_sampler(x, grid, *options), grad_output, input)[0]

    def of_grid() -> Tensor:
        return pull_back(lambda points: grid_sampler(input, points, *options), grad_output, grid)[0]

    return of_input if output_mask[0] else None, of_grid
