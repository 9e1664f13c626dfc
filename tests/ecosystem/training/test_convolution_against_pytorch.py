"""Convolution, pooling and resizing against PyTorch, in float64."""

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def case(name, shape, *arguments, **keywords):
    label = "-".join([name, *map(str, arguments), *(f"{key}={value}" for key, value in keywords.items())])
    return pytest.param(name, shape, arguments, keywords, id=label.replace(" ", ""))


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(
        ours.detach().numpy(), theirs.detach().resolve_conj().numpy(), rtol=1e-11, atol=1e-11
    )


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "keywords"),
    [
        case("Conv1d", (2, 4, 11), 4, 6, 3, stride=2, padding=3, dilation=2, groups=2),
        case("Conv1d", (2, 7), 2, 3, 4, padding="same"),
        case("Conv1d", (1, 2, 9), 2, 3, 2, stride=4, padding="valid", bias=False),
        case("Conv1d", (1, 2, 7), 2, 3, 4, padding="same", padding_mode="circular"),
        case("Conv1d", (1, 2, 7), 2, 3, 3, padding=2, padding_mode="replicate"),
        case("Conv1d", (1, 1, 1), 1, 1, 1, stride=3, padding=2),
        case("Conv2d", (2, 3, 6, 7), 3, 4, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 3)),
        case("Conv2d", (2, 3, 5, 5), 3, 3, 3, padding=1, groups=3, padding_mode="reflect"),
        case("Conv3d", (1, 2, 3, 4, 3), 2, 2, 2, padding=(1, 0, 0)),
        case(
            "ConvTranspose1d", (2, 4, 5), 4, 6, 3, stride=3, padding=2, output_padding=2, groups=2, dilation=2
        ),
        case("ConvTranspose1d", (2, 3), 2, 3, 2, stride=4, dilation=2),
        case("ConvTranspose1d", (1, 2, 4), 2, 3, 2, output_padding=2, dilation=3),
        case("ConvTranspose2d", (2, 3, 3, 4), 3, 2, 3, stride=2, padding=1, output_padding=(1, 0)),
        case("MaxPool1d", (2, 10), 3, stride=2, padding=1, dilation=2, ceil_mode=True, return_indices=True),
        case("MaxPool1d", (1, 2, 9), 2, stride=3, ceil_mode=True),
        case("MaxPool2d", (2, 2, 5, 6), 2, return_indices=True),
        case("MaxPool2d", (2, 2, 6, 7), 3, stride=(2, 1), padding=1, ceil_mode=True, return_indices=True),
        case("MaxPool3d", (1, 2, 4, 4), 2),
        case("AvgPool1d", (2, 2, 8), 3, stride=2, padding=1, ceil_mode=True),
        case("AvgPool2d", (2, 5, 6), 2),
        case("AvgPool2d", (1, 2, 6, 7), 3, stride=2, padding=1, ceil_mode=True, count_include_pad=False),
        case("AvgPool2d", (1, 2, 6, 7), 2, stride=3, divisor_override=5),
        case("AdaptiveAvgPool1d", (2, 3), 5),
        case("AdaptiveAvgPool2d", (2, 2, 5, 6), 1),
        case("AdaptiveAvgPool2d", (2, 2, 7, 6), (3, 4)),
        case("AdaptiveMaxPool2d", (2, 2, 7, 6), (3, 4), return_indices=True),
        case("AdaptiveMaxPool2d", (2, 6, 4), (2, None), return_indices=True),
        case("Upsample", (2, 2, 3, 4), scale_factor=(2, 3)),
        case("Upsample", (2, 2, 3, 14), size=(7, 6)),
        case("Upsample", (1, 2, 7), scale_factor=1.7, mode="nearest-exact"),
        case("Upsample", (1, 2, 7), scale_factor=1.7, mode="linear"),
        case("Upsample", (1, 2, 7), scale_factor=1.7, mode="linear", recompute_scale_factor=True),
        case("Upsample", (1, 2, 7), size=3, mode="area"),
        case("Upsample", (2, 2, 3, 9), size=(7, 2), mode="bilinear"),
        case("Upsample", (2, 2, 3, 4), size=(1, 9), mode="bilinear", align_corners=True),
    ],
)
def test_a_layer_matches_to_second_order(name, shape, arguments, keywords):
    generator = np.random.default_rng(0)
    theirs = getattr(torch.nn, name)(*arguments, **keywords).double()
    ours = getattr(af.nn, name)(*arguments, **keywords).to("f64")
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    values = generator.integers(-2, 3, shape) / 2  # with many ties
    x, twin = af.asarray(values, requires_grad=True), torch.tensor(values, requires_grad=True)
    y, expected = ours(x), theirs(twin)
    if keywords.get("return_indices"):
        assert y[1].dtype is af.int64
        assert y[1].tolist() == expected[1].tolist()
        y, expected = y[0], expected[0]
    assert_close(y, expected)

    def loss(layer, x, weights):
        y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        return (y * y * weights).sum()

    weights = generator.normal(size=y.shape)
    slope = af.grad(lambda x: loss(ours, x, af.asarray(weights)))(x)
    (their_slope,) = torch.autograd.grad(loss(theirs, twin, torch.tensor(weights)), twin, create_graph=True)
    assert_close(slope, their_slope)
    (slope * slope).sum().backward()
    (their_slope * their_slope).sum().backward()
    for one, other in zip((x, *ours.parameters()), (twin, *theirs.parameters()), strict=True):
        assert_close(one.grad, other.grad)


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_the_weight_gradient_of_complex_numbers_has_gradients(name):
    generator = np.random.default_rng(0)
    values = [generator.normal(size=(*shape, 2)) @ [1, 1j] for shape in ((2, 2, 5), (2, 2, 3))]
    ours = [af.asarray(each, requires_grad=True) for each in values]
    theirs = [torch.tensor(each, requires_grad=True) for each in values]

    def loss(library, x, weight):
        y = getattr(library.nn.functional, name)(x, weight, padding=1)
        return (y * y).real.sum()

    slope = af.grad(lambda weight: loss(af, ours[0], weight))(ours[1])
    (expected,) = torch.autograd.grad(loss(torch, *theirs), theirs[1], create_graph=True)
    assert_close(slope, expected)
    for each in (slope, expected):
        (each * each).imag.sum().backward()
    for one, other in zip(ours, theirs, strict=True):
        assert_close(one.grad, other.grad)


def test_a_transposed_layer_takes_an_output_size_and_prints_alike():
    ours, theirs = (each.nn.ConvTranspose2d(2, 4, 3, 2, 1, groups=2, bias=False) for each in (af, torch))
    assert repr(ours) == repr(theirs)
    assert (
        ours(af.ones((1, 2, 3, 3)), (1, 4, 6, 5)).shape == theirs(torch.ones(1, 2, 3, 3), (1, 4, 6, 5)).shape
    )
