"""Copies that keep every bit, a NaN's payload and a block tensor's scales included."""

from collections.abc import Sequence
from dataclasses import replace

from anyfloat.core.apply import apply
from anyfloat.core.dispatch import run
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import leaf, stored_as
from anyfloat.core.primitives import (
    Derivative,
    KernelPrimitive,
    Kind,
    Vjp,
    Wanted,
    composite,
)
from anyfloat.core.tensor import Tensor, allocate, planes
from anyfloat.formats import ComplexFormat, FloatFormat, Format, IntegerFormat, float64
from anyfloat.kernels.problems import Map, Operand
from anyfloat.layout import broadcast, shape_of
from anyfloat.runtime.devices import Device
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import dense_spec_like


def raw_format(format: Format) -> Format:
    """A format of the same width whose codec keeps every bit: an unsigned one, where there is one."""
    bits = format.storage_bits
    if bits <= 8 or bits in (16, 32, 64):
        return IntegerFormat(bits, signed=False)
    return ComplexFormat(float64 if bits == 128 else FloatFormat(2, bits // 2 - 3, specials="finite"))


def copying(source: Operand, target: Operand, *, is_fresh: bool = False) -> Map:
    """The problem that copies the bits between operands of one shape and one plain format."""
    raw = raw_format(source.format)
    function = element_function((stored_as(leaf(0, raw), raw),), (leaf(0, raw),))
    return Map(function, (replace(source, format=raw),), (replace(target, format=raw),), is_fresh)


def straight_through(gradient: Tensor) -> tuple[Tensor]:
    """The VJP of an op that is the identity, or is taken for it."""
    return (gradient,)


class _Copy(KernelPrimitive):
    name = "copy"
    is_elementwise = True

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (source,) = plan.inputs
        target = plan.outputs[0] if plan.outputs else plan.result(source.format, shape_of(source.layout))
        spread = source.arranged(broadcast("assignment", source.layout, shape_of(target.layout)))
        plan.problems.append(copying(spread, target, is_fresh=not plan.outputs))

    def derivative(self, kinds: Sequence[Kind], wanted: Wanted, result: int) -> Derivative:
        return Derivative((), straight_through)


#: Copies one plane into a tensor of the same format.
COPY = _Copy()


def allocate_like(x: Tensor, device: Device | None = None) -> Tensor:
    """An uninitialised row-major tensor with the same shape, format and blocks."""
    return allocate(dense_spec_like(x.dtype, x._spec.layout, device or x.device))


def copy_planes(target: Tensor, source: Tensor) -> None:
    for into, plane in zip(planes(target), planes(source), strict=True):
        run(COPY, (plane,), (into,))


@composite("copy")
def _copy_blocks(wanted: Wanted, x: Tensor) -> tuple[Tensor, Vjp]:
    result = allocate_like(x)
    copy_planes(result, x)
    return result, Vjp(straight_through)


def copy(x: Tensor) -> Tensor:
    """A row-major copy with the same bits."""
    return apply(_copy_blocks if x._spec.format.is_block else COPY, (x,))
