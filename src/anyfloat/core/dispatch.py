"""Finding the plan for a kernel primitive and its operands, and launching it. Nothing here is recorded."""

from collections.abc import Sequence
from typing import Any

from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import DeviceError
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.plans import Plan, launch
from anyfloat.runtime.views import Spec

#: A key has the primitive and its operands' kinds, and perhaps None and the specs of the outputs.
plans: BoundedCache[tuple[Any, ...], Plan] = BoundedCache(8192)


def run(primitive: KernelPrimitive, operands: Sequence[Any], outs: Sequence[Tensor] = ()) -> Sequence[Tensor]:
    """Run an op with any number of results, or into `outs`. It checks no overlap and records nothing."""
    key: list[Any] = [primitive]
    tensors = []
    scalars = []
    for operand in operands:
        if isinstance(operand, Tensor):
            key.append(operand._spec)
            tensors.append(operand)
        else:
            key.append(type(operand))
            scalars.append(operand)
    key.append(None)
    for out in outs:
        key.append(out._spec)
    plan = plans.get(tuple(key)) or make_plan(tuple(key), len(operands))
    results = outs or [*map(allocate, plan.results)]
    tensors += results
    try:
        launch(plan, tensors, scalars)
    except BaseException:  # Ctrl-C is answered after the write, and the caller will not count it
        for out in outs:
            for storage in out._storages:
                storage.version += 1
        raise
    return results


def prepare(primitive: KernelPrimitive, operands: Sequence[Any], outs: Sequence[Tensor]) -> None:
    """Plan and compile now what `run` into `outs` would, or without any what `apply` would."""
    kinds = [operand._spec if isinstance(operand, Tensor) else type(operand) for operand in operands]
    plan_for(primitive, kinds, [out._spec for out in outs])


def plan_for(primitive: KernelPrimitive, kinds: Sequence[Kind], outs: Sequence[Spec]) -> Plan:
    key = (primitive, *kinds, None, *outs) if outs else (primitive, *kinds)
    return plans.get(key) or make_plan(key, len(kinds))


def make_plan(key: tuple[Any, ...], count: int) -> Plan:
    return plans.add(key, stated(key[0], key[1 : count + 1], key[count + 2 :]).compile())


def stated(primitive: KernelPrimitive, kinds: Sequence[Kind], outs: Sequence[Spec]) -> Plan:
    """Give a new plan that has its results and problems, and is not compiled yet."""
    inputs = [kind for kind in kinds if isinstance(kind, Spec)]
    if len(devices := {spec.device.name for spec in (*inputs, *outs)}) > 1:
        raise DeviceError(
            f"{primitive.name}: got tensors on {' and '.join(sorted(devices))}; move them with to_device"
        )
    plan = Plan(primitive.name, inputs, outs)
    plan.primitive = primitive
    plan.kinds = kinds
    primitive.plan(plan, kinds)
    return plan
