import inspect

import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.nn import functional as F


def test_nodes_have_ops_formats_shapes_and_lines():
    def function(x, w):
        y = (x @ w.T).astype("bf16")
        return af.fft.fft(2 - y).real.sum(0)

    graph = af.make_graph(function, af.ones((2, 32)), af.ones((3, 32)).astype("mxfp4"))
    first = inspect.getsourcelines(function)[1]
    described = [(node.op, node.dtype, node.shape, node.source) for node in graph.nodes]
    assert described[:4] == [
        ("permute_dims", af.mxfp4, (32, 3), f"{__file__}:{first + 1}"),
        ("matmul", af.float32, (2, 3), f"{__file__}:{first + 1}"),
        ("astype", af.bfloat16, (2, 3), f"{__file__}:{first + 1}"),
        ("subtract", af.bfloat16, (2, 3), f"{__file__}:{first + 2}"),
    ]
    assert [node.op for node in graph.nodes[4:]] == ["fft", "real", "sum"]


def test_layers_keep_their_identity():
    def function(x):
        x = F.max_pool2d(F.relu(norm(convolution(x))), 2).reshape(1, 4, 4)
        x = F.layer_norm(linear(x), (4,))
        return F.scaled_dot_product_attention(x, x, x)

    convolution, norm, linear = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4).eval(), nn.Linear(4, 4)
    ops = [node.op.lower() for node in af.make_graph(function, af.ones((1, 1, 4, 4))).nodes]
    assert [each for each in ops if each not in ("reshape", "rsqrt")] == [
        "conv2d",
        "batch_norm",
        "relu",
        "max_pool2d",
        "linear",
        "layer_norm",
        "scaled_dot_product_attention",
    ]


def test_it_prints_as_code_and_leaves_tensors_as_they_were():
    total = af.zeros(2)

    def function(x):
        af.add(total, af.exp(x.T)[0], out=total)
        return total * 2

    lines = [line.partition("  #")[0] for line in str(af.make_graph(function, af.ones((2, 3)))).splitlines()]
    assert lines == [
        "def graph(x0: float32[2, 3]):",
        "    x1: float32[3, 2] = permute_dims(x0)",
        "    x2: float32[3, 2] = exp(x1)",
        "    x3: float32[2] = index(x2)",
        "    x4: float32[2] = state()",
        "    x4[...] = add(x4, x3)",
        "    x5: float32[2] = multiply(x4, 2)",
        "    return x5",
    ]
    assert total.tolist() == [0, 0]


def test_a_jitted_function_and_a_read_on_the_host():
    function = af.jit(lambda x: x * x.sum().item() + 1)
    assert [node.op for node in af.make_graph(function, af.ones(2)).nodes] == ["sum", "multiply", "add"]


def test_it_needs_a_function():
    with pytest.raises(af.OperandError, match="make_graph: expected a function"):
        af.make_graph(af.ones(2))
