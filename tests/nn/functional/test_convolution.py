"""Convolution, pooling and resizing in every format and on every device. PyTorch checks the float64 ones."""

import pickle
from functools import partial

import numpy as np
import pytest

import anyfloat as af
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import arithmetic_format, gradient_format, promote
from anyfloat.nn import functional
from tests.support.grid import BLOCKS, FLOATS, sampled
from tests.support.tensors import read

SIGNAL = (2, 4, 5, 6)
#: A function, and the shapes of its operands.
CASES = {
    "conv": (partial(functional.conv2d, padding=1), SIGNAL, (3, 4, 3, 3), (3,)),
    "transposed": (partial(functional.conv_transpose1d, stride=2, groups=2), (2, 4, 5), (4, 3, 4), (6,)),
    "max": (partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1), SIGNAL),
    "min": (partial(functional.adaptive_min_pool1d, output_size=2), (3, 5)),
    "mean": (partial(functional.avg_pool2d, kernel_size=2, ceil_mode=True), SIGNAL),
    "bilinear": (partial(functional.interpolate, size=(7, 4), mode="bilinear"), SIGNAL),
    "nearest": (partial(functional.interpolate, scale_factor=2), SIGNAL),
}
#: More than the roundings in any one total of these cases.
TERMS = 80


def results(function, operands, seed):
    leaves = [each.detach().requires_grad_() for each in operands]
    y = function(*leaves)
    y.backward(af.asarray(seed(y.shape), dtype="f32", device=y.device))
    return [y.detach(), *(each.grad for each in leaves)]


def check(name, format, device):
    function, *shapes = CASES[name]
    generator = np.random.default_rng(0)
    operands = [af.asarray(generator.normal(size=shape), dtype="f32").astype(format) for shape in shapes]
    exact = [each.astype("f64") for each in operands]

    def seed(shape):
        return np.random.default_rng(1).normal(size=shape)

    found = results(function, [each.to_device(device) for each in operands], seed)
    assert [each.dtype for each in found] == [promote([format]), *[gradient_format(format)] * len(shapes)]
    expected = results(function, exact, seed)
    sizes = results(
        function, exact if name in ("max", "min") else map(abs, exact), lambda shape: abs(seed(shape))
    )
    for ours, value, size in zip(found, expected, sizes, strict=True):
        error = TERMS * af.finfo(arithmetic_format(format)).eps * abs(size)
        low, high = (read(each.astype(ours.dtype).astype("f64")) for each in (value - error, value + error))
        got = read(ours.to_device("cpu").astype("f64"))
        # A format without a sign has NaN for what is negative.
        assert (((got >= low) | np.isnan(low)) & ((got <= high) | np.isnan(high))).all()


COMMON = [af.float32, af.bfloat16, af.float4_e2m1fn]


@pytest.mark.parametrize(("name", "format"), sampled(CASES, COMMON, 1))
def test_results_and_gradients_are_rounded_once(name, format, device):
    check(name, format, device)


