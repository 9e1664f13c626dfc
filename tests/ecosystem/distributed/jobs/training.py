"""A job's checks of `DataParallel`. The oracle is one process that trains on the joined batch."""

import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from anyfloat import distributed, nn
from tests.support.devices import assert_same_bits
from tests.support.replays import counted

world = distributed.init()
FOLDER = Path(os.environ.get("JOB_FOLDER", ""))


def network(seed, device):
    af.random.seed(seed)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).to(device)


def assert_same_on_all_ranks(tensors):
    for each in tensors:
        assert_same_bits(each.detach(), distributed.broadcast(each.detach()))


def trained(model, batches, weigh, wrap=lambda step: step, **options):
    optimizer = af.optim.SGD(model.parameters(), lr=0.1, momentum=0.5, **options)

    @wrap
    def step(x):
        optimizer.zero_grad()
        weigh(af.square(model(x) - x[:, :2]).mean(), len(x)).backward()
        optimizer.step()

    for x in batches:
        step(x)
    return [each.detach() for each in model.parameters()]


def check_training_equals_one_process(device):
    data = af.random.default_rng(0).standard_normal((43, 4), device=device)  # the last batch has one row
    sampler = distributed.Sampler(43, batch_size=7, seed=3)
    rows = list(sampler)
    joined = [distributed.all_gather(each) for each in rows]
    order = af.concat(joined).tolist()
    assert sorted(order) == [*range(43)] != order and [*map(len, joined)] == [7] * 6 + [1]
    assert next(iter(sampler)).tolist() != rows[0].tolist()
    own, joined = ([data[each.to_device(device)] for each in part] for part in (rows, joined))
    expected = trained(network(0, device), joined, lambda loss, count: loss)
    for wire, tolerance in ((None, 1e-6), ("e4m3", 0.01)):
        eager, replayed = (
            trained(
                distributed.DataParallel(network(world.rank, device), bucket_bytes=130, wire=wire),
                own,
                distributed.weighted,
                wrap,
            )
            for wrap in (lambda step: step, af.jit)
        )
        assert_same_on_all_ranks(eager)
        for one, other, alone in zip(eager, replayed, expected, strict=True):
            assert_same_bits(one, other)
            np.testing.assert_allclose(one.numpy(), alone.numpy(), rtol=0, atol=tolerance)


def check_tokens_are_weighed_when_a_rank_has_none(device):
    x, model = af.ones((2, 4), device=device), distributed.DataParallel(network(0, device))
    alone, labels = network(0, device), af.asarray([-100, -100] if world.rank else [1, -100], device=device)
    loss = distributed.weighted(nn.functional.cross_entropy(model(x), labels), (labels >= 0).sum())
    loss.backward()
    expected = nn.functional.cross_entropy(alone(x[:1]), af.asarray([1], device=device))
    expected.backward()
    assert distributed.all_reduce(loss, "mean").item() == pytest.approx(expected.item())
    for one, other in zip(model.parameters(), alone.parameters(), strict=True):
        np.testing.assert_allclose(one.grad.numpy(), other.grad.numpy(), rtol=0, atol=1e-6)


def check_a_rank_that_is_left_out_spoils_nothing(device):
    good = af.random.default_rng(0).standard_normal((5, 4), device=device)

    def parts():
        return [network(0, device), nn.BatchNorm1d(2, device=device)]

    def train(layers, x, weigh, wrap=lambda step: step):
        step = wrap(lambda x, count: weigh(layers[1](layers[0](x))[0].sum(), count).backward())
        for _ in range(2):
            step(x, af.isfinite(x).all().astype("int32"))
        return [x for each in layers for x in (*(p.grad for p in each.parameters()), *each.buffers())]

    expected = train(parts(), good, lambda loss, count: loss)
    for wrap in (lambda step: step, af.jit):
        layers = [*map(distributed.DataParallel, parts())]
        found = train(layers, good if world.rank else good * np.nan, distributed.weighted, wrap)
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one.numpy(), other.numpy(), rtol=1e-5, atol=1e-5)


class Scales(nn.Module):
    """The gradient of the chosen parameter is the input."""

    def __init__(self, device, size=3):
        super().__init__()
        self.first, self.second = (nn.Parameter(af.ones(size, device=device)) for _ in range(2))
        self.register_buffer("seen", af.zeros((), device=device))

    def forward(self, x, name="first"):
        self.seen[...] += x[0]
        return (getattr(self, name) * x).sum()


