"""`einsum` over the ranks. Each rank contracts boxes of the labels' ranges, and adds them to a wide total."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from anyfloat.core.host_calls import host_call
from anyfloat.core.tensor import Tensor, as_integer
from anyfloat.core.transfers import moved
from anyfloat.distributed import _parcels, _slicing, _sums
from anyfloat.distributed._collectives import checked_axis, collective, gathered, joined, operand
from anyfloat.distributed._parcels import Form, Parcel, along, described, shares
from anyfloat.distributed._shards import Sharded, swapped
from anyfloat.distributed._slicing import Box
from anyfloat.distributed._world import World, init
from anyfloat.errors import AllocationError, ArgumentError, OperandError
from anyfloat.formats import BlockFormat, Format, FormatLike, arithmetic_format, promote
from anyfloat.ops import mixed
from anyfloat.ops.casts import astype
from anyfloat.ops.contraction import notation
from anyfloat.ops.contraction.calls import contract
from anyfloat.ops.contraction.options import Ending, Options
from anyfloat.ops.contraction.routes import Route, as_search, own_labels, route_for
from anyfloat.ops.creation import empty, zeros
from anyfloat.ops.host import check_one_device
from anyfloat.ops.precision import Precision
from anyfloat.ops.results import plain_format

_OP = "einsum"


class _Request(NamedTuple):
    """A call without its tensors, which a replay must not keep."""

    spec: notation.Spec
    #: The axis that each operand is sharded along, if it is.
    axes: list[int | None]
    format: Format
    #: With the total's format as the result's.
    precision: Precision
    search: Any
    limit: int | None
    result_axis: int | None
    #: What ranks must agree on of `alpha`, `beta`, `addend` and `out`.
    ending: str


class _Part(NamedTuple):
    """Some of an operand: each axis's label, and the index that it begins at. None marks a broadcast axis."""

    tensor: Tensor
    labels: Sequence[int | None]
    starts: Sequence[int]

    def meeting(self, box: Box) -> Box:
        found = dict(box)
        for label, start, size in zip(self.labels, self.starts, self.tensor.shape, strict=True):
            if label is not None:
                low = max(found[label].start, start)
                found[label] = slice(low, max(min(found[label].stop, start + size), low))
        return found

    def within(self, box: Box) -> _Part:
        index, starts = [], []
        for label, start in zip(self.labels, self.starts, strict=True):
            cut = None if label is None else box.get(label)
            index.append(
                slice(None) if cut is None else slice(max(cut.start - start, 0), max(cut.stop - start, 0))
            )
            starts.append(start if cut is None else max(cut.start, start))
        return _Part(self.tensor[(*index, ...)], self.labels, starts)


