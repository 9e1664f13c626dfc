"""Pooling over windows of a fixed size, or over as many as give an output of a fixed size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from anyfloat.core.arguments import as_integer
from anyfloat.core.interception import movement, operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import promote
from anyfloat.nn.functional import resampling
from anyfloat.nn.functional.conv.windows import Sizes, Window, as_signal, check_fit, per_axis
from anyfloat.nn.functional.pooling import pools
from anyfloat.nn.functional.spatial_ranks import of_rank

OutputSize = int | Sequence[int | None] | None


def _sliding(op: str, rank: int, x: Tensor, sizes: Sequence[Sizes | None], ceil_mode: bool) -> pools.Pool:
    """A pool over sliding windows. `sizes` are the kernel size, the stride, the padding and the dilation."""
    kernel_size, stride, padding, dilation = sizes
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel_size
    windows = []
    for length, taps, step, gap, width in zip(
        x.shape[-rank:],
        per_axis(op, "kernel_size", kernel_size, rank),
        per_axis(op, "stride", stride, rank),
        per_axis(op, "dilation", dilation, rank),
        per_axis(op, "padding", padding, rank, 0),
        strict=True,
    ):
        if 2 * width > taps:
            raise ArgumentError(f"{op}: padding must be at most half of kernel_size, got {width} and {taps}")
        slack = step - 1 if ceil_mode else 0
        positions = (length + 2 * width - (taps - 1) * gap - 1 + slack) // step + 1
        if (positions - 1) * step >= length + width:  # No window starts in the far border.
            positions -= 1
        windows.append(Window(length, positions, taps, step, gap, width))
    check_fit(op, tuple(windows))
    return pools.Pool(op, tuple(windows))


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


@operation
def average_pool(
    op: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    x = as_signal(op, input, rank)
    if divisor_override is not None and as_integer(op, "divisor_override", divisor_override) == 0:
        raise ArgumentError(f"{op}: divisor_override cannot be 0; use None to divide by the window's size")
    pool = _sliding(op, rank, x, (kernel_size, stride, padding, 1), ceil_mode)
    return pool.average(x, counts_borders=bool(count_include_pad), divisor=divisor_override)


@operation
def adaptive_average_pool(op: str, rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    x = as_signal(op, input, rank)
    sizes = _sizes(op, rank, x, output_size)
    if not any(length % count for length, count in sizes):
        return _tiling(op, sizes).average(x, counts_borders=False, divisor=None)
    maps = [resampling.bin_means(*pair) for pair in sizes]
    return resampling.resampled(op, x, maps, promote([x.dtype], [float]))


class Extreme(NamedTuple):
    """Pooling that picks the largest element of each window, or the smallest."""

    largest: bool

    @movement
    def pool(
        self,
        op: str,
        rank: int,
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        x = as_signal(op, input, rank)
        pool = _sliding(op, rank, x, (kernel_size, stride, padding, dilation), ceil_mode)
        result, indices = pool.extreme(x, largest=self.largest, with_indices=return_indices)
        return (result, indices) if return_indices else result

    @movement
    def adaptive_pool(
        self, op: str, rank: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        """Pool to a given output size.

        Bins of unequal sizes are first laid side by side, each filled up with its last element.
        """
        x = as_signal(op, input, rank)
        sizes = _sizes(op, rank, x, output_size)
        maps = [resampling.bin_members(length, count) if length % count else None for length, count in sizes]
        even = resampling.resampled(op, x, maps, promote([x.dtype])) if any(maps) else x
        pool = _tiling(
            op, [(length, count) for length, (_, count) in zip(even.shape[-rank:], sizes, strict=True)]
        )
        result, indices = pool.extreme(even, largest=self.largest, with_indices=return_indices)
        if indices is None:
            return result
        return result, resampling.origins(op, indices, x.shape[-rank:], maps) if any(maps) else indices


MAX = Extreme(largest=True)
MIN = Extreme(largest=False)


def _text(what: str, result: list[float], windows: str = "") -> str:
    return f"""The {what} of each window of ([batch,] channels, {{axes}}).{windows}

    >>> import anyfloat as af
    >>> x = af.asarray([1.0, 4.0, 3.0, 2.0]).reshape(1, {{ones}}4)
    >>> af.nn.functional.{{name}}(x, [{{ones}}2]).ravel().tolist()
    {result}
    """


_MAX = ("largest element", [4.0, 3.0])
_MIN = ("smallest element", [1.0, 2.0])
_MEAN = ("mean", [2.5, 2.5])
_FITTED = "\n\n    The windows are those that give `output_size`."

max_pool1d = of_rank(1, "max_pool", MAX.pool, _text(*_MAX))
max_pool2d = of_rank(2, "max_pool", MAX.pool, _text(*_MAX))
max_pool3d = of_rank(3, "max_pool", MAX.pool, _text(*_MAX))
min_pool1d = of_rank(1, "min_pool", MIN.pool, _text(*_MIN))
min_pool2d = of_rank(2, "min_pool", MIN.pool, _text(*_MIN))
min_pool3d = of_rank(3, "min_pool", MIN.pool, _text(*_MIN))
avg_pool1d = of_rank(1, "avg_pool", average_pool, _text(*_MEAN))
avg_pool2d = of_rank(2, "avg_pool", average_pool, _text(*_MEAN))
avg_pool3d = of_rank(3, "avg_pool", average_pool, _text(*_MEAN))
adaptive_max_pool1d = of_rank(1, "adaptive_max_pool", MAX.adaptive_pool, _text(*_MAX, _FITTED))
adaptive_max_pool2d = of_rank(2, "adaptive_max_pool", MAX.adaptive_pool, _text(*_MAX, _FITTED))
adaptive_max_pool3d = of_rank(3, "adaptive_max_pool", MAX.adaptive_pool, _text(*_MAX, _FITTED))
adaptive_min_pool1d = of_rank(1, "adaptive_min_pool", MIN.adaptive_pool, _text(*_MIN, _FITTED))
adaptive_min_pool2d = of_rank(2, "adaptive_min_pool", MIN.adaptive_pool, _text(*_MIN, _FITTED))
adaptive_min_pool3d = of_rank(3, "adaptive_min_pool", MIN.adaptive_pool, _text(*_MIN, _FITTED))
adaptive_avg_pool1d = of_rank(1, "adaptive_avg_pool", adaptive_average_pool, _text(*_MEAN, _FITTED))
adaptive_avg_pool2d = of_rank(2, "adaptive_avg_pool", adaptive_average_pool, _text(*_MEAN, _FITTED))
adaptive_avg_pool3d = of_rank(3, "adaptive_avg_pool", adaptive_average_pool, _text(*_MEAN, _FITTED))
