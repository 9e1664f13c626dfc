"""Primitives: what `apply` runs, records on the tape and puts into a graph. Every other op is made of them.

There are three kinds. A `KernelPrimitive` states problems for the schedules. A `View` computes nothing. A
`Composite` is written with other primitives, and has a derivative and a name of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import Format
from anyfloat.kernels.problems import Operand
from anyfloat.layout import Shape, shape_of
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec

#: All that a plan knows of an operand: a tensor's spec, or a Python number's type.
Kind: TypeAlias = Spec | type
#: A result may be written into a tensor whose kind of format has at least its rank.
KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


#: For each operand, whether a gradient flows to it.
Wanted: TypeAlias = Sequence[bool]


class Vjp(NamedTuple):
    """A vector-Jacobian product: `function(gradient, *saved)` gives a gradient, or None, for each operand.

    A gradient may still have a broadcast shape and any inexact format. A saved tensor keeps its own record,
    so a function that is written with ops has derivatives too. `backward` raises if one has changed since.
    """

    function: Callable[..., Sequence[Tensor | None]]
    saved: Sequence[Any] = ()


class Derivative(NamedTuple):
    """The VJP of all calls on operands of the same kinds. It saves the operands that `needs` numbers."""

    needs: tuple[int, ...]
    function: Callable[..., Sequence[Tensor | None]]
    #: Whether the function takes `summed=`; see `tape.Summing`.
    sums_examples: bool = False


class Primitive:
    __slots__ = ()
    #: What errors and graphs call it.
    name: str
    is_kernel = False


class View(Primitive):
    """Its options are the view's spec and fields, and an option for `vjp(gradient, option)`."""

    __slots__ = ("name", "vjp")

    def __init__(self, name: str, vjp: Callable[[Tensor, Any], Tensor]) -> None:
        self.name = name
        self.vjp = vjp


class Composite(Primitive):
    """`rule(wanted, *operands, *options)` gives the result and its `Vjp`, or None if no gradient is wanted.

    No gradient flows through the operands inside the rule. Several results have one VJP, which takes a list
    of their gradients with None for those that have none; or they have a list of VJPs, one for each.
    """

    __slots__ = ("name", "rule")

    def __init__(self, name: str, rule: Callable[..., tuple[Any, Any]]) -> None:
        self.name = name
        self.rule = rule


def composite(name: str) -> Callable[[Callable[..., tuple[Any, Any]]], Composite]:
    return lambda rule: Composite(name, rule)


class KernelPrimitive(Primitive, ABC):
    """It holds its own options. It is part of a plan's key, so equal ones should compare equal."""

    is_kernel = True
    #: Whether each element of a result depends only on the operands' elements in the same place.
    is_elementwise = False

    @abstractmethod
    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        """Add the results and the problems that compute them."""

    def reads_in_place(self, number: int, count: int) -> bool:
        """Whether one of so many operands is read only in the place of the result that is being written."""
        return self.is_elementwise

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative | None:
        """How the gradient of one result reaches the `wanted` operands. None if it does not."""
        return None

    def traced(self, operands: Sequence[Any]) -> Tensor:
        """The op on operands of which some are symbols."""
        raise OperandError(
            f"{self.name}: only elementwise ops can be fused; call it outside the fused function"
        )

    def output(self, plan: Plan, format: Format, shape: Shape, number: int = 0) -> Operand:
        """The caller's tensor for a result if there is one, else a new one."""
        if not plan.outputs:
            return plan.result(format, shape)
        given = plan.outputs[number]
        if shape_of(given.layout) != shape:
            raise ShapeError(
                f"{self.name}: the result has shape {shape}, and out has {shape_of(given.layout)}"
            )
        check_result_kind(self.name, format, given.format)
        return given


def check_result_kind(op: str, result: Format, out: Format) -> None:
    """Refuse to write floats into integers, or complex numbers into real ones."""
    if KIND_RANKS[out.kind] < KIND_RANKS[result.kind]:
        raise OperandError(
            f"{op}: cannot write a result of {result} into a tensor of {out}; compute it apart and use astype"
        )
