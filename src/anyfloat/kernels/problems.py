"""What is to be computed, with no word on how or where."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

from anyfloat import ir
from anyfloat.formats import Format, IntegerFormat, Level
from anyfloat.layout import AT_START, Axis, Layout, Offsets, Placement, placement_of, plane_layout
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.number import Number, NumberType, from_parts
from anyfloat.numerics.reducers import Reducer, Sum
from anyfloat.process.scopes import changing


class PositionFormat(IntegerFormat):
    """A tensor of this format has no memory: each element reads as its own offset."""

    def _describe(self) -> str:
        return "position"


POSITION = PositionFormat(64)


@dataclass(frozen=True)
class Operand:
    """A strided view as a plan knows it.

    Each plane's buffer and offset arrive with each launch, in two fields, from the one numbered `field` on.
    `origins` are added to those offsets, by the plane's level. `placement` describes the offset of the codes.
    """

    format: Format
    layout: Layout
    field: int
    placement: Placement = AT_START
    origins: Offsets = (0, 0, 0)

    @property
    def origin(self) -> int:
        return self.origins[0]

    def arranged(self, layout: Layout) -> Operand:
        return replace(self, layout=layout)

    def sliced(self, position: int, first: int, size: int, step: int = 1) -> Operand:
        axis, offsets = self.layout[position].sliced(first, size, step)
        layout = (*self.layout[:position], axis, *self.layout[position + 1 :])
        elements, blocks, superblocks = map(operator.add, self.origins, offsets)
        return replace(self, layout=layout, origins=(elements, blocks, superblocks))

    def part(self, name: str) -> Operand:
        """A block operand's codes, scales or other part. A tensor scale is broadcast to its shape."""
        format, level, planes = self.format.parts[name]
        if level == Level.TENSOR:
            layout = tuple(Axis(axis.size, 0) for axis in self.layout)
        else:
            layout = plane_layout(self.layout, level)
        layout = layout if format.is_block else plane_layout(layout, Level.ELEMENT)
        # Nothing is known of the offset of a plane other than the codes.
        unknown = placement_of(1, format.storage_bits, False)._replace(is_far=self.placement.is_far)
        first, second, third = (*self.origins, 0, 0, 0)[level : level + 3]
        return Operand(
            format,
            layout,
            self.field + 2 * planes.start,
            self.placement if level == Level.ELEMENT else unknown,
            (first, second, third) if format.is_block else (first, 0, 0),
        )


class Prologue(Protocol):
    """What happens to each element. Equal functions share their compiled kernels."""

    @property
    def is_exact(self) -> bool:
        """Whether it is part of a cast, and so must follow IEEE 754 even on a target that does not."""

    @property
    def cost(self) -> int:
        """About how many vector instructions it takes, without decoding and encoding."""

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        """What each input is to be decoded to."""

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]: ...


class Function(Prologue, Protocol):
    """A function whose results can be stored."""

    @property
    def name(self) -> str: ...

    @property
    def exact_format(self) -> Format | None:
        """A format that is known to hold its first result exactly."""

    @property
    def gives_complex(self) -> bool:
        """Whether its first result is complex."""

    @property
    def only_rounds(self) -> bool:
        """Whether all its steps are casts."""

    @property
    def is_one_cast(self) -> bool:
        """Whether all that it does is to round its first input to the result's format."""

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        """The results as codes of their formats."""


_first_scalar: ContextVar[int] = ContextVar("first_scalar", default=0)
#: A block in which a function's scalars are numbered from some part on, since others come before it.
scalars_from = partial(changing, _first_scalar)


def scalar_parameter(part: int, type: NumberType) -> Number:
    """A Python number that arrives with each launch. Scalars are numbered by their parts."""
    part += _first_scalar.get()
    return from_parts([ir.parameter(f"scalar{part + n}", type.element) for n in range(type.parts)])


@dataclass(frozen=True)
class Map:
    """outputs = function(inputs), all of one shape. `is_fresh` says that the outputs were just allocated."""

    function: Function
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    is_fresh: bool = False


@dataclass(frozen=True)
class Reduction:
    """output = epilogue(reducer over `axes` of prologue(inputs), their count).

    All operands have one shape; the output's stride is 0 along `axes`. Without a prologue, the inputs
    are the parts of the reducer's state.
    """

    name: str
    prologue: Prologue | None
    reducer: Reducer
    epilogue: Function
    inputs: tuple[Operand, ...]
    output: Operand
    axes: tuple[int, ...]
    #: Further inputs of the epilogue, after the count. Like the output, they have no stride along `axes`.
    extras: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Contraction:
    """output = epilogue(sum of left prologue(left) * right prologue(right), count, extras).

    All operands have one shape, with stride 0 along the axes that they lack. The sum is over the last
    `summed`.
    """

    left: Operand
    right: Operand
    output: Operand
    left_prologue: Function
    right_prologue: Function
    accumulator: Sum
    epilogue: Function
    summed: int = 1
    extras: tuple[Operand, ...] = ()
    is_fresh: bool = False
    #: The name of a method to use in place of the model's choice, and the most bytes that one may take.
    method: str | None = None
    workspace_limit: int | None = None


class Sliding(NamedTuple):
    """Along one axis, tap t of output i reads `i * stride + t * dilation - before`."""

    taps: int
    stride: int
    dilation: int
    before: int