class _Job:
    def __init__(self, world: World, request: _Request, tensors: Sequence[Tensor]) -> None:
        self._world, self._request, self._device = world, request, tensors[0].device
        operands = ", ".join(map(described, tensors, request.axes))
        world._agree(
            _OP,
            f"{_shown(request.spec)} on {operands}, for {request.format} summed in "
            f"{request.precision.result}, compute={request.precision.compute}, "
            f"result_axis={request.result_axis}{request.ending}",
        )
        self._forms = world._gathered(
            [None if axis is None else Form.of(x) for x, axis in zip(tensors, request.axes, strict=True)]
        )
        #: For each sharded operand, by its number, each rank's stretch of its axis.
        self._cuts: dict[int, list[slice]] = {}
        tensors, shapes = list(tensors), [list(x.shape) for x in tensors]
        for number, axis in enumerate(request.axes):
            if axis is not None:
                ends = [0, *accumulate(each[number].layout[axis].size for each in self._forms)]
                shapes[number][axis] = ends[-1]
                if ends[-1] == 1:  # it may broadcast, and then every rank needs it
                    tensors[number] = gathered(world, _OP, tensors[number], axis)
                else:
                    self._cuts[number] = [*map(slice, ends, ends[1:])]
        self._shapes = tuple(map(tuple, shapes))
        with world._checking(_OP):
            equation = self._equation = notation.equation_for(_OP, request.spec, self._shapes)
            terms = own_labels(equation, self._shapes)
            path = route_for(_OP, equation, terms, request.search, None, 0).path
        world._agree(_OP)
        # A search may be random, and all must cut alike.
        self._route = Route(_OP, terms, equation.output, equation.sizes, world._gathered(path)[0], 0)
        self._parts = [self._part(number, x, world.rank) for number, x in enumerate(tensors)]

    def _part(self, number: int, x: Tensor, owner: int) -> _Part:
        pairs = zip(self._equation.inputs[number], self._shapes[number], strict=True)
        labels = [label if size == self._equation.sizes[label] else None for label, size in pairs]
        axis = self._request.axes[number] if number in self._cuts else None
        return _Part(x, labels, [self._cuts[number][owner].start if n == axis else 0 for n in range(x.ndim)])

    def _division(self) -> tuple[int | None, list[slice], list[Box]]:
        """The label that the ranks divide, if one will do, and each one's stretch; and this rank's boxes."""
        world, equation, request = self._world, self._equation, self._request
        whole = {label: slice(0, size) for label, size in enumerate(equation.sizes)}
        if self._cuts:  # the largest stays where it is
            number = max(self._cuts, key=lambda each: math.prod(self._shapes[each]))
            label, cuts = equation.inputs[number][request.axes[number] or 0], self._cuts[number]
            # A summed label gives each rank a term of the whole result, which must not outgrow a shard.
            is_small = self._route.legs[-1].size * world.size <= math.prod(self._shapes[number])
            if request.result_axis is None or label in equation.output or is_small:
                return label, cuts, [whole | {label: cuts[world.rank]}]
        if request.result_axis is not None:
            label = equation.output[request.result_axis]
        else:
            parts = _slicing.for_ranks(self._route, equation.sizes, world.size)
            if not _slicing.is_gathered(parts, equation.output, world.size):
                return None, [], [*islice(_slicing.boxes(whole, parts), world.rank, None, world.size)]
            (label,) = parts
        cuts = shares(equation.sizes[label], world.size)
        return label, cuts, [whole | {label: cuts[world.rank]}]

    def _dealt(self, number: int, label: int, cuts: list[slice]) -> list[_Part]:
        """What this rank needs of a sharded operand that has the divided label, from each that holds some."""
        part, world = self._parts[number], self._world
        if cuts == self._cuts[number] and part.labels[self._request.axes[number] or 0] == label:
            return [part]
        parts = []
        for owner, piece in enumerate(
            swapped(world, _OP, [part.within({label: cut}).tensor for cut in cuts])
        ):
            _, labels, starts = self._part(number, piece, owner)
            starts = [
                max(at, cuts[world.rank].start) if each == label else at
                for each, at in zip(labels, starts, strict=True)
            ]
            parts.append(_Part(moved(piece, self._device), labels, starts))
        return parts

    def _in_turn(self, number: int) -> Iterator[_Part]:
        """Every rank needs all of this sharded operand, and holds one other's shard at a time."""
        world, own = self._world, self._parts[number]
        for owner in range(world.size):
            with world._checking(_OP):
                parcel = (
                    Parcel.of([own.tensor])
                    if owner == world.rank
                    else Parcel.empty([self._forms[owner][number]])
                )
            world._agree(_OP)
            _parcels.broadcast(world, parcel, owner)
            yield self._part(number, moved(parcel.pieces[0], self._device), owner)

    def _combinations(
        self, held: dict[int, list[_Part]], chosen: tuple[_Part, ...]
    ) -> Iterator[Sequence[_Part]]:
        number = len(chosen)
        if number == len(self._parts):
            yield chosen
            return
        for part in held[number] if number in held else self._in_turn(number):
            yield from self._combinations(held, (*chosen, part))

    def _add(self, total: _Part, parts: Sequence[_Part], box: Box, *, is_only: bool) -> None:
        request, equation = self._request, self._equation
        for part in parts:
            box = part.meeting(box)
        sizes, slices = tuple(box[label].stop - box[label].start for label in range(len(box))), None
        if 0 in sizes:
            if is_only:
                total.tensor[...] = 0
            return
        if request.limit is not None:
            slices = _slicing.for_memory(
                self._route, sizes, request.limit * 8 // total.tensor.dtype.storage_bits
            )
            if slices is None:
                raise AllocationError(
                    f"{_OP}: no slice of this network fits in memory_limit={request.limit}; allow more bytes"
                )
        if is_only and slices:
            total.tensor[...], is_only = 0, False
        options = Options(request.precision, self._route.path, None, request.limit)
        spec = notation.Spec(equation.inputs, equation.output)
        for each in _slicing.boxes(box, slices or {}):
            ending = Ending.of(_OP, 1, 0 if is_only else 1, None, total.within(each).tensor)
            contract(_OP, spec, [part.within(each).tensor for part in parts], options, ending)

    def run(self) -> Tensor:
        world, output = self._world, self._equation.output
        label, cuts, boxes = self._division()
        held = {
            number: self._dealt(number, label, cuts) if label is not None and number in self._cuts else [part]
            for number, part in enumerate(self._parts)
            if number not in self._cuts or label in part.labels
        }
        with world._checking(_OP):
            ranges = [
                cuts[world.rank] if each == label else slice(0, self._equation.sizes[each]) for each in output
            ]
            is_only = (
                len(boxes) == 1 and not self._cuts and (label is not None or not self._cuts_output(boxes[0]))
            )
            shape, wide = [each.stop - each.start for each in ranges], self._request.precision.result
            tensor = (empty if is_only else zeros)(tuple(shape), wide, device=self._device)
        total = _Part(tensor, output, [each.start for each in ranges])
        for parts in self._combinations(held, ()):
            with world._checking(_OP):
                for box in boxes:
                    self._add(total, parts, box, is_only=is_only)
        return self._finished(tensor, output.index(label) if label in output else None)

    def _cuts_output(self, box: Box) -> bool:
        return any(box[label] != slice(0, self._equation.sizes[label]) for label in self._equation.output)

    def _finished(self, total: Tensor, axis: int | None) -> Tensor:
        """`total` is complete for a stretch of `axis`; or, without one, a term of the whole result."""
        world, format, wanted = self._world, self._request.format, self._request.result_axis
        if axis is None and wanted is None:
            return _sums.reduced(world, _OP, total, "sum", format)
        if axis is None:
            return _sums.scattered(world, _OP, total, "sum", format, wanted or 0)
        result = astype(total, plain_format(format), copy=False)
        if wanted is None:
            result = gathered(world, _OP, result, axis)
        elif wanted != axis:
            pieces = [along(result, wanted, cut) for cut in shares(result.shape[wanted], world.size)]
            result = moved(joined(swapped(world, _OP, pieces), axis), self._device)
        else:
            world._agree(_OP)  # in case another rank has failed
        return astype(result, format, copy=False)


