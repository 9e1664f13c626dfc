"""Calibrating modules. Errors are measured in NumPy, on inputs that calibration has not seen."""

import gc

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.quantization.sensitivities import Sensitivities
from anyfloat.quantization.workload import Workload

WIDTH = 32
MIXING = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) * 0.85 ** np.arange(WIDTH)[:, None]


def inputs(seed, rows=256):
    return (np.random.default_rng(seed).normal(size=(rows, WIDTH)) @ MIXING / 2).astype(np.float32)


BATCHES = [inputs(seed, rows) for seed, rows in ((1, 256), (2, 256), (3, 100))]
UNSEEN = inputs(9, 1000)


@pytest.fixture(autouse=True)
def seeded():
    af.random.seed(0)


def mlp(depth=3):
    return nn.Sequential(*(each for _ in range(depth) for each in (nn.Linear(WIDTH, WIDTH), nn.Tanh())))


def mlp_in_numpy(module, x):
    for layer in list(module)[::2]:
        x = np.tanh(
            x @ np.asarray(layer.weight.detach().astype(af.float64)).T + np.asarray(layer.bias.detach())
        )
    return x


def error(got, wanted):
    return np.linalg.norm(np.asarray(got) - np.asarray(wanted)) / np.linalg.norm(np.asarray(wanted))


def errors(module, format, batches=BATCHES, x=UNSEEN):
    """Of a calibrated copy, and of one that is rounded to nearest."""
    with af.no_grad():
        wanted = module(af.asarray(x))
        got = af.calibrate(module, format, batches)(af.asarray(x))
    return error(got, wanted), af.sweep(module, x, formats=[format]).rows[0].error


def test_a_copy_loses_less_and_the_module_is_unchanged():
    module = mlp()
    wanted = mlp_in_numpy(module, UNSEEN)
    copy = af.calibrate(module, "q4_0", BATCHES)
    assert {each.weight.dtype for each in list(copy)[::2]} == {af.q4_0}
    np.testing.assert_array_equal(mlp_in_numpy(module, UNSEEN), wanted)
    assert error(mlp_in_numpy(copy, UNSEEN), wanted) < 0.6 * error(
        mlp_in_numpy(module.to("q4_0"), UNSEEN), wanted
    )


def test_a_layer_makes_up_for_the_one_before_it():
    """The second is all but exact, and can undo much of the first one's error only if it is moved."""
    module = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, 8))
    with af.no_grad():
        alone, both = (
            error(af.calibrate(module, formats, BATCHES)(af.asarray(UNSEEN)), module(af.asarray(UNSEEN)))
            for formats in ({"0": "q4_0"}, {"0": "q4_0", "1": "q8_0"})
        )
    assert both < 0.7 * alone


