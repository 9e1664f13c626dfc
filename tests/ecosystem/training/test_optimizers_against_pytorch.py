import copy

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")

CASES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "amsgrad": True, "weight_decay": 0.2, "maximize": True}),
    ("AdamW", {"lr": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1, "alpha": 0.9}),
]


def twins(kind=np.float64):
    generator = np.random.default_rng(0)
    values = [generator.normal(size=shape).astype(kind) for shape in ((3, 4), (5,), ())]
    ours = [af.asarray(each, copy=True).requires_grad_() for each in values]
    return ours, [torch.tensor(each, requires_grad=True) for each in values], generator


def give_gradients(ours, theirs, generator, without=None):
    for n, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        gradient = np.asarray(generator.normal(size=one.shape))
        if one.dtype.kind == "c":
            gradient = np.asarray(gradient + 1j * generator.normal(size=one.shape))
        one.grad, other.grad = (
            (None, None) if n == without else (af.asarray(gradient), torch.tensor(gradient))
        )


def assert_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one.detach().numpy(), other.detach().numpy(), rtol=1e-12)


def made(library, name, parameters, options):
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.03}]
    return getattr(library.optim, name)(groups, **options)


@pytest.mark.parametrize(
    ("name", "options", "kind"), [*((*case, np.float64) for case in CASES), ("AdamW", {}, np.complex128)]
)
def test_steps_match_and_states_load_both_ways(name, options, kind):
    ours, theirs, generator = twins(kind)
    one, other = made(af, name, ours, options), made(torch, name, theirs, options)
    for step in range(12):
        give_gradients(ours, theirs, generator, without=step % 4)
        for each in (one, other):
            each.param_groups[0]["lr"] *= 0.9
            each.step()
        assert_close(ours, theirs)
        if step == 5:
            saved, foreign = one.state_dict(), other.state_dict()
            saved["state"] = {
                n: {key: torch.tensor(x.numpy()) for key, x in state.items()}
                for n, state in saved["state"].items()
            }
            one, other = made(af, name, ours, {}), made(torch, name, theirs, {})
            one.load_state_dict(foreign)
            other.load_state_dict(saved)


def sequence(module, optimizer):
    parts = [
        module.LinearLR(optimizer, 0.1, total_iters=4),
        module.ConstantLR(optimizer, 0.5, 2),
        module.CosineAnnealingLR(optimizer, 9),
    ]
    return module.SequentialLR(optimizer, parts, [4, 8])


SCHEDULES = {
    "lambda": lambda module, optimizer: module.LambdaLR(optimizer, [lambda n: 1 / (n + 2), lambda n: 0.9**n]),
    "step": lambda module, optimizer: module.StepLR(optimizer, 3, 0.5),
    "milestones": lambda module, optimizer: module.MultiStepLR(optimizer, [2, 2, 13]),
    "exponential": lambda module, optimizer: module.ExponentialLR(optimizer, 0.9),
    "constant": lambda module, optimizer: module.ConstantLR(optimizer),
    "linear": lambda module, optimizer: module.LinearLR(optimizer, 0.2, 0.9, 12),
    "cosine": lambda module, optimizer: module.CosineAnnealingLR(optimizer, 8, 1e-4),
    "cycle": lambda module, optimizer: module.OneCycleLR(optimizer, [0.5, 0.2], 21),
    "three phases": lambda module, optimizer: module.OneCycleLR(
        optimizer, 0.5, epochs=3, steps_per_epoch=7, anneal_strategy="linear", three_phase=True
    ),
    "sequence": sequence,
    "plateau": lambda module, optimizer: module.ReduceLROnPlateau(
        optimizer, patience=1, cooldown=2, min_lr=1e-5
    ),
    "rising": lambda module, optimizer: module.ReduceLROnPlateau(optimizer, "max", 0.5, 0, 0.3, "abs"),
}


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_match_and_resume(name):
    ours, theirs, generator = twins()
    one, other = made(af, "Adam", ours, {}), made(torch, "Adam", theirs, {})
    schedule, reference = (
        SCHEDULES[name](af.optim.lr_scheduler, one),
        SCHEDULES[name](torch.optim.lr_scheduler, other),
    )
    for step in range(20):
        for group, expected in zip(one.param_groups, other.param_groups, strict=True):
            np.testing.assert_allclose(
                [group["lr"], *group["betas"]], [expected["lr"], *expected["betas"]], rtol=1e-11
            )
        metric = [generator.normal()] * (name in ("plateau", "rising"))
        schedule.step(*metric)
        reference.step(*metric)
        np.testing.assert_allclose(schedule.get_last_lr(), reference.get_last_lr(), rtol=1e-11)
        if step == 9:
            saved = af.optim.unflatten_state(
                af.optim.flatten_state([one.state_dict(), schedule.state_dict()])
            )
            one = made(af, "Adam", ours, {})
            schedule = SCHEDULES[name](af.optim.lr_scheduler, one)
            one.load_state_dict(saved[0])
            schedule.load_state_dict(saved[1])


