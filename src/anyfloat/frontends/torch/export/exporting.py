"""Exporting one call of a module with `torch.export`, as a program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from anyfloat.errors import ArgumentError, Error, ModelError
from anyfloat.formats import Format
from anyfloat.frontends.torch.decompositions import decompositions
from anyfloat.frontends.torch.export import failures
from anyfloat.frontends.torch.export.derivatives import Derivative, Detaching, is_in_place, marking_functions
from anyfloat.frontends.torch.export.sources import Source
from anyfloat.frontends.torch.export.structures import Structure, taken_apart
from anyfloat.frontends.torch.programs import passes, products
from anyfloat.frontends.torch.programs.lowering import lowered, recorded_format
from anyfloat.frontends.torch.programs.origins import ROOT, described, noting_line, origin_of
from anyfloat.frontends.torch.programs.program import Program
from anyfloat.frontends.torch.tensors import DTYPES
from anyfloat.process.locks import Lock

#: Exporting patches PyTorch for the whole process.
_lock = Lock()


class Signature(NamedTuple):
    """All that a call's graph depends on."""

    #: The structure of the positional and the keyword arguments.
    structure: Structure
    #: The shape and the format of each tensor in them.
    tensors: tuple[tuple[tuple[int, ...], Format], ...]
    #: The paths of the modules that are training.
    training: tuple[str, ...]
    #: The members of the first format are traced as being of the second.
    formats: tuple[Format, Format]


@dataclass(frozen=True, eq=False)
class Export:
    """A program, and how its inputs and outputs relate to a call of the module."""

    program: Program
    #: What each input of the program is: a member by its name, or a tensor of the arguments by its number.
    inputs: tuple[str | int, ...]
    #: The program's first outputs are new values for these.
    written: tuple[str | int, ...]
    #: Its other outputs are the leaves of a pair: the result, and the arguments that the call has changed.
    structure: Structure
    #: The axis that the graph sums over in each weight matrix.
    axes: dict[str, int]
    #: The tensors that the code has reached though they are neither members nor arguments.
    strangers: list[torch.Tensor]


@dataclass
class _Findings:
    """What a trace shows besides its graph."""

    structure: Structure = field(init=False)
    #: The real tensors that ops have read, by their identities.
    tensors: dict[int, torch.Tensor] = field(default_factory=dict)
    derivatives: list[Derivative] = field(default_factory=list)


class _Noting(TorchFunctionMode):
    """Notes each op's line, and the real tensors that it reads."""

    def __init__(self, findings: _Findings) -> None:
        super().__init__()
        self._tensors = findings.tensors

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it traces the branches of `cond`, with their lines
            return func(*args, **(kwargs or {}))
        for x in pytree.tree_leaves((args, kwargs)):
            if type(x) in (torch.Tensor, torch.nn.Parameter):
                self._tensors[id(x)] = x
        if args and id(args[0]) in self._tensors and is_in_place(getattr(func, "__name__", "")):
            raise failures.WriteToConstant
        with noting_line(_Flat.forward.__code__):
            return func(*args, **(kwargs or {}))


class _Flat(torch.nn.Module):
    """A module that takes and gives lists of tensors, since `torch.export` may refuse other containers."""

    def __init__(self, module: torch.nn.Module, structure: Structure, findings: _Findings) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self._structure = structure
        # Exporting puts back what it finds changed in attributes, but does not look into a closure.
        self._findings: Callable[[], _Findings] = lambda: findings

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        arguments, keywords = self._structure.around(tensors)
        given = {**dict(enumerate(arguments)), **keywords}
        before = {key: taken_apart(each) for key, each in given.items()}
        findings = self._findings()
        with _Noting(findings), Detaching(), marking_functions(findings.derivatives):
            result = self.get_submodule(ROOT)(*arguments, **keywords)
        changed = {key: each for key, each in given.items() if not _is_same(before[key], taken_apart(each))}
        findings.structure, leaves = taken_apart((result, changed))
        return leaves


def _is_same(before: tuple[Structure, list[Any]], after: tuple[Structure, list[Any]]) -> bool:
    return before[0] == after[0] and [*map(id, before[1])] == [*map(id, after[1])]


