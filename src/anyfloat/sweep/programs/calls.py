"""A call that can be made in any formats, any number of times, to the same effect."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import interception, writes
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import is_inexact
from anyfloat.ops import streams
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision.storing import stored
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
from anyfloat.sweep.ladder import cast
from anyfloat.sweep.libraries import as_tensor, frozen, is_swept, is_torch, library_of
from anyfloat.sweep.programs.arrays import Adopter
from anyfloat.sweep.programs.escapes import Escapes
from anyfloat.sweep.programs.lines import UserCode, enter
from anyfloat.sweep.programs.stand_ins import adopting, copied_generator
from anyfloat.sweep.programs.state import State, is_generator
from anyfloat.sweep.programs.tracing import Tracer
from anyfloat.sweep.programs.treatments import AsChosen, Treatment
from anyfloat.sweep.request import THE_DEVICE, THE_FORMAT
from anyfloat.sweep.trials import same_seed, timed
from anyfloat.transforms import pytree


class Input(NamedTuple):
    name: str
    tensor: Tensor


def _named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, pytree.NODES):
        yield name, tree
        return
    keys = tree if isinstance(tree, dict) else range(len(tree))
    for key, child in zip(keys, pytree.children(tree), strict=True):
        yield from _named_leaves(f"{name}[{key!r}]", child)


def _named_arguments(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(inspect.signature(function).bind(*arguments, **keywords).arguments)
    except (TypeError, ValueError):  # a built-in may have no signature, and a bad call raises when it is made
        return {f"argument {number}": each for number, each in enumerate(arguments)} | keywords


class Call:
    """A function with its arguments, and with all the inputs that it can reach."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        device: DeviceLike,
    ) -> None:
        self.given = function
        while isinstance(function, functools.partial):
            arguments = (*function.args, *arguments)
            keywords = function.keywords | keywords
            function = function.func
        self.function = function
        #: What runs on our tensors: the function itself, or its graph if it is written for PyTorch.
        self.runs = function
        self.arguments = (tuple(arguments), keywords)
        self.code = UserCode(inspect.unwrap(function))
        self._state = State(self.code)
        named = _named_arguments(function, arguments, keywords)
        leaves = [pair for each in named.items() for pair in _named_leaves(*each)]
        for name, value in leaves:
            if not isinstance(value, Tensor | np.ndarray):
                self._state.add(name, value)
        self._state.add("self", function)
        self.takes_format = any(value is THE_FORMAT for _, value in leaves)
        self.has_swept_arguments = any(is_swept(value) for _, value in leaves)
        self.takes_device = any(value is THE_DEVICE for _, value in leaves)
        found = [*self._state.arrays.values(), *self._state.tensors.values()]
        #: The inputs are keyed by their identity, so that a value that is given twice stays one.
        self.inputs: dict[int, Input] = {}
        for name, value in leaves + ([] if self.takes_format else found):
            if is_swept(value) and id(value) not in self.inputs and id(value) not in self._state.spared:
                is_taken = any(name == each.name for each in self.inputs.values())
                self.inputs[id(value)] = Input(
                    f"{name} #{len(self.inputs)}" if is_taken else name, as_tensor(value)
                )
        self.library = "torch" if self._state.of_torch else library_of(value for _, value in leaves + found)
        devices = (each.tensor.device for each in self.inputs.values())
        self.device = resolve(device) if device else next((each for each in devices if each is not CPU), None)
        #: Whether the arrays that the program makes or finds become tensors. Otherwise they are escapes.
        self.adopts = True
        #: Whether the trace function has ever had to act, so that no run can do without it.
        self._needs_trace = False
        #: Whether any run has made a tensor of such an array, and whether any has returned one of PyTorch's.
        self.has_adopted = any(key in self._state.arrays for key in self.inputs)
        self.has_made_torch = False
        #: Whether the plain call has taken random numbers from PyTorch, whose bits are not ours.
        self.draws_in_torch = False

    def take_after(self, other: Call) -> None:
        """Treat the arrays of a call with other arguments as that one has come to."""
        self.adopts = other.adopts
        self._needs_trace = True

    @contextmanager
    def on_cpu(self) -> Iterator[None]:
        device = self.device
        try:
            self.device = CPU
            yield
        finally:
            self.device = device

    def plain(self, format: Any, *, as_tensors: bool) -> Any:
        """Give the result on copies of the original inputs, with nothing of ours in between."""

        def own_copy(key: int, value: Any) -> Any:
            return _copied(as_tensor(value), self.device) if as_tensors else _copied(value, self.device)

        with self._prepared(self.function, format, own_copy, adopts=False) as call:
            before = _torch_stream()
            result = frozen(call())
            self.draws_in_torch = _torch_stream() != before
            return result

    def results(
        self, treatment: Treatment, escapes: Escapes | None = None, *, is_reference: bool = False
    ) -> Any:
        """Give the `frozen` result. Tracing is slow, so the reference's run shows if others need it."""
        with self._treated(treatment, escapes, is_reference=is_reference) as call:
            returned = call()
            self.has_made_torch |= any(map(is_torch, pytree.leaves(returned)))
            with interception.suspended():
                return frozen(returned)

    def seconds(self, treatment: Treatment) -> float:
        with self._treated(treatment, None) as call:
            return timed(call)

    @contextmanager
    def _treated(
        self, treatment: Treatment, escapes: Escapes | None, *, is_reference: bool = False
    ) -> Iterator[Callable[[], Any]]:
        is_chosen = isinstance(treatment, AsChosen)
        made: dict[int, Tensor] = {}

        def narrow_copy(key: int, value: Any) -> Any:
            if isinstance(value, np.ndarray) and not self.adopts and key in self._state.arrays:
                return _copied(value, None)
            name, x = self.inputs[key]
            format = treatment.format_at(name)
            narrow = cast(x.detach(), format, self.device, treatment.mode)
            if note := treatment.note_at(name):
                note(x, narrow)
            if not is_inexact(narrow.dtype) and not is_chosen:
                narrow = stored(narrow, format)
            made[key] = narrow.requires_grad_() if x.requires_grad and is_inexact(narrow.dtype) else narrow
            return made[key]

        adopter = Adopter(treatment, self.device)
        tracer = Tracer(treatment, adopter if self.adopts else None, escapes)
        with ExitStack() as stack:
            if treatment.mode == "stochastic":
                stack.enter_context(streams.rounding_apart())
            call = stack.enter_context(
                self._prepared(
                    self.runs, treatment.format_at(""), narrow_copy, adopts=self.adopts and not is_chosen
                )
            )
            versions = {key: x._storages[0].version for key, x in made.items()}
            stack.enter_context(interception.watching(escapes))
            if self.adopts and not is_chosen:
                stack.enter_context(adopting(adopter))
            stack.enter_context(interception.intercepting(treatment))
            is_needed = is_reference or self._needs_trace
            if is_needed and not is_chosen and self.runs is self.function:
                stack.enter_context(tracer.tracing())
            try:
                yield call
            finally:
                self.has_adopted |= adopter.has_adopted
        self._needs_trace |= tracer.has_acted
        self._check_apart([key for key, x in made.items() if x._storages[0].version != versions[key]])

    def _check_apart(self, written: Sequence[int]) -> None:
        """The copy of one input would not show a write to another on the same memory."""
        for key in written:
            name, x = self.inputs[key]
            for other_key, other in self.inputs.items():
                if other_key != key and writes.overlaps(x, other.tensor) and _share_elements(x, other.tensor):
                    raise ArgumentError(
                        f"sweep: the function writes to {name}, which shares memory with {other.name}; "
                        "pass one of them, and make the view inside the function"
                    )

    @contextmanager
    def _prepared(
        self,
        function: Callable[..., Any],
        format: Any,
        input_copy: Callable[[int, Any], Any],
        *,
        adopts: bool,
    ) -> Iterator[Callable[[], Any]]:
        """Give one call, with its own copy of all that it could change."""
        copies: dict[int, Any] = {id(THE_FORMAT): format, id(THE_DEVICE): resolve(self.device)}

        def copy_of(value: Any) -> Any:
            key = id(value)
            if key not in copies:
                copies[key] = input_copy(key, value) if key in self.inputs else _copied(value, self.device)
            return copies[key]

        def argument(value: Any) -> Any:
            return value if id(value) in self._state.tensors else copy_of(value)

        state = self._state.replaced(copy_of, has_stand_ins=adopts, runs_torch=function is self.function)
        with interception.suspended(), same_seed(), state:
            arguments, keywords = pytree.map_leaves(argument, self.arguments, copies=True)
            with same_seed():  # a format that rounds stochastically has drawn from the first
                yield lambda: enter(lambda: function(*arguments, **keywords))


def _torch_stream() -> bytes:
    torch = sys.modules.get("torch")
    return bytes(torch.get_rng_state().numpy()) if torch else b""


def _share_elements(first: Tensor, second: Tensor) -> bool:
    """Columns of one array lie between each other in memory, and have no element in common."""
    is_shared = first.device is CPU and first.dtype.bits >= 8 and len(first._storages) == 1
    return not is_shared or np.shares_memory(first.numpy(), second.numpy())


def _copied(value: Any, device: DeviceLike) -> Any:
    if isinstance(value, Tensor):
        own = astype(
            value.detach(), value.dtype, device=device if resolve(device)._holds(value.dtype) else None
        )
        return own.requires_grad_() if value.requires_grad else own
    if is_torch(value) and hasattr(value, "clone"):
        return value.detach().clone().requires_grad_(value.requires_grad)
    if type(value) is np.random.Generator:
        return copied_generator(value)
    return copy.deepcopy(value) if isinstance(value, np.ndarray) or is_generator(value) else value
