"""Plans: all that a call needs but its addresses and Python numbers. And `launch`, which runs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from anyfloat.formats import Format
from anyfloat.ir import Target
from anyfloat.kernels.problems import Operand, Problem
from anyfloat.kernels.schedule import Schedule
from anyfloat.kernels.scheduling import add_problem
from anyfloat.layout import Shape
from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.prepared import PreparedLaunches
from anyfloat.runtime.queues import Queues
from anyfloat.runtime.views import Spec, View, dense_spec

#: A converter turns a Python number into the fields that a kernel takes it as.
Converter = Callable[[Any], tuple[Any, ...]]


class Plan:
    """An op fills in a plan's results, problems and converters; `compile` then makes it ready to launch.

    A launch's fields are those of the inputs, the outputs, the workspaces and the scalars, in that order.
    """

    __slots__ = (
        "constants",
        "converters",
        "device",
        "fields",
        "inputs",
        "kinds",
        "name",
        "only_step",
        "outputs",
        "prepared",
        "primitive",
        "problems",
        "queues",
        "results",
        "steps",
        "temporaries",
        "workspace_bytes",
        "workspaces",
    )

    def __init__(self, name: str, inputs: Sequence[Spec], outputs: Sequence[Spec] = ()) -> None:
        self.name = name
        #: The op that filled it in, if any, and the spec or the Python type of each of that op's operands.
        self.primitive: Any = None
        self.kinds: Sequence[Spec | type] = ()
        self.device = next((spec.device for spec in (*inputs, *outputs)), CPU)
        self.fields = 0
        self.inputs = [self._operand(spec) for spec in inputs]
        #: The outputs that the caller gave, if any; otherwise `results` are allocated for each launch.
        self.outputs = [self._operand(spec) for spec in outputs]
        self.results: list[Spec] = []
        self.temporaries: list[Spec] = []
        self.problems: list[Problem] = []
        self.converters: list[Converter] = []

    def _operand(self, spec: Spec) -> Operand:
        operand = Operand(spec.format, spec.layout, self.fields, spec.placement)
        self.fields += 2 * len(spec.format.planes)
        return operand

    def result(self, format: Format, shape: Shape) -> Operand:
        self.results.append(dense_spec(format, shape, self.device))
        return self._operand(self.results[-1])

    def temporary(self, format: Format, shape: Shape) -> Operand:
        """Row-major memory between one problem and the next. Ask for it after the results."""
        spec = dense_spec(format, shape, self.device)
        self.temporaries.append(spec)
        return self._operand(spec)

    def schedule(self, target: Target) -> Schedule:
        sizes = [spec.plane_bytes[0] for spec in self.temporaries]
        schedule = Schedule(target, self.fields, workspace_bytes=sizes)
        for problem in self.problems:
            add_problem(schedule, problem)
        return schedule

    def compile(self) -> Plan:
        for spec in self.results:  # refuse what cannot exist before working out how to fill it
            spec.size_class.take()
        schedule = self.schedule(self.device._driver.target)
        self.workspace_bytes = schedule.workspace_bytes
        self.workspaces = [self.device._allocator.size_class(nbytes) for nbytes in schedule.workspace_bytes]
        self.prepared = PreparedLaunches(self.device, schedule)
        self.queues = self.device._queues
        self.steps = self.prepared.steps
        self.constants = self.prepared.constants
        is_simple = len(self.steps) == 1 and not self.workspaces and self.queues is None
        #: The only step, if `launch` has nothing else to do. A caller may run it while nothing listens.
        self.only_step = self.steps[0] if is_simple else None
        return self


#: A listener is called before each launch, with the plan, its inputs and outputs, and its Python numbers.
Listener = Callable[[Plan, Sequence[View], Sequence[Any]], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
current_listener = _listener.get


def listening(listener: Listener | None) -> setting:
    return setting({_listener: listener})


def launch(plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
    """Every effect that is listened to passes through here. `views` are the inputs and then the outputs."""
    if batches.in_use and batches.diverted(plan, views, scalars):
        return
    listener = current_listener()
    if listener is not None:
        listener(plan, views, scalars)
    fields: list[Any] = []
    for view in views:
        fields += view._fields
    if plan.workspaces:
        held = [size_class.take() for size_class in plan.workspaces]
        for storage in held:
            fields += (storage.address, 0)
    if scalars:
        for convert, scalar in zip(plan.converters, scalars):  # noqa: B905 (strict is slow)
            fields += convert(scalar)
    fields += plan.constants
    if plan.queues is None:  # a call would add a twentieth to a small op
        for run, pack, pick, _, _ in plan.steps:
            run(pack(*pick(fields)))
    else:
        _launch_in_order(plan, plan.queues, views, fields)


def _launch_in_order(plan: Plan, queues: Queues, views: Sequence[View], fields: list[Any]) -> None:
    def work() -> None:
        for run, pack, pick, _, _ in plan.steps:
            run(pack(*pick(fields)))

    count = len(plan.inputs)
    reads, writes = (
        [each for view in part for each in view._storages] for part in (views[:count], views[count:])
    )
    queues.in_order(work, reads, writes)