def _shown(spec: notation.Spec) -> str:
    *inputs, output = (
        " ".join("..." if each is ... else str(each) for each in term or ())
        for term in (*spec.inputs, spec.output)
    )
    return repr(",".join(inputs) + ("" if spec.output is None else f"->{output}"))


def _formats(tensors: Sequence[Tensor], asked: Precision, ending: Ending) -> tuple[Format, Precision]:
    """The result's format, and the precision of a slice."""
    if isinstance(asked.compute, BlockFormat) or (
        asked.accumulate and asked.accumulate is not arithmetic_format(asked.accumulate)
    ):
        raise ArgumentError(
            f"{_OP}: a block compute= or a narrow accumulate= would depend on how the labels are cut; "
            "quantize the operands first, and accumulate in float32 or float64"
        )
    formats = [x.dtype for x in tensors]
    others = [each.dtype for each in ending.operands if isinstance(each, Tensor)]
    numbers = [type(each) for each in ending.operands if not isinstance(each, Tensor)]
    format = asked.result or promote(formats + others, (*numbers, *ending.types))
    return format, asked._replace(result=arithmetic_format(asked.total(formats, plain_format(format))))


def _own_part(name: str, x: Any, result_axis: int | None) -> Any:
    """An addend or an `out` is laid out as the result is."""
    axis = x.axis if isinstance(x, Sharded) else None
    if x is not None and axis != result_axis:
        raise OperandError(
            f"{_OP}: with result_axis={result_axis}, {name} must be "
            f"{'a whole tensor' if result_axis is None else 'Sharded along that axis'}; got "
            f"{x if isinstance(x, Sharded) else type(x).__name__}"
        )
    return x if axis is None else x.local


