"""`einsum` over the ranks. Each rank contracts tiles of the labels' ranges into a wide accumulator."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from anyfloat.core.tensor import Tensor
from anyfloat.core.transfers import moved
from anyfloat.distributed import parcels, slicing, sums
from anyfloat.distributed.collectives import gathered, joined
from anyfloat.distributed.job import World
from anyfloat.distributed.parcels import Form, Parcel, along, described, shares
from anyfloat.distributed.shards import all_to_all
from anyfloat.distributed.slicing import Tile
from anyfloat.errors import AllocationError
from anyfloat.formats import Format
from anyfloat.ops.contraction import notation
from anyfloat.ops.contraction.calls import contract
from anyfloat.ops.contraction.einsum import Functions
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.contraction.paths import ContractionTree, own_labels, tree_for
from anyfloat.ops.creation import empty, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision.options import Precision
from anyfloat.ops.results import plain_format

_OP = "einsum"


class Request(NamedTuple):
    """A call without its tensors, which a replay must not keep."""

    spec: notation.Spec
    #: The axis that each operand is sharded along, if it is.
    axes: list[int | None]
    format: Format
    #: This precision has the accumulator's format as the result's.
    precision: Precision
    search: Any
    limit: int | None
    result_axis: int | None
    functions: Functions
    #: This text says what ranks must agree on of `unary`, `alpha`, `beta`, `addend` and `out`.
    note: str


class _Part(NamedTuple):
    """A part of an operand: each axis's label, and the index that it begins at.

    None marks a broadcast axis.
    """

    tensor: Tensor
    labels: Sequence[int | None]
    starts: Sequence[int]

    def intersection(self, tile: Tile) -> Tile:
        found = dict(tile)
        for label, start, size in zip(self.labels, self.starts, self.tensor.shape, strict=True):
            if label is not None:
                low = max(found[label].start, start)
                found[label] = slice(low, max(min(found[label].stop, start + size), low))
        return found

    def within(self, tile: Tile) -> _Part:
        index = []
        starts = []
        for label, start in zip(self.labels, self.starts, strict=True):
            cut = None if label is None else tile.get(label)
            index.append(
                slice(None) if cut is None else slice(max(cut.start - start, 0), max(cut.stop - start, 0))
            )
            starts.append(start if cut is None else max(cut.start, start))
        return _Part(self.tensor[(*index, ...)], self.labels, starts)


class Contraction:
    """One call on one rank. Making it is collective too, since the ranks agree on shapes and a path."""

    def __init__(self, world: World, request: Request, tensors: Sequence[Tensor]) -> None:
        self._world = world
        self._request = request
        self._device = tensors[0].device
        operands = ", ".join(map(described, tensors, request.axes))
        world._agree(
            _OP,
            f"{_shown(request.spec)} on {operands}, for {request.format} summed in "
            f"{request.precision.result}, compute={request.precision.compute}, "
            f"result_axis={request.result_axis}{request.note}",
        )
        self._forms = world._gathered(
            [None if axis is None else Form.of(x) for x, axis in zip(tensors, request.axes, strict=True)]
        )
        #: This maps each sharded operand's number to each rank's stretch of its axis.
        self._cuts: dict[int, list[slice]] = {}
        tensors = list(tensors)
        shapes = [list(x.shape) for x in tensors]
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
            path = tree_for(_OP, equation, terms, request.search, None, 0).path
        world._agree(_OP)
        # A search may be random, and all must cut alike.
        self._tree = ContractionTree(_OP, terms, equation.output, equation.sizes, world._gathered(path)[0], 0)
        self._parts = [self._part(number, x, world.rank) for number, x in enumerate(tensors)]

    def _part(self, number: int, x: Tensor, owner: int) -> _Part:
        pairs = zip(self._equation.inputs[number], self._shapes[number], strict=True)
        labels = [label if size == self._equation.sizes[label] else None for label, size in pairs]
        axis = self._request.axes[number] if number in self._cuts else None
        return _Part(x, labels, [self._cuts[number][owner].start if n == axis else 0 for n in range(x.ndim)])

    def _division(self) -> tuple[int | None, list[slice], list[Tile]]:
        """The label that the ranks divide, if one will do, and each one's stretch; and this rank's tiles."""
        world = self._world
        equation = self._equation
        request = self._request
        whole = {label: slice(0, size) for label, size in enumerate(equation.sizes)}
        if self._cuts:  # the largest sharded operand stays where it is
            number = max(self._cuts, key=lambda each: math.prod(self._shapes[each]))
            label = equation.inputs[number][request.axes[number] or 0]
            cuts = self._cuts[number]
            # A summed label gives each rank a term of the whole result, which must not outgrow a shard.
            is_small = self._tree.nodes[-1].size * world.size <= math.prod(self._shapes[number])
            if request.result_axis is None or label in equation.output or is_small:
                return label, cuts, [whole | {label: cuts[world.rank]}]
        if request.result_axis is not None:
            label = equation.output[request.result_axis]
        else:
            parts = slicing.for_ranks(self._tree, equation.sizes, world.size)
            if not slicing.is_gathered(parts, equation.output, world.size):
                return None, [], [*islice(slicing.tiles(whole, parts), world.rank, None, world.size)]
            (label,) = parts
        cuts = shares(equation.sizes[label], world.size)
        return label, cuts, [whole | {label: cuts[world.rank]}]

    def _redistributed(self, number: int, label: int, cuts: list[slice]) -> list[_Part]:
        """What this rank needs of a sharded operand that has the divided label, from each that holds some."""
        part = self._parts[number]
        world = self._world
        if cuts == self._cuts[number] and part.labels[self._request.axes[number] or 0] == label:
            return [part]
        parts = []
        for owner, piece in enumerate(
            all_to_all(world, _OP, [part.within({label: cut}).tensor for cut in cuts])
        ):
            _, labels, starts = self._part(number, piece, owner)
            starts = [
                max(at, cuts[world.rank].start) if each == label else at
                for each, at in zip(labels, starts, strict=True)
            ]
            parts.append(_Part(moved(piece, self._device), labels, starts))
        return parts

    def _broadcast_shards(self, number: int) -> Iterator[_Part]:
        """Yield each shard of an operand that every rank needs whole, holding one other's shard at a time."""
        world = self._world
        own = self._parts[number]
        for owner in range(world.size):
            with world._checking(_OP):
                parcel = (
                    Parcel.of([own.tensor])
                    if owner == world.rank
                    else Parcel.empty([self._forms[owner][number]])
                )
            world._agree(_OP)
            parcels.broadcast(world, parcel, owner)
            yield self._part(number, moved(parcel.pieces[0], self._device), owner)

    def _combinations(
        self, held: dict[int, list[_Part]], chosen: tuple[_Part, ...]
    ) -> Iterator[Sequence[_Part]]:
        number = len(chosen)
        if number == len(self._parts):
            yield chosen
            return
        for part in held[number] if number in held else self._broadcast_shards(number):
            yield from self._combinations(held, (*chosen, part))

    def _accumulate(self, accumulator: _Part, parts: Sequence[_Part], tile: Tile, *, is_only: bool) -> None:
        request = self._request
        equation = self._equation
        for part in parts:
            tile = part.intersection(tile)
        sizes = tuple(tile[label].stop - tile[label].start for label in range(len(tile)))
        slices = None
        if 0 in sizes:
            if is_only:
                accumulator.tensor[...] = 0
            return
        if request.limit is not None:
            slices = slicing.for_memory(
                self._tree, sizes, request.limit * 8 // accumulator.tensor.dtype.storage_bits
            )
            if slices is None:
                raise AllocationError(
                    f"{_OP}: no slice of this network fits in memory_limit={request.limit}; allow more bytes"
                )
        if is_only and slices:
            accumulator.tensor[...] = 0
            is_only = False
        options = Options(request.precision, self._tree.path, request.functions, request.limit)
        spec = notation.Spec(equation.inputs, equation.output)
        for each in slicing.tiles(tile, slices or {}):
            epilogue = Epilogue.of(_OP, 1, 0 if is_only else 1, None, accumulator.within(each).tensor)
            contract(_OP, spec, [part.within(each).tensor for part in parts], options, epilogue)

    def run(self) -> Tensor:
        world = self._world
        output = self._equation.output
        label, cuts, tiles = self._division()
        held = {
            number: self._redistributed(number, label, cuts)
            if label is not None and number in self._cuts
            else [part]
            for number, part in enumerate(self._parts)
            if number not in self._cuts or label in part.labels
        }
        with world._checking(_OP):
            ranges = [
                cuts[world.rank] if each == label else slice(0, self._equation.sizes[each]) for each in output
            ]
            is_only = (
                len(tiles) == 1 and not self._cuts and (label is not None or not self._cuts_output(tiles[0]))
            )
            shape = [each.stop - each.start for each in ranges]
            wide = self._request.precision.result
            tensor = (empty if is_only else zeros)(tuple(shape), wide, device=self._device)
        accumulator = _Part(tensor, output, [each.start for each in ranges])
        for parts in self._combinations(held, ()):
            with world._checking(_OP):
                for tile in tiles:
                    self._accumulate(accumulator, parts, tile, is_only=is_only)
        return self._finished(tensor, output.index(label) if label in output else None)

    def _cuts_output(self, tile: Tile) -> bool:
        return any(tile[label] != slice(0, self._equation.sizes[label]) for label in self._equation.output)

    def _finished(self, accumulator: Tensor, axis: int | None) -> Tensor:
        """Combine the ranks' accumulators into the result.

        `accumulator` is complete for a stretch of `axis`; or, without one, it is a term of the whole result.
        """
        world = self._world
        format = self._request.format
        wanted = self._request.result_axis
        if axis is None and wanted is None:
            return sums.reduced(world, _OP, accumulator, "sum", format)
        if axis is None:
            return sums.scattered(world, _OP, accumulator, "sum", format, wanted or 0)
        result = astype(accumulator, plain_format(format), copy=False)
        if wanted is None:
            result = gathered(world, _OP, result, axis)
        elif wanted != axis:
            pieces = [along(result, wanted, cut) for cut in shares(result.shape[wanted], world.size)]
            result = moved(joined(all_to_all(world, _OP, pieces), axis), self._device)
        else:
            world._agree(_OP)  # in case another rank has failed
        return astype(result, format, copy=False)


def _shown(spec: notation.Spec) -> str:
    *inputs, output = (
        " ".join("..." if each is ... else str(each) for each in term or ())
        for term in (*spec.inputs, spec.output)
    )
    return repr(",".join(inputs) + ("" if spec.output is None else f"->{output}"))
