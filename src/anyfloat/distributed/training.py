"""Around a training loop: each rank's share of the data, its weight, and checkpoints."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from anyfloat import io, random
from anyfloat.core import capture
from anyfloat.core.host_calls import host_call
from anyfloat.core.tensor import Tensor
from anyfloat.distributed import absences, sums
from anyfloat.distributed.collectives import checked_root, operand
from anyfloat.distributed.job import init
from anyfloat.distributed.parcels import shares
from anyfloat.errors import ArgumentError
from anyfloat.formats import float32, float64, real_part, widest_arithmetic
from anyfloat.io.files import PathLike
from anyfloat.ops.creation import arange, asarray
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.optim import checks


class Sampler:
    """A sampler that yields the indices of this rank's share of each batch of `batch_size` rows in all.

    The batches are the same for any number of ranks, and no row is repeated or left out. All ranks take as
    many steps, so a share may be short or empty; see `weighted`.

    >>> import anyfloat as af
    >>> [rows.tolist() for rows in af.distributed.Sampler(5, batch_size=2, shuffle=False)]
    [[0, 1], [2, 3], [4]]
    """

    #: A replay depends on all of its attributes.
    _jit_reads = None

    def __init__(
        self, length: int, *, batch_size: int, shuffle: bool = True, seed: int = 0, drop_last: bool = False
    ) -> None:
        world = init()
        op = "Sampler"
        with world._checking(op):
            self._length = checks.count(op, "length", length, 0)
            self._size = checks.count(op, "batch_size", batch_size)
            self._seed = checks.count(op, "seed", seed, 0)
            self._epoch = 0
            self._shuffles = bool(shuffle)
        self._starts = range(0, self._length - (self._length % self._size if drop_last else 0), self._size)
        world._agree(
            op,
            f"for {self._length} rows with batch_size={self._size}, shuffle={self._shuffles}, "
            f"seed={self._seed}, drop_last={bool(drop_last)}",
        )

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which with the seed decides the order. It moves on by itself with each pass."""
        self._epoch = checks.count("set_epoch", "epoch", epoch, 0)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Tensor]:
        world = init()
        generator = random.default_rng([self._seed, self._epoch])
        order = generator.permutation(self._length) if self._shuffles else arange(self._length)
        self._epoch += 1
        batches = (order[start : start + self._size] for start in self._starts)
        return (each[shares(len(each), world.size)[world.rank]] for each in batches)


def weighted(loss: Tensor, count: Any) -> Tensor:
    """This rank's mean loss, scaled so that the mean over the ranks is that of the joined batch.

    `count` is the number of terms in the loss, such as rows or tokens: a number, or a tensor with no axes.
    Where it is 0, so are the result and its gradients, even if the loss or the activations are NaN.

    >>> import anyfloat as af
    >>> af.distributed.weighted(af.asarray(2.5), 5).item()
    2.5
    """
    world = init()
    op = "weighted"
    with world._checking(op):
        loss = operand(op, loss)
        own = operand(op, count)
        if own.ndim or own.dtype.kind == "c":
            raise ArgumentError(f"{op}: count must be one real number, got {own.dtype} of shape {own.shape}")
    format = real_part(widest_arithmetic([loss.dtype, float32]))
    device = loss.device

    def work(own: Tensor) -> list[Tensor]:
        with world._checking(op):
            if not (number := own.item()) >= 0:
                raise ArgumentError(f"{op}: count cannot be {number}; give the number of terms in the loss")
        mine = asarray([number if rank == world.rank else 0 for rank in range(world.size)], float64)
        numbers = sums.reduced(world, op, mine, "sum", float64).tolist()
        absences.counts.update(rank for rank, each in enumerate(numbers) if not each)
        return [asarray(number * world.size / (math.fsum(numbers) or 1), format, device=device)]

    absent = absences.counts[world.rank]
    (weight,) = host_call(op, work, own)
    recorder = capture.current()
    if recorder and not recorder.is_constant(own):  # a replay may get another count
        loss = absences.gated(loss, weight > 0)
    elif absences.counts[world.rank] > absent:
        loss = absences.gated(loss, None)
    return where(weight > 0, loss, 0) * weight  # a mean of nothing is NaN


def save(
    path: PathLike,
    tensors: Mapping[str, Tensor] | Tensor,
    *,
    root: int = 0,
    max_shard_bytes: int | None = None,
) -> None:
    """Call `af.save` on one rank. All return once the file is whole, and if that fails, all raise.

    >>> import anyfloat as af, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     af.distributed.save(pathlib.Path(folder, "x.npy"), af.ones(2))
    ...     af.load(pathlib.Path(folder, "x.npy")).tolist()
    [1.0, 1.0]
    """
    world = init()
    with world._checking("save"):
        if recorder := capture.current():
            recorder.refuse("saves a file", "Call `save` outside jit")
        root = checked_root("save", world, root)
        if world.rank == root:
            io.save(path, tensors, max_shard_bytes=max_shard_bytes)
    world._agree("save", f"on rank {root}")
