"""A training loop gives the same bits under `jit`, whatever its user does between the steps."""

import gc
import math

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from tests.support.replays import counted, run_log

FACTOR = 1.0


@pytest.fixture(autouse=True)
def _random_state():
    state = af.random.get_state()
    yield
    af.random.set_state(state)


def bits(state):
    return {name: x.numpy().tobytes() for name, x in af.optim.flatten_state(state).items()}


def dense():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.25), nn.Linear(4, 4))


def convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 4, 3, padding=1), nn.MaxPool2d(2), nn.Flatten()
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4)

    def forward(self, x):
        return self.lstm(x)[0]


class Listed(nn.Module):
    """Its parameters belong to a module that is never called."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList([nn.Parameter(af.random.normal(size=(4, 4))) for _ in range(2)])

    def forward(self, x):
        return x @ self.weights[0].T @ self.weights[1].T


class Run:
    def __init__(self, wrap, body, build):
        af.random.seed(0)
        self.model, self.data, self.log = build(), np.random.default_rng(0), []
        self.optimizer = af.optim.AdamW(self.model.parameters(), lr=0.05)
        self.schedule = af.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.scaler = af.optim.LossScaler(2.0**125, growth_factor=16, growth_interval=2)
        self.ema = af.optim.EMA(self.model, 0.5)
        self.call, self.calls = counted(lambda *arguments: body(self, *arguments), wrap)

    def batch(self):
        x, y, device = self.data.normal(size=(4, 4)), self.data.integers(4, size=4), last(self).device
        return af.asarray(x, "f32", device=device), af.asarray(y, device=device)

    def steps(self, count=3):
        for _ in range(count):
            self.note(self.call(*self.batch()))

    def note(self, result=None):
        parts = (self.model, self.optimizer, self.schedule, self.scaler, self.ema)
        gradients = [each.grad for each in self.model.parameters()]
        self.log.append(bits([result, gradients, af.random.get_state(), [x.state_dict() for x in parts]]))


def compare(body, script, build=dense):
    """How often the function itself ran under jit."""
    runs = []
    for wrap in (lambda step: step, af.jit):
        runs.append(Run(wrap, body, build))
        script(runs[-1])
    for number, (plain, replayed) in enumerate(zip(runs[0].log, runs[1].log, strict=True)):
        differing = [name for name in plain | replayed if plain.get(name) != replayed.get(name)]
        assert not differing, f"at step {number}"
    return len(runs[1].calls)


def accumulating(run, x, y, forward=None):
    loss = nn.functional.cross_entropy((forward or run.model)(x), y)
    loss.backward()
    return loss


def usual(run, x, y, forward=None):
    run.optimizer.zero_grad()
    loss = accumulating(run, x, y, forward)
    run.optimizer.step()
    run.schedule.step()
    return loss


def scaled(run, x, y):
    run.scaler.scale(nn.functional.cross_entropy(run.model(x), y)).backward()
    run.scaler.unscale_(run.optimizer)
    norm = nn.utils.clip_grad_norm_(run.model.parameters(), 0.5)
    run.scaler.step(run.optimizer)
    run.scaler.update()
    run.optimizer.zero_grad(set_to_none=False)
    run.ema.update()
    return norm


def unscaled(run, x, y):
    run.optimizer.zero_grad()
    run.scaler.scale(nn.functional.cross_entropy(run.model(x), y)).backward()
    run.scaler.unscale_(run.optimizer)
    run.scaler.step(run.optimizer)


def averaged(run, x, y):
    """Tensor work follows the schedule's step."""
    usual(run, x, y)
    run.ema.update()


def in_fp8(run, x, y):
    return usual(run, x, y, af.autocast("e4m3", gradient="e5m2")(run.model))


def in_mxfp4(run, x, y):
    return usual(run, x, y, af.autocast("mxfp4")(run.model))


def checkpointed(run, x, y):
    return usual(run, x, y, lambda x: af.checkpoint(run.model, x))


