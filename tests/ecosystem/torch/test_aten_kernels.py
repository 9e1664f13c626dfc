"""What the table of ATen ops costs and refuses: packed weights, kernel counts, replays and errors."""

import subprocess
import sys

import pytest

import anyfloat as af

torch = pytest.importorskip("torch")

from anyfloat.frontends.torch.aten import OPS  # noqa: E402
from anyfloat.frontends.torch.aten.table import full_name  # noqa: E402
from tests.ecosystem.torch.aten_support import (  # noqa: E402
    assert_same,
    bools,
    converted,
    entries,
    floats,
    ints,
    overload,
)


def ours(name, *arguments, **keywords):
    return OPS[full_name(name)](*arguments, **keywords)


def theirs(name, *arguments, **keywords):
    return overload(full_name(name))(*arguments, **keywords)


_x = floats(2, 64)
_bias = floats(48)
_tokens = ints(0, 48, 2)
_offsets = torch.tensor([1, 1, 2], dtype=torch.int32)
_image = floats(1, 64, 2, 1)
#: Each takes a way to call ops, a way to convert operands, and a weight of shape (48, 64).
USES_OF_A_WEIGHT = {
    "linear": lambda op, on, w: op("linear", on(_x), w, on(_bias)),
    "addmm": lambda op, on, w: op("addmm", on(_bias), on(_x), op("t", w)),
    "scaled addmm": lambda op, on, w: op("addmm", on(_bias), on(_x), op("t", w), beta=2, alpha=0.5),
    "mm": lambda op, on, w: op("mm", on(_x), op("permute", op("clone", w), [1, 0])),
    "bmm": lambda op, on, w: op(
        "bmm", on(_x[:, None]), op("expand", op("transpose.int", w, 0, 1), [2, -1, -1])
    ),
    "split": lambda op, on, w: op("linear", on(_x), op("split_with_sizes", w, [16, 32])[1]),
    "embedding": lambda op, on, w: op("embedding", w, on(_tokens)),
    "index": lambda op, on, w: op("index.Tensor", w, [on(_tokens)]),
    "index_select": lambda op, on, w: op("index_select", w, 0, on(_tokens)),
    "convolution": lambda op, on, w: op("conv2d", on(_image), op("view", w, [48, 64, 1, 1]), on(_bias)),
    "experts": lambda op, on, w: op(
        "_grouped_mm", on(_x), op("transpose.int", op("view", w, [3, 16, 64]), 1, 2), on(_offsets)
    ),
}


@pytest.mark.parametrize("format", ["mxfp4", "q4_0", "float8_e4m3fn"])
@pytest.mark.parametrize("use", USES_OF_A_WEIGHT)
def test_a_packed_weight_is_never_decoded_whole(use, format, device):
    weight = converted(floats(48, 64), device).astype(format)
    rounded = torch.from_numpy(weight.astype(af.float32).to_device("cpu").numpy())

    def run(weight):
        return USES_OF_A_WEIGHT[use](ours, lambda x: converted(x, device), weight)

    assert_same(run(weight), USES_OF_A_WEIGHT[use](theirs, lambda x: x, rounded))
    nodes = af.make_graph(run, weight).nodes
    assert [
        each for each in nodes if each.dtype is af.float32 and torch.Size(each.shape).numel() >= 512
    ] == []


def test_a_new_tensor_like_a_packed_weight_is_not_rounded_to_its_format(device):
    weight = af.ones((2, 32), device=device).astype("mxfp4")
    assert ours("full_like", weight, 1001.0)[0, 0].item() == 1001
    assert ours("select_scatter", weight, af.full(32, 1001.0, device=device), 0, 1)[:, 0].tolist() == [
        1,
        1001,
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("addmm", (_bias, _x, floats(64, 48))),
        ("linear", (_x, floats(48, 64), _bias)),
        ("masked_fill.Scalar", (_x, bools(2, 64), -1e9)),
        ("pow.Tensor_Scalar", (_x, 3.0)),
        ("native_layer_norm", (_x, [64], floats(64), floats(64), 1e-5)),
        ("max.dim", (_x, 1)),
    ],
)
def test_one_kernel_gives_the_first_result(name, arguments):
    operands = [converted(each, "cpu") for each in arguments]
    graph = af.make_graph(lambda: entries(ours(name, *operands), [0])[0])
    assert len([each for each in graph.nodes if each.op != "permute_dims"]) == 1


_CALLS_WITH_DATA = {
    "_grouped_mm": lambda: (
        floats(8, 4),
        floats(3, 4, 8),
        torch.cat([ints(0, 9, 2).sort()[0], torch.tensor([8])]).int(),
    ),
    "index.Tensor": lambda: (floats(3, 4), [ints(0, 3)]),
    "index_put": lambda: (floats(3, 4), [bools(3, 4)], floats()),
    "masked_scatter": lambda: (floats(3, 4), bools(3, 4), floats(12)),
    "histc": lambda: (floats(12), 4),
    "scatter_reduce.two": lambda: (floats(4), 0, ints(0, 4, 6), floats(6), "amax"),
    "_embedding_bag": lambda: (floats(5, 3), ints(0, 5, 6), torch.tensor([0, 2])),
}


@pytest.mark.parametrize("name", _CALLS_WITH_DATA)
def test_jit_replays_ops_that_index_by_data(name, device):
    def moved(value):
        return (
            [moved(each) for each in value] if isinstance(value, list | tuple) else converted(value, device)
        )

    jitted = af.jit(lambda *arguments: entries(ours(name, *arguments), [0])[0])
    for _ in range(4):
        arguments = _CALLS_WITH_DATA[name]()
        assert_same(jitted(*moved(arguments)), entries(theirs(name, *arguments), [0])[0])


@pytest.mark.needs_float64
def test_a_float64_number_in_a_tensor_does_not_widen_its_partner(device):
    x = torch.tensor([0.1, 0.2])
    number = torch.tensor(0.1, dtype=torch.float64)
    for name in ("eq.Tensor", "mul.Tensor"):
        result = ours(name, converted(x, device), converted(number, device))
        assert result.dtype is converted(theirs(name, x, number).dtype, device)
        assert_same(result, theirs(name, x, number))


_ones = af.ones((2, 2))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: ours("_assert_scalar", False, "too long"), "too long"),
        (lambda: ours("_assert_async.msg", af.asarray(False), "is padded"), "is padded"),
        (lambda: ours("as_strided", _ones, [3], [2]), "outside the operand"),
        (lambda: ours("select.int", _ones, 2, 0), "dim must be"),
        (lambda: ours("_grouped_mm", _ones, _ones, af.asarray([2, 1])), "offs must rise"),
        (lambda: ours("bernoulli", _ones, generator=torch.Generator()), "af.random.seed"),
        (lambda: ours("native_batch_norm", _ones, None, None, _ones[0], _ones[1], True, 0.1, 0.1), "writes"),
        (lambda: ours("_linalg_det", _ones)[1](), "LU factors"),
    ],
)
def test_errors_say_what_is_wrong(call, text):
    with pytest.raises(af.Error, match=text):
        call()


def test_the_table_does_not_import_pytorch():
    code = "import sys, anyfloat.frontends.torch.aten; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
