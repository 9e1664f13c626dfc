"""What `apply` asks of an op."""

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
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


class Derivative(NamedTuple):
    """`function(gradient, *needed operands)` gives a gradient, or None, for each operand.

    A gradient may still have a broadcast shape and any inexact format.
    """

    needs: tuple[int, ...]
    function: Callable[..., Sequence[Tensor | None]]


class Operation(ABC):
    """An op with its options. It is part of a plan's key, so equal ones should compare equal."""

    #: What errors call it.
    name: str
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
        if _RANKS[given.format.kind] < _RANKS[format.kind]:
            raise OperandError(
                f"{self.name}: cannot write a result of {format} into a tensor of {given.format}; "
                "compute it apart and use astype"
            )
        return given
