"""From a sweep of a PyTorch model to a file that PyTorch runs."""

import copy

import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
state_dict = pytest.importorskip("anyfloat.torch").state_dict
load_file = pytest.importorskip("safetensors.torch").load_file
nn = torch.nn


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = nn.Conv2d(40, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)
    return nn.Sequential(*layers).eval()


@torch.no_grad()
def test_pytorch_has_the_error_of_each_row(model, tmp_path):
    x = torch.randn(6, 40, 4, 4)
    report = af.sweep(model, x, formats=[torch.bfloat16, "e5m2", "e3m4", "posit8", "mxfp4", "q4_0+4=q8_0"])
    dtypes = [torch.bfloat16, torch.float8_e5m2, *[torch.float32] * 4]
    for row, dtype in zip(report.rows, dtypes, strict=True):
        af.save(tmp_path / "x.safetensors", state_dict(report.model(row)))
        saved = load_file(tmp_path / "x.safetensors")
        shipped = copy.deepcopy(model)
        shipped.load_state_dict(saved)
        error = (shipped(x) - model(x)).norm() / model(x).norm()
        assert error.item() == pytest.approx(row.error, rel=1e-3)
        assert saved["0.weight"].dtype is dtype


def test_the_tensors_are_copies():
    x = af.ones((2, 3)).T
    state_dict({"x": x})["x"].zero_()
    assert x.tolist() == [[1, 1]] * 3


def test_what_is_not_ours_is_refused(model):
    for given in (model, model.state_dict()):
        with pytest.raises(af.OperandError, match="a module of anyfloat's"):
            state_dict(given)


def test_a_data_loader_is_no_input(model):
    loader = torch.utils.data.DataLoader(torch.randn(4, 40, 4, 4))
    with pytest.raises(af.OperandError, match=r"DataLoader.*one batch"):
        af.sweep(model, loader)


def test_training_mode_is_told(model):
    assert "training mode" in str(af.sweep(model.train(), torch.randn(6, 40, 4, 4), formats="bf16"))


def test_nested_state_is_pointed_to_flatten_state(model, tmp_path):
    with pytest.raises(af.OperandError, match="flatten_state"):
        af.save(tmp_path / "x.safetensors", {"model": model.state_dict()})