def exported(source: Source, signature: Signature) -> Export:
    own, traced_as = map(DTYPES.__getitem__, signature.formats)
    findings = _Findings()
    try:
        with _lock, failures.quietly(), torch.inference_mode(False), torch.enable_grad():
            module = source.module({own: traced_as})
            with source.fakes:
                tensors = tuple(
                    torch.empty(shape, dtype=DTYPES[format], device=source.device)
                    for shape, format in signature.tensors
                )
            with _prepared(module, signature.training), _unread_masks():
                flat = _Flat(module, signature.structure, findings)
                traced = torch.export.export(flat, tensors, strict=False)
                traced = traced.run_decompositions(dict(decompositions()))
    except Error:
        raise
    except Exception as error:
        inputs = ", ".join(f"{format}{list(shape)}" for shape, format in signature.tensors[:8])
        failure = failures.explained(source.name, f"the inputs {inputs}" if inputs else "no tensors", error)
    else:
        return _described(source, traced, findings)
    raise failure  # here it has no context, whose pages Python would print


@contextmanager
def _prepared(module: torch.nn.Module, training: Sequence[str]) -> Iterator[None]:
    """Set each layer's mode, and untie parameters, so that the graph reads each under its own name."""
    before = {each: (each.training, dict(each._parameters)) for each in module.modules()}
    seen = set()
    try:
        for path, each in module.named_modules():
            each.training = path in training
            for name, x in each._parameters.items():
                if x is not None and id(x) in seen:
                    each._parameters[name] = torch.nn.Parameter(x.detach(), x.requires_grad)
                seen.add(id(x))
        yield
    finally:
        for each, (mode, parameters) in before.items():
            each.training = mode
            each._parameters.update(parameters)


def _unread_masks() -> AbstractContextManager[object]:
    """Keep `nn.Transformer` from reading a mask to see if it is causal, which would only pick a kernel."""
    layers = torch.nn.modules.transformer
    return mock.patch.object(layers, "_detect_is_causal_mask", lambda mask, is_causal, size: bool(is_causal))


def _described(source: Source, traced: ExportedProgram, findings: _Findings) -> Export:
    graph = traced.graph
    roles, constants = _roles(source, traced)
    passes.record_layouts(traced.graph_module)
    for node in graph.find_nodes(op="call_function", target=torch.ops.anyfloat.with_derivative.default):
        node.target = findings.derivatives[node.args[-1]].attach
    weights = {each for each in graph.nodes if isinstance(roles.get(each.name), str)}
    _check_products(source, graph, weights)
    for node in weights:
        if not node.users:
            del roles[node.name]
            graph.erase_node(node)
    return Export(
        lowered(traced.graph_module, constants),
        tuple(roles.values()),
        tuple(_written(traced.graph_signature)),
        findings.structure,
        {str(roles[node.name]): axis for node, axis in products.summed_axes(graph, weights).items()},
        [x for x in findings.tensors.values() if source.is_function and source.name_of(x) is None],
    )


def _check_products(source: Source, graph: Graph, weights: set[Node]) -> None:
    """PyTorch refuses to multiply integers by float weights, but only when it computes."""
    for node, weight, _, partner in products.uses(graph, weights):
        format = partner and recorded_format(partner)
        if format and format.kind in "biu" and weight.meta["val"].is_floating_point():
            raise ArgumentError(
                f"from_torch: {source.name} multiplies {format} by float weights"
                f"{described(origin_of(node))}; convert the input to a float dtype"
            )


def _roles(source: Source, traced: ExportedProgram) -> tuple[dict[str, str | int], dict[str, torch.Tensor]]:
    """Give what each placeholder stands for, and the values of those that are constants."""
    roles: dict[str, str | int] = {}
    constants = {}
    numbers = {name: number for number, name in enumerate(traced.graph_signature.user_inputs)}
    for spec in traced.graph_signature.input_specs:
        name = spec.arg.name
        if spec.kind is InputKind.USER_INPUT:
            roles[name] = numbers[name]
        elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            roles[name] = str(spec.target).removeprefix(f"{ROOT}.")
        elif spec.kind is not InputKind.CONSTANT_TENSOR:
            raise ModelError(f"from_torch: {source.name} uses an op with side effects; remove it")
        elif member := source.name_of(constant := traced.constants[str(spec.target)]):
            roles[name] = member
        else:
            constants[name] = constant
    return roles, constants


def _written(signature: Any) -> list[str | int]:
    return [
        signature.user_inputs.index(spec.target)
        if spec.kind is OutputKind.USER_INPUT_MUTATION
        else spec.target.removeprefix(f"{ROOT}.")
        for spec in signature.output_specs
        if spec.kind is not OutputKind.USER_OUTPUT
    ]