def _ended(world: World, total: Tensor, format: Format | None, ending: Ending) -> Tensor:
    """Each rank scales the wide total that it holds, and only then rounds it."""
    with world._checking(_OP):
        options = Options(Precision.of(_OP, format, None, None))
        result = contract(_OP, notation.Spec(((...,),), (...,)), [total], options, ending)
    host_call(_OP, lambda: world._agree(_OP) or ())  # type: ignore[func-returns-value]
    return result


def einsum(
    *arguments: Any,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    alpha: Any = 1,
    beta: Any = 0,
    addend: Tensor | Sharded | None = None,
    out: Tensor | Sharded | None = None,
    optimize: Any = True,
    memory_limit: int | None = None,
    result_axis: int | None = None,
) -> Any:
    """`af.einsum`, with the work cut up among the ranks. Partial totals are wide, and rounded once.

    An operand is a tensor that every rank has, or `Sharded`. The result is a tensor with the same bits on
    every rank; or, with `result_axis`, `Sharded` along that axis, as `addend` and `out` then are too.
    `memory_limit` bounds the bytes of a rank's intermediates and workspace, by slicing further.

    >>> import anyfloat as af
    >>> a = af.ones((40, 40))
    >>> af.distributed.einsum("ij,jk,ki->", af.distributed.shard(a), a, a, memory_limit=1000).item()
    64000.0
    """
    world = init()
    with world._checking(_OP):
        spec, given = notation.read(_OP, arguments)
        if not given or not all(hasattr(each, "shape") or isinstance(each, Sharded) for each in given):
            raise OperandError(
                f"{_OP}: each operand must be a tensor or Sharded, got "
                f"{[type(each).__name__ for each in given]}; see asarray"
            )
        tensors = [operand(_OP, each.local if isinstance(each, Sharded) else each) for each in given]
        check_one_device(_OP, *tensors)
        limit = None if memory_limit is None else as_integer(_OP, "memory_limit", memory_limit)
        if limit is not None and limit < 0:
            raise ArgumentError(f"{_OP}: memory_limit must be a number of bytes or None, got {limit}")
        if result_axis is not None:
            output = notation.equation_for(_OP, spec, tuple((1,) * x.ndim for x in tensors)).output
            result_axis = checked_axis(_OP, result_axis, len(output))
        asked = Precision.of(_OP, dtype, compute, accumulate)
        if len(tensors) > 1:
            asked = mixed.applied(asked, tensors)._replace(gradient=None)
        ending = Ending.of(
            _OP, alpha, beta, _own_part("addend", addend, result_axis), _own_part("out", out, result_axis)
        )
        format, precision = _formats(tensors, asked, ending)
        last = format if ending.out is None or ending.out.dtype is format else asked.result
        names = [name for name, each in zip(Ending._fields, ending[:4], strict=False) if each is not None]
        note = f", and {', '.join(names)} for {last or getattr(ending.out, 'dtype', None)}" if names else ""
        if names:
            format = precision.result or format
        axes = [each.axis if isinstance(each, Sharded) else None for each in given]
        request = _Request(spec, axes, format, precision, as_search(_OP, optimize), limit, result_axis, note)

    def work(*tensors: Tensor) -> Tensor:
        with mixed.choosing(None):  # the request has what `autocast` chose, which a replay cannot see
            return _Job(world, request, tensors).run()

    result = collective("distributed.einsum", work, *tensors)
    if names:
        result = _ended(world, result, last, ending)
    return result if result_axis is None else Sharded(result, result_axis)
