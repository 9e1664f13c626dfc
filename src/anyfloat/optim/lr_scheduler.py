"""Schedules of the learning rate, with PyTorch's arguments and values.

>>> import anyfloat as af
>>> optimizer = af.optim.SGD([af.ones(1, requires_grad=True)], lr=1.0)
>>> schedule = af.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
>>> schedule.step()
>>> schedule.get_last_lr()
[0.5]
"""

import copy
import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from anyfloat.core import capture
from anyfloat.core.arguments import check_choice
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.optim import checks
from anyfloat.optim.optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

#: Further keys that PyTorch saves, which say nothing about the schedule.
_IGNORED = (
    "_step_count",
    "_get_lr_called_within_step",
    "_is_initial",
    "verbose",
    "lr_lambdas",
    "mode_worse",
    "default_min_lr",
    "use_beta1",
)


class LRScheduler:
    """The base of schedules. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`."""

    #: Whether the optimizer's rates count as those of the first epoch, when it resumes at a `last_epoch`.
    _resumes_at_present_rates = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.last_epoch = checks.count(self._name, "last_epoch", last_epoch, -1)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise ArgumentError(
                    f"{self._name}: to resume at last_epoch, load the optimizer's state first"
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        if last_epoch != -1 and self._resumes_at_present_rates:
            self.last_epoch += 1
        else:
            self._advance()

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise OperandError(f"{self._name}: expected an optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, rates: list[float]) -> None:
        self._write("lr", rates)
        self._last_lr = self._rates()

    def _write(self, option: str, values: Iterable[Any]) -> None:
        """Set an option of each group, and note any loaded value that this writes over."""
        overwritten = self.optimizer._overwritten
        for number, (group, value) in enumerate(zip(self.optimizer.param_groups, values, strict=False)):
            if overwritten is not None and option in group:
                loaded, _ = overwritten.get((number, option), (group[option], None))
                overwritten[number, option] = (loaded, value)
            group[option] = value

    def _restore_overwritten(self) -> None:
        """Put back the loaded options that new schedules wrote over, unless they were changed since."""
        overwritten = self.optimizer._overwritten
        while overwritten:
            (number, option), (loaded, written) = overwritten.popitem()
            group = self.optimizer.param_groups[number]
            if group[option] == written:
                group[option] = loaded

    def _for_groups(self, name: str, given: Any) -> list[Any]:
        size = len(self.optimizer.param_groups)
        if isinstance(given, list | tuple) and len(given) != size:
            raise ArgumentError(
                f"{self._name}: {name} has {len(given)} values, and the optimizer {size} groups"
            )
        return list(given) if isinstance(given, list | tuple) else [given] * size

    def get_lr(self) -> list[float]:
        raise OperandError(f"{self._name} has no get_lr method; define one")

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def step(self) -> None:
        """Advance the schedule by one epoch. Inside a jitted function, each replay does."""
        capture.on_host(self._take_step, self.optimizer.param_groups, self._rate_functions())

    def _take_step(self) -> None:
        self.optimizer._overwritten = None
        self._advance()

    def _rate_functions(self) -> list[Callable[..., Any]]:
        return [self.get_lr]

    def _advance(self) -> None:
        self.last_epoch += 1
        self._set(self.get_lr())

    def _restart(self) -> None:
        self._set(self.base_lrs)
        self.last_epoch = -1
        self._advance()

    def state_dict(self) -> dict[str, Any]:
        """The schedule's attributes, without the optimizer and functions.

        The present rates are part of the optimizer's state.
        """
        unsaved = ("optimizer", "lr_lambdas", "_schedulers")
        return {key: copy.deepcopy(value) for key, value in vars(self).items() if key not in unsaved}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        checks.entries(f"the state of {self._name}", state, own, _IGNORED)
        checks.count("load_state_dict", "last_epoch", state["last_epoch"], -1)
        for key in ("base_lrs", "min_lrs", "_schedulers"):
            if key in own and (not isinstance(state[key], list) or len(state[key]) != len(own[key])):
                raise ArgumentError(
                    f"load_state_dict: nothing is changed, since {key} must be a list of {len(own[key])}"
                )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave. If it raises, nothing is changed."""
        self._check_state(state_dict)
        self._load(state_dict)
        self._restore_overwritten()

    def _load(self, state: Mapping[str, Any]) -> None:
        vars(self).update({key: copy.deepcopy(state[key]) for key in LRScheduler.state_dict(self)})


class _Multiplying(LRScheduler, ABC):
    """A schedule that multiplies the present rate, and so combines with others and with manual changes."""

    @abstractmethod
    def _factor(self, epoch: int) -> float: ...

    def get_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self._rates()]


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_groups("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise OperandError(f"LambdaLR: lr_lambda must be a function of the epoch, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def _rate_functions(self) -> list[Callable[..., Any]]:
        return [self.get_lr, *self.lr_lambdas]

    def get_lr(self) -> list[float]:
        return [
            base * each(self.last_epoch) for base, each in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]


class StepLR(_Multiplying):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = checks.count("StepLR", "step_size", step_size)
        self.gamma = checks.number("StepLR", "gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class MultiStepLR(_Multiplying):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = dict(
            Counter(checks.count("MultiStepLR", "a milestone", each, 0) for each in milestones)
        )
        self.gamma = checks.number("MultiStepLR", "gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Multiplying):
    """Multiplies by `gamma` every epoch."""

    _resumes_at_present_rates = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = checks.number("ExponentialLR", "gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch else 1


class ConstantLR(_Multiplying):
    """The rate times `factor` for the first `total_iters` epochs."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self.factor = checks.number("ConstantLR", "factor", factor, 1e-300, 1)
        self.total_iters = checks.count("ConstantLR", "total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return (self.factor if epoch == 0 else 1) / (self.factor if epoch == self.total_iters else 1)


class LinearLR(_Multiplying):
    """The rate times a factor that goes from `start_factor` to `end_factor` in `total_iters` epochs."""

    _resumes_at_present_rates = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = checks.number("LinearLR", "start_factor", start_factor, 1e-300, 1)
        self.end_factor = checks.number("LinearLR", "end_factor", end_factor, 0, 1)
        self.total_iters = checks.count("LinearLR", "total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if not 0 < epoch <= self.total_iters:
            return 1 if epoch else self.start_factor
        now, before = (
            self.start_factor * (self.total_iters - n) + self.end_factor * n for n in (epoch, epoch - 1)
        )
        return now / before


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the first rate down to `eta_min`, in `T_max` epochs."""

    _resumes_at_present_rates = True

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max = checks.count("CosineAnnealingLR", "T_max", T_max)
        self.eta_min = checks.number("CosineAnnealingLR", "eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._rates()
        now, before = (
            (1 + math.cos(math.pi * n / self.T_max)) / 2 for n in (self.last_epoch, self.last_epoch - 1)
        )
        if before == 0:
            return [
                rate + (base - self.eta_min) * now
                for rate, base in zip(self._rates(), self.base_lrs, strict=False)
            ]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and anneals it far down in `total_steps`. Momentum goes the other way."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        op = "OneCycleLR"
        self._attach(optimizer)
        if total_steps is None:
            epochs = checks.count(op, "without total_steps, epochs", epochs)
            total_steps = epochs * checks.count(op, "steps_per_epoch", steps_per_epoch)
        self.total_steps = checks.count(op, "total_steps", total_steps)
        check_choice(op, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        if cycle_momentum and not {"momentum", "betas"} & set(optimizer.defaults):
            raise ArgumentError(f"{op}: the optimizer has no momentum or betas; pass cycle_momentum=False")
        self._anneal_func_type = anneal_strategy
        self.cycle_momentum = bool(cycle_momentum)
        peak = checks.number(op, "pct_start", pct_start, 0, 1) * total_steps - 1
        # A phase has its last step, and the group's keys for the rate and the momentum at its two ends.
        if three_phase:
            rates = ["initial_lr", "max_lr", "initial_lr", "min_lr"]
            ends = [peak, 2 * peak, total_steps - 1]
        else:
            rates = ["initial_lr", "max_lr", "min_lr"]
            ends = [peak, total_steps - 1]
        momenta = ["max_momentum", "base_momentum", "max_momentum", "max_momentum"]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": end, "start_lr": rates[n], "end_lr": rates[n + 1]}
            | {"start_momentum": momenta[n], "end_momentum": momenta[n + 1]}
            for n, end in enumerate(ends)
        ]
        first = checks.number(op, "div_factor", div_factor, 1e-300)
        last = checks.number(op, "final_div_factor", final_div_factor, 1e-300)
        named = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        values = {
            name: [checks.number(op, name, x) for x in self._for_groups(name, each)]
            for name, each in named.items()
        }
        if last_epoch == -1:
            self._write("initial_lr", [rate / first for rate in values["max_lr"]])
            self._write("max_lr", values["max_lr"])
            self._write("min_lr", [rate / first / last for rate in values["max_lr"]])
            if cycle_momentum:
                self._write("base_momentum", values["base_momentum"])
                self._write("max_momentum", values["max_momentum"])
        super().__init__(optimizer, last_epoch)

    def _values(self, what: str) -> list[float]:
        """Each group's "lr" or "momentum" at this step."""
        ends = [each["end_step"] for each in self._schedule_phases]
        n = next((n for n, end in enumerate(ends) if self.last_epoch <= end), len(ends) - 1)
        start = ends[n - 1] if n else 0
        phase = self._schedule_phases[n]
        part = (self.last_epoch - start) / (ends[n] - start) if ends[n] != start else 1
        first = phase[f"start_{what}"]
        last = phase[f"end_{what}"]
        left = (1 + math.cos(math.pi * part)) / 2 if self._anneal_func_type == "cos" else 1 - min(part, 1)
        return [
            group[last] + (group[first] - group[last]) * left
            for group in self.optimizer.param_groups[: len(self.base_lrs)]
        ]

    def get_lr(self) -> list[float]:
        return self._values("lr")

    def _advance(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ArgumentError(f"OneCycleLR: all {self.total_steps} steps are taken; give more total_steps")
        super()._advance()
        if not self.cycle_momentum:
            return
        momenta = self._values("momentum")
        if "betas" in self.optimizer.defaults:
            pairs = zip(momenta, self.optimizer.param_groups, strict=False)
            self._write("betas", [(momentum, group["betas"][1]) for momentum, group in pairs])
        else:
            self._write("momentum", momenta)


class SequentialLR(LRScheduler):
    """One schedule after another, each begun anew at its milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._schedulers = list(schedulers)
        self._milestones = [checks.count("SequentialLR", "a milestone", each, 0) for each in milestones]
        if len(self._milestones) != len(self._schedulers) - 1 or self._milestones != sorted(self._milestones):
            raise ArgumentError(
                f"SequentialLR: expected a milestone between each two of {len(self._schedulers)} schedules, "
                f"in order; got {self._milestones}"
            )
        for each in self._schedulers:
            if (
                not isinstance(each, LRScheduler)
                or isinstance(each, ReduceLROnPlateau)
                or each.optimizer is not optimizer
            ):
                raise ArgumentError(
                    "SequentialLR: each schedule must be of this optimizer, and need no metric"
                )
        epochs = checks.count("SequentialLR", "last_epoch", last_epoch, -1) + 1
        self._restart()
        for _ in range(epochs):
            self._advance()

    def _rate_functions(self) -> list[Callable[..., Any]]:
        return [function for each in self._schedulers for function in each._rate_functions()]

    def _restart(self) -> None:
        self.last_epoch = -1
        self._advance()

    def _advance(self) -> None:
        epoch = self.last_epoch + 1
        schedule = self._schedulers[bisect_right(self._milestones, epoch)]
        if epoch == 0 or epoch in self._milestones:
            schedule._restart()
        else:
            schedule._advance()
        self.last_epoch = epoch
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        for each, part in zip(self._schedulers, state["_schedulers"], strict=True):
            each._check_state(part)

    def _load(self, state: Mapping[str, Any]) -> None:
        super()._load(state)
        for each, part in zip(self._schedulers, state["_schedulers"], strict=True):
            each._load(part)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` when a metric has not improved for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        op = "ReduceLROnPlateau"
        self._attach(optimizer)
        check_choice(op, "mode", mode, ("min", "max"))
        check_choice(op, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.mode = mode
        self.threshold_mode = threshold_mode
        self.factor = checks.number(op, "factor", factor, 0, 1)
        self.eps = checks.number(op, "eps", eps)
        self.patience = checks.count(op, "patience", patience, 0)
        self.cooldown = checks.count(op, "cooldown", cooldown, 0)
        self.threshold = checks.number(op, "threshold", threshold)
        self.min_lrs = [checks.number(op, "min_lr", each) for each in self._for_groups("min_lr", min_lr)]
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = 0
        self.num_bad_epochs = 0
        self.cooldown_counter = 0

    def step(self, metrics: float | Tensor) -> None:  # type: ignore[override]
        """Record an epoch's metric.

        A tensor is read on the host, so give one only outside a jitted function.
        """
        capture.on_host(partial(self._observe, float(metrics)), self.optimizer.param_groups)

    def _observe(self, metric: float) -> None:
        self.optimizer._overwritten = None
        self.last_epoch += 1
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        has_improved = metric < bar if self.mode == "min" else metric > bar
        if has_improved:
            self.best = metric
            self.num_bad_epochs = 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter:
            self.cooldown_counter -= 1
            self.num_bad_epochs = 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter = self.cooldown
            self.num_bad_epochs = 0
            for n, rate in enumerate(rates):
                lower = max(rate * self.factor, self.min_lrs[min(n, len(self.min_lrs) - 1)])
                rates[n] = lower if rate - lower > self.eps else rate
        self._set(rates)
