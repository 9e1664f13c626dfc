import inspect

import pytest

import anyfloat as af


def test_nodes_have_ops_formats_shapes_and_lines():
    def function(x, w):
        y = (x @ w.T).astype("bf16")
        return af.fft.fft(2 - y).real.sum(0)

    graph = af.make_graph(function, af.ones((2, 32)), af.ones((3, 32)).astype("mxfp4"))
    first = inspect.getsourcelines(function)[1]
    described = [(node.op, node.dtype, node.shape, node.source) for node in graph.nodes]
    assert described[:3] == [
        ("matmul", af.float32, (2, 3), f"{__file__}:{first + 1}"),
        ("astype", af.bfloat16, (2, 3), f"{__file__}:{first + 1}"),
        ("subtract", af.bfloat16, (2, 3), f"{__file__}:{first + 2}"),
    ]
    assert (graph.nodes[3].op, described[-1][:3]) == ("fft", ("sum", af.bfloat16, (3,)))


def test_it_prints_as_code_and_leaves_tensors_as_they_were():
    total = af.zeros(2)

    def function(x):
        total[1:] += af.exp(x.T)[0, :1]
        return total * 2

    lines = [line.partition("  #")[0] for line in str(af.make_graph(function, af.ones((2, 3)))).splitlines()]
    assert lines[:2] == [
        "def graph(x0: float32[2, 3]):",
        "    x1: float32[3, 2] = exp(view(x0, float32[3, 2]))",
    ]
    assert lines[2:4] == ["    x2: float32[1] = state()", "    x2[...] = add(x2, view(x1, float32[1]))"]
    assert lines[-1] == "    return x3" and total.tolist() == [0, 0]


def test_a_jitted_function_and_a_read_on_the_host():
    function = af.jit(lambda x: x * x.sum().item() + 1)
    assert [node.op for node in af.make_graph(function, af.ones(2)).nodes] == ["sum", "multiply", "add"]


def test_it_needs_a_function():
    with pytest.raises(af.OperandError, match="make_graph: expected a function"):
        af.make_graph(af.ones(2))
