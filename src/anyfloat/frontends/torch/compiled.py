"""One graph of `torch.compile`, as a function of PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._python_dispatch import _disable_current_modes

from anyfloat.core import tape
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.programs import passes, products
from anyfloat.frontends.torch.programs.interpreter import Interpreter, Setting
from anyfloat.frontends.torch.programs.lowering import lowered
from anyfloat.frontends.torch.tensors import borrowed, device_of, lent
from anyfloat.frontends.torch.weights import mirror_of
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import ascontiguousarray
from anyfloat.ops.manipulation.views import permute_dims
from anyfloat.runtime.devices import CPU, Device


class _Output(NamedTuple):
    """How PyTorch expects an output: its axes from the slowest in memory, the way back, and its device."""

    order: tuple[int, ...]
    inverse: tuple[int, ...]
    device: torch.device

    def of(self, x: Tensor) -> torch.Tensor:
        if self.order == tuple(range(x.ndim)):
            return lent(ascontiguousarray(x), self.device)
        return lent(permute_dims(ascontiguousarray(permute_dims(x, self.order)), self.inverse), self.device)


class CompiledGraph:
    """It takes a list of inputs and empties it, as AOTAutograd wants, so that they can be freed early."""

    def __init__(
        self, module: GraphModule, matrices: Collection[Node], format: Format | None, device: Device | None
    ) -> None:
        """The `matrices` are the placeholders that are packed in `format`."""
        self._boxed_call = True
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        axes = products.summed_axes(graph, matrices)
        #: The format and the blocked axis of each input.
        self._packings = [(format, axes.get(node, -1)) if node in matrices else (None, -1) for node in inputs]
        self._device = device or _device_of(module)
        self._is_random = any(_is_random(node) for each in module.modules() for node in each.graph.nodes)  # type: ignore[union-attr]
        self._views = passes.split_views(graph, matrices if format else ()).forward
        self._outputs = [_output(node.meta.get("val")) for node in graph.output_node().args[0]]  # type: ignore[union-attr]
        passes.record_layouts(module)
        with _disable_current_modes():  # constants are real tensors
            self._interpreter = Interpreter(lowered(module), Setting(self._device), is_keyed=self._is_random)

    @uninfluenced
    def __call__(self, arguments: list[Any]) -> list[Any]:
        inputs = [
            self._input(x, *packing) if isinstance(x, torch.Tensor) else x
            for x, packing in zip(arguments, self._packings, strict=True)
        ]
        if self._is_random:
            inputs.append(asarray(int(torch.randint(1 << 62, ())), dtype="uint64", device=self._device))
        with tape.recording(False):
            results = self._interpreter(*inputs)
            bases = [x if how is None else how.of(x) for x, how in zip(results, self._outputs, strict=True)]
        outputs: list[Any] = self._views(*arguments, *bases)
        arguments.clear()
        return outputs

    def _input(self, x: torch.Tensor, format: Format | None, axis: int) -> Tensor:
        if x.is_conj() or x.is_neg():  # its values are not those in its memory
            return borrowed(x).to_device(self._device)
        mirror = mirror_of(x)
        if format is None and mirror.shared.device is self._device:
            return mirror.shared
        if isinstance(x, torch.nn.Parameter):
            return mirror.converted(x, format, axis, self._device)
        return mirror.shared.to_device(self._device)


def _output(value: Any) -> _Output | None:
    if not isinstance(value, torch.Tensor):
        return None
    order = tuple(sorted(range(value.ndim), key=lambda axis: -optimization_hint(value.stride()[axis])))
    return _Output(order, tuple(map(order.index, range(value.ndim))), value.device)


def _is_random(node: Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if "scaled_dot_product" in str(node.target):  # it has the tag for a dropout that is mostly 0
        names = [each.name for each in node.target._schema.arguments]  # type: ignore[union-attr]
        return bool({**dict(zip(names, node.args, strict=False)), **node.kwargs}.get("dropout_p"))
    return is_seeded or "run_and_save_rng_state" in str(node.target)


def _device_of(module: GraphModule) -> Device:
    """Give the device of a graph's tensors. One on a GPU may also have scalars on the CPU."""
    values = [node.meta.get("val") for node in module.graph.nodes]
    devices = [x.device for x in values if isinstance(x, torch.Tensor) and x.device.type != "cpu"]
    return device_of(devices[0]) if devices else CPU
