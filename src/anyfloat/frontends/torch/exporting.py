"""Exporting one call of a module with `torch.export`, as a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from anyfloat.errors import Error, ModelError
from anyfloat.formats import Format
from anyfloat.frontends.torch import failures, passes, products
from anyfloat.frontends.torch.lowering import decompositions, lowered
from anyfloat.frontends.torch.origins import ROOT
from anyfloat.frontends.torch.program import Program
from anyfloat.frontends.torch.sources import Source
from anyfloat.frontends.torch.structures import Structure, taken_apart
from anyfloat.frontends.torch.tensors import DTYPES
from anyfloat.process.locks import Lock

#: Exporting patches PyTorch for the whole process.
_lock = Lock()


class Signature(NamedTuple):
    """All that a call's graph depends on."""

    #: That of the positional and the keyword arguments.
    structure: Structure
    tensors: tuple[tuple[tuple[int, ...], Format], ...]
    #: The paths of the modules that are training.
    training: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Export:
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


class _Watching(TorchFunctionMode):
    """Notes the real tensors that are met, and writes `no_grad` into the graph, which would lose it."""

    def __init__(self) -> None:
        super().__init__()
        self.met: dict[int, torch.Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        for x in pytree.tree_leaves((args, kwargs)):
            if isinstance(x, torch.Tensor) and not isinstance(x, FakeTensor):
                self.met[id(x)] = x
        name = getattr(func, "__name__", "")
        if not torch.is_grad_enabled() and name not in ("__get__", "__set__"):
            is_in_place = name.startswith(("__i", "__setitem")) or (name[-1:] == "_" and name[-2:] != "__")
            args = (*args[:is_in_place], *pytree.tree_map(_detached, args[is_in_place:]))
            kwargs = pytree.tree_map(_detached, kwargs)
        return func(*args, **(kwargs or {}))


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, torch.Tensor) and x.is_floating_point() else x


class _Flat(torch.nn.Module):
    """A module that takes and gives lists of tensors, which is all that `torch.export` can be sure to."""

    def __init__(self, module: torch.nn.Module, structure: Structure, found: dict[str, Any]) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self._structure = structure
        self._report = found.update

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        arguments, keywords = self._structure.around(tensors)
        given = {**dict(enumerate(arguments)), **keywords}
        before = {key: taken_apart(each) for key, each in given.items()}
        with _Watching() as watching:
            result = self.get_submodule(ROOT)(*arguments, **keywords)
        changed = {key: each for key, each in given.items() if not _is_same(before[key], taken_apart(each))}
        structure, leaves = taken_apart((result, changed))
        self._report(structure=structure, met=list(watching.met.values()))
        return leaves


def _is_same(before: tuple[Structure, list[Any]], after: tuple[Structure, list[Any]]) -> bool:
    return before[0] == after[0] and [*map(id, before[1])] == [*map(id, after[1])]


def exported(source: Source, signature: Signature, dtypes: Mapping[torch.dtype, torch.dtype]) -> Export:
    """Export a call of a module whose members of some dtypes have others."""
    module = source.module(dtypes)
    found: dict[str, Any] = {}
    modes = {each: each.training for each in module.modules()}
    try:
        with _lock, failures.quietly(), torch.inference_mode(False), torch.enable_grad():
            for path, each in module.named_modules():
                each.training = path in signature.training
            with source.fakes:
                tensors = tuple(
                    torch.empty(shape, dtype=DTYPES[format], device=source.device)
                    for shape, format in signature.tensors
                )
            traced = torch.export.export(_Flat(module, signature.structure, found), tensors, strict=False)
            traced = traced.run_decompositions(dict(decompositions()))
    except Error:
        raise
    except Exception as error:
        inputs = ", ".join(f"{format}{list(shape)}" for shape, format in signature.tensors[:8])
        failure = failures.explained(source.name, f"the inputs {inputs}" if inputs else "no tensors", error)
    else:
        return _described(source, traced, found)
    finally:
        for each, mode in modes.items():
            each.training = mode
    raise failure


def _described(source: Source, traced: ExportedProgram, found: Mapping[str, Any]) -> Export:
    graph = traced.graph
    roles, constants = _roles(source, traced)
    passes.drop_copies(graph)
    for node in graph.find_nodes(op="placeholder"):
        if not node.users and isinstance(roles.get(node.name), str):
            del roles[node.name]
            graph.erase_node(node)
    weights = [each for each in graph.nodes if isinstance(roles.get(each.name), str)]
    return Export(
        lowered(traced.graph_module, constants),
        tuple(roles.values()),
        tuple(_written(source, traced.graph_signature.output_specs, traced.graph_signature.user_inputs)),
        found["structure"],
        {str(roles[node.name]): axis for node, axis in products.summed_axes(graph, set(weights)).items()},
        [x for x in found["met"] if source.is_function and source.name_of(x) is None],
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
        elif member := source.name_of(constant := traced.constants[str(spec.target)]):  # type: ignore[arg-type]
            roles[name] = member
        else:
            constants[name] = constant
    return roles, constants  # type: ignore[return-value]


def _written(source: Source, specs: Sequence[Any], user_inputs: Any) -> list[str | int]:
    return [
        list(user_inputs).index(spec.target)
        if spec.kind is OutputKind.USER_INPUT_MUTATION
        else spec.target.removeprefix(f"{ROOT}.")
        for spec in specs
        if spec.kind is not OutputKind.USER_OUTPUT
    ]