@pytest.mark.parametrize(("order", "limit"), [(2, 1.0), (2, 100.0), (1, 1.0), (3, 1.0), (float("inf"), 0.5)])
def test_clipping_matches(order, limit):
    ours, theirs, generator = twins()
    give_gradients(ours, theirs, generator)
    assert_close(
        [af.nn.utils.clip_grad_norm_(ours, limit, order)],
        [torch.nn.utils.clip_grad_norm_(theirs, limit, order)],
    )
    assert_close([each.grad for each in ours], [each.grad for each in theirs])
    af.nn.utils.clip_grad_value_(ours, 0.1)
    torch.nn.utils.clip_grad_value_(theirs, 0.1)
    assert_close([each.grad for each in ours], [each.grad for each in theirs])


def test_the_scaler_matches():
    ours, theirs, generator = twins()
    optimizers = [made(library, "Adam", each, {}) for library, each in ((af, ours), (torch, theirs))]
    scalers = [
        af.optim.LossScaler(4.0, growth_interval=2),
        torch.amp.GradScaler("cpu", 4.0, growth_interval=2),
    ]
    for step in range(10):
        factor = float("inf") if step in (0, 4, 5) else generator.normal()
        for parameters, optimizer, scaler in zip((ours, theirs), optimizers, scalers, strict=True):
            optimizer.zero_grad()
            scaler.scale(sum((each * each).sum() for each in parameters) * factor).backward()
            if step % 3 == 1:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        assert_close(ours, theirs)
        assert scalers[0].state_dict() == scalers[1].state_dict()
        scalers[0].load_state_dict(copy.copy(scalers[1].state_dict()))


def _rates_after_four_epochs(library, name, arguments, *, by_state):
    """The first four are PyTorch's."""

    def made(library, **options):
        optimizer = library.optim.SGD([library.ones(1, requires_grad=True)], lr=1.0, momentum=0.9)
        if options:
            optimizer.load_state_dict(first.optimizer.state_dict())
        return getattr(library.optim.lr_scheduler, name)(optimizer, *arguments, **options)

    first = made(torch)
    for _ in range(4):
        first.optimizer.step()
        first.step()
    schedule, rates = made(library) if by_state else made(library, last_epoch=3), []
    if by_state:
        schedule.optimizer.load_state_dict(first.optimizer.state_dict())
        schedule.load_state_dict(first.state_dict())
    for _ in range(4):
        rates += schedule.get_last_lr()
        schedule.optimizer.step()
        schedule.step()
    return rates


@pytest.mark.parametrize("by_state", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StepLR", (3, 0.5)),
        ("MultiStepLR", ([2, 5], 0.5)),
        ("ExponentialLR", (0.5,)),
        ("ConstantLR", (0.5, 6)),
        ("LinearLR", (0.5, 1.0, 6)),
        ("CosineAnnealingLR", (6,)),
        ("OneCycleLR", (1.0, 10)),
    ],
)
def test_a_schedule_resumes_a_run_of_pytorchs(name, arguments, by_state):
    ours, theirs = (
        _rates_after_four_epochs(each, name, arguments, by_state=by_state) for each in (af, torch)
    )
    assert ours == pytest.approx(theirs, rel=1e-12, abs=1e-15)