@pytest.mark.whole_grid
@pytest.mark.parametrize("format", [each for each in FLOATS + BLOCKS if each not in COMMON], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_every_other_format(name, format, device):
    check(name, format, device)


@pytest.mark.parametrize("format", [af.dtype("mxfp4"), af.dtype("e8m0")], ids=str)
def test_a_convolution_in_blocks_and_in_a_format_without_zero(format, device):
    check("conv", format, device)


def test_nan_propagates_and_the_border_never_wins(device):
    values = [[-af.inf, -af.inf, 1, af.nan, 2, 2]]
    x = af.asarray(values, device=device, requires_grad=True)
    y, indices = functional.max_pool1d(x, 2, padding=1, stride=1, return_indices=True)
    y.sum().backward()
    np.testing.assert_array_equal(y.tolist(), [[-af.inf, -af.inf, 1, af.nan, af.nan, 2, 2]])
    assert indices.tolist() == [[0, 0, 2, 3, 3, 4, 5]]
    assert x.grad.tolist() == [[2, 0, 1, 2, 1, 1]]


def test_an_infinity_reaches_only_its_own_bins():
    x = af.asarray([[af.inf, 1, 2, 3, 4]], requires_grad=True)
    y = functional.adaptive_avg_pool1d(x, 3)
    y.backward(af.asarray([[af.inf, 0, 2]]))
    assert y.tolist() == [[af.inf, 2, 3.5]]
    assert x.grad.tolist() == [[af.inf, af.inf, 0, 1, 1]]


@pytest.mark.parametrize("kind", ["", "adaptive_"])
def test_min_pooling_mirrors_max_pooling(kind):
    x = af.asarray(np.random.default_rng(0).integers(-3, 3, (2, 5, 7)), dtype=af.int8)
    keywords = {"return_indices": True} | ({} if kind else {"padding": 1})
    low, low_places = getattr(functional, f"{kind}min_pool2d")(x, 2, **keywords)
    high, high_places = getattr(functional, f"{kind}max_pool2d")(-x, 2, **keywords)
    assert (low.dtype, low.tolist(), low_places.tolist()) == (af.int8, (-high).tolist(), high_places.tolist())
    assert low.tolist() == [
        each.reshape(-1)[places].tolist() for each, places in zip(x, low_places, strict=True)
    ]


@pytest.mark.parametrize("name", CASES)
def test_an_empty_batch(name):
    function, first, *rest = CASES[name]
    others = [af.ones(shape, requires_grad=True) for shape in rest]
    x = af.ones((0, *first[1:]), requires_grad=True)
    y = function(x, *others)
    y.sum().backward()
    assert (y.shape[0], x.grad.shape) == (0, x.shape)
    assert not any(each.grad.any() for each in others)


@pytest.mark.parametrize("name", CASES)
def test_the_result_can_be_changed_in_place(name):
    function, *shapes = CASES[name]

    def total(x, factor):
        y = function(x, *map(af.ones, shapes[1:]))
        y *= factor
        return y.sum()

    once, twice = (af.grad(total)(af.ones(shapes[0]), factor) for factor in (1, 2))
    assert once.any()
    assert twice.tolist() == (2 * once).tolist()


@pytest.mark.parametrize("layer", [af.nn.Conv2d, af.nn.ConvTranspose2d])
def test_no_buffer_holds_the_windows(layer):
    """What was in use at some time is still cached, so with the cache it bounds the peak."""

    def held():
        info = af.memory.info("cpu")
        return info.allocated + info.cached

    x, model = af.ones((2, 4, 64, 64), requires_grad=True), layer(4, 4, 7, padding=3)
    af.memory.empty_cache("cpu")
    before = held()
    model(x).sum().backward()
    assert x.nbytes < held() - before < 6 * x.nbytes  # the windows are 49 times the input


def test_initial_values_fill_their_range():
    layer = af.nn.Conv2d(8, 64, 3, groups=2, dtype="f64")
    first = layer.weight.detach().copy()
    layer.reset_parameters()
    assert (first != layer.weight).all()
    for each in (first, layer.weight, layer.bias):
        assert each.dtype is af.float64
        assert 0.5 / 6 < abs(each).max().item() <= 1 / 6


X, WEIGHT = af.ones((1, 2, 4)), af.ones((2, 2, 3))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: functional.conv2d(X[0], WEIGHT), ShapeError, "conv2d: the input needs"),
        (lambda: functional.conv1d(X, WEIGHT, groups=2), ShapeError, "takes 4 channels"),
        (lambda: functional.conv1d(X, WEIGHT, groups=3), ShapeError, "a multiple of groups=3"),
        (lambda: functional.conv1d(X, WEIGHT, af.ones(1)), ShapeError, r"bias must have shape \(2,\)"),
        (lambda: functional.conv1d(X, WEIGHT, dilation=2), ShapeError, "does not fit"),
        (lambda: functional.conv1d(X, WEIGHT, stride=0), ArgumentError, "stride must be"),
        (lambda: functional.conv1d(X, WEIGHT, stride=2, padding="same"), ArgumentError, "a stride of 1"),
        (lambda: functional.conv_transpose1d(X, WEIGHT, output_padding=1), ArgumentError, "less than"),
        (lambda: functional.conv_transpose1d(X, WEIGHT, padding=3), ShapeError, "leaves no output"),
        (lambda: af.nn.Conv2d(3, 4, 3, groups=2), ArgumentError, "Conv2d: .* multiples of groups"),
        (lambda: af.nn.ConvTranspose1d(2, 2, 3, 2)(X, [11]), ShapeError, r"from \[9\] to \[10\]"),
        (lambda: functional.max_pool1d(X, 5), ShapeError, "does not fit"),
        (lambda: functional.max_pool1d(X, 3, padding=2), ArgumentError, "at most half"),
        (lambda: functional.max_pool1d(X * 1j, 2), OperandError, "needs real numbers"),
        (lambda: functional.avg_pool2d(X, 2, divisor_override=0), ArgumentError, "cannot be 0"),
        (lambda: functional.adaptive_avg_pool2d(X, (1, 2, 3)), ArgumentError, "output_size must be"),
        (lambda: functional.interpolate(X), ArgumentError, "either size or scale_factor"),
        (lambda: functional.interpolate(X, 3, mode="bilinear"), ShapeError, "2 spatial axes"),
        (lambda: functional.interpolate(X, 3, align_corners=True), ArgumentError, "linear modes"),
        (lambda: functional.interpolate(X, scale_factor=0.1), ArgumentError, "at least one element"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_function_of_one_rank_goes_by_its_own_name():
    assert pickle.loads(pickle.dumps(af.nn.functional.max_pool2d)) is af.nn.functional.max_pool2d
    with pytest.raises(TypeError, match=r"^conv2d: .*unexpected keyword argument 'strides'"):
        af.nn.functional.conv2d(af.ones((1, 1, 1)), af.ones((1, 1, 1, 1)), strides=2)


def test_a_stride_may_be_an_array_or_empty():
    x = af.arange(4.0).reshape(1, 1, 4)
    for stride, expected in ((np.array([1, 1]), [1, 2, 3]), ([], [1, 3])):
        assert af.nn.functional.max_pool2d(x, (1, 2), stride).ravel().tolist() == expected
