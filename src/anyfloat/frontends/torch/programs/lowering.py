"""Turning an FX graph of functional ATen ops into a program."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format
from anyfloat.frontends.torch import library, seeds  # noqa: F401 (`library` registers ops)
from anyfloat.frontends.torch.aten import OPS
from anyfloat.frontends.torch.programs import builtins
from anyfloat.frontends.torch.programs.origins import described, origin_of
from anyfloat.frontends.torch.programs.program import (
    Fill,
    Instruction,
    Kind,
    Program,
    Recorded,
    Slot,
    ThisDevice,
)
from anyfloat.frontends.torch.tensors import borrowed, format_of

_IGNORED_KEYWORDS = ("layout", "memory_format", "pin_memory")
_MOVES = ("_to_copy", "cat", "clone", "embedding", "gather", "index", "index_select", "repeat")
_FILLS = ("constant_pad_nd", "fill", "full", "full_like", "masked_fill", "new_full", "scalar_tensor", "where")
_LIMITS = {torch.finfo(each).max for each in (torch.bfloat16, torch.float32, torch.float64)}


def lowered(module: GraphModule, constants: Mapping[str, torch.Tensor] | None = None) -> Program:
    """Give a graph's program. `constants` has the values of the placeholders that are to be no inputs."""
    constants = constants or {}
    nodes = list(module.graph.nodes)
    inputs = [each for each in nodes if each.op == "placeholder" and each.name not in constants]
    values: dict[Node, Any] = {node: Slot(number) for number, node in enumerate(inputs)}
    tensors: dict[int, Tensor] = {}
    calls = []
    for node in nodes[:-1]:
        if node.op == "call_function":
            if str(node.target) not in builtins.HINTS:
                calls.append(node)
                values[node] = Slot(len(values))
        elif node not in values:
            value = constants[node.name] if node.op == "placeholder" else _attribute(module, node)
            if isinstance(value, torch.Tensor):
                tensors[len(values)] = borrowed(value).copy()
                values[node] = Slot(len(values))
            else:
                values[node] = lowered(value)
    outputs = nodes[-1].args[0]
    outputs = outputs if isinstance(outputs, list | tuple) else (outputs,)
    last_readers = {each: node for node in (*calls, nodes[-1]) for each in (node, *node.all_input_nodes)}
    instructions = []
    for node in calls:
        finished = [values[each] for each in (node, *node.all_input_nodes) if last_readers[each] is node]
        frees = tuple(each.number for each in finished if isinstance(each, Slot))
        instructions.append(_instruction(node, values, frees))
    return Program(
        len(inputs),
        len(values),
        tensors,
        tuple(instructions),
        tuple(values[each] if isinstance(each, Node) else each for each in outputs),
        tuple(map(recorded_format, outputs)),
        tuple(values[base_of(each)].number if recorded_format(each) else None for each in outputs),
    )


def recorded_format(node: Any) -> Format | None:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return format_of(value.dtype) if isinstance(value, torch.Tensor) else None


def family(node: Node) -> str:
    """Give the name that an ATen op shares with its overloads, such as "add"."""
    return str(node.target).split(".")[1] if isinstance(node.target, OpOverload) else ""


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    return isinstance(node.target, OpOverload) and (node.target.is_view or family(node) == "_unsafe_view")


def base_of(node: Any) -> Node:
    """Give the node that a node is, or is a view of."""
    while is_view(node):
        node = node.args[0]
    base: Node = node
    return base


def _attribute(module: GraphModule, node: Node) -> Any:
    return operator.attrgetter(str(node.target))(module)


def _instruction(node: Node, values: Mapping[Node, Any], frees: tuple[int, ...]) -> Instruction:
    name, function = _function(node.target, node)
    format = recorded_format(node)
    is_fill = family(node) in _FILLS

    def converted(argument: Any) -> Any:
        if isinstance(argument, Node):
            return values[argument]
        if isinstance(argument, list | tuple):
            return [converted(each) for each in argument]
        if isinstance(argument, torch.dtype):
            return Recorded(format_of(argument))
        if isinstance(argument, torch.device):
            return ThisDevice()
        if isinstance(argument, OpOverload):
            return _function(argument, node)[1]
        if isinstance(argument, float) and (is_fill or abs(argument) in _LIMITS):
            return Fill(argument)
        return argument

    keywords = {key: converted(each) for key, each in node.kwargs.items() if key not in _IGNORED_KEYWORDS}
    if format and _is_factory(node.target):
        keywords.update(dtype=Recorded(format), device=ThisDevice())
    arguments = tuple(map(converted, node.args))
    if _is_bit_cast(node):
        arguments = (arguments[0], recorded_format(node.args[0]), format)
    if function is seeds.run_and_save:
        arguments = (ThisDevice(), *arguments)
    result = values[node].number
    return Instruction(
        name, function, arguments, keywords, _kind(node), result, format, frees, origin_of(node)
    )


def _function(target: Any, node: Node) -> tuple[str, Callable[..., Any]]:
    name = str(target) if isinstance(target, OpOverload) else target.__name__
    if target is operator.getitem:
        return name, builtins.entry
    if function := builtins.FUNCTIONS.get(name) or OPS.get(name):
        return name, function
    module = str(getattr(target, "__module__", None))
    if module in ("_operator", "builtins", "math") or module.startswith("anyfloat."):
        return name, target
    raise ModelError(
        f"anyfloat has no op {name}, which the model uses{described(origin_of(node))}; write that step with "
        "other ops, or leave its layer to PyTorch"
    )


def _kind(node: Node) -> Kind:
    if _is_bit_cast(node):
        return "moves"
    if is_view(node) or node.target is torch.ops.anyfloat.operand.default:
        return "keeps"
    return "computes" if isinstance(node.target, OpOverload) and family(node) not in _MOVES else "moves"


def _is_bit_cast(node: Node) -> bool:
    return node.target is torch.ops.aten.view.dtype


def _is_factory(target: Any) -> bool:
    if not isinstance(target, OpOverload):
        return False
    return {"dtype", "device"} <= {each.name for each in target._schema.arguments if each.kwarg_only}
