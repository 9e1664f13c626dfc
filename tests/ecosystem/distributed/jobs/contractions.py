"""A job's checks of `distributed.einsum`, against NumPy. Small integers make every total exact."""

import itertools

import numpy as np
import pytest

import anyfloat as af
from anyfloat import distributed
from anyfloat.distributed import contraction

world = distributed.init()
SIZES = {"i": 7, "j": 11, "k": 5, "l": 4, "z": 0, "o": 1} | dict.fromkeys("abcde", 2)


def arrays_for(spec):
    rng = np.random.default_rng(0)
    terms = spec.split("->")[0].split(",")
    return [rng.integers(-3, 4, [SIZES[label] for label in term]).astype(np.float32) for term in terms]


def unevenly(x, axis, first):
    """On three ranks, the second has nothing."""
    ends = [0, *[min(first, x.shape[axis])] * (world.size - 1), x.shape[axis]]
    return distributed.Sharded(x[(slice(None),) * axis + (slice(*ends[world.rank :][:2]),)].copy(), axis)


def whole(result):
    return (result.gather() if isinstance(result, distributed.Sharded) else result).numpy()


def check_networks_that_every_rank_has(device):
    specs = (
        "ij,jk->ik",
        "j,j->",
        "ij,jk,kl,li->",
        "ii,ij->ji",
        "ab,bc,cd,de->ae",
        "iz,zk->ik",
        "o,o->o",
        ",->",
    )
    for spec in specs if device == "cpu" else specs[:2]:
        arrays = arrays_for(spec)
        result = distributed.einsum(spec, *(af.asarray(each, device=device) for each in arrays))
        assert result.device == device
        np.testing.assert_array_equal(whole(result), np.einsum(spec, *arrays), strict=True)


def check_each_way_to_shard_a_product(device):
    arrays = arrays_for("ij,jk->ik")
    tensors = [af.asarray(each, device=device) for each in arrays]
    for *axes, wanted in itertools.product((None, 0, 1), repeat=3):
        operands = [
            x if axis is None else unevenly(x, axis, 2 + n)
            for n, (x, axis) in enumerate(zip(tensors, axes, strict=True))
        ]
        result = distributed.einsum("ij,jk->ik", *operands, result_axis=wanted)
        assert getattr(result, "axis", None) == wanted
        np.testing.assert_array_equal(whole(result), arrays[0] @ arrays[1])


def check_sharded_diagonals_broadcasts_and_blocks(device):
    square, x = arrays_for("ii,ij")
    first, second = (af.asarray(each, device=device) for each in (square, x))
    result = distributed.einsum("ii,ij->j", unevenly(first, 1, 3), distributed.shard(second, 1))
    np.testing.assert_array_equal(whole(result), np.diag(square) @ x)
    result = distributed.einsum("ij,...j->i...", unevenly(second, 0, 3), distributed.shard(second[:1]))
    np.testing.assert_array_equal(whole(result), x @ x[:1].T)
    result = distributed.einsum("ij,ij->j", distributed.shard(second), distributed.shard(second[:1]))
    np.testing.assert_array_equal(whole(result), (x * x[:1]).sum(0))
    blocks = second.astype("mxfp4")
    result = distributed.einsum("ij,kj->ik", unevenly(blocks, 1, 3), distributed.shard(blocks, 0))
    np.testing.assert_array_equal(whole(result), x @ x.T)


