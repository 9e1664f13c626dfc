"""A run that is loaded before its schedules are made, against the run that was never interrupted."""

import pytest

import anyfloat as af
from anyfloat import optim
from anyfloat.optim import lr_scheduler


def resumed_after_loading(kind, make, change=lambda group: None):
    """The options of a run of 4 steps, and of one that is loaded before its schedules are made."""
    first, second = (kind([af.ones(1, requires_grad=True)], lr=1.0) for _ in range(2))
    schedules = make(first)
    for _ in range(4):
        for each in schedules:
            each.step()
    second.load_state_dict(first.state_dict())
    resumed = make(second)
    change(second.param_groups[0])
    for new, old in zip(resumed, schedules, strict=True):
        new.load_state_dict(old.state_dict())
    return [each.state_dict()["param_groups"][0] for each in (first, second)]


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam])
@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: [lr_scheduler.OneCycleLR(optimizer, 1.0, 20)],
        lambda optimizer: [lr_scheduler.ExponentialLR(optimizer, 0.9), lr_scheduler.StepLR(optimizer, 2)],
        lambda optimizer: [lr_scheduler.ConstantLR(optimizer, 0.5, 9), lr_scheduler.LinearLR(optimizer)],
    ],
)
def test_momentum_and_chained_schedules_resume_after_the_optimizer_was_loaded(kind, make):
    uninterrupted, resumed = resumed_after_loading(kind, make)
    assert resumed == uninterrupted


def test_loading_a_schedule_keeps_a_rate_that_was_set_by_hand():
    _, resumed = resumed_after_loading(
        optim.SGD, lambda optimizer: [lr_scheduler.LinearLR(optimizer)], lambda group: group.update(lr=7.0)
    )
    assert resumed["lr"] == 7.0
