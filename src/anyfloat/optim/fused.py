"""What the built-in optimizers share: their state, and a step of one kernel for each parameter."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from anyfloat.core import capture, faults, formulas, interception, tape, writes
from anyfloat.core.arguments import check_choice
from anyfloat.core.tensor import Tensor, allocate, positions
from anyfloat.errors import ArgumentError, FormatError
from anyfloat.formats import Format, arithmetic_format, catalogue
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.creation import asarray, zeros
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.optim import blocks, checks, kernels
from anyfloat.optim.counts import Counts
from anyfloat.optim.kernels import ROOT, SQUARES, Options, UpdateSpec
from anyfloat.optim.optimizer import Group, Optimizer, State
from anyfloat.runtime.devices import Device
from anyfloat.runtime.views import dense_spec
from anyfloat.transforms.host_scalars import settings

_PRECISE = ("master", "compensation")


class FusedOptimizer(Optimizer, ABC):
    _unsaved = ("update", "state_dtype")
    _optional = ("maximize", "decoupled_weight_decay")
    #: The algorithm's update rule, as `Options.rule` describes it.
    _rule: Callable[[Any, Tensor, UpdateSpec], Tensor]
    #: The names of all the moments that the algorithm may keep.
    _known: tuple[str, ...]
    #: Whether PyTorch saves a step count for this algorithm too.
    _needs_step = True

    def __init__(self, params: Any, **defaults: Any) -> None:
        self._counts: dict[tuple[int, int, Format, Device], Counts] = {}
        #: For a block parameter, the versions that the last step left it with, and `_loads` at that time.
        self._versions: dict[int, tuple[list[int], int]] = {}
        #: A `LossScaler` sets this for one step. It holds "faults", and perhaps "scale".
        self._scaling: dict[str, Tensor] = {}
        self._checked: set[Options] = set()
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the counts and versions. A copy of a view is no view, so counts are gathered again."""
        return vars(self) | {"_counts": {}, "_versions": {}}

    @abstractmethod
    def _moments(self, group: Group) -> tuple[str, ...]: ...

    @abstractmethod
    def _numbers(self, group: Group) -> dict[str, float]:
        """The scalar hyperparameters that the rule reads besides `lr`."""

    def _check(self, group: Group) -> None:
        for name in ("lr", "weight_decay", "eps", "momentum"):
            if name in self.defaults:
                checks.number(self._name, name, group[name])
        check_choice(self._name, "update", group["update"], ("master", "stochastic", "kahan"))
        if group["state_dtype"] is not None:
            format = resolve_format(group["state_dtype"])
            if not format.is_float or format.min >= 0 or not format.has_zero:
                raise FormatError(
                    f"{self._name}: state_dtype must be a float format with a sign, a zero and no blocks, "
                    f"such as bfloat16; got {format}"
                )

    def _options(self, group: Group) -> Options:
        decay = "decoupled" if group["decoupled_weight_decay"] else "l2"
        return Options(
            type(self)._rule,
            self._moments(group),
            bool(group.get("nesterov")),
            decay if group["weight_decay"] else None,
            bool(group["maximize"]),
            group["update"],
            group["state_dtype"],
        )

    def _settings(self, number: int) -> dict[str, float]:
        group = self.param_groups[number]
        lr = group["lr"]
        decay = group["weight_decay"]
        return {"lr": lr, "weight_decay": decay, "shrinkage": lr * decay} | self._numbers(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A `closure` is called first, and its result returned."""
        loss = None
        if closure is not None:
            with tape.recording(True):
                loss = closure()
        faults.settle()
        work = []
        first = 0
        for number, group in enumerate(self.param_groups):
            options = self._options(group)
            if options not in self._checked:
                self._check(group)
                self._checked.add(options)
            batches: dict[tuple[Format, Device], list[tuple[int, Tensor, UpdateSpec]]] = {}
            for n, each in enumerate(group["params"]):
                if each.grad is not None:
                    writes.check_writable(self._name, each)
                    spec = kernels.spec_for(options, each.dtype)
                    batches.setdefault((spec.wide, each.device), []).append((n, each, spec))
            work += [(number, first, wide, device, members) for (wide, device), members in batches.items()]
            first += len(group["params"])
        with tape.recording(False), interception.suspended():
            for batch in work:
                self._step_batch(*batch)
        if capture.current():
            capture.depends_on(self._parameters(), self.state)
            capture.guard(lambda: (id(self.state), [*map(self._options, self.param_groups)]))
        return loss

    def _step_batch(
        self,
        number: int,
        first: int,
        wide: Format,
        device: Device,
        members: list[tuple[int, Tensor, UpdateSpec]],
    ) -> None:
        """Update those parameters of a group that are computed in one format on one device."""
        numbers = settings(lambda: tuple(self._settings(number).values()), wide, device)
        shared = dict(zip(self._settings(number), numbers, strict=True))
        shared |= {name: each.to_device(device) for name, each in self._scaling.items()}
        is_stochastic = any(spec.is_stochastic for _, _, spec in members)
        is_counted = is_stochastic or bool(members[0][2].options.moments)
        with capture.paused():
            key = (first, len(self.param_groups[number]["params"]), wide, device)
            if (counts := self._counts.get(key)) is None:
                counts = self._counts[key] = Counts(*key)
            for n, each, spec in members:
                self._prepare(each, spec, counts.rows[n]["step"] if is_counted else None)
        if is_counted:
            counts.advance([n for n, _, _ in members], shared, is_stochastic)
        for n, each, spec in members:
            self._step_one(each, spec, shared | counts.rows[n])

    def _prepare(self, parameter: Tensor, spec: UpdateSpec, step: Tensor | None) -> None:
        """Make the state, or bring it to the parameter's present format and device."""
        state = self.state[parameter]
        device = parameter.device
        if step is not None and (old := state.get("step", 0)) is not step:
            step[...] = old.to_device(device) if isinstance(old, Tensor) else old
            state["step"] = step
        for name, format in spec.slots:
            kept = state.get(name)
            if kept is None or kept._spec.format is not format or kept._spec.device is not device:
                state[name] = _new_state_tensor(name, format, state, parameter)
                state.pop(_other_name(name), None)
        for name, update in zip(_PRECISE, ("master", "kahan"), strict=True):
            if spec.update != update:
                state.pop(name, None)

    def _step_one(self, parameter: Tensor, spec: UpdateSpec, shared: dict[str, Tensor]) -> None:
        state = self.state[parameter]
        gradient = parameter.grad
        assert gradient is not None
        if gradient._storages[0] is parameter._storages[0]:
            gradient = gradient.copy()
        own = {"parameter": parameter, "gradient": gradient}
        for name, _ in spec.slots:
            own[name] = state[name]
        if spec.is_stochastic:
            shared["position"] = positions(parameter.shape, parameter.device)
        if spec.is_block:
            if (recorder := capture.current()) and recorder.has_written(parameter):
                recorder.give_up("writes to a block parameter before the optimizer's step")
            capture.on_host(partial(self._reconcile_outside_writes, parameter))
            if spec.update != "master":
                own["unrounded"] = allocate(dense_spec(spec.wide, parameter.shape, parameter.device))
        if parameter.dtype.kind == "c":
            for part in ("real", "imag"):
                formulas.update(
                    kernels.step, spec, shared | {name: getattr(x, part) for name, x in own.items()}
                )
        else:
            formulas.update(kernels.step, spec, shared | own)
        if spec.is_block:
            blocks.store(shared | own, spec.update)

    def _reconcile_outside_writes(self, parameter: Tensor) -> None:
        """Bring a block parameter's state into line with writes from outside.

        In other formats, the kernel sees a write by the values.
        """
        state = self.state[parameter]
        versions = [each.version for each in parameter._storages]
        expected, loads = self._versions.get(id(parameter), (None, None))
        is_shared = any(each.exposure for each in parameter._storages)  # its writes are not counted
        if "master" in state and (is_shared or (expected, loads) != (versions, self._loads)):
            blocks.reconcile(parameter, state["master"])
        elif "compensation" in state and expected != versions and loads == self._loads:
            state["compensation"][...] = 0
        self._versions[id(parameter)] = [each + 1 for each in versions], self._loads

    def _loaded(self, what: str, saved: State, parameter: Tensor, group: Group) -> State:
        checks.entries(what, saved, (), allowed=saved)
        # PyTorch's SGD may save a buffer of None.
        saved = {key: value for key, value in saved.items() if value is not None}
        if not saved:
            return {}
        spec = kernels.spec_for(self._options(group), parameter.dtype)
        moments = [name + ROOT if name + ROOT in saved else name for name in spec.options.moments]
        idle = [name + end for name in self._known if name not in spec.options.moments for end in ("", ROOT)]
        allowed = ["step", *(name for name, _ in spec.slots if name in _PRECISE), *idle]
        checks.entries(what, saved, ["step", *moments] if self._needs_step else moments, allowed)
        given = {
            key: checks.saved_tensor(f"{key} in {what}", value, parameter)
            for key, value in saved.items()
            if key != "step"
        }
        state = {
            key: checks.converted(x, x.dtype, parameter.device) for key, x in given.items() if key in idle
        }
        state |= {name: _new_state_tensor(name, format, given, parameter) for name, format in spec.slots}
        if "step" in saved or moments:
            step = asarray(saved.get("step", 1))
            if step.shape or step.dtype.kind == "c" or not 0 <= step.item() < 2**31:
                raise ArgumentError(
                    f"load_state_dict: nothing is changed, since step in {what} is no count: {step}"
                )
            state["step"] = checks.converted(step, catalogue.int32, parameter.device)
        return state


def _other_name(name: str) -> str:
    """The other name that a moment may be kept under."""
    return name.removesuffix(ROOT) if name.endswith(ROOT) else name + ROOT


def _new_state_tensor(name: str, format: Format, state: State, parameter: Tensor) -> Tensor:
    """A new tensor of state, from what is known of it."""
    device = parameter.device
    wide = arithmetic_format(parameter.dtype)
    if name in state:
        x = checks.converted(state[name], wide, device)
    elif _other_name(name) in state:
        x = checks.converted(state[_other_name(name)], wide, device)
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
            part[...] = part * part if name in SQUARES else sqrt(part)
    elif name == "master":
        return checks.converted(parameter, format, device)
    else:
        return zeros(parameter.shape, dtype=format, device=device)
    if name.endswith(ROOT) and format.is_float:
        x = where(x == 0, x, maximum(x, format.min_positive))
    return x if format is wide else astype(x, format, saturate=True)