def check_no_rank_holds_the_whole_of_a_large_result(device):
    x, sizes, contract = af.ones((12, 6), device=device), [], contraction.contract

    def watched(op, labels, operands, options, epilogue):
        sizes.append((max(each.size for each in operands), epilogue.out.size))
        return contract(op, labels, operands, options, epilogue)

    contraction.contract, operand = watched, distributed.shard(x, 1)
    result = distributed.einsum("ij,kj->ik", operand, operand, result_axis=0)
    contraction.contract = contract
    assert set(sizes) == {(72 // world.size, 144 // world.size)} and (whole(result) == 6).all()
    assert whole(distributed.einsum("ij->i", operand, result_axis=0)).tolist() == [6] * 12


def check_partial_totals_stay_wide(device):
    x = af.asarray(
        [256, 1] if world.rank == 0 else [-256, 0] if world.rank == 1 else [0, 0], dtype="bf16", device=device
    )
    result = distributed.einsum("i->", distributed.Sharded(x))
    assert (result.dtype, result.item()) == (af.bfloat16, 1)
    for format, expected in (("int8", 4 * world.size), ("complex64", 4 * world.size), ("bool", True)):
        x = distributed.Sharded(af.asarray([2], device=device).astype(format))
        result = distributed.einsum("i,i", x, x)
        assert (result.dtype, result.item()) == (af.dtype(format), expected)


def check_alpha_and_beta_come_before_the_one_rounding(device):
    x = unevenly(af.asarray([[256, 1], [2, 4]], dtype="bf16", device=device), 1, 1)
    addend = af.asarray([128, 1], dtype="bf16", device=device)
    result = distributed.einsum("ij->i", x, alpha=0.5, beta=-1, addend=addend)
    assert (result.dtype, result.tolist()) == (af.bfloat16, [0.5, 2])
    out = distributed.shard(af.ones(2, device=device))
    distributed.einsum("ij->i", x, beta=1, out=out, result_axis=0)
    assert whole(out).tolist() == [258, 7]
    with pytest.raises(af.ShapeError, match="on rank 1"):
        distributed.einsum("ij->i", x, out=af.ones(2 + world.rank, device=device))
    with pytest.raises(af.OperandError, match="out must be Sharded"):
        distributed.einsum("ij->i", x, out=addend, result_axis=0)


def check_functions_are_applied_as_operands_are_read(device):
    a, b = arrays_for("ij,jk->ik")
    first, second = (af.asarray(each, device=device) for each in (a, b))
    for operands in ((first, second), (unevenly(first, 1, 2), distributed.shard(second, 1))):
        result = distributed.einsum("ij,jk->ik", *operands, unary=[abs, lambda x: x + 1], alpha=2)
        np.testing.assert_array_equal(whole(result), 2 * abs(a) @ (b + 1))
    with pytest.raises(distributed.RankError, match=r"unary=\['abs'\].*unary=\[None\]"):
        distributed.einsum("ij->", first, unary=[None if world.rank else abs])


def check_a_replay_keeps_autocast(device):
    def step(x, compute="bf16"):
        with af.autocast(compute):
            return distributed.einsum("i,i", *[distributed.Sharded(x)] * 2)

    x, replayed = af.full(2, 257.0, device=device), af.jit(step)
    assert [replayed(x).item() for _ in range(3)] == [2 * world.size * 256**2] * 3
    with pytest.raises(af.ArgumentError, match="a block compute"):
        step(x, "mxfp4")


def check_the_work_is_shared_and_fits_the_limit(device):
    rng, spec, plans = np.random.default_rng(0), "ij,jk,kl,li->", []
    arrays = [rng.integers(-1, 2, (24, 24)).astype(np.float32) for _ in range(4)]
    tensors, contract = [af.asarray(each, device=device) for each in arrays], contraction.contract

    def watched(op, labels, operands, options, epilogue):
        plans.append(af.plan_einsum(spec, *operands, optimize=options.search))
        return contract(op, labels, operands, options, epilogue)

    contraction.contract, alone = watched, af.plan_einsum(spec, *tensors)
    for limit in (None, 400):
        plans.clear()
        assert distributed.einsum(spec, *tensors, memory_limit=limit).item() == np.einsum(spec, *arrays)
        assert 0 < sum(each.flops for each in plans) < (0.6 if limit is None else 1) * alone.flops
    assert max(each.workspace for each in plans) <= 400 < alone.workspace
    contraction.contract = contract
    with pytest.raises(af.AllocationError, match="memory_limit=2"):
        distributed.einsum(spec, *tensors, memory_limit=2)


def check_replays_and_disagreements(device):
    step = af.jit(lambda x: distributed.einsum("i,i", *[distributed.Sharded(x + 1)] * 2) + 1)
    for turn in range(3):
        assert step(af.full(2, float(turn), device=device)).item() == 2 * world.size * (turn + 1) ** 2 + 1
    with pytest.raises(distributed.RankError, match=r"\(any, 2\).*\(any, 3\)"):
        distributed.einsum("ij->j", distributed.Sharded(af.ones((2, 2 + world.rank))))
    with pytest.raises(af.ShapeError, match=f"size {world.size} in operand 0 and 9"):
        distributed.einsum("i,i", distributed.Sharded(af.ones(1)), af.ones(9))
