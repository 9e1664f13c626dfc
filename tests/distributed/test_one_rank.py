"""Without a launcher, and without mpi4py, a program is the one rank."""

import sys

import numpy as np
import pytest

import anyfloat as af
from anyfloat import distributed
from anyfloat.distributed import job


@pytest.fixture(autouse=True)
def _without_mpi4py(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)


def test_results_are_new_tensors_with_the_same_values():
    x = af.asarray([[0.5, -1, 6], [2, 3, 0]], dtype="e2m1").T
    for call in (
        distributed.all_reduce,
        distributed.all_gather,
        distributed.reduce_scatter,
        distributed.broadcast,
    ):
        result = call(x)
        assert (result.dtype, result.tolist()) == (x.dtype, [[0.5, 2], [-1, 3], [6, 0]])
        result[...] = 1
    assert distributed.init().bytes_sent == 0


@pytest.mark.parametrize("variable", ["PMI_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"])
def test_a_launched_rank_needs_mpi4py(variable, monkeypatch):
    monkeypatch.setenv(variable, "2")
    with pytest.raises(distributed.RankError, match=r"anyfloat\[mpi\]"):
        job._communicator()


def test_one_rank_slices_within_a_memory_limit():
    a = np.random.default_rng(0).integers(-2, 3, (12, 12)).astype(np.float32)
    result = distributed.einsum("ij,jk,kl->il", a, a, a, memory_limit=100)
    np.testing.assert_array_equal(result.numpy(), a @ a @ a)


def test_functions_decide_the_format_of_a_contraction():
    z, counts = np.array([1 + 2j, 3j], np.complex64), af.asarray([1, 2])
    assert distributed.einsum("i,i", z, z, unary=[af.conj, None]).item() == np.vdot(z, z)
    halves = distributed.einsum("i->", counts, unary=[lambda x: x / 2])
    assert (halves.dtype, halves.item()) == (af.float32, 1.5)


def test_a_contraction_writes_to_out():
    x, out = af.asarray([[True, True], [False, False]]), af.zeros(2, dtype="bool")
    assert distributed.einsum("ij,ij->i", x, x, out=out) is out and out.tolist() == [True, False]


def test_a_gradient_does_not_vanish_in_a_collective():
    x = af.ones(1, requires_grad=True)
    with pytest.raises(af.GradientError, match="no gradient flows through all_reduce"):
        (distributed.all_reduce(x) + x).backward()


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: distributed.broadcast(af.ones(1), 1), "root must be a rank from 0 to 0"),
        (lambda: distributed.all_reduce(af.full(1, 1j), "max"), "has no max"),
        (lambda: distributed.DataParallel(abs), "expected an nn.Module"),
        (lambda: distributed.DataParallel(af.nn.Tanh(), wire="uint8"), "a sign and a zero"),
        (lambda: distributed.DataParallel(af.nn.Tanh()).load_residuals({"version": 2}), "version 2"),
        (lambda: distributed.einsum("i->", af.ones(2), accumulate="bf16"), "narrow accumulate"),
        (lambda: distributed.einsum("i->", af.ones(2), result_axis=0), "axis"),
        (lambda: distributed.einsum("i->", af.ones(2), unary=abs), "unary must be a list of 1"),
        (lambda: distributed.weighted(af.ones(()), -1), "cannot be -1"),
        (lambda: distributed.Sampler(3, batch_size=0), "batch_size"),
    ],
)
def test_bad_arguments(call, text):
    with pytest.raises(af.Error, match=text):
        call()


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
def test_a_batch_that_is_left_out_reaches_no_gradient(wrap, device):
    weight = af.ones(2, device=device, requires_grad=True)

    @wrap
    def step(x, count):
        loss = distributed.weighted(af.square(x * weight).sum(), count)
        loss.backward()
        return loss.detach()

    batches = [(1.0, 1), (np.nan, 0), (np.inf, 0), (2.0, 3), (np.nan, 0)]
    losses = [
        step(af.full(2, x, device=device), af.asarray(count, device=device)).item() for x, count in batches
    ]
    assert (losses, weight.grad.tolist()) == ([2, 0, 0, 8, 0], [10, 10])


def test_a_loss_that_is_left_out_spares_others_on_the_same_graph():
    def function(x):
        shared = x * x
        return distributed.weighted((shared * np.nan).sum(), 0) + distributed.weighted(shared.sum(), 2)

    x = af.asarray(3.0, requires_grad=True)
    function(x).backward()
    assert [each.item() for each in (x.grad, af.grad(function)(x), af.grad(af.grad(function))(x))] == [
        6,
        6,
        2,
    ]


def test_grad_passes_through_a_count_that_a_replay_may_change():
    weight = af.asarray(3.0, requires_grad=True)

    @af.jit
    def step(x, count):
        return af.grad(lambda weight: distributed.weighted(weight * x, count))(weight).detach()

    assert [step(af.asarray(x), af.asarray(count)).item() for x, count in ((2.0, 1), (np.nan, 0))] == [2, 0]


def test_the_operands_of_a_loss_that_is_left_out_are_freed():
    x = af.ones(2, requires_grad=True)
    loss = (x * x).sum()
    distributed.weighted(loss, 0).backward(retain_graph=True)
    distributed.weighted(loss, 0).backward()
    with pytest.raises(af.GradientError, match="freed"):
        loss.backward()