@pytest.mark.parametrize(
    ("body", "build"),
    [
        *((body, dense) for body in (usual, scaled, unscaled, in_fp8, in_mxfp4, checkpointed)),
        (usual, convolutional),
        (usual, Recurrent),
    ],
)
def test_a_step_is_replayed(body, build):
    assert compare(body, lambda run: run.steps(8), build) <= 3


def test_a_step_is_replayed_on_each_device(device):
    def build():
        return nn.Sequential(nn.Dropout(0.25), nn.Linear(4, 4, bias=False)).to(device)

    assert compare(usual, lambda run: run.steps(8), build) == 1


def last(run):
    return list(run.model.parameters())[-1]


def load_all(run):
    for part in (run.model, run.optimizer, run.schedule):
        flat = {name: x.copy() for name, x in af.optim.flatten_state(part.state_dict()).items()}
        run.steps(1)
        part.load_state_dict(af.optim.unflatten_state(flat))


def evaluate_averages(run):
    run.ema.update()
    with run.ema.swapped(), af.no_grad():
        run.note(run.model(run.batch()[0]))


def rewind(run):
    state = af.random.get_state()
    run.steps(1)
    af.random.set_state(state)


CHANGES = {
    "mode": lambda run: run.model.train(not run.model.training),
    "state": load_all,
    "format": lambda run: run.model.to("bf16" if last(run).dtype is af.float32 else "f32"),
    "seed": lambda run: af.random.seed(5),
    "random state": rewind,
    "rate": lambda run: run.optimizer.param_groups[0].update(lr=0.5),
    "dropout": lambda run: setattr(run.model[2], "p", run.model[2].p * 1.5),
    "layer": lambda run: run.model.append(nn.Dropout(0.25)),
    "averages": evaluate_averages,
    "plain step": lambda run: usual(run, *run.batch()),
    "frozen": lambda run: last(run).requires_grad_(not last(run).requires_grad),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_steps_is_seen(name):
    def script(run):
        for _ in range(2):
            run.steps()
            CHANGES[name](run)
        run.steps()

    compare(usual, script)


def test_variables_that_are_given_new_values_are_seen(monkeypatch):
    def trained(wrap):
        (note, calls), log = run_log(), []

        @wrap
        @af.autocast(None)
        def step():
            note()
            optimizer.zero_grad()
            (model(x) * scale * (lambda: FACTOR)()).sum().backward()
            optimizer.step()

        af.random.seed(0)
        for _ in range(2):  # as when a notebook's cell is run again
            model, x = nn.Linear(4, 4), af.random.normal(size=(4, 4))
            for rate in (0.5, 0.25):
                optimizer, scale = af.optim.SGD(model.parameters(), lr=rate), af.ones(())
                for factor, is_tracked in [(1.0, False)] * 2 + [(2.0, False)] * 2 + [(2.0, True)] * 2:
                    monkeypatch.setitem(globals(), "FACTOR", factor)
                    if is_tracked != scale.requires_grad:
                        scale.requires_grad_()
                    step()
                    log.append(bits([model.state_dict(), scale.grad]))
        return log, len(calls)

    (plain, calls), (replayed, captures) = trained(lambda step: step), trained(af.jit)
    assert plain == replayed and captures < calls


def test_variables_that_the_function_assigns_to():
    calls, total = 0, af.zeros(())

    @af.jit
    def counting(x):
        nonlocal calls
        calls += 1
        return x + 1

    @af.jit
    def adding():
        nonlocal total
        total = total + 1

    for size in (1, 2) * 3:
        counting(af.ones(size))
        adding()
    assert calls == total.item() == 6


@pytest.mark.parametrize("is_frozen", [False, True])
def test_freezing_is_seen_in_a_module_that_is_not_called(is_frozen):
    def script(run):
        for requires_grad in (not is_frozen, is_frozen, not is_frozen):
            last(run).requires_grad_(requires_grad)
            run.steps()

    compare(usual, script, Listed)


@pytest.mark.parametrize("format", ["f32", "bf16"])
def test_gradients_add_up_over_calls(format):
    def script(run):
        run.model.to(format)
        for _ in range(3):
            run.steps()
            run.optimizer.step()
            run.optimizer.zero_grad()

    assert compare(accumulating, script) <= 3


def test_gradients_may_be_unscaled_before_some_steps_only():
    def script(run):
        run.scaler.update(4.0)
        for is_unscaled in (False, False, True, True, False, True):
            run.optimizer.zero_grad()
            run.scaler.scale(run.model(run.batch()[0]).sum()).backward()
            if is_unscaled:
                run.scaler.unscale_(run.optimizer)
            run.note(run.call())

    assert compare(lambda run: run.scaler.step(run.optimizer), script, lambda: nn.Linear(4, 4)) == 2


@pytest.mark.parametrize("good_steps", [0, 3], ids=["capture", "replay"])
@pytest.mark.parametrize("body", [usual, accumulating, scaled, unscaled, averaged])
def test_a_label_out_of_range_changes_no_parameter(body, good_steps):
    def script(run):
        run.steps(good_steps)
        before = bits(list(run.model.parameters()))
        with pytest.raises(IndexError):
            run.call(run.batch()[0], af.asarray([0, 1, 4, 2]))
        assert bits(list(run.model.parameters())) == before
        run.note()
        run.steps()

    compare(body, script)


def test_an_exception_during_the_capture_leaves_what_it_would_without():
    def body(run, x, y):
        loss = usual(run, x, y)
        if run.is_first:
            raise KeyboardInterrupt
        return loss

    def script(run):
        run.is_first = True
        with pytest.raises(KeyboardInterrupt):
            run.steps()
        run.is_first = False
        run.steps()

    assert compare(body, script) == 2


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["plain", "jit"])
def test_memory_is_flat_over_a_thousand_steps(wrap):
    run, found = Run(wrap, usual, lambda: nn.Linear(4, 4)), []
    gc.collect()
    gc.disable()
    try:
        for count in (100, 1000):  # the first fill the cache of learning rates
            for _ in range(count):
                run.call(*run.batch())
            run.calls.clear()
            found.append((af.memory.info().allocated, len(gc.get_objects())))
    finally:
        gc.enable()
    assert found[1][0] == found[0][0] and found[1][1] - found[0][1] < 500


