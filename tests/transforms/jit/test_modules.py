"""A replay follows the attributes of each module that the function reads, called or not."""

import copy
from types import SimpleNamespace

import pytest

import anyfloat as af
from anyfloat import nn
from tests.support.replays import counted


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.25))
        self.gain, self._offset = 2.0, 1.0
        self.register_buffer("count", af.zeros(()))

    def forward(self, x):
        self.count += 1
        return self.encode(x)

    def encode(self, x):
        for each in self.layers:
            x = each(x)
        return x * self.gain + self._offset + self.layers[1].running_mean


USES = {
    "called": lambda model, x: model(x),
    "through a method": lambda model, x: model.encode(x),
    "in new modules": lambda model, x: nn.Sequential(nn.Identity(), model.layers[:1], model)(x),
}
CHANGES = {
    "rate": lambda model: setattr(model.layers[2], "p", 0.75),
    "momentum": lambda model: setattr(model.layers[1], "momentum", 0.5),
    "number": lambda model: setattr(model, "gain", 3.0),
    "private number": lambda model: setattr(model, "_offset", 3.0),
    "parameter": lambda model: setattr(model.layers[0], "weight", nn.Parameter(af.eye(4))),
    "member": lambda model: model.layers.__setitem__(2, nn.Identity()),
    "module": lambda model: setattr(model, "layers", copy.deepcopy(model.layers[:2])),
}


def run(wrap, use, change):
    """The results of three calls before a change and three after it, and how often Python ran."""
    af.random.seed(0)
    holder, x = SimpleNamespace(model=Model()), af.random.normal(size=(4, 4))
    step, calls = counted(lambda x: use(holder.model, x), wrap)
    with af.no_grad():
        results = [step(x).tolist() for _ in range(3)]
        change(holder.model)
        return results + [step(x).tolist() for _ in range(3)], len(calls)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_changed_attribute_captures_again(use, change):
    assert run(af.jit, use, change) == (run(lambda function: function, use, change)[0], 2)


def test_a_module_that_is_only_read_is_followed():
    def use(model, x):
        return x @ model.layers[0].weight * model.layers[2].p

    for change in (CHANGES["rate"], CHANGES["parameter"]):
        assert run(af.jit, use, change) == (run(lambda function: function, use, change)[0], 2)


def test_equal_values_and_other_modules_capture_nothing():
    def change(model):
        model.gain, model.layers = float("2"), model.layers
        Model().gain = 3.0

    assert run(af.jit, USES["called"], change)[1] == 1


def test_an_attribute_that_no_code_names_captures_nothing():
    assert run(af.jit, USES["called"], lambda model: setattr(model, "history", [object()]))[1] == 1
