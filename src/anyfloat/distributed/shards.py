"""Tensors that are spread over the ranks along one axis."""

from collections.abc import Sequence

from anyfloat.core import copies
from anyfloat.core.tensor import Tensor
from anyfloat.distributed import parcels
from anyfloat.distributed.collectives import all_gather, checked_axis, operand
from anyfloat.distributed.job import World, init
from anyfloat.distributed.parcels import Form, Parcel, along, shares


class Sharded:
    """A tensor whose parts follow in rank order along `axis`, and of which `local` is this rank's part.

    The parts' lengths may differ, and may be 0.

    >>> import anyfloat as af
    >>> af.distributed.Sharded(af.ones((2, 3)), axis=1).gather().shape
    (2, 3)
    """

    def __init__(self, local: Tensor, axis: int = 0) -> None:
        with init()._checking("Sharded"):
            self.local = operand("Sharded", local)
            self.axis = checked_axis("Sharded", axis, self.local.ndim)

    def gather(self) -> Tensor:
        """The whole tensor, on every rank."""
        return all_gather(self.local, self.axis)

    def __repr__(self) -> str:
        return f"Sharded({self.local.dtype} of shape {self.local.shape} here, axis={self.axis})"


def shard(x: Tensor, axis: int = 0) -> Sharded:
    """A copy of this rank's share of a tensor that all have, such as a mapped file. Only that share is read.

    >>> import anyfloat as af
    >>> af.distributed.shard(af.ones((4, 3)))
    Sharded(float32 of shape (4, 3) here, axis=0)
    """
    world = init()
    whole = Sharded(x, axis)
    cut = shares(whole.local.shape[whole.axis], world.size)[world.rank]
    return Sharded(copies.copy(along(whole.local, whole.axis, cut)), whole.axis)


def all_to_all(world: World, op: str, pieces: Sequence[Tensor]) -> list[Tensor]:
    """Send piece n to rank n, which need not know its shape, and give what each rank had for this one."""
    if world.size == 1:
        return [*pieces]
    with world._checking(op):
        outgoing = Parcel.of(pieces)
    world._agree(op)
    forms = world._communicator.alltoall([*map(Form.of, pieces)])
    with world._checking(op):
        incoming = Parcel.empty(forms)
    world._agree(op)
    most = max(world._gathered(max(len(outgoing.data), len(incoming.data))))
    return parcels.exchange(world, outgoing, incoming, most_bytes=most)
