"""Elementwise ops become the epilogues and prologues of products and reductions, with the same bits."""

import math
import random

import pytest

import anyfloat as af
from anyfloat.nn import functional as F
from tests.graph.support import replayed, sample


def finite(shape, format, device, seed):
    return af.random.default_rng(seed).normal(size=shape, device=device).astype(format)


def layer(x, w, bias, residual):
    return F.gelu(x @ w.T + bias) * 0.5 + residual


#: M, N and K, for the small GEMM, the GEMV with and without split-K, and the blocked GEMM in sections.
SIZES = [(3, 5, 4), (1, 64, 96), (2, 40, 9000), (70, 50, 300), (2100, 40, 33), (40, 40, 30_000)]


@pytest.mark.parametrize("formats", [("f32", "f32"), ("bf16", "mxfp4"), ("e4m3", "e4m3")], ids="-".join)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_a_bias_an_activation_and_a_residual_leave_a_product_its_kernels(sizes, formats):
    m, n, k = sizes

    def arguments(seed):
        shapes = [(m, k), (n, k), (n,), (m, n)]
        kinds = [*formats, formats[0], formats[0]]
        return [
            finite(*each, "cpu", seed + number) for number, each in enumerate(zip(shapes, kinds, strict=True))
        ]

    x, w, *_ = arguments(0)
    bare = [each.name for each in af.explain(af.matmul, x, w.T)]
    replayed(layer, arguments)
    assert [each.name for each in af.explain(af.jit(layer), *arguments(0))] == bare


@pytest.mark.parametrize("sizes", [(3, 20, 8), (1, 64, 96), (40, 48, 40)], ids=str)
def test_on_each_device(sizes, device):
    m, n, k = sizes

    def arguments(seed):
        shapes = [(m, k), (n, k), (n,)]
        return [finite(each, "e4m3", device, seed + number) for number, each in enumerate(shapes)]

    x, w, _ = arguments(0)
    kernels = replayed(lambda x, w, bias: F.relu(x @ w.T + bias).astype("bf16"), arguments)
    assert kernels == len(af.explain(af.matmul, x, w.T))


@pytest.mark.parametrize("padding", [0, 1])
def test_a_convolution_takes_a_norm_and_an_activation(padding):
    convolution = af.nn.Conv2d(8, 48, 1 + 2 * padding, stride=2, padding=padding).requires_grad_(False)
    norm = af.nn.BatchNorm2d(48).eval()
    norm.running_var[...] = af.linspace(1, 2, 48)

    def arguments(seed):
        return [finite((2, 8, 24, 24), "f32", "cpu", seed)]

    with af.no_grad():
        assert replayed(lambda x: F.relu(norm(convolution(x))), arguments) == 1


@pytest.mark.parametrize("wrap", [lambda layer: layer, af.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("view", [lambda weight: weight, af.Tensor.numpy], ids=["tensor", "array"])
def test_a_frozen_weight_that_becomes_infinite_still_meets_no_padding(view, wrap):
    layer = af.nn.Conv1d(1, 1, 3, padding=1, bias=False).requires_grad_(False)
    layer.weight[...] = 1
    step = wrap(layer)
    assert [step(af.ones((1, 1, 2))).tolist() for _ in range(3)] == [[[[2, 2]]]] * 3
    view(layer.weight)[..., 0] = math.inf
    assert [step(af.ones((1, 1, 2))).tolist() for _ in range(3)] == [[[[2, math.inf]]]] * 3


REDUCTIONS = {
    "sum of squares": (lambda x, y: af.sqrt(((x - y) ** 2).sum(-1) + 1), 1),
    "across": (lambda x, y: (x * y[0]).max(0) * 2, 1),
    "everything": (lambda x, y: af.exp(x * 0.125).mean() - 1, 1),
    "argmax": (lambda x, y: af.argmax(x + y, axis=1) + 1, 1),
    "reshaped": (lambda x, y: (x * y).reshape(2, 3, 10, 10).sum((1, 3)), 1),
    "in another order": (lambda x, y: (x.T * 2).sum(), 2),
    "with a norm of its own": (lambda x, y: x / (x * x).sum(-1, keepdims=True), 2),
}


@pytest.mark.parametrize("format", ["f32", "bf16"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name, format, device):
    function, kernels = REDUCTIONS[name]
    count = replayed(function, lambda seed: [finite((6, 100), format, device, seed + n) for n in (0, 5)])
    assert count == kernels if device == "cpu" else count <= 3


def test_a_cast_becomes_the_prologue_of_a_large_product():
    def arguments(seed):
        return [sample(shape, "f32", "cpu", seed) for shape in ((300, 280), (200, 280))]

    assert replayed(lambda x, w: x.astype("bf16") @ w.T, arguments) == 2


def test_a_prologue_never_reaches_a_kernel_that_reads_codes():
    def arguments(seed):
        return [finite(shape, "e2m1", "cpu", seed) for shape in ((1, 256), (64, 256))]

    replayed(lambda x, w: af.matmul(x, (-w).T, dtype="f32"), arguments)


def test_a_product_is_not_moved_past_a_write_to_its_operand(device):
    def function(x, w):
        y = x @ w
        x[...] = 1
        w += y
        return y + 1

    def in_place(x, w):
        x += x @ w
        return w

    for each in (function, in_place):
        replayed(each, lambda seed: [finite((20, 20), "f32", device, seed + n) for n in (0, 5)])


def test_a_product_is_stored_where_it_is_copied_to(device):
    def function(x, w, out):
        out[...] = x @ w
        return out

    assert (
        replayed(function, lambda seed: [finite((20, 20), "e5m2", device, seed + n) for n in range(3)]) == 1
    )


SPECS = [
    "ik,kj->ij",
    "ik,jk->ji",
    "bik,bkj->bij",
    "bik,jk->bij",
    "akbl,lck->cba",
    "abk,kcd->acbd",
    "ij,ij->i",
    "ijk->j",
]


@pytest.mark.parametrize("seed", range(24))
def test_random_contractions_between_elementwise_ops(seed, device):
    generator = random.Random(seed)
    spec = SPECS[seed % len(SPECS)]
    sources, kept = spec.split("->")
    sizes = {label: generator.choice([1, 2, 7, 24, 40]) for label in sorted({*sources} - {","})}
    shapes = [[sizes[label] for label in term] for term in sources.split(",")]
    shapes.append([generator.choice([1, sizes[label]]) for label in kept])
    formats = generator.choices(["f32", "bf16", "f16", "e4m3"], k=len(shapes) + 1)

    def function(first, *others):
        product = af.einsum(spec, first * 3, *others[:-1])
        return (af.maximum(product, others[-1]) / 3).astype(formats[-1])

    replayed(function, lambda n: [finite(*each, device, n) for each in zip(shapes, formats, strict=False)])


@pytest.mark.parametrize("format", ["mxfp8", "nvfp4", "q4_1"])
@pytest.mark.parametrize("spec", ["a,ax->x", "a,ax->", "a,ax->ax"])
def test_a_copy_of_an_operands_scales_is_no_prologue(spec, format, device):
    def function(x, w):
        return af.einsum(spec, x.copy(), w), af.sum(x.copy())

    replayed(function, lambda n: [finite(shape, format, device, n) for shape in ((5,), (5, 8))])
