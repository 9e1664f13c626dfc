"""Sweeps of programs that use SciPy or PyTorch."""

import copy
import inspect

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
scipy = pytest.importorskip("scipy")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{next(n for n, line in enumerate(lines, first) if text in line)}"


def relative(result, reference):
    return ((result.double() - reference).norm() / reference.norm()).item()


def integrated(y):
    y = y * 1.5
    return scipy.integrate.solve_ivp(lambda t, y: -y, (0, 1), y, t_eval=[1.0]).y


def sparse(y):
    y = y * 1.5
    return scipy.sparse.diags([0.3, 0.7]) @ y


def factored(y):
    y = y * 1.5
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(np.diag(y)), y)


@pytest.mark.parametrize("function", [integrated, sparse, factored])
def test_a_row_says_where_scipy_took_its_values(function):
    report = af.sweep(function, np.array([1.1, 2.3]), formats="e2m1")
    assert report.rows[0].escapes == (line_of(function, "return scipy"),)
    assert "to scipy" in str(report)


def network(dtype=None):
    torch.manual_seed(0)
    layers = torch.nn.Embedding(50, 64), torch.nn.Linear(64, 96), torch.nn.GELU(), torch.nn.Linear(96, 8)
    return torch.nn.Sequential(*layers).to(dtype).eval()


def with_rounded_weights(model, formats):
    model = copy.deepcopy(model).float()
    for name, format in formats.items():
        weight = model.get_submodule(name).weight
        weight.data = torch.tensor(af.asarray(weight.detach()).astype(format).tolist())
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_a_module_of_pytorch(dtype):
    model, ids = network(dtype), torch.arange(50)
    before = copy.deepcopy(model.state_dict())
    reference = with_rounded_weights(model, {})(ids)
    report = af.sweep(model, ids, formats="e4m3,q8_0,mxfp4", max_error=0.1)
    for row in report.rows[:3]:
        expected = with_rounded_weights(model, dict.fromkeys("013", row.format))(ids)
        assert row.error == pytest.approx(relative(expected, reference), rel=1e-3)
    expected = with_rounded_weights(model, report.mix.formats)(ids)
    assert report.mix.verified and report.mix.error == pytest.approx(relative(expected, reference), rel=1e-3)
    np.testing.assert_allclose(report.mix.model(ids[:7]).numpy(), expected[:7], atol=1e-5)
    assert all(torch.equal(before[name], x) for name, x in model.state_dict().items())


@torch.no_grad()
def test_its_activations_and_a_metric_on_its_own_tensors():
    model, ids = network(), torch.arange(50)
    narrow = with_rounded_weights(model, dict.fromkeys("013", "bf16"))
    for layer in (narrow[1], narrow[3]):
        layer.register_forward_pre_hook(lambda _, x: x[0].to(torch.float8_e4m3fn).float())

    def largest(result, reference):
        return (result - reference).abs().max()

    (row,) = af.sweep(model, ids, formats="bf16@e4m3", metric=largest).rows
    assert row.error == pytest.approx(largest(narrow(ids), model(ids)).item(), rel=1e-3)


OFFSET = torch.linspace(0, 1, 32, dtype=torch.float64)


def relaxed(u):
    total = torch.zeros(32, dtype=u.dtype)
    for _ in range(8):
        change = torch.roll(u, 1) - u
        u = u + change / 256
        total += u
    return total + OFFSET.to(u.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_function_of_pytorchs_tensors(dtype):
    u = (1 + torch.sin(torch.arange(32.0))).to(dtype)
    report = af.sweep(relaxed, u, formats="float32,f16,mxfp8", max_error=1e-5)
    assert report.rows[1].error == pytest.approx(relative(relaxed(u.half()), relaxed(u.double())), rel=1e-3)
    assert report.rows[2].error > 1e-2 and not report.rows[2].escapes
    formats = report.mix.formats
    assert (
        formats[line_of(relaxed, "u = u +")] is af.float32
        and formats[line_of(relaxed, "change =")].bits <= 16
    )
    assert 0 < relative(report.mix.model(u), relaxed(u.double())) <= 1e-5


def test_a_function_that_makes_its_own_tensors_or_calls_a_module():
    model = network()
    (own,) = af.sweep(lambda: torch.linspace(0, 1, 50).exp(), formats="bf16").rows
    (calling,) = af.sweep(lambda ids: model(ids), torch.arange(50), formats="bf16").rows
    assert 1e-3 < own.error < 4e-3 and 2e-3 < calling.error < 1e-2


def test_what_cannot_be_exported_or_does_not_fit_gives_one_error():
    with pytest.raises(af.Error, match="test_other_libraries"):
        af.sweep(lambda x: x if x.sum() > 0 else -x, torch.ones(3))
    with pytest.raises(af.Error):
        af.sweep(torch.nn.Linear(4, 4), torch.ones(3))


def test_a_function_that_trains_or_draws_leaves_its_modules_alone():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    before = copy.deepcopy(model.state_dict())
    (row,) = af.sweep(lambda x: model(x), torch.randn(16, 8), formats="bf16").rows
    assert 1e-3 < row.error < 2e-2
    assert all(torch.equal(before[name], x) for name, x in model.state_dict().items())


def pruned(layer):
    from torch.nn.utils import prune

    return prune.l1_unstructured(layer, "weight", 0.5)


@pytest.mark.parametrize("change", [pruned, torch.nn.utils.parametrizations.weight_norm])
@torch.no_grad()
def test_activations_are_rounded_where_they_meet_what_is_made_of_a_weight(change):
    torch.manual_seed(0)
    layer, x = change(torch.nn.Linear(32, 32)), torch.randn(4, 32)
    expected = layer(x.to(torch.float8_e5m2).float())
    (row,) = af.sweep(layer, x, formats="f32@e5m2").rows
    assert row.error == pytest.approx(relative(expected, layer(x)), rel=1e-3)
    compiled = torch.compile(layer, backend="anyfloat", options={"compute": "e5m2"})
    with af.precision("e2m1"):  # it is not for PyTorch's tensors
        torch.testing.assert_close(compiled(x), expected)


@torch.no_grad()
def test_the_back_end_rounds_activations_under_autocast():
    layer, x = torch.nn.Linear(32, 32), torch.randn(4, 32).bfloat16().float()
    with torch.autocast("cpu", torch.bfloat16):
        result = torch.compile(layer, backend="anyfloat", options={"compute": "e5m2"})(x)
        torch.testing.assert_close(result, layer(x.to(torch.float8_e5m2).float()))