@dataclass(frozen=True)
class Convolution:
    """output = epilogue(sum over a group's channels and the taps of input * weight, count, extras).

    The input, the output and the extras have axes for images, channels, rows and columns. The weight has one
    for the output's channels, and one for the terms of each. Taps outside the input are no terms.
    """

    input: Operand
    weight: Operand
    output: Operand
    windows: tuple[Sliding, Sliding]
    groups: int
    accumulator: Sum
    epilogue: Function
    extras: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Stage:
    """A function of some of a row problem's inputs and reduced values, which are numbered in that order."""

    function: Function
    sources: tuple[int, ...]


@dataclass(frozen=True)
class RowPass:
    """One reduction of each row. `epilogue` stores its result as it is."""

    stage: Stage
    reducer: Reducer
    epilogue: Function


@dataclass(frozen=True)
class RowProblem:
    """Several reductions over `axes`, and then a function of all their results.

    Each reduction may use the results before it. The inputs have one shape. The output has that too, or else
    size 1 along `axes`.
    """

    name: str
    passes: tuple[RowPass, ...]
    final: Stage
    inputs: tuple[Operand, ...]
    output: Operand
    axes: tuple[int, ...]
    is_fresh: bool = True
    #: The final function again, with the last pass's element as a further source, if that saves work.
    reusing: Stage | None = None


@dataclass(frozen=True)
class Quantization:
    """The two passes that quantize some blocks, which a schedule may join.

    The first stores each block's scale, from an extreme. The second takes that, or finds the extreme again.
    """

    scales: Reduction
    codes: Map | RowProblem


@dataclass(frozen=True)
class Scan:
    """At each place along `axis`: outputs = epilogue(reducer over prologue(inputs) up to there).

    All operands have one shape. Without a prologue the inputs are the parts of the reducer's state, and
    without an epilogue the outputs are.
    """

    name: str
    prologue: Prologue | None
    reducer: Reducer
    epilogue: Function | None
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    axis: int


@dataclass(frozen=True)
class Index:
    """target = function(source), all of one shape.

    The source, or the target if it `writes`, has further `axes`, along which it is moved by `indices`.
    """

    function: Function
    source: Operand
    target: Operand
    indices: tuple[Operand, ...]
    axes: Layout
    writes: bool
    #: Whether one thread takes all elements in row-major order, as only a CPU can. A function of two
    #: inputs then gets the target's old value too.
    is_in_order: bool = False
    #: A gather's flag: a fresh 32-bit integer, which becomes 1 if an index is out of range, else 0.
    fault: Operand | None = None


@dataclass(frozen=True)
class Sort:
    """The rows of a dense matrix of unsigned keys of so many bits, stably sorted, and where each was."""

    keys: Operand
    bits: int
    sorted: Operand
    positions: Operand | None


@dataclass(frozen=True)
class Repair:
    """Where `output` is NaN, it becomes `alpha * sum(left * right) + addend`.

    The sum is over the last `summed` axes, and leaves out the terms at which one of `masks` is 0. All
    operands have one shape, with stride 0 along the axes that they lack. `alpha` arrives with each launch.
    """

    left: Operand
    right: Operand
    masks: tuple[Operand, ...]
    output: Operand
    summed: int
    accumulator: Format
    addend: Operand | None = None
    #: One number. If it is finite, there is known to be nothing to repair, and `output` is not read.
    witness: Operand | None = None


@dataclass(frozen=True)
class Attention:
    """output = epilogue(softmax(query @ key.T * scale + masks) @ value), for some heads.

    Each operand has the batch's axes, one for the query heads that share their keys, and those of a matrix.
    The scale and an offset arrive with each launch. Query i sees no key beyond i + offset + `position`, and
    those that no query sees are not read.
    """

    query: Operand
    key: Operand
    value: Operand
    masks: tuple[Operand, ...]
    #: An integer for each head, so that a launch can be repeated for other lengths.
    position: Operand | None
    output: Operand
    #: If any, the output in `wide`, and for each query its largest score and its sum of exponentials.
    saved: tuple[Operand, ...]
    wide: Format
    epilogue: Function
    #: Whether a weight of 0 must hide its value, whatever that is.
    hides_values: bool


@dataclass(frozen=True)
class AttentionGradient:
    """The VJP of `forward`, whose `output` stands for the output's gradient.

    The gradients of the keys and values are dense, with a multiple of 4 keys and of 16 features. Their axis
    of query heads counts shares, which are still to be added up.
    """

    forward: Attention
    gradients: tuple[Operand, ...]


class Trial(Protocol):
    """How the candidates of a search are tried. Equal ones share their compiled kernels."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> ir.Type:
        """The machine float that it takes all numbers in."""

    @property
    def candidates(self) -> int:
        """How many there are: a power of two."""

    @property
    def passes(self) -> int:
        """How often each reads its block."""

    def run(
        self,
        number: ir.Value,
        known: Sequence[ir.Value],
        totals: Callable[[Callable[[ir.Value], Sequence[ir.Value]]], list[ir.Value]],
    ) -> tuple[ir.Value, list[ir.Value]]:
        """The cost of the numbered candidates, and the codes that each would store.

        `totals` adds up, over the block, the terms that a function gives for an element.
        """


@dataclass(frozen=True)
class Search:
    """For each block of `source` along `axes`, `outputs` get the codes of the first candidate of least cost.

    All operands have one shape, and all but the source have stride 0 along `axes`.
    """

    trial: Trial
    source: Operand
    known: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    axes: tuple[int, ...]


Problem: TypeAlias = (
    Attention
    | AttentionGradient
    | Map
    | Reduction
    | Contraction
    | Convolution
    | Quantization
    | Repair
    | RowProblem
    | Scan
    | Index
    | Sort
    | Search
)
