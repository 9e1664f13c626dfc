"""The steps of a plan: a kernel's launch, or a call of a vendor's library."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyfloat.backends.driver import LibraryCall
from anyfloat.kernels.schedule import Field, Launch, Offer, Schedule
from anyfloat.runtime.compiler import compiled
from anyfloat.runtime.devices import Device

#: A smaller one may round to 0 in float32.
_LEAST_ALPHA = 2.0**-149


class PreparedLaunch(NamedTuple):
    """One step of a plan, run as `run(pack(*pick(fields)))`. The plan's constants follow the fields."""

    run: Callable[[Any], object]
    pack: Callable[..., Any]
    pick: Callable[[Sequence[Any]], Any]
    #: This reference keeps the code loaded.
    program: object
    groups: int = 0


def library_calls(device: Device, schedule: Schedule) -> dict[int, tuple[Offer, LibraryCall]]:
    """The offers that a vendor's library takes, by the number of the first launch that each stands for."""
    queues = device._queues
    calls = ((offer, queues.driver.library_gemm(offer.product)) for offer in schedule.offers if queues)
    return {offer.launches.start: (offer, call) for offer, call in calls if call}


class PreparedLaunches:
    """A schedule made ready for a device."""

    def __init__(self, device: Device, schedule: Schedule) -> None:
        self._device = device
        self._first_scalar = schedule.fields
        #: Each constant's position. Constants come after the fields, and are counted from the end.
        self._positions: dict[int, int] = {}
        self.calls = library_calls(device, schedule)
        self.replaced = {number for offer, _ in self.calls.values() for number in offer.launches}
        self.steps = [
            self._call(*self.calls[number], schedule) if number in self.calls else self._launch(launch)
            for number, launch in enumerate(schedule.launches)
            if number in self.calls or number not in self.replaced
        ]

    @property
    def constants(self) -> tuple[int, ...]:
        return tuple(reversed(self._positions))

    def _launch(self, launch: Launch) -> PreparedLaunch:
        kernel = compiled(self._device, launch.kernel_spec)
        positions = []
        for name in kernel.parameters:
            value = launch.arguments.get(name, kernel.constants.get(name))
            if value is None:
                positions.append(self._first_scalar + int(name.removeprefix("scalar")))
            elif isinstance(value, Field):
                positions.append(value.number)
            else:
                positions.append(self._positions.setdefault(value, -1 - len(self._positions)))
        return PreparedLaunch(
            kernel.program.launcher(launch.groups),
            kernel.block.pack,
            operator.itemgetter(*positions),
            kernel.program,
            launch.groups,
        )

    def _call(self, offer: Offer, call: LibraryCall, schedule: Schedule) -> PreparedLaunch:
        """A step that calls the vendor's library. Our kernels are compiled only if it refuses after all."""
        device = self._device
        queues = self._device._queues
        assert queues
        workspace = device._allocator.size_class(call.workspace_bytes) if call.workspace_bytes else None
        sizes = [(each.field, each.origin, each.format.storage_bits // 8) for each in offer.operands]
        first_scalar = schedule.fields
        fallback: list[PreparedLaunches] = []
        is_refused = False

        def run(fields: Sequence[Any]) -> None:
            nonlocal is_refused
            alpha = 1 if offer.alpha is None else fields[first_scalar + offer.alpha]
            beta = 0 if offer.beta is None else fields[first_scalar + offer.beta]
            # With an alpha of 0, BLAS does not read the factors, and so would lose their NaNs.
            if not is_refused and abs(alpha) >= _LEAST_ALPHA:
                addresses = [fields[n] + (fields[n + 1] + origin) * size for n, origin, size in sizes]
                held = queues.workspace(workspace, call.workspace_bytes) if workspace else None
                if call.run(addresses, alpha, beta, held.address if held else 0, queues.driver.stream.get()):
                    return
                is_refused = True
            if not fallback:
                launches = [schedule.launches[number] for number in offer.launches]
                fallback.append(
                    PreparedLaunches(device, Schedule(schedule.target, schedule.fields, launches))
                )
            for step in fallback[0].steps:
                step.run(step.pack(*step.pick([*fields, *fallback[0].constants])))

        return PreparedLaunch(run, lambda fields: fields, lambda fields: (fields,), call)
