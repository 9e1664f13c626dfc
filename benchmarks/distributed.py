"""Two ranks beside one, each with one thread; and the bytes that each wire format sends.

python -m benchmarks.distributed [--ranks 2] [--rounds 3] [--tiny]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import anyfloat as af
from anyfloat import distributed
from benchmarks import training
from benchmarks.results import HEADING, Result, normal, row

WIRES = (None, "bf16", "e4m3", "int8", "mxfp4")
#: The sequences in a batch, which the ranks divide.
SEQUENCES = 16


def _best(function, calls):
    """The least time until all ranks are done."""
    times = []
    for _ in range(calls):
        distributed.barrier()
        start = time.perf_counter()
        function()
        distributed.barrier()
        times.append(time.perf_counter() - start)
    return min(times)


def _transformer_step(wire):
    world = distributed.init()
    rng = np.random.default_rng(0)
    tokens = np.array_split(
        rng.integers(training.VOCABULARY, size=(SEQUENCES, training.TOKENS + 1)), world.size
    )[world.rank]
    x = af.asarray(tokens[:, :-1].copy())
    y = af.asarray(tokens[:, 1:].flatten())
    model = distributed.DataParallel(training.transformer(af.nn), wire=wire)
    optimizer = af.optim.AdamW(model.parameters())

    @af.jit
    def step():
        optimizer.zero_grad()
        af.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return step


def _measure(is_tiny):
    """On each rank. For each case, its seconds and the bytes that a rank sends."""
    world = distributed.init()
    found = {}
    if is_tiny:
        training.WIDTH = 16
        training.LAYERS = 1
        training.TOKENS = 4

    def case(name, format, function):
        function(), function()
        before = world.bytes_sent
        function()
        sent = world.bytes_sent - before
        found[f"{name}|{format}"] = _best(function, 1 if is_tiny else 5), sent

    for wire in WIRES if world.size > 1 else WIRES[:1]:
        case("transformer step", wire or "float32", _transformer_step(wire))
    size = 32 if is_tiny else 2048
    a, b, c = (normal((size, size), "float32", seed) for seed in range(3))
    case("product", "float32", lambda: distributed.einsum("ij,jk->ik", a, b))
    case("network", "float32", lambda: distributed.einsum("ij,jk,ki->", a, b, c))
    first = distributed.shard(a, 1)
    second = distributed.shard(b, 0)
    case("product sharded along its sum", "float32", lambda: distributed.einsum("ij,jk->ik", first, second))
    if world.rank == 0:
        print(json.dumps(found))


def _job(ranks, is_tiny):
    launcher = shutil.which(
        "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    )
    if not launcher:
        sys.exit("there is no mpiexec; pip install mpi4py mpich")
    command = [launcher, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed", "--as-rank"]
    done = subprocess.run(
        command + ["--tiny"] * is_tiny,
        env=os.environ | {"ANYFLOAT_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
        timeout=1800,
    )
    return json.loads(done.stdout)


def mpi(rounds, ranks=2, is_tiny=False):
    """The jobs take turns, so that a slow spell of the machine hits both."""
    alone, together = zip(*((_job(1, is_tiny), _job(ranks, is_tiny)) for _ in range(rounds)), strict=True)
    for key, (_, sent) in together[0].items():
        name, format = key.split("|")
        ours = min(each[key][0] for each in together)
        theirs = min(each[f"{name}|float32"][0] for each in alone)
        target = 1.7 if ranks == 2 and format == "float32" and "sharded" not in name else None
        yield Result(f"{name}, {ranks} ranks", format, ours, "1 rank", theirs, target, f"{sent:,} bytes sent")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        _measure(options.tiny)
    else:
        print(HEADING, *map(row, mpi(options.rounds, options.ranks, options.tiny)), sep="\n")
