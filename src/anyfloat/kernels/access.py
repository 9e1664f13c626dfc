"""An `Access` is all that a kernel knows of an operand when it is traced. The rest arrives as arguments.

Axes go by labels. Vectors run along one of them, `inner`, and begin at multiples of their own length. Several
axes under one label are folded: they are walked as one, the last fastest.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from anyfloat.formats import Format, Plane
from anyfloat.kernels.problems import Operand
from anyfloat.kernels.schedule import Arguments, Field
from anyfloat.layout import Axis

Stride = Literal["zero", "unit", "any"]


@dataclass(frozen=True)
class BlockAccess:
    """How an operand's scales are found, or those of its superblocks."""

    stride: Stride
    #: The labels of the blocked axes.
    blocked: frozenset[str]
    #: The length of a block along the inner axis, if it is a power of two and blocks begin at 0. Else 0.
    block: int
    #: 8 if every line's entries begin on a byte, and else 0.
    alignment: int

    def is_gathered(self, inner: str) -> bool:
        return not self.block if inner in self.blocked else self.stride == "any"


@dataclass(frozen=True)
class Access:
    name: str
    format: Format
    inner: str
    stride: Stride
    #: A number of bits that divides the offset of every line along the inner axis, or 0.
    alignment: int
    #: One for blocks and one for superblocks, as far as the format has them.
    levels: tuple[BlockAccess, ...]
    #: The label of each axis that is folded into a later one.
    folds: tuple[str, ...] = ()
    #: If the inner axis has folds, a power of two that divides its size, and else 0.
    grain: int = 0
    #: Whether the operand is every other element of a plain run, which a CPU loads whole and thins out.
    skips: bool = False

    @property
    def is_gathered(self) -> bool:
        """Whether its vectors are put together lane by lane."""
        is_strided = self.stride == "any" and not self.skips
        return is_strided or any(each.is_gathered(self.inner) for each in self.levels)

    @property
    def is_constant(self) -> bool:
        """Whether it has one value all along the inner axis."""
        return self.stride == "zero" and all(each.stride == "zero" for each in self.levels)


def _stride_kind(stride: int, size: int) -> Stride:
    if stride == 0:
        return "zero"
    return "unit" if stride == 1 or size <= 1 else "any"


def describe(
    arguments: Arguments,
    name: str,
    operand: Operand,
    labels: Sequence[str],
    inner: str,
    alignments: Sequence[int] = (8,),
) -> Access:
    """Add an operand's arguments, with a label for each of its axes, and give its access.

    `alignments` are those that the kernel can make use of. An alignment of 8 bits marks a kernel for a CPU.
    """
    axes = dict[str, Axis]()
    folds = list[str]()
    for label, axis in zip(labels, operand.layout, strict=True):
        if label in axes:
            axes[f"{label}_fold{folds.count(label)}"] = axes[label]
            folds.append(label)
        axes[label] = axis.simplified()
    for number, plane in enumerate(operand.format.planes):
        buffer = buffer_name(name, plane)
        arguments[buffer] = Field(operand.field + 2 * number)
        arguments[f"{buffer}_offset"] = Field(operand.field + 2 * number + 1)
    levels = range(1, operand.format.levels)
    for level, origin in enumerate(operand.origins):
        arguments[f"{name}_origin{level}"] = origin
    for label, axis in axes.items():
        arguments[f"{name}_{label}_size"] = axis.size
        arguments[f"{name}_{label}_stride"] = axis.stride
        for level in levels:
            numbers = zip(("stride", "block", "start", "step"), axis.at(level)[2:6], strict=True)
            arguments.update({f"{name}_{label}_{key}{level}": value for key, value in numbers})
    along = axes[inner]
    width = operand.format.storage_bits
    steps = [
        operand.origin,
        *(axis.stride for label, axis in axes.items() if label != inner and axis.size > 1),
    ]
    common = math.gcd(
        max(operand.placement.alignment, math.gcd(width, 128)), *(step * width for step in steps)
    )
    is_real = operand.format.is_float or operand.format.is_integer
    return Access(
        name,
        operand.format,
        inner,
        _stride_kind(along.stride, along.size),
        max((each for each in alignments if common % each == 0), default=0),
        tuple(_block_access(operand, level, axes, inner) for level in levels),
        tuple(folds),
        math.gcd(along.size, 32) if inner in folds else 0,
        skips=8 in alignments and along.stride == 2 and width in (32, 64) and is_real,
    )


def describe_outputs(
    arguments: Arguments,
    outputs: Iterable[Operand],
    labels: Sequence[str],
    inner: str,
    alignments: Sequence[int] = (8,),
) -> tuple[Access, ...]:
    """Describe what a kernel writes, and then its epilogue's extras, as "output0" and so on."""
    return tuple(
        describe(arguments, f"output{n}", each, labels, inner, alignments) for n, each in enumerate(outputs)
    )


def _block_access(operand: Operand, level: int, given: dict[str, Axis], inner: str) -> BlockAccess:
    axes = {label: axis.at(level) for label, axis in given.items()}
    along = axes.pop(inner)
    common = math.gcd(operand.origins[level], *(axis.scale_stride for axis in axes.values() if axis.size > 1))
    steps = (common if plane.level == level else 0 for plane in operand.format.planes[1:])
    is_aligned = operand.placement.has_aligned_planes and operand.format.are_on_bytes(steps)
    is_regular = along.starts_blocks and along.block & (along.block - 1) == 0
    return BlockAccess(
        _stride_kind(along.scale_stride, along.size),
        frozenset(label for label, axis in given.items() if axis.at(level).block),
        along.block if is_regular else 0,
        8 if is_aligned else 0,
    )


def buffer_name(operand: str, plane: Plane) -> str:
    return f"{operand}_{plane.name}" if plane.level else operand
