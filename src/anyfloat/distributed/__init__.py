"""Many processes, on MPI: `mpiexec -n 4 python script.py`. Without `mpiexec`, the script is the one rank."""

from anyfloat.distributed.agreement import RankError
from anyfloat.distributed.collectives import all_gather, all_reduce, barrier, broadcast, reduce_scatter
from anyfloat.distributed.data_parallel import DataParallel
from anyfloat.distributed.einsum_arguments import einsum
from anyfloat.distributed.job import World, init
from anyfloat.distributed.shards import Sharded, shard
from anyfloat.distributed.training import Sampler, save, weighted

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
