"""A copy of a module whose weight matrices change format in place. The user's module is never touched."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from anyfloat import memory
from anyfloat.core import interception
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FormatError, ModelError
from anyfloat.formats import Format, arithmetic_format, float32, float64
from anyfloat.models.checkpoints.choices import Patterns
from anyfloat.nn import placement
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import parameter
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.block_specs import packed_bytes
from anyfloat.runtime.devices import DeviceLike, resolve
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.libraries import as_tensor, is_array
from anyfloat.sweep.modules.state import InitialState
from anyfloat.sweep.modules.uses import Survey, Uses, rounded_along
from anyfloat.sweep.request import Batch
from anyfloat.sweep.trials import same_seed
from anyfloat.transforms import pytree


def is_matrix(x: Tensor) -> bool:
    return x.ndim >= 2 and x.dtype.kind == "f"


def check_weight_format(format: Format) -> None:
    if format.kind != "f":
        raise FormatError(
            f"sweep: a weight needs a real float or block format, got {format}; see q8_0 and w8a8"
        )


def layer_name(parameter_name: str) -> str:
    """A weight goes by the name of its layer, as in `models.load`."""
    return parameter_name.removesuffix(".weight")


class Variant:
    """A copy of a module. Its matrices begin on the original's memory, and all else is widened."""

    def __init__(
        self, original: Module, device: DeviceLike, kept: Collection[str] = (), mode: str | None = None
    ) -> None:
        """The layers that are `kept` are none of its `weights`, and stay as they are."""
        every = {name: x for name, x in original.named_parameters() if is_matrix(x)}
        spared = {
            id(x): x for name, x in original._state().items() if layer_name(name) in kept and is_matrix(x)
        }
        #: The name of each weight's parameter.
        self.full_names = {layer_name(name): name for name, x in every.items() if id(x) not in spared}
        #: The rounding mode of weights and activations, unless it is each format's own.
        self.mode = mode
        self.has_kept = bool(spared)
        matrices = {layer: every[name] for layer, name in self.full_names.items()}
        if not matrices:
            raise ArgumentError(
                f"sweep: the {type(original).__name__} has no weight matrix, so every format would run "
                "alike; to round its ops, sweep a function that calls it"
            )
        formats = {arithmetic_format(x.dtype) for x in matrices.values()}
        self.wide = float64 if float64 in formats else float32
        self.device = resolve(device or next(iter(matrices.values())).device)
        self.originals = {name: x.detach().to_device(self.device) for name, x in matrices.items()}
        self._tracked = {name for name, x in original.named_parameters() if x.requires_grad}
        self.weights = {name: parameter(x, requires_grad=False) for name, x in self.originals.items()}
        stand_ins: dict[int, Any] = {id(matrices[name]): x for name, x in self.weights.items()}
        for x in (*original.parameters(), *original.buffers()):
            if id(x) not in stand_ins:
                is_widened = x.dtype.kind == "f" and id(x) not in spared
                own = astype(x.detach(), self.wide if is_widened else x.dtype, device=self.device)
                stand_ins[id(x)] = parameter(own, requires_grad=False) if hasattr(x, "_is_parameter") else own
        try:
            self.module = copy.deepcopy(original, stand_ins)
        except Exception as error:
            raise ModelError(
                f"sweep: works on a copy of the module, and copy.deepcopy failed: {error}"
            ) from error
        #: Whether `from_torch` has made it.
        self.is_imported = hasattr(type(self.module), "summed_axis")
        if self.is_imported:
            self.module.activations = self.wide
        #: The summed axis of each weight. It is the last until a run has shown another.
        self.axes = {name: x.ndim - 1 for name, x in matrices.items()}
        self._given = set[str]()
        self.others = _others(self.module, self.weights)
        self.initial_state = InitialState(self.module, is_imported=self.is_imported)
        own_bytes = {id(x): x.nbytes for x in self.module._state().values()}
        self.fixed_bytes = sum(own_bytes.values()) - sum(x.nbytes for x in self.weights.values())

    def uses(self, compute: Format | None = None, ledger: Ledger | None = None) -> Uses:
        """The interceptor that the module must run under."""
        return Uses(self.weights, self.wide, compute, ledger, self.others, self.mode)

    def needs(self, uses: Uses) -> bool:
        """Whether an interceptor changed a run. An imported module keeps its activations wide by itself."""
        return uses.rounds_inputs or (uses.has_widened and not self.is_imported)

    def survey(self) -> Survey:
        return Survey(self.weights, self.wide, self.others)

    def matched(self, patterns: Patterns) -> dict[str, Format]:
        """The format of each weight that a pattern matches. A pattern that matches none is refused."""
        formats = {name: format for name in self.weights if (format := patterns.of_layer([name]))}
        patterns.check_all_used()
        return formats

    def learn_axes(self, survey: Survey) -> None:
        """Take the summed axes from a run, or as an imported module's `to` has them."""
        self.axes |= survey.axes
        if summed_axis := getattr(self.module, "summed_axis", None):
            self.axes = {name: summed_axis(full) for name, full in self.full_names.items()}

    @property
    def nbytes(self) -> int:
        return self.fixed_bytes + sum(x.nbytes for x in self.weights.values())

    def weight_in(self, name: str, format: Format) -> Tensor:
        check_weight_format(format)
        x = self.originals[name]
        if x.dtype is format:
            return x
        with same_seed():  # a format may round stochastically
            return rounded_along(x, format, self.axes[name], self.mode)

    def bytes_in(self, name: str, format: Format) -> int:
        x = self.originals[name]
        return x.nbytes if x.dtype is format else packed_bytes(format, x.shape, self.axes[name])

    def own_copy(self, batch: Batch) -> Batch:
        """A call's arguments as wide tensors on its device, which the module may write to."""

        def copied(value: Any) -> Any:
            if not is_array(value):
                return value
            x = as_tensor(value).detach()
            return astype(x, self.wide if x.dtype.kind == "f" else x.dtype, device=self.device)

        own: Batch = pytree.map_leaves(copied, batch, copies=True)
        return own

    def become(self, formats: Mapping[str, Format], weights: Mapping[str, Tensor] = {}) -> None:
        """Give weights these values, or else these formats, and the others their original values back."""
        wanted = {name: formats.get(name, x.dtype) for name, x in self.originals.items()}
        changed = [
            name
            for name, format in wanted.items()
            if self.weights[name].dtype is not format or name in self._given
        ]
        self._given = set(weights)
        for name in changed:
            placement.replace(self.weights[name], self.originals[name])
        if len(changed) > 2:  # the old formats' memory is of no use to the new ones
            memory.empty_cache(self.device)
        for name in changed:
            placement.replace(self.weights[name], self.weight_in(name, wanted[name]))
        for name, x in weights.items():
            placement.replace(self.weights[name], x)

    def released(self, compute: Format | None, *, needs_uses: bool) -> Module:
        """Give the module away as it is now, with weights of its own that train as the original's do."""
        self.initial_state.restore()
        for name, x in self.weights.items():
            if x._storages[0] is self.originals[name]._storages[0]:
                placement.replace(x, x.copy())
        for name, x in self.module.named_parameters():
            x.requires_grad_(name in self._tracked)
        if needs_uses:
            names = frozenset(self.full_names.values())
            vars(self.module)["forward"] = partial(
                _forward_as_measured, self.module, names, self.wide, compute, self.mode
            )
        return self.module


def _others(module: Module, weights: Mapping[str, Tensor]) -> list[Tensor]:
    own = set(map(id, weights.values()))
    return [x for x in (*module.parameters(), *module.buffers()) if id(x) not in own]


def _forward_as_measured(
    module: Module,
    names: frozenset[str],
    wide: Format,
    compute: Format | None,
    mode: str | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    weights = {name: x for name, x in module.named_parameters() if name in names}
    forward: Callable[..., Any] = type(module).forward
    with interception.intercepting(Uses(weights, wide, compute, None, _others(module, weights), mode)):
        return forward(module, *args, **kwargs)
