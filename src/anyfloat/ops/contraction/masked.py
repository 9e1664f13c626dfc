"""Contractions that leave out the terms which a mask hides, at the speed of a plain GEMM."""

from collections.abc import Sequence
from functools import lru_cache

from anyfloat.core.apply import apply
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.scalars import converter
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, float32, widest_arithmetic
from anyfloat.kernels.problems import Operand, Repair
from anyfloat.layout import Axis, broadcast, broadcast_shapes
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime.plans import Plan, launch
from anyfloat.runtime.views import Spec

_OP = "masked_product"


@lru_cache(maxsize=1024)
def _repair_plan(spec: str, inputs: tuple[Spec, ...], out: Spec, has_addend: bool, has_witness: bool) -> Plan:
    plan = Plan(_OP, inputs, (out,))
    sources, kept = spec.split("->")
    terms = sources.split(",")
    sizes = dict(zip(kept, out.shape, strict=True))
    for term, each in zip(terms, inputs, strict=False):
        sizes |= {
            label: size for label, size in zip(term, each.shape, strict=True) if sizes.get(label, 1) == 1
        }

    def spread(operand: Operand, term: str) -> Operand:
        axes = dict(zip(term, operand.layout, strict=True))
        layout = tuple(axes.get(label, Axis(1, 0)) for label in sizes)
        return operand.arranged(broadcast(_OP, layout, tuple(sizes.values())))

    left, right, *masks = map(spread, plan.inputs, terms)
    addend = plan.inputs[len(terms)] if has_addend else None
    accumulator = widest_arithmetic(each.format for each in (*inputs[:2], out))
    repair = Repair(
        left,
        right,
        tuple(masks),
        spread(plan.outputs[0], kept),
        len(sizes) - len(kept),
        accumulator,
        addend and spread(addend, kept[len(kept) - len(addend.layout) :]),
        spread(plan.inputs[-1], "") if has_witness else None,
    )
    plan.converters.append(converter(_OP, accumulator, accumulator))
    plan.problems.append(repair)
    return plan.compile()


def repair(
    spec: str,
    operands: Sequence[Tensor],
    out: Tensor,
    *,
    alpha: float = 1,
    addend: Tensor | None = None,
    witness: Tensor | None = None,
) -> None:
    """Take the hidden terms out of `out`, which `einsum` has just made from the first two operands.

    The other operands are masks, and hide the terms at which they are 0. `spec` has labels for all. Nothing
    is done if `witness`, a tensor of one number, is finite.
    """
    if out.dtype.kind not in "fc":
        return
    inputs = [*operands, *(each for each in (addend, witness) if each is not None)]
    specs = tuple([each._spec for each in inputs])
    plan = _repair_plan(spec, specs, out._spec, addend is not None, witness is not None)
    launch(plan, [*inputs, out], (alpha,))


def witness_of(x: Tensor) -> Tensor:
    """One number, which is finite only if all of `x` is."""
    return reductions.sum(x.detach(), None, widest_arithmetic([x.dtype, float32]))


def masked_product(
    spec: str,
    left: Tensor,
    right: Tensor,
    dtype: Format,
    *,
    masks: Sequence[int],
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`einsum` of two real factors, where a zero in a factor whose index is in `masks` hides its terms.

    In its derivatives, of any order, the zeros of both factors do. Call it outside `autocast`.
    """
    return apply(_masked_product, (left, right), (spec, dtype, masks, alpha, out))


@composite(_OP)
def _masked_product(
    wanted: Wanted,
    left: Tensor,
    right: Tensor,
    spec: str,
    dtype: Format,
    masks: Sequence[int],
    alpha: float,
    out: Tensor | None,
) -> tuple[Tensor, Vjp | None]:
    sources, kept = spec.split("->")
    terms = sources.split(",")
    factors = (left, right)
    result = einsum(spec, left, right, dtype=dtype, alpha=alpha, out=out)
    if masks:
        labels = ",".join(terms[n] for n in (0, 1, *masks))
        # An outer product's factors are quicker to scan for NaN than its result is.
        is_outer = result.size > 2 * (left.size + right.size)
        repair(
            f"{labels}->{kept}",
            [factors[n] for n in (0, 1, *masks)],
            result,
            alpha=alpha,
            witness=witness_of(left) + witness_of(right) if is_outer else None,
        )
    if not any(wanted):
        return result, None
    shapes = [each.shape for each in factors]

    def vjp(number: int, gradient: Tensor, other: Tensor) -> Tensor:
        own = f"{kept},{terms[1 - number]}->{terms[number]}"
        wide = widest_arithmetic([gradient.dtype, other.dtype])
        part = masked_product(own, gradient, other, wide, masks=(0, 1), alpha=alpha)
        return broadcast_to(part, broadcast_shapes(_OP, [part.shape, shapes[number]]))

    def derivative(gradient: Tensor, *others: Tensor | None) -> list[Tensor | None]:
        return [None if other is None else vjp(n, gradient, other) for n, other in enumerate(others)]

    saved = [factors[1 - n] if wanted[n] else None for n in range(2)]
    return result, Vjp(derivative, saved)
