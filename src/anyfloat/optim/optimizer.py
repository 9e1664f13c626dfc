"""`Optimizer`: groups of parameters with their options and state."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from anyfloat.autograd.leaves import clear_gradients
from anyfloat.core import capture
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.optim import checks
from anyfloat.process.locks import cached_property

Group = dict[str, Any]
State = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


class Optimizer:
    """The base of optimizers. A subclass defines `step`, from `param_groups` and `state`.

    >>> import anyfloat as af
    >>> class Sign(af.optim.Optimizer):
    ...     @af.no_grad()
    ...     def step(self):
    ...         for group in self.param_groups:
    ...             for w in group["params"]:
    ...                 w -= group["lr"] * af.sign(w.grad)
    >>> w = af.ones(1, requires_grad=True)
    >>> (3 * w).sum().backward()
    >>> Sign([w], {"lr": 0.25}).step()
    >>> w.tolist()
    [0.75]
    """

    #: Options that say how this optimizer keeps its state, and so are neither saved nor loaded.
    _unsaved: tuple[str, ...] = ()
    #: Options that a saved group may lack.
    _optional: tuple[str, ...] = ()
    #: A new schedule writes its first rates over those that were loaded, so loading it puts them back.
    #: For each group's number and option, this has the loaded value and the one written. It is None unless
    #: the optimizer has been loaded since a schedule last took a step.
    _overwritten: dict[tuple[int, str], tuple[Any, Any]] | None = None

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        #: How often the state has been replaced, after which no capture holds.
        self._loads = 0
        if isinstance(params, Tensor | set | Mapping) or not isinstance(params, Iterable):
            raise OperandError(
                f"{self._name}: expected a list of tensors or of dicts, such as model.parameters(); got "
                f"{type(params).__name__}"
            )
        given: list[Any] = list(params)
        if not given:
            raise ArgumentError(f"{self._name}: got no parameters; an iterator of them can be used only once")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _parameters(self) -> list[Tensor]:
        if capture.current():
            capture.depends_on(*[group["params"] for group in self.param_groups])
            capture.guard(lambda: [id(group["params"]) for group in self.param_groups])
        return [each for group in self.param_groups for each in group["params"]]

    @cached_property
    def _added(self) -> set[Tensor]:
        return set(self._parameters())

    def add_param_group(self, param_group: Group) -> None:
        """Add `{"params": ...}`, with any options that differ from the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise OperandError(f"{self._name}: a group must be a dict with the key 'params'")
        given = param_group["params"]
        if isinstance(given, set) or not isinstance(given, Iterable):
            raise OperandError(
                f"{self._name}: params must be in order, as in a list; got {type(given).__name__}"
            )
        members = [given] if isinstance(given, Tensor) else list(given)
        group = self.defaults | param_group
        if members and all(isinstance(each, tuple) and len(each) == 2 for each in members):
            group["param_names"], members = map(list, zip(*members, strict=True))
        seen = set[Tensor]()
        for each in members:
            if not isinstance(each, Tensor) or each.dtype.kind not in "fc":
                found = each.dtype if isinstance(each, Tensor) else type(each).__name__
                raise OperandError(
                    f"{self._name}: a parameter must be a float or complex tensor, got {found}"
                )
            if each._record and each._record.parents:
                raise ArgumentError(
                    f"{self._name}: a parameter must be a leaf, and this one was computed from another; wrap "
                    "it in nn.Parameter"
                )
            # A group may have been changed by hand, so one that was added before is looked for.
            if each in seen or (each in self._added and any(each is other for other in self._parameters())):
                raise ArgumentError(f"{self._name}: a parameter of shape {each.shape} is given twice")
            seen.add(each)
        group["params"] = members
        self._check(group)
        self.param_groups.append(group)
        self._added.update(seen)

    def _check(self, group: Group) -> None:
        """Raise if an option is impossible."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none=set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise OperandError(f"{self._name} has no step method; define one")

    def state_dict(self) -> dict[str, Any]:
        """The state and the options, in PyTorch's layout. Its tensors share the optimizer's memory."""
        indices = {id(each): n for n, each in enumerate(self._parameters())}
        return {
            "state": {
                n: dict(self.state[each]) for n, each in enumerate(self._parameters()) if self.state.get(each)
            },
            "param_groups": [
                {key: value for key, value in group.items() if key not in self._unsaved}
                | {"params": [indices[id(each)] for each in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` gave, here or in PyTorch. If it raises, nothing is changed."""
        checks.entries("the optimizer's state", state_dict, ("state", "param_groups"))
        saved = state_dict["param_groups"]
        needed = ["params", *(key for key in self.defaults if key not in self._unsaved + self._optional)]
        for n, group in enumerate(saved):
            checks.entries(f"group {n}", group, needed, allowed=group)
        sizes = [len(group["params"]) for group in saved]
        own = [len(group["params"]) for group in self.param_groups]
        if sizes != own:
            raise ArgumentError(
                f"load_state_dict: nothing is changed, since the saved groups have {sizes} parameters, and "
                f"those of this {self._name} {own}"
            )
        groups: list[Group] = []
        owners: dict[int, tuple[Tensor, Group]] = {}
        for old, new in zip(self.param_groups, saved, strict=True):
            options = {key: value for key, value in new.items() if key not in ("params", *self._unsaved)}
            groups.append(old | copy.deepcopy(options))
            self._check(groups[-1])
            owners |= {
                key: (each, groups[-1]) for key, each in zip(new["params"], old["params"], strict=True)
            }
        checks.entries("the state of the parameters", state_dict["state"], (), allowed=owners)
        states = {
            owners[key][0]: self._loaded(f"the state of parameter {key}", state, *owners[key])
            for key, state in state_dict["state"].items()
        }
        for old, new in zip(self.param_groups, groups, strict=True):
            old.update(new)
        self.state.clear()
        self.state.update(states)
        self._loads += 1
        self._overwritten = {}

    def _loaded(self, what: str, saved: State, parameter: Tensor, group: Group) -> State:
        """A parameter's state, made from a saved one."""
        checks.entries(what, saved, (), allowed=saved)
        return {
            key: checks.converted(value, value.dtype, parameter.device)
            if isinstance(value, Tensor)
            else copy.deepcopy(value)
            for key, value in saved.items()
        }

    def __repr__(self) -> str:
        groups = (
            ", ".join([f"{len(group['params'])} tensors", *(f"{key}={group[key]}" for key in self.defaults)])
            for group in self.param_groups
        )
        return f"{self._name}({'; '.join(groups)})"
