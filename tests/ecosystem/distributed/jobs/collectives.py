"""A job's checks of the collectives. Every rank can make every rank's input, and so the expected result."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import distributed
from anyfloat.distributed import parcels, sums
from tests.support.devices import assert_same_bits
from tests.support.replays import counted

world = distributed.init()
RANKS = range(world.size)


def values(x):
    return np.asarray(x.tolist()).reshape(x.shape)


def inputs(shape, format, device):
    """Multiples of 1/16, whose sums are exact when wide and seldom when narrow."""
    made = []
    for rank in RANKS:
        real, imaginary = np.random.default_rng(rank).integers(-47, 48, (2, *shape)) / 16
        given = real + 1j * imaginary if af.dtype(format).kind == "c" else real
        made.append(af.asarray(np.asarray(given)).astype(format))
    return made, made[world.rank].to_device(device)


def rounded(exact, format):
    return af.asarray(np.asarray(exact)).astype(format)


def check_every_kind_of_format(device):
    formats = ["float32", "bfloat16", "e4m3", "e2m3", "int4", "bool", "complex32", "mxfp4", "nvfp4", "q8_0"]
    for format in formats if device == "cpu" else ("bfloat16", "e2m3", "mxfp4"):
        for shape in ((3, 37), (), (0, 2)) if format in ("e2m3", "mxfp4") else ((3, 37),):
            every, x = inputs(shape, format, device)
            total, copy = distributed.all_reduce(x), distributed.broadcast(x, world.size - 1)
            assert total.device == copy.device == device
            assert_same_bits(total, rounded(sum(map(values, every)), format))
            assert_same_bits(copy, every[-1])
            joined = distributed.all_gather(x)
            assert not shape or joined.dtype is af.dtype("float32" if format == "nvfp4" else format)
            np.testing.assert_array_equal(
                values(joined), (np.concatenate if shape else np.stack)([*map(values, every)])
            )


def check_sums_are_rounded_once(device):
    # One at a time, bfloat16 would lose each 1 beside 256.
    x = af.full(5, 1 if world.rank else 256, dtype="bf16", device=device)
    assert distributed.all_reduce(x).tolist() == [{2: 256, 3: 258}[world.size]] * 5
    assert distributed.all_reduce(x, dtype="f32").tolist() == [255 + world.size] * 5
    assert distributed.all_reduce(af.full(1, 448, dtype="e4m3", device=device), "mean").item() == 448
    assert distributed.all_reduce(world.rank, "max").item() == world.size - 1
    assert distributed.all_reduce(world.rank, "mean").item() == (world.size - 1) / 2
    many = [af.full(3, n, dtype="bf16") for n in range(70)]  # as on 70 ranks
    assert sums.combine(many, "mean", af.empty(3)).tolist() == [34.5] * 3


def check_views_uneven_pieces_and_chunks(device):
    for chunk in (7, parcels.CHUNK_BYTES):
        parcels.CHUNK_BYTES = chunk
        for format in ("e2m3", "mxfp4"):
            every, x = inputs((2, 101), format, device)
            exact = sum(map(values, every))
            for index in (np.s_[:, 3:], np.s_[1, 1:]):
                assert_same_bits(distributed.all_reduce(x[index], dtype="f32"), rounded(exact[index], "f32"))
            np.testing.assert_array_equal(
                values(distributed.all_reduce(x.T)), values(rounded(exact, format)).T
            )
            for axis in (0, 1):
                share = np.array_split(exact, world.size, axis)[world.rank]
                assert_same_bits(distributed.reduce_scatter(x, axis=axis), rounded(share, format))
            for length in (5, 32):
                joined = distributed.all_gather(x[:, : length * world.rank], 1)
                parts = [values(each)[:, : length * rank] for rank, each in enumerate(every)]
                np.testing.assert_array_equal(values(joined), np.concatenate(parts, 1))
            assert joined.dtype is x.dtype
            np.testing.assert_array_equal(values(distributed.broadcast(x[:, 3:])), values(every[0])[:, 3:])


def check_narrow_formats_travel_packed(device):
    for format, bits in (("f32", 32), ("e2m3", 6), ("mxfp4", 4.25)):
        x, before = af.ones(3072, device=device).astype(format), world.bytes_sent
        distributed.all_reduce(x)
        assert world.bytes_sent - before == 2 * (world.size - 1) * 3072 * bits / 8 / world.size


def check_ranks_may_capture_at_different_times(device):
    def step(x, reason):
        return distributed.all_reduce(x * 2) + distributed.all_gather(x + 1).sum()

    step, captures = counted(step)
    for turn in range(4):
        result = step(af.full(3, float(turn + world.rank), device=device), world.rank and turn // 2)
        total = sum(turn + rank for rank in RANKS)
        assert result.tolist() == [2 * total + 3 * (total + world.size)] * 3
    assert len(captures) == (2 if world.rank else 1)


def check_all_raise_the_same_error_and_go_on(device):
    x, is_odd = af.ones(3, device=device), world.rank == 1
    for call, error, text in (
        (lambda: distributed.all_reduce(x[is_odd + 0 :]), ValueError, r"rank 0.*\(3,\).*rank 1.*\(2,\)"),
        (lambda: distributed.all_gather(x.astype("bf16") if is_odd else x), ValueError, "float32.*bfloat16"),
        (lambda: distributed.broadcast(x, int(is_odd)), ValueError, "from rank 0.*from rank 1"),
        (lambda: distributed.barrier() if is_odd else distributed.all_reduce(x), ValueError, "calls barrier"),
        (lambda: distributed.all_reduce("text" if is_odd else x), TypeError, "all_reduce: on rank 1"),
        (lambda: distributed.reduce_scatter(x, axis=int(is_odd)), af.AxisError, "on rank 1"),
        (lambda: distributed.all_reduce(x, "product"), af.ArgumentError, "'sum'"),
    ):
        with pytest.raises(error, match=text) as caught:
            call()
        assert isinstance(caught.value, af.Error)
        assert len(set(world._gathered(str(caught.value)))) == 1
        assert distributed.all_reduce(x).tolist() == [world.size] * 3
