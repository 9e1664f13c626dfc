"""A fault that a GPU reports late reaches no weight."""

import pytest

import anyfloat as af
from anyfloat import nn


class Plain(af.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    @af.no_grad()
    def step(self):
        for each in self.param_groups[0]["params"]:
            each -= each.grad


LOSSES = {
    "label": lambda logits, labels: nn.functional.cross_entropy(logits, labels),
    "index": lambda logits, labels: logits.T[labels].sum(),
    "embedding": lambda logits, labels: nn.functional.embedding(labels, logits.T).sum(),
}


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("loss", "make"), [*((each, af.optim.AdamW) for each in LOSSES), ("label", Plain)])
def test_the_step_is_not_taken(loss, make, wrap, device):
    layer, x = nn.Linear(2, 3, device=device), af.ones((2, 2), device=device)
    optimizer = make(layer.parameters())

    @wrap
    def step(labels):
        optimizer.zero_grad()
        LOSSES[loss](layer(x), labels).backward()
        optimizer.step()

    def weights():
        return layer.weight.tolist(), layer.bias.tolist()

    for _ in range(4):
        step(af.asarray([0, 1], device=device))
    before = weights()
    with pytest.raises(IndexError, match="out of range"):
        step(af.asarray([0, 7], device=device))
    assert weights() == before
    step(af.asarray([0, 1], device=device))
    assert weights() != before


def test_a_fault_after_the_backward_pass_stops_the_step(device):
    w = af.ones(2, device=device, requires_grad=True)
    optimizer = af.optim.SGD([w], lr=1)
    with pytest.raises(IndexError, match="out of range"):
        w.grad = af.ones(3, device=device)[af.asarray([0, 3], device=device)]
        optimizer.step()
    assert w.tolist() == [1, 1]