def test_a_plateau_schedule_cannot_read_its_metric_in_a_capture():
    x = af.ones(2, requires_grad=True)
    plateau = af.optim.lr_scheduler.ReduceLROnPlateau(af.optim.SGD([x], lr=0.1))
    with pytest.raises(af.CaptureError, match="reads a tensor on the host"):
        af.jit(lambda: plateau.step(x.sum()))()


def test_a_rate_that_is_set_inside():
    def body(run, rate, x, y):
        run.optimizer.param_groups[0]["lr"] = rate
        accumulating(run, x, y)
        run.optimizer.step()
        run.optimizer.zero_grad()

    def script(run):
        for rate in (1, 10, 1, 1, 1, 10, 10, 1):
            run.note(run.call(rate / 100, *run.batch()))

    compare(body, script)


@pytest.mark.parametrize(
    "read", [lambda run: run.optimizer.param_groups[0]["lr"], lambda run: run.schedule.get_last_lr()[0]]
)
def test_a_rate_that_is_read_after_a_schedule_that_seldom_changes_it(read):
    def body(run, x, y):
        return usual(run, x, y) * read(run)

    def script(run):
        run.schedule = af.optim.lr_scheduler.StepLR(run.optimizer, 4)
        run.steps(10)

    compare(body, script)


def test_an_optimizer_that_steps_at_every_fourth_call():
    def body(run, x, y):
        accumulating(run, x, y)
        run.count += 1
        if run.count % 4 == 0:
            run.optimizer.step()
            run.optimizer.zero_grad()

    def script(run):
        run.count = 0
        run.steps(13)
        assert run.optimizer.state[last(run)]["step"].item() == 3

    compare(body, script)


def test_modes_that_are_set_inside_two_functions():
    def body(run, is_training, x, y):
        run.model.train(is_training)
        return accumulating(run, x, y)

    def script(run):
        for is_training in (True, True, True, False, False, False, True, False, True):
            run.note(run.call(is_training, *run.batch()))
            run.note(run.model(run.batch()[0]))

    assert compare(body, script) < 9


