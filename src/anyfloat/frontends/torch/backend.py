"""The back end of `torch.compile(model, backend="anyfloat")`.

AOTAutograd gives functional graphs of ATen ops for the forward and the backward pass, and looks after
aliases, writes and hooks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _is_preservable_cia_op, _special_op_to_preserve_cia
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule, Node

from anyfloat.errors import ArgumentError, Error, FormatError
from anyfloat.formats import Format
from anyfloat.formats import dtype as resolve_format
from anyfloat.frontends.torch.aten import PRESERVED
from anyfloat.frontends.torch.compiled import CompiledGraph
from anyfloat.frontends.torch.decompositions import decompositions
from anyfloat.frontends.torch.programs import passes
from anyfloat.frontends.torch.tensors import device_of
from anyfloat.runtime.devices import Device, resolve

_OP = 'torch.compile(backend="anyfloat")'


class Options(NamedTuple):
    #: The format that weight matrices are packed in.
    dtype: Format | None
    #: The format that activations are rounded to where they meet a weight matrix.
    compute: Format | None
    device: Device | None


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one of dynamo's graphs, with the options `dtype`, `compute` and `device`."""
    try:
        compiler = _Compiler(_options(options or {}, mode), example_inputs)
        with _keeping_composites(module):
            compiled: Callable[..., Any] = aot_autograd(
                inference_compiler=compiler.inference,
                fw_compiler=compiler.forward,
                bw_compiler=compiler.backward,
                partition_fn=compiler.partition,
                decompositions=_decompositions(),
            )(module, example_inputs)
    except Error as error:
        # Dynamo would bury the error in one of its own, or be set to run the graph in PyTorch instead.
        return partial(_fail, type(error), str(error))
    return compiled


def _fail(kind: type[Error], message: str, *inputs: Any) -> NoReturn:
    raise kind(message)


class _Compiler:
    def __init__(self, options: Options, inputs: Sequence[Any]) -> None:
        self._options = options
        self._matrix_numbers = {
            number
            for number, x in enumerate(inputs)
            if isinstance(x, torch.nn.Parameter) and x.ndim >= 2 and x.is_floating_point()
        }

    def inference(self, module: GraphModule, inputs: Sequence[Any]) -> CompiledGraph:
        self._round_activations(module)
        return self.forward(module, inputs)

    def partition(
        self, joint: GraphModule, *arguments: Any, **keywords: Any
    ) -> tuple[GraphModule, GraphModule]:
        self._round_activations(joint)
        return default_partition(joint, *arguments, **keywords)

    def forward(self, module: GraphModule, inputs: Sequence[Any]) -> CompiledGraph:
        """A matrix that the graph updates is read as it is, or else it would lose its precision."""
        metadata: Any = TracingContext.get().fw_metadata
        # The tokens that order side effects come before the function's own inputs.
        placeholders = module.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
        pairs = zip(placeholders, metadata.input_info, strict=False)
        matrices = self._matrices(module) - {node for node, info in pairs if info.mutates_data}
        return CompiledGraph(module, matrices, self._options.dtype, self._options.device)

    def backward(self, module: GraphModule, inputs: Sequence[Any]) -> CompiledGraph:
        """The forward pass has saved the rounded weights, and their gradients go to the original ones."""
        return CompiledGraph(module, (), None, self._options.device)

    def _round_activations(self, module: GraphModule) -> None:
        if self._options.compute:
            passes.round_activations(module.graph, self._matrices(module), self._options.compute.name)

    def _matrices(self, module: GraphModule) -> set[Node]:
        inputs = module.graph.find_nodes(op="placeholder")
        return {
            each for each in inputs if getattr(each.meta.get("desc"), "idx", None) in self._matrix_numbers
        }


def _options(given: Mapping[str, Any], mode: str | None) -> Options:
    if mode is not None:
        raise ArgumentError(f"{_OP}: has no modes, got {mode!r}; leave mode out")
    if unknown := [name for name in given if name not in Options._fields]:
        raise ArgumentError(f"{_OP}: the options are dtype, compute and device, got {unknown[0]!r}")
    device = given.get("device")
    if device is not None:
        device = device_of(device) if isinstance(device, torch.device) else resolve(device)
    return Options(_format("dtype", given.get("dtype")), _format("compute", given.get("compute")), device)


def _format(option: str, given: Any) -> Format | None:
    if given is None:
        return None
    format = resolve_format(given)
    if format.kind != "f":
        raise FormatError(f"{_OP}: {option} must be a real float or block format, such as q8_0; got {format}")
    return format


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch takes its composite ops apart by itself."""
    return {op: rule for op, rule in decompositions().items() if not _is_preservable_cia_op(op)}


def _keeping_composites(module: GraphModule) -> AbstractContextManager[Any]:
    """Keep ops such as `linear` whole, unless gradients flow, since they have no derivatives of their own."""
    nodes = module.graph.nodes
    values = [node.meta.get("example_value") for node in nodes]
    may_record = torch.is_grad_enabled() or any(node.target is torch._C._set_grad_enabled for node in nodes)
    if may_record and any(isinstance(x, torch.Tensor) and x.requires_grad for x in values):
        return nullcontext()
    composites = dict.fromkeys(_composites(), _special_op_to_preserve_cia)
    return _override_composite_implicit_decomp(composites)


@cache
def _composites() -> list[Any]:
    table: Any = torch.export.default_decompositions()
    return [op for op in table.keys() if str(op) in PRESERVED and _is_preservable_cia_op(op)]  # noqa: SIM118
