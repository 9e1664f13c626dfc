"""Many processes, on MPI: `mpiexec -n 4 python script.py`. Without `mpiexec`, the script is the one rank."""

from anyfloat.distributed._agreement import RankError
from anyfloat.distributed._collectives import all_gather, all_reduce, barrier, broadcast, reduce_scatter
from anyfloat.distributed._einsum import einsum
from anyfloat.distributed._parallel import DataParallel
from anyfloat.distributed._shards import Sharded, shard
from anyfloat.distributed._training import Sampler, save, weighted
from anyfloat.distributed._world import World, init

__all__ = [
    "DataParallel",
    "RankError",
    "Sampler",
    "Sharded",
    "World",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "einsum",
    "init",
    "reduce_scatter",
    "save",
    "shard",
    "weighted",
]
