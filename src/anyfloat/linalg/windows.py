"""The part of a matrix that a factorization has still to work on.

If that shrank with every step, each step would plan its kernels anew, which costs more than running them.
So a window keeps its shape for some steps, and masks put zeros in the place of what is finished.
"""

from collections.abc import Iterator, Sequence

from anyfloat.core.tensor import Tensor
from anyfloat.formats.catalogue import int32
from anyfloat.ops.creation import arange, zeros
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.runtime.devices import Device

#: A window keeps its shape for this many steps.
STEPS = 32


def windows(count: int, device: Device) -> Iterator[tuple[int, list[Tensor]]]:
    """Divide some steps into windows. Give each one's first step, and its steps as 1 x 1 indices into it."""
    numbers = arange(min(count, STEPS), dtype=int32, device=device)[:, None]
    steps = [numbers[step : step + 1].copy() for step in range(len(numbers))]
    for start in range(0, count, STEPS):
        yield start, steps[: count - start]


def indices(x: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers of a matrix's rows, as a column, and of its columns, as a row."""
    rows, columns = (arange(size, dtype=int32, device=x.device) for size in x.shape[-2:])
    return rows[:, None], columns[None]


def joined(lines: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate many rows or columns, a few at a time, so that the copies share their plans."""
    while len(lines) > 1:
        lines = [concat(list(lines[start : start + 8]), axis=axis) for start in range(0, len(lines), 8)]
    return lines[0]


def staircase(lines: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate each step's row or column of its window, with zeros for what lies before the window."""
    blocks = []
    across = -3 - axis
    for start in range(0, len(lines), STEPS):
        block = joined(lines[start : start + STEPS], axis)
        shape = list(block.shape)
        shape[across] = start
        blocks.append(concat([zeros(shape, block.dtype, device=block.device), block], axis=across))
    return concat(blocks, axis=axis)
