"""A module's weights in each format, against the same network in NumPy."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from anyfloat.sweep import room

nn = af.nn
X = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float32)


@pytest.fixture
def network():
    af.random.seed(0)
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8))


def rounded(x, format):
    return np.asarray(af.asarray(x).astype(format or "float64").tolist())


def in_numpy(network, formats=(None, None), compute=None):
    first, second = (
        (rounded(layer.weight.detach(), format), layer.bias.numpy())
        for layer, format in zip((network[0], network[2]), formats, strict=True)
    )
    hidden = np.maximum(rounded(X, compute) @ first[0].T + first[1], 0).astype(np.float32)
    return rounded(hidden, compute) @ second[0].T + second[1]


def error_of(network, *formats):
    reference = in_numpy(network)
    return pytest.approx(
        np.linalg.norm(in_numpy(network, *formats) - reference) / np.linalg.norm(reference), rel=5e-3
    )


def test_the_weights_take_the_format_and_the_module_is_left_alone(network):
    before = pickle.dumps(network.state_dict())
    report = af.sweep(network, X, formats=["mxfp4", "bf16", "e4m3", {"0": "q4_0", "2": "q8_0"}])
    assert "Sequential, with weights in each format" in report.title
    pairs = ("mxfp4", "mxfp4"), ("bf16", "bf16"), ("e4m3", "e4m3"), ("q4_0", "q8_0")
    assert [row.error for row in report.rows] == [error_of(network, each) for each in pairs]
    assert report.rows[0].bytes == 10_848 and 0.2 < report.rows[0].error < 0.26
    assert pickle.dumps(network.state_dict()) == before and network[0].weight.requires_grad


def test_activations_are_rounded_where_they_meet_a_weight(network):
    report = af.sweep(network, X, formats=["bf16@e4m3", "mxfp4"], compute="mxint8")
    assert "weights and activations" in report.title
    expected = [error_of(network, ("bf16", "bf16"), "e4m3"), error_of(network, ("mxfp4", "mxfp4"), "mxint8")]
    assert [row.error for row in report.rows] == expected


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 32)
        self.places = nn.Embedding(40, 32)
        self.mixing = nn.Parameter(af.random.normal(size=(32, 3)))

    def forward(self, ids):
        hidden = self.words(ids) + self.places(ids)
        return hidden @ self.words.weight.T, hidden @ self.mixing


def test_what_comes_from_a_narrow_embedding_is_wide_and_blocks_run_along_the_summed_axis():
    model = Tied()
    ids = af.arange(40)
    report = af.sweep(model, ids, formats="e4m3,q8_0", max_error=0.5)
    words, places, mixing = (x.numpy() for x in (model.words.weight, model.places.weight, model.mixing))

    def outputs(words, places, mixing):
        return np.hstack([(words + places) @ words.T, (words + places) @ mixing])

    narrow = outputs(*(x.astype(ml_dtypes.float8_e4m3fn).astype(float) for x in (words, places, mixing)))
    reference = outputs(words, places, mixing)
    assert report.rows[0].error == pytest.approx(
        np.linalg.norm(narrow - reference) / np.linalg.norm(reference), rel=1e-4
    )
    assert report.rows[1].bytes == (40 + 40 + 3) * 34
    mixed = pickle.loads(pickle.dumps(report.mix.model))
    np.testing.assert_allclose(np.hstack([x.numpy() for x in mixed(ids)]), narrow, atol=1e-4)


def test_the_layer_that_overflows_is_named(network):
    with af.no_grad():
        network[0].weight[3, 5] = 500
        network[2].weight[0, 3] = 300
    half, plain, rounding = af.sweep(network, X, formats="f16,e4m3,bf16@e4m3").rows
    assert [(row.first_overflow, row.overflow > 0) for row in (half, plain, rounding)] == [
        ("2", False),
        ("0", True),
        ("2", True),
    ]
    assert "in float16 too, it would overflow in the layer 2" in str(af.sweep(network, X, formats="f16"))


def test_the_report_on_each_layer(network):
    x = X.copy()
    x[:, 7] *= 30
    layers = {each.name: each for each in af.sweep(network, x, layers=True).layers}
    assert layers["0"].outliers == (7,) and layers["0"].largest_input == abs(x).max()
    assert layers["2"].largest == abs(network[2].weight.numpy()).max()
    report = af.sweep(network, X, layers=True)
    layers = {each.name: each for each in report.layers}
    assert (layers["0"].error, layers["2"].error) == (
        error_of(network, ("mxfp4", None)),
        error_of(network, (None, "mxfp4")),
    )
    assert layers["2"].underflow == (rounded(network[2].weight.detach(), "mxfp4") == 0).sum()
    assert sum(each.share for each in report.layers) == pytest.approx(1)
    assert len(json.loads(json.dumps(report.to_dict(), allow_nan=False))["layers"]) == 2


@pytest.mark.parametrize("limit", [{"max_error": 0.12}, {"max_bytes": "12.5kB"}])
def test_the_search_spends_its_bytes_where_they_gain_most(network, limit):
    report = af.sweep(network, af.asarray(X), formats="q8_0,mxfp4,q4_0", **limit)
    mix = report.mix
    formats = tuple(mix.formats[name] for name in "02")
    assert mix.verified and mix.error == error_of(network, formats)
    assert mix.bytes == sum(x.nbytes for x in mix.model.parameters()) == report.rows[-1].bytes
    np.testing.assert_allclose(mix.model(af.asarray(X)).numpy(), in_numpy(network, formats), atol=1e-5)
    assert formats == ((af.q4_0, af.q4_0) if "max_error" in limit else (af.q4_0, af.q8_0))
    assert mix.model[0].weight.requires_grad and network[0].weight.dtype is af.float32


def test_the_search_follows_a_metric_that_no_gradient_reaches(network):
    class Choice(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, x):
            return self.network(x).argmax(axis=-1)

    def disagreement(result, reference):
        return (result != reference).mean()

    mix = af.sweep(Choice(), X, formats="q8_0,mxfp4", metric=disagreement, max_error=0).mix
    assert mix.verified and mix.bytes < 25_000
    assert mix.model(af.asarray(X)).tolist() == in_numpy(network).argmax(axis=-1).tolist()


def test_what_cannot_be_swept_is_refused(network, monkeypatch):
    with pytest.raises(af.ArgumentError, match="has no weight matrix"):
        af.sweep(nn.LayerNorm(64), X)
    with pytest.raises(af.ShapeError, match="linear"):
        af.sweep(network, X[:, :5])
    with pytest.raises(af.ArgumentError, match="sweep: no layer matches 'head'"):
        af.sweep(network, X, formats="q4_0+head=q8_0")
    assert "real float or block format" in af.sweep(network, X, formats="int8,f16").rows[0].failure
    monkeypatch.setattr(room, "available_bytes", lambda device: 50_000)
    with pytest.raises(af.AllocationError, match=r"needs about 73\.7 kB"):
        af.sweep(network, X)


def test_a_module_is_swept_and_searched_on_its_device(network, device):
    expected = error_of(network, ("q8_0", "q8_0"))
    report = af.sweep(network.to(device=device), X, formats="q8_0", max_error=0.02, layers=True)
    assert report.rows[0].error == expected and report.mix.error == expected
    assert report.mix.model[0].weight.device == device


class Recurrent(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network
        self.register_buffer("written", af.zeros((16, 8)))
        self.rebound = 0.0

    def forward(self, x):
        self.rebound = self.rebound + self.network(x)
        self.written += self.rebound.detach()
        return self.rebound + self.written


def test_every_row_and_the_mix_begin_with_the_state_that_the_module_has(network):
    report = af.sweep(Recurrent(network), X, formats="f32,bf16", max_error=0.1)
    error = error_of(network, ("bf16", "bf16"))
    assert [row.error for row in report.rows] == [0, error, error]
    assert report.mix.model.rebound == 0 and not report.mix.model.written.any()


class Remembering(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.memory = {"past": [], "sums": (af.zeros((16, 8)),)}

    def forward(self, x):
        self.memory["past"].append(self.inner(x))
        self.memory["sums"][0][...] += self.memory.setdefault("first", self.memory["past"][-1]).detach()
        return sum(self.memory["past"]) + self.memory["sums"][0]


def test_what_a_call_puts_in_a_container_reaches_no_other_row(network):
    report = af.sweep(Remembering(network), X, formats="f32,bf16")
    assert [row.error for row in report.rows] == [0, error_of(network, ("bf16", "bf16"))]


class Product(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.matrix = nn.Parameter(af.asarray(np.random.default_rng(1).normal(size=(64, 64)), af.float32))
        self.function = function

    def forward(self, x):
        return self.function(x, self.matrix)


@pytest.mark.parametrize("write", [lambda w: w.__imul__(2), lambda w: w.__setitem__(0, 1.0)])
def test_a_module_that_writes_to_a_weight_is_refused_before_it_does(write):
    model = Product(lambda x, w: (write(w), x @ w)[1])
    before = model.matrix.tolist()
    with pytest.raises(af.ModelError, match=r"^sweep: the module writes to the weight of matrix"):
        af.sweep(model, X)
    with pytest.raises(af.ModelError, match=r"^calibrate: the module writes"):
        af.calibrate(model, "q8_0", [X])
    assert model.matrix.tolist() == before


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: nn.functional.linear(x, weight=w),
        lambda x, w: nn.functional.linear(input=x, weight=w),
        lambda x, w: af.tensordot(x, w, axes=([1], [1])),
        lambda x, w: af.tensordot(x.T, w, (0, -1)),
        lambda x, w: af.tensordot(x, w.T, 1),
        lambda x, w: af.vecdot(x[:, :, None], w.T, axis=-2),
    ],
)
def test_blocks_run_along_the_summed_axis_however_a_product_is_written(function):
    model = Product(function)
    w = model.matrix.numpy()
    exact = X.astype(float) @ w.T
    error = np.linalg.norm(rounded(X, "q8_0") @ rounded(w, "q8_0").T - exact) / np.linalg.norm(exact)
    assert af.sweep(model, X, formats="q8_0@q8_0").rows[0].error == pytest.approx(error, rel=1e-3)


def test_activations_are_not_truncated_to_integers(network):
    assert "compute must be a real float" in af.sweep(network, X, formats="f16@int8").rows[0].failure


@pytest.mark.parametrize("job", [{"max_error": 0.1}, {"layers": True}])
def test_a_search_and_a_ranking_need_a_single_format(network, job):
    with pytest.raises(af.ArgumentError, match="single formats, and the list has none"):
        af.sweep(network, X, formats=[{"0": "bf16"}], **job)


def test_a_row_s_model_is_the_one_that_was_measured(network):
    report = af.sweep(network, X, formats=["e4m3", "bf16@e4m3", "q4_0+2=q8_0", "int4"])
    expected = [(("e4m3", "e4m3"),), (("bf16", "bf16"), "e4m3"), (("q4_0", "q8_0"),)]
    for row, name, formats in zip(report.rows, ["e4m3", "bf16@e4m3", "q4_0+2=q8_0"], expected, strict=False):
        for model in (report.model(row), report.model(name)):
            result = model(af.asarray(X)).detach().numpy()
            np.testing.assert_allclose(result, in_numpy(network, *formats), atol=1e-5)
            assert sum(x.nbytes for x in model.parameters()) == row.bytes
    assert network[0].weight.dtype is af.float32
    for missing in ("int4", "f16"):
        with pytest.raises(af.ArgumentError, match="choose among float8_e4m3fn, "):
            report.model(missing)
    for other in (pickle.loads(pickle.dumps(report)), af.sweep(af.exp, X, formats="e4m3")):
        with pytest.raises(af.ArgumentError, match="only the report of a module"):
            other.model("e4m3")


def test_a_note_tells_of_training_mode_where_it_matters(network):
    dropping = nn.Sequential(network, nn.Dropout(0.5))
    assert "training mode" in str(af.sweep(dropping, X, formats="bf16"))
    assert "training mode" not in str(af.sweep(network, X, formats="bf16"))
    assert "training mode" not in str(af.sweep(dropping.eval(), X, formats="bf16"))


def test_a_mix_with_commas_is_not_taken_for_two_rows(network):
    with pytest.raises(af.ArgumentError, match=r"'0=q8_0\+\*=q4_0'"):
        af.sweep(network, X, formats="0=q8_0,*=q4_0")