@pytest.mark.parametrize("update", ["master", "kahan"])
@pytest.mark.parametrize("is_before", [True, False])
def test_a_write_to_a_block_parameter_beside_the_step(update, is_before):
    def trained(wrap):
        w = af.linspace(-1, 1, 64).reshape(2, 32).astype("mxfp8").requires_grad_()
        optimizer = af.optim.SGD([w], lr=0.01, update=update)

        @af.no_grad()
        def halve():
            w[...] = w * 0.5

        @wrap
        def step():
            optimizer.zero_grad()
            w.sum().backward()
            for each in (halve, optimizer.step) if is_before else (optimizer.step, halve):
                each()

        return [(step(), w.tolist()) for _ in range(5)]

    assert trained(af.jit) == trained(lambda step: step)


def test_an_average_that_is_also_an_argument():
    model = nn.Linear(2, 2)
    ema = af.optim.EMA(model, 1.0)
    step = af.jit(lambda x: (ema.update(), x + 1)[1])
    step(ema.averages["bias"])
    other = af.full(2, 5.0)
    ema.decay = 0.0
    assert (step(other).tolist(), other.tolist()) == ([6, 6], [5, 5])


class Staged(af.optim.lr_scheduler.LRScheduler):
    def get_lr(self):
        self.stage = self.last_epoch // 3
        return [0.1]


def test_state_that_a_schedules_python_changes():
    def noting(run):
        run.notes = {}
        schedule = af.optim.lr_scheduler.LambdaLR(
            run.optimizer, lambda n: run.notes.update(stage=n // 3) or 1
        )
        run.schedule = schedule
        run.steps(8)

    def staged(run):
        run.schedule = Staged(run.optimizer)
        run.steps(8)

    compare(lambda run, x, y: usual(run, x, y).detach() * run.notes["stage"], noting)
    compare(lambda run, x, y: usual(run, x, y).detach() * run.schedule.stage, staged)


def test_a_warm_up_that_is_written_in_python_is_replayed():
    def script(run):
        def factor(epoch):
            return epoch / warm_up if epoch < warm_up else math.cos(epoch / 20)

        warm_up = 3
        run.schedule = af.optim.lr_scheduler.LambdaLR(run.optimizer, factor)
        run.steps(8)

    assert compare(usual, script) == 1


def late_zeroing(run, x, y):
    loss = nn.functional.cross_entropy(run.model(x), y)
    run.optimizer.zero_grad()
    loss.backward()


def two_passes(run, x, y):
    run.optimizer.zero_grad()
    run.model(x).sum().backward()
    accumulating(run, x, y)


@pytest.mark.parametrize("body", [late_zeroing, two_passes])
def test_an_error_in_a_replay_leaves_the_gradients_that_it_would_without(body):
    def script(run):
        run.steps()
        with pytest.raises(IndexError):
            run.call(run.batch()[0], af.asarray([0, 1, 4, 2]))
        run.note()

    assert compare(body, script) == 1


def test_a_schedule_that_raises_comes_after_the_step():
    def script(run):
        run.schedule = af.optim.lr_scheduler.OneCycleLR(run.optimizer, 0.1, total_steps=4)
        with pytest.raises(ValueError, match="OneCycleLR"):
            run.steps(5)
        run.note()

    assert compare(usual, script) == 1


def test_a_gradient_that_is_returned_is_the_leafs_own():
    w = af.ones(2, requires_grad=True)

    @af.jit
    def step():
        w.grad = None
        (w * w).sum().backward()
        return w.grad

    assert [step() is w.grad for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_epoch_that_a_helper_reads_after_the_schedules_step(is_nested):
    def script(run):
        run.inner = run.schedule
        if is_nested:
            run.schedule = af.optim.lr_scheduler.SequentialLR(run.optimizer, [run.inner], [])
        run.steps(5)

    def epoch(run):
        return run.inner.last_epoch

    compare(lambda run, x, y: usual(run, x, y).detach() * epoch(run), script)
