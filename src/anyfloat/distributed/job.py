"""The job: joining it, and sharing a host's cores and GPUs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from anyfloat.distributed import endings
from anyfloat.distributed.agreement import RankError, agree
from anyfloat.errors import DeviceError
from anyfloat.process.locks import cached_property
from anyfloat.runtime import devices
from anyfloat.runtime.threads import set_num_threads

#: Launchers put the number of ranks in these: MPICH and Intel MPI, Open MPI, MVAPICH, and Slurm's srun.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
#: These variables mark launchers that do not tell the number of ranks.
_MARKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


class World:
    """This process's place in the job. `init` gives it.

    >>> import anyfloat as af
    >>> af.distributed.init()
    World(rank=0, size=1)
    """

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.size: int = communicator.size if communicator else 1
        #: The local rank and size count only the ranks on this host.
        self.local_rank = 0
        self.local_size = 1
        #: The bytes of tensors that this rank has handed to MPI, counted once for each rank that gets them.
        self.bytes_sent = 0

    def __repr__(self) -> str:
        return f"World(rank={self.rank}, size={self.size})"

    @cached_property
    def device(self) -> devices.Device:
        """This rank's device. The ranks of a host take its CUDA or HIP GPUs in turn, or else the CPU."""
        for kind in ("cuda", "hip"):
            count = 0
            with suppress(DeviceError):
                count = devices._backend(kind).device_count()
            if count:
                return devices.resolve(f"{kind}:{self.local_rank % count}")
        return devices.CPU

    def _share_host(self) -> None:
        from mpi4py import MPI

        from anyfloat.backends.cpu import pool, system

        host = self._communicator.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank = host.rank
        self.local_size = host.size
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(not own.isdisjoint(each) for each in host.allgather(own))
        host.Free()
        cores = system.usable_cores()
        if not os.environ.get("ANYFLOAT_NUM_THREADS") and pool.thread_count() == cores:
            set_num_threads(max(cores // sharers, 1))

    def _agree(self, op: str, text: str = "") -> None:
        if self.size > 1:
            agree(self._communicator, op, f"calls {op} {text}".strip())

    @contextmanager
    def _checking(self, op: str) -> Iterator[None]:
        """Guard work that may fail on one rank, and sends nothing.

        The others raise at their next `_agree`.
        """
        try:
            yield
        except Exception as failure:
            if self.size > 1:
                agree(self._communicator, op, "", failure)
            raise

    def _gathered(self, own: Any) -> list[Any]:
        """A small Python value from each rank."""
        return list(self._communicator.allgather(own)) if self.size > 1 else [own]


def _launcher() -> tuple[bool, str | None, int | None]:
    """Whether this may be one of several ranks; and which variable tells of how many, if any does."""
    told = next((name for name in _SIZES if os.environ.get(name, "").isdecimal()), None)
    if told is None:
        return any(name in os.environ for name in _MARKS), None, None
    expected = int(os.environ[told])
    return expected != 1, told, expected


def _communicator() -> Any:
    is_launched, told, expected = _launcher()
    if not is_launched and "mpi4py.MPI" not in sys.modules:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise RankError(
            f"init: this process is one rank of a job, and MPI cannot be loaded ({cause}); pip install "
            "'anyfloat[mpi]', and mpich if the machine has no MPI"
        ) from error
    if MPI.COMM_WORLD.size > 1:
        return MPI.COMM_WORLD.Dup()  # the program's own messages cannot be taken for ours
    if expected and expected > 1:
        raise RankError(
            f"init: the launcher started {expected} ranks ({told}), but {MPI.get_vendor()[0]} sees this one "
            "alone; use the mpiexec of the MPI that mpi4py loads, or under Slurm a fitting srun --mpi="
        )
    return None


@cache
def init() -> World:
    """Join the job, and give this process's `.rank` and `.size`, and its `.local_rank` and `.device`.

    From then on, a failure on one rank ends them all. Calling it again gives the same object.

    >>> import anyfloat as af
    >>> world = af.distributed.init()
    >>> world.rank, world.size
    (0, 1)
    """
    world = World(_communicator())
    if world.size > 1:
        endings.watch(world._communicator)
        world._share_host()
    return world


if _launcher()[0]:
    endings.watch_start()
