"""What a checkpointed function reads and changes besides its arguments."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn

CHANGED = "something that it reads has changed"


def test_a_tensor_of_its_closure_is_written_to(device):
    x, mask = af.ones(3, device=device, requires_grad=True), af.ones(3, device=device)
    for function in (lambda x: x * mask, lambda x: af.sin(x + mask)):
        loss = af.checkpoint(function, x).sum()
        mask[...] += 4
        with pytest.raises(af.GradientError, match=CHANGED):
            loss.backward()


def test_a_number_or_an_array_of_its_closure_changes():
    x = af.ones(3, requires_grad=True)
    settings = {"shift": 1.0, "array": np.ones(3, np.float32)}
    for name in settings:
        loss = af.checkpoint(lambda x: af.sin(x + settings["shift"] + settings["array"]), x).sum()
        settings[name] += 1
        with pytest.raises(af.GradientError, match=CHANGED):
            loss.backward()


def test_a_loop_variable_has_moved_on():
    y = af.ones(2, requires_grad=True)
    for layer in [nn.Linear(2, 2), nn.Linear(2, 2)]:
        y = af.checkpoint(lambda y: layer(y), y)  # noqa: B023
    with pytest.raises(af.GradientError, match=CHANGED):
        y.sum().backward()


def test_what_no_gradient_depends_on_may_change(device):
    x, shift = af.full(3, 2.0, device=device, requires_grad=True), af.ones(3, device=device)
    loss = af.checkpoint(lambda x: x * x + shift, x).sum()
    shift[...] = 5
    loss.backward()
    assert x.grad.tolist() == [4, 4, 4]


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_batch_norm_counts_each_batch_once(wrap, depth, device):
    norm = nn.BatchNorm1d(1, momentum=0.5, device=device)

    def through(depth, x):
        return af.checkpoint(through, depth - 1, x) ** 2 if depth else norm(x)

    step = wrap(lambda x: through(depth, x).sum().backward())
    for _ in range(3):
        step(af.asarray([[6.0], [10.0]], device=device))
    assert norm.num_batches_tracked.item() == 3
    assert norm.running_mean.tolist() == [8 * (1 - 0.5**3)]
    assert norm.running_var.tolist() == pytest.approx([8 - 7 * 0.5**3])


def test_the_state_of_a_module_of_ones_own_changes_once(device):
    class Observer(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", af.zeros((), device=device))
            self.register_buffer("scratch", af.zeros(2, device=device))
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            self.total = self.total + x.detach().sum()
            self.scratch[...] = x.detach() * 3
            return x * self.scratch[::-1]

    observer = Observer()
    first, second = (af.asarray(each, device=device, requires_grad=True) for each in ([1.0, 2.0], [4.0, 8.0]))
    loss = af.checkpoint(observer, first).sum() + af.checkpoint(observer, second).sum()
    loss.backward()
    assert (first.grad.tolist(), second.grad.tolist()) == ([6, 3], [24, 12])
    assert (observer.calls, observer.total.item(), observer.scratch.tolist()) == (2, 15, [12, 24])


def test_a_transpose_takes_an_operands_place():
    x, weight = af.ones((1, 2), requires_grad=True), af.asarray([[1.0, 2.0], [3.0, 4.0]])
    loss = af.checkpoint(lambda x: x @ weight, x).sum()
    weight = weight.T
    with pytest.raises(af.GradientError, match=CHANGED):
        loss.backward()


class Stateful(nn.Module):
    """It prunes its weight, and divides by a running maximum and by a count that it has just changed."""

    def __init__(self, device):
        super().__init__()
        self.weight = nn.Parameter(af.asarray([[1.0, 2.0], [3.0, 4.0]], device=device))
        self.register_buffer("largest", af.zeros((), device=device))
        self.register_buffer("count", af.zeros((), device=device))

    def forward(self, x):
        with af.no_grad():
            self.weight *= af.eye(2, device=x.device) * 0.5
            self.largest[...] = 0.5 * self.largest + abs(x).max()
            self.count = self.count + 1
        return af.tanh(x @ self.weight / self.largest / self.count)


def test_state_that_is_changed_and_then_read(device):
    def trained(call):
        model, x = Stateful(device), af.asarray([1.0, 2.0], device=device, requires_grad=True)
        for _ in range(3):
            call(model, x).sum().backward()
        return [each.tolist() for each in (x.grad, model.weight.grad, *model.state_dict().values())]

    assert trained(af.checkpoint) == trained(lambda model, x: model(x))


def test_state_in_numpys_memory():
    mean, variance = np.zeros(1, np.float32), np.ones(1, np.float32)

    def norm(x):
        return nn.functional.batch_norm(
            x, af.asarray(mean), af.asarray(variance), training=True, momentum=0.5
        )

    af.checkpoint(norm, af.asarray([[1.0], [3.0]], requires_grad=True)).sum().backward()
    assert mean.tolist() == [1]


def test_a_buffer_that_is_filled_in_part():
    def function(x):
        buffer = af.empty(64)
        buffer[:2] = x
        return af.sin(buffer)[:2]

    x = af.zeros(2, requires_grad=True)
    loss = af.checkpoint(function, x).sum()
    [af.full(64, number) for number in np.arange(4.0)]
    loss.backward()
    assert x.grad.tolist() == [1, 1]


def test_many_writes_to_one_tensor_keep_one_copy_of_it():
    log, held = af.zeros((40, 1024)), []

    def function(h):
        for step in range(len(log)):
            h = af.tanh(h)
            log[[step]] = h.detach()
        held.append(af.memory.info().allocated)
        return h

    before = af.memory.info().allocated
    af.checkpoint(function, af.ones(1024, requires_grad=True)).sum().backward()
    assert max(held) - before < 7 * log.nbytes


@pytest.mark.parametrize("empty", [lambda x: af.empty(x.shape, device=x.device), af.empty_like])
def test_a_partly_filled_buffer_on_memory_that_was_used_since(empty, device):
    def block(x):
        buffer = empty(x)
        buffer[:8] = x[:8]
        return af.tanh(buffer)[:8].sum()

    x = af.zeros(4096, device=device, requires_grad=True)
    loss = af.checkpoint(block, x)
    dirty = [af.full(4096, number + 1.0, device=device) for number in range(8)]
    del dirty  # the second run takes this memory
    loss.backward()
    assert x.grad.tolist() == [1] * 8 + [0] * 4088


def test_it_sets_the_training_attribute_of_a_module():
    layer = nn.Dropout(0.5)
    seen = []

    def function(x):
        y = layer(x)
        layer.training = False
        seen.append(y.detach())
        return (y * y).sum()

    x = af.ones(16, requires_grad=True)
    af.checkpoint(function, x).backward()
    assert x.grad.tolist() == [4 * each for each in seen[0].tolist()]
    assert not layer.training
