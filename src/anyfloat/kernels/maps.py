"""What the schedules of a map share: its dimensions, and the description of its operands."""

from collections.abc import Sequence

from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.problems import Map
from anyfloat.kernels.schedule import Arguments
from anyfloat.layout import Axis, collapse

Accesses = tuple[Access, ...]


def map_dimensions(problem: Map) -> list[tuple[Axis, ...]]:
    """A map's collapsed dimensions, with the last output's fastest one last.

    There are none only if there are no elements.
    """
    operands = problem.inputs + problem.outputs
    if any(axis.size == 0 for axis in operands[-1].layout):
        return []
    dimensions = zip(*(operand.layout for operand in operands), strict=True)
    return collapse(sorted(dimensions, key=lambda each: -abs(each[-1].stride))) or [
        (Axis(1, 1),) * len(operands)
    ]


def describe_map(
    problem: Map, dimensions: Sequence[tuple[Axis, ...]], alignments: Sequence[int] = (8,)
) -> tuple[Arguments, tuple[str, ...], Accesses, Accesses]:
    """The arguments, the labels, which end in "row" and "column", the inputs and the outputs."""
    labels = (*(f"outer{n}" for n in range(len(dimensions) - 2)), "row", "column")[-len(dimensions) :]
    arguments: Arguments = {label: each[0].size for label, each in zip(labels, dimensions, strict=True)}
    count = len(problem.inputs)
    layouts = zip(*dimensions, strict=True)
    names = [*(f"input{n}" for n in range(count)), *(f"output{n}" for n in range(len(problem.outputs)))]
    accesses = tuple(
        describe(arguments, name, operand.arranged(layout), labels, "column", alignments)
        for name, operand, layout in zip(names, problem.inputs + problem.outputs, layouts, strict=True)
    )
    return arguments, labels, accesses[:count], accesses[count:]