def test_a_token_s_importance_is_the_square_of_its_gradient():
    weight = af.random.normal(size=(8, WIDTH))
    factors = np.random.default_rng(0).normal(size=(256, 8)).astype(np.float32)
    calls = [lambda: af.tanh(af.asarray(BATCHES[0]) @ weight.T)]
    workload = Workload({"w": weight}, {"w": 1}, calls, lambda y: (y * factors).sum(), af.float32)
    found = Sensitivities(workload, lambda *_: None)
    squares = (factors / np.cosh(BATCHES[0].astype(np.float64) @ np.asarray(weight).T) ** 2) ** 2
    np.testing.assert_allclose(found.importances[0]["w"], squares.sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(found.shares["w"], squares.sum(axis=0), rtol=1e-4)


class Transposed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(af.random.normal(size=(WIDTH, 24)) / 4)
        self.second = nn.Parameter(af.random.normal(size=(16, 24)) / 4)

    def forward(self, x):
        return self.second @ af.tanh(x @ self.first).T


class Repeated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        for _ in range(3):
            x = x + af.tanh(self.layer(x))
        return x


class Routed(nn.Module):
    """The first expert gets nothing from the short batch."""

    def __init__(self):
        super().__init__()
        self.entry = nn.Linear(WIDTH, WIDTH)
        self.experts = nn.ModuleList(nn.Linear(WIDTH, 8) for _ in range(2))

    def forward(self, x):
        is_first = (x[:, 0] > 0) & (len(x) > 100)
        y = self.entry(x)
        chosen = zip(self.experts, (is_first, ~is_first), strict=True)
        return af.concat([expert(y[mask]) for expert, mask in chosen if af.any(mask)])


class Convolved(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv1d(WIDTH, 8, 3, stride=2)

    def forward(self, x):
        return self.layer(x.T[None])


class WritingToAView(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(2)

    def forward(self, x):
        y = self.layers[0](x)
        y.reshape(-1, 2)[:, 0] *= 2
        return self.layers[2](y)


@pytest.mark.parametrize("kind", [Transposed, Repeated, Routed, Convolved, WritingToAView])
def test_however_a_weight_is_used(kind):
    calibrated, nearest = errors(kind(), "q4_0")
    assert calibrated < 0.7 * nearest


def test_a_tied_embedding_is_rounded_for_both_of_its_uses():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(50, WIDTH)
            self.mixing = af.asarray(MIXING, af.float32)

        def forward(self, tokens):
            return nn.functional.linear(self.table(tokens) @ self.mixing.T @ self.mixing, self.table.weight)

    tokens = np.random.default_rng(0).integers(50, size=(4, 300))
    calibrated, nearest = errors(Tied(), "q4_0", list(tokens[:3]), tokens[3])
    assert calibrated < 0.7 * nearest


def test_a_weight_that_is_read_in_parts_is_rounded_to_nearest_and_named():
    class Sliced(nn.Module):
        def __init__(self):
            super().__init__()
            self.stack = nn.Parameter(af.random.normal(size=(2, 8, WIDTH)))

        def forward(self, x):
            return x @ self.stack[0].T

    module = Sliced()
    with pytest.warns(UserWarning, match="1 of 1 matrices, such as stack"):
        copy = af.calibrate(module, "q4_0", BATCHES)
    assert af.all(copy.stack == af.quantize(module.stack, "q4_0"))
    assert "such as stack" in " ".join(af.sweep(module, UNSEEN, formats="q4_0", calibrate=BATCHES).notes)


def test_a_module_that_is_training_is_calibrated_as_it_will_be_used():
    module = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout(), nn.Linear(WIDTH, 8))
    copy = af.calibrate(module, "q4_0", [[each] for each in BATCHES])
    wanted = af.calibrate(module.eval(), "q4_0", BATCHES).state_dict()
    assert copy.training and all(af.all(x == wanted[name]) for name, x in copy.state_dict().items())
    assert not af.any(copy[1].running_mean)


def test_inputs_that_are_not_finite_are_refused():
    spoilt = BATCHES[0].copy()
    spoilt[3, 3] = np.nan
    with pytest.raises(af.Error, match="the inputs of 0 are infinite, NaN"):
        af.calibrate(mlp(), "q4_0", [*BATCHES, spoilt])


def test_inputs_are_rounded_as_compute_says():
    module = mlp(1)
    copy = af.calibrate(module, "q8_0", BATCHES, compute="e4m3")
    x = af.asarray(UNSEEN)
    with af.no_grad():
        got = copy(x)
    np.testing.assert_allclose(got, mlp_in_numpy(copy, np.asarray(x.astype("e4m3").astype("f32"))), atol=1e-5)


def test_a_sweep_says_what_it_calibrated_on():
    module = mlp()
    report = af.sweep(module, UNSEEN, formats="q4_0,int8", calibrate=BATCHES)
    copy = af.calibrate(module, "q4_0", BATCHES)
    wanted = error(mlp_in_numpy(copy, UNSEEN), mlp_in_numpy(module, UNSEEN))
    assert report.rows[0].error == pytest.approx(wanted, 1e-3) and "int8" in report.rows[1].failure
    assert "calibrated" in report.title and "Weights are calibrated on other inputs" in report.notes
    assert "inputs that are measured" in " ".join(
        af.sweep(module, UNSEEN, formats="q4_0", calibrate=True).notes
    )


def test_a_calibrated_search_finds_a_smaller_mix():
    module = mlp()
    limit = 1.1 * af.sweep(module, UNSEEN, formats="q4_0", calibrate=BATCHES).rows[0].error
    plain, calibrated = (
        af.sweep(module, UNSEEN, formats="q8_0,q4_0", max_error=limit, calibrate=each).mix
        for each in (False, BATCHES)
    )
    assert calibrated.verified and calibrated.is_calibrated and calibrated.bytes < plain.bytes
    wanted = error(mlp_in_numpy(calibrated.model, UNSEEN), mlp_in_numpy(module, UNSEEN))
    assert calibrated.error == pytest.approx(wanted, 1e-3)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_layers():
    """Each layer's activations for all batches would take 2 MB. Its codes and importances take 20 kB."""
    batches = [np.tile(inputs(seed, 128), 2) for seed in range(32)]

    class Noting(nn.Linear):
        def forward(self, x):
            seen.append(af.memory.info().allocated)
            return af.tanh(super().forward(x))

    def peak(depth):
        module = nn.Sequential(*(Noting(2 * WIDTH, 2 * WIDTH) for _ in range(depth)))
        gc.collect()
        before = af.memory.info().allocated
        seen.clear()
        af.calibrate(module, "e4m3", batches)
        return max(seen) - before

    seen = []
    shallow = peak(2)
    assert shallow > 2_000_000 and peak(12) - shallow < 10 * 30_000


def test_an_error_or_an_interrupt_in_the_model_reaches_the_caller():
    class Failing(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = mlp(2)

        def forward(self, x):
            y = self.layers[0](x)
            calls.append(None)
            if len(calls) == 8:  # while the other calls wait at a weight
                raise KeyboardInterrupt
            return self.layers[2](y)

    calls = []
    with pytest.raises(KeyboardInterrupt):
        af.calibrate(Failing(), "q4_0", BATCHES)
    assert af.ones(2, requires_grad=True).sum().requires_grad


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.tanh, "q4_0", BATCHES), "expected a module"),
        ((None, "q4_0", UNSEEN), r"write \[x\]"),
        ((None, "q4_0", []), "empty"),
        ((None, "int8", BATCHES), "real float or block"),
        ((None, {"nothing": "q4_0"}, BATCHES), "no layer matches"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(af.Error, match=message):
        af.calibrate(arguments[0] or mlp(), *arguments[1:])
    with pytest.raises(af.Error, match="only a module"):
        af.sweep(np.tanh, UNSEEN, calibrate=True)
