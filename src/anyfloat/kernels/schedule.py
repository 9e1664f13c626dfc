"""A schedule: the launches and the workspaces that solve some problems on one target."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from anyfloat.backends.driver import PlainGemm
from anyfloat.formats import Format
from anyfloat.ir import Target
from anyfloat.kernels.problems import Operand
from anyfloat.layout import dense


@dataclass(frozen=True)
class Field:
    """An argument that arrives with each launch, by its number."""

    number: int


#: The values of a kernel's parameters by name. Those that the kernel does not declare are ignored.
Arguments = dict[str, int | Field]


class KernelSpec(Protocol):
    """All that a kernel is specialised on. Equal kernel specs give the same kernel."""

    @property
    def name(self) -> str: ...

    def body(self) -> None: ...


@dataclass(frozen=True)
class Launch:
    kernel_spec: KernelSpec
    groups: int
    arguments: Arguments


@dataclass(frozen=True)
class Offer:
    """A product that a vendor's library may take over from some launches, by their numbers."""

    product: PlainGemm
    #: The left, the right, the output and any addend.
    operands: tuple[Operand, ...]
    launches: range
    #: The numbers of `alpha` and `beta` among the launch's scalars. Without one, they are 1 and 0.
    alpha: int | None = None
    beta: int | None = None


@dataclass
class Schedule:
    """Launches and workspaces. `fields` counts the operands' fields, which the workspaces' follow."""

    target: Target
    fields: int
    launches: list[Launch] = field(default_factory=list)
    workspace_bytes: list[int] = field(default_factory=list)
    offers: list[Offer] = field(default_factory=list)
    #: For each contraction, the method that was chosen and why.
    choices: list[tuple[str, str]] = field(default_factory=list)
    #: All that fixes the order in which the launches add terms. Fusion must leave it as it is.
    orders: list[object] = field(default_factory=list)

    def launch(self, kernel_spec: KernelSpec, groups: int, arguments: Arguments) -> None:
        if groups:
            self.launches.append(Launch(kernel_spec, groups, arguments))

    def scratch(self, nbytes: int) -> Field:
        """Uninitialised memory that lasts for the schedule's launches."""
        self.workspace_bytes.append(nbytes)
        self.fields += 2
        return Field(self.fields - 2)

    def workspace(self, format: Format, shape: Sequence[int]) -> Operand:
        """Uninitialised memory, as a row-major operand."""
        nbytes = ceiling(math.prod(shape) * format.storage_bits, 8)
        return Operand(format, dense(shape), self.scratch(nbytes).number)


def ceiling(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceiling(count, multiple) * multiple


def even_piece(count: int, most: int, multiple: int = 1) -> int:
    """The size that cuts `count` into the fewest pieces of at most about `most`, as evenly as it can."""
    pieces = ceiling(max(count, 1), round_up(max(most, 1), multiple))
    return round_up(ceiling(max(count, 1), pieces), multiple)


class Method(NamedTuple):
    """One way to solve a contraction. `cost` comes from a model, in a unit of the schedule's own."""

    name: str
    cost: float
    add_to: Callable[[Schedule], None]