def check_no_sync_and_buffers(device):
    model, x = distributed.DataParallel(Scales(device)), af.full(3, world.rank + 1.0, device=device)

    def both(x):
        with model.no_sync():
            model(x).backward()
        model(x).backward()

    one, (inside, captures) = af.jit(lambda x: model(x).backward()), counted(both)
    for turn in range(3):
        model.zero_grad()
        for context, expected in ((model.no_sync, world.rank + 1), (nullcontext, world.size + 1)):
            before = world.bytes_sent
            with context():
                one(x)
            assert model.module.first.grad.tolist() == [expected] * 3
            assert (world.bytes_sent > before) == (context is nullcontext)
        model.zero_grad()
        inside(x)
        assert model.module.first.grad.tolist() == [world.size + 1] * 3
        assert model.module.seen.item() == 4 * (turn + 1) and model.module.second.grad is None
    assert len(captures) == 1


def check_parameters_that_some_ranks_do_not_use(device):
    x = af.full(3, 6.0, device=device)
    for zero_unused in (False, True):
        model = distributed.DataParallel(Scales(device), zero_unused=zero_unused)
        step = af.jit(lambda name, model=model: (model.zero_grad(), model(x, name).backward()))
        for _ in range(2):
            step("second" if world.rank else "first")
            assert [each.grad[0].item() for each in model.parameters()] == [
                6 / world.size,
                6 - 6 / world.size,
            ]
        with nullcontext() if zero_unused else pytest.raises(af.CaptureError, match="zero_unused=True"):
            step("first")
    assert [each.grad[0].item() for each in model.parameters()] == [6, 0]


def check_twin_models_are_not_mixed_up(device):
    twins = [distributed.DataParallel(Scales(device)) for _ in range(2)]
    with pytest.raises(distributed.RankError, match=r"of model \d+; rank 1.* of model \d+"):
        twins[world.rank > 0](af.ones(3, device=device)).backward()


def check_a_narrow_wire_loses_nothing_in_the_end(device):
    every = [
        np.random.default_rng(rank).standard_normal(768, np.float32) * 1e-12 for rank in range(world.size)
    ]
    x, mean = af.asarray(every[world.rank], device=device), np.mean(every, 0)

    def gradient(model, x=x):
        model.zero_grad()
        model(x).backward()
        return model.module.first.grad

    wires = ("e2m1", 4.0625, 2), ("q4_0", 4.5, 3), ("int8", 8.0625, 6), ("bf16", 16, 8)
    for wire, bits, precision in wires if device == "cpu" else wires[:1]:
        model = distributed.DataParallel(Scales(device, 768), wire=wire, broadcast_buffers=False)
        assert not af.isfinite(gradient(model, x * (af.inf if world.rank else 1))).any()
        before, total = world.bytes_sent, sum(gradient(model).numpy() for _ in range(20))
        assert world.bytes_sent - before == 20 * 2 * (world.size - 1) * 768 * bits / 8 / world.size
        # Only the last step's two roundings, of values under 4e-12, are still owed.
        np.testing.assert_allclose(total, 20 * mean, rtol=0, atol=2 * 4e-12 / 2**precision)
        af.save(path := FOLDER / f"{world.rank}.safetensors", model.residuals())
        resumed = distributed.DataParallel(Scales(device, 768), wire=wire)
        resumed.load_residuals(af.load(path))
        assert_same_bits(gradient(model), gradient(resumed))


def check_dropout_differs_and_stochastic_rounding_does_not(device):
    af.random.seed(0)
    model = distributed.DataParallel(nn.Dropout(0.5))
    step = af.jit(model)
    masks = [distributed.all_gather(step(af.ones((1, 64), device=device))).tolist() for _ in range(3)]
    assert len({tuple(row) for each in masks for row in each}) == 3 * world.size
    assert_same_on_all_ranks([af.random.random(4)])
    model = distributed.DataParallel(network(world.rank, device).to("bf16"))
    data = af.random.standard_normal((3, 5, 4), dtype="bf16", device=device)
    assert_same_on_all_ranks(trained(model, data, lambda loss, count: loss, update="stochastic"))


def check_checkpoints_and_unlike_models(device):
    distributed.save(FOLDER / "x.npy", af.full(2, world.rank, device=device), root=1)
    assert af.load(FOLDER / "x.npy").tolist() == [1, 1]
    with pytest.raises(FileNotFoundError, match="save: on rank 0"):
        distributed.save(FOLDER / "absent" / "x.npy", af.ones(2))
    with pytest.raises(distributed.RankError, match=r"weight: float32 of shape \(1, 2\).*\(2, 2\)"):
        distributed.DataParallel(nn.Linear(2, 1 + world.rank))
