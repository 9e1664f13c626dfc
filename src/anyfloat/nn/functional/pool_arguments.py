"""From the arguments of pooling to its windows, for any number of spatial axes."""

from collections.abc import Sequence
from typing import Any

from anyfloat.core.tensor import Tensor, as_integer
from anyfloat.errors import ArgumentError
from anyfloat.formats import promote
from anyfloat.nn.functional import pools, resampling
from anyfloat.nn.functional.windows import Sizes, Window, Windows, as_signal, check_fit, per_axis

OutputSize = int | Sequence[int | None] | None


def _windows(
    op: str,
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Windows:
    windows = []
    for length, taps, step, gap, width in zip(
        x.shape[-rank:],
        per_axis(op, "kernel_size", kernel_size, rank),
        per_axis(op, "stride", kernel_size if stride in (None, (), []) else stride, rank),
        per_axis(op, "dilation", dilation, rank),
        per_axis(op, "padding", padding, rank, 0),
        strict=True,
    ):
        if 2 * width > taps:
            raise ArgumentError(f"{op}: padding must be at most half of kernel_size, got {width} and {taps}")
        places = (length + 2 * width - (taps - 1) * gap - 1 + (step - 1) * bool(ceil_mode)) // step + 1
        places -= (places - 1) * step >= length + width  # No window starts in the far border.
        windows.append(Window(length, places, taps, step, gap, width))
    check_fit(op, tuple(windows))
    return tuple(windows)


def extreme_pool(
    op: str,
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
    *,
    largest: bool,
) -> Any:
    x = as_signal(op, x, rank)
    pool = pools.Pool(op, _windows(op, rank, x, kernel_size, stride, padding, dilation, ceil_mode))
    result, indices = pool.extreme(x, largest=largest, with_indices=return_indices)
    return (result, indices) if return_indices else result


def average_pool(
    op: str,
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    x = as_signal(op, x, rank)
    if divisor_override is not None and as_integer(op, "divisor_override", divisor_override) == 0:
        raise ArgumentError(f"{op}: divisor_override cannot be 0; use None to divide by the window's size")
    pool = pools.Pool(op, _windows(op, rank, x, kernel_size, stride, padding, 1, ceil_mode))
    return pool.average(x, counts_borders=bool(count_include_pad), divisor=divisor_override)


def _sizes(op: str, rank: int, x: Tensor, output_size: OutputSize) -> list[tuple[int, int]]:
    """Each axis's length in the input and in the output."""
    lengths = x.shape[-rank:]
    given = output_size if isinstance(output_size, list | tuple) else [output_size] * rank
    if len(given) == rank:
        given = [length if each is None else each for length, each in zip(lengths, given, strict=True)]
    return list(zip(lengths, per_axis(op, "output_size", given, rank), strict=True))


def _tiling(op: str, sizes: Sequence[tuple[int, int]]) -> pools.Pool:
    return pools.Pool(
        op, tuple(Window(length, count, length // count, length // count) for length, count in sizes)
    )


def adaptive_average_pool(op: str, rank: int, x: Tensor, output_size: OutputSize) -> Tensor:
    x = as_signal(op, x, rank)
    sizes = _sizes(op, rank, x, output_size)
    if not any(length % count for length, count in sizes):
        return _tiling(op, sizes).average(x, counts_borders=False, divisor=None)
    maps = [resampling.bin_means(*pair) for pair in sizes]
    return resampling.resampled(op, x, maps, promote([x.dtype], [float]))


def adaptive_extreme_pool(
    op: str, rank: int, x: Tensor, output_size: OutputSize, return_indices: bool, *, largest: bool
) -> Any:
    """Bins of unequal sizes are first laid side by side, each filled up with its last element."""
    x = as_signal(op, x, rank)
    sizes = _sizes(op, rank, x, output_size)
    maps = [resampling.bin_members(length, count) if length % count else None for length, count in sizes]
    even = resampling.resampled(op, x, maps, promote([x.dtype])) if any(maps) else x
    pool = _tiling(
        op, [(length, count) for length, (_, count) in zip(even.shape[-rank:], sizes, strict=True)]
    )
    result, indices = pool.extreme(even, largest=largest, with_indices=return_indices)
    if indices is None:
        return result
    return result, resampling.origins(op, indices, x.shape[-rank:], maps) if any(maps) else indices
