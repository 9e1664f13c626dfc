"""Changes to an FX graph of functional ATen ops, before it becomes a program."""

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from anyfloat.frontends.torch.aten import STRIDED
from anyfloat.frontends.torch.programs import products
from anyfloat.frontends.torch.programs.lowering import base_of, is_view


def record_layouts(module: GraphModule) -> None:
    """Tell the ops that speak of memory how PyTorch has laid their operand out."""
    for each in module.modules():
        for node in list(each.graph.nodes) if isinstance(each, GraphModule) else ():
            if str(node.target) in STRIDED:
                x = node.args[0].meta["val"]
                strides = [_computed(stride, node) for stride in x.stride()]
                node.update_kwarg("recorded", (strides, _computed(x.storage_offset(), node)))


def _computed(number: Any, reader: Node) -> Any:
    """Give an integer as it is, and a symbolic one as a node that computes it from earlier sizes."""
    if isinstance(number, int) or number.node.expr.is_number:
        return int(number)
    graph = reader.graph
    tracer = GraphAppendingTracer(graph)
    symbols: dict[Any, Proxy] = {}
    with graph.inserting_before(reader):
        for node in [each for each in graph.nodes if each < reader]:
            value = node.meta.get("val")
            is_tensor = isinstance(value, torch.Tensor)
            for axis, size in enumerate(value.shape if is_tensor else [value]):
                symbol = size.node.expr if isinstance(size, torch.SymInt) else None
                if symbol in number.node.expr.free_symbols and symbol not in symbols:
                    source = (
                        graph.call_function(torch.ops.aten.sym_size.int, (node, axis)) if is_tensor else node
                    )
                    symbols[symbol] = Proxy(source, tracer)
        return sympy_interp(PythonReferenceAnalysis, symbols, number.node.expr).node


def round_activations(graph: Graph, weights: Collection[Node], format: str) -> None:
    """Round each activation that meets a weight matrix, for that product and for its backward pass."""
    made: dict[tuple[Node, int], Node] = {}
    forward = [each for each in products.activations(graph, weights) if not _is_backward(each[0])]
    for product, place, axis in forward:
        x: Any = product.args[place]
        if (x, axis) not in made:
            with graph.inserting_before(product):
                made[x, axis] = graph.call_function(torch.ops.anyfloat.operand.default, (x, format, axis))
            made[x, axis].meta = product.meta | {
                key: x.meta[key] for key in ("val", "tensor_meta") if key in x.meta
            }
        product.update_arg(place, made[x, axis])
        for user in list(x.users):
            if _is_backward(user) and user.meta.get("seq_nr") == product.meta.get("seq_nr"):
                user.replace_input_with(x, made[x, axis])


def _is_backward(node: Node) -> bool:
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def split_views(graph: Graph, packed: Collection[Node]) -> GraphModule:
    """Make a graph give the bases of its outputs, and give a module that takes the outputs as views of them.

    PyTorch tells by their strides and offsets how outputs alias, so it must take those views itself. The
    module is called with the graph's inputs and then its new outputs. Of the inputs, only the `packed` ones
    are given back by the graph.
    """
    output = graph.output_node()
    views = Graph()
    inputs = graph.find_nodes(op="placeholder")
    copies = {node: views.placeholder(f"input_{number}") for number, node in enumerate(inputs)}
    copies = {node: copy for node, copy in copies.items() if node not in packed}
    bases: list[Node] = []

    def copied(node: Node) -> Node:
        if node not in copies:
            if is_view(node) and base_of(node).op != "get_attr":
                arguments = torch.fx.map_arg(node.args, copied)
                keywords = torch.fx.map_arg(node.kwargs, copied)
                copies[node] = views.call_function(node.target, arguments, keywords)  # type: ignore[arg-type]
            else:
                with views.inserting_after(
                    views.find_nodes(op="placeholder")[-1] if inputs or bases else None
                ):
                    copies[node] = views.placeholder(f"base_{len(bases)}")
                bases.append(node)
        return copies[node]

    views.output(list(torch.fx.map_arg(output.args[0], copied)))  # type: ignore[arg-type]
    output.args = (tuple(bases),)
    for node in reversed(list(graph.nodes)):
        if is_view(node) and not node.users:
            graph.erase_node(node)
    return GraphModule({}, views)
