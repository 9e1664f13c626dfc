"""Tied weights stay tied when a state dict is loaded."""

import pytest

import anyfloat as af
from anyfloat import nn


def tied(device=None):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False, device=device) for _ in range(2)))
    model[1].weight = model[0].weight
    model[0].register_buffer("table", af.arange(2.0, device=device))
    model[1].register_buffer("table", model[0].table)
    return model


@pytest.mark.parametrize("name", ["tied.safetensors", "tied.npz"])
@pytest.mark.parametrize("format", ["f32", "mxfp4"])
def test_through_a_file_with_assign(name, format, device, tmp_path):
    source, model = tied().to(format), tied(device)
    af.save(tmp_path / name, source.state_dict())
    model.load_state_dict(af.load(tmp_path / name, device=device), assign=True)
    assert model[0].weight is model[1].weight and model[0].table is model[1].table
    assert model[1].weight.tolist() == source[0].weight.tolist()


def test_a_name_that_is_left_out_follows_its_twin():
    model = tied()
    model.load_state_dict({"1.weight": af.full((2, 2), 7.0)}, strict=False, assign=True)
    assert model[0].weight is model[1].weight
    assert model[0].weight.tolist() == [[7, 7], [7, 7]]


def test_different_values_are_never_lost():
    model = tied()
    before = model[0].weight.tolist()
    state = model.state_dict() | {"0.weight": af.zeros((2, 2)), "1.weight": af.ones((2, 2))}
    with pytest.raises(af.ArgumentError, match=r"0\.weight and 1\.weight are tied"):
        model.load_state_dict(state)
    assert model[0].weight.tolist() == before
    model.load_state_dict(state, assign=True)
    assert [each.weight.sum().item() for each in model] == [0, 4]
