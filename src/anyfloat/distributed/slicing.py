"""Which labels of a contraction to cut, and into how many parts: for the ranks, and for a memory limit."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from anyfloat.distributed.parcels import shares
from anyfloat.layout import Shape
from anyfloat.ops.contraction.paths import ContractionTree

#: A tile has a range for each label.
Tile = Mapping[int, slice]
#: Roughly this many multiplications take as long as reading or writing an element, and as sending one.
_MEMORY_COST = 16
_MESSAGE_COST = 64
#: Short labels need more slices than ranks for an even load. This many for each rank are enough.
_SLICES_A_RANK = 8


def _sliced(sizes: Shape, parts: Mapping[int, int]) -> Shape:
    return tuple(-(-size // parts.get(label, 1)) for label, size in enumerate(sizes))


def _cost(tree: ContractionTree, sizes: Shape) -> int:
    def count(labels: Sequence[int] | set[int]) -> int:
        return math.prod(sizes[label] for label in labels)

    return sum(
        count({*node.terms[0], *node.terms[-1]}) + _MEMORY_COST * sum(map(count, (*node.terms, node.output)))
        for node in tree.nodes
    )


def for_ranks(tree: ContractionTree, sizes: Shape, count: int) -> dict[int, int]:
    """The parts of each label that leave the busiest rank the least to do, found greedily."""
    output = tree.nodes[-1].output
    messages = _MESSAGE_COST * math.prod(sizes[label] for label in output)

    def time(parts: dict[int, int]) -> tuple[int, int]:
        slices = math.prod(parts.values())
        each = _cost(tree, _sliced(sizes, parts))
        ways = 1 if is_gathered(parts, output, count) else 2
        return -(-slices // count) * each + ways * messages, slices * each

    tried: list[dict[int, int]] = [{}]
    while count > 1 and (slices := math.prod(tried[-1].values())) < _SLICES_A_RANK * count:
        last = tried[-1]
        factor = max(-(-count // slices), 2)
        finer = [
            last | {label: min(size, last.get(label, 1) * factor)}
            for label, size in enumerate(sizes)
            if size > last.get(label, 1)
        ]
        if not finer:
            break
        tried.append(min(finer, key=time))
    return min(tried[1:] or tried, key=time)


def is_gathered(parts: Mapping[int, int], output: Sequence[int], count: int) -> bool:
    """Whether each rank gets one stretch of the result, which is then complete."""
    return len(parts) == 1 and all(label in output and each <= count for label, each in parts.items())


def _held(tree: ContractionTree, sizes: Shape) -> list[int]:
    """The elements that intermediates hold at each node, as `tree.held` gives them, for other sizes."""
    alive = dict[int, int]()
    counts = []
    for number, node in enumerate(tree.nodes, tree.count):
        alive[number] = 0 if node is tree.nodes[-1] else math.prod(sizes[label] for label in node.output)
        counts.append(sum(alive.values()))
        for source in node.sources:
            alive.pop(source, None)
    return counts


def for_memory(tree: ContractionTree, sizes: Shape, most: int) -> dict[int, int] | None:
    """Parts whose intermediates stay within `most` elements, for little added work, if there are any."""

    def excess(parts: dict[int, int]) -> int:
        return sum(max(each - most, 0) for each in _held(tree, _sliced(sizes, parts)))

    def work(parts: dict[int, int]) -> int:
        return math.prod(parts.values()) * _cost(tree, _sliced(sizes, parts))

    parts: dict[int, int] = {}
    while over := excess(parts):
        now = work(parts)
        best = None
        for label, size in enumerate(sizes):
            finer = parts | {label: min(max(size, 1), 2 * parts.get(label, 1))}
            if (gain := over - excess(finer)) > 0:
                # Of cuts that add next to no work, the one that gains most wins.
                price = (work(finer) / now - 0.99) / gain
                if best is None or price < best[0]:
                    best = (price, finer)
        if best is None:
            return None
        parts = best[1]
    return parts


def tiles(tile: Tile, parts: Mapping[int, int]) -> Iterator[Tile]:
    """The slices of a tile that are not empty."""
    choices = []
    for label, count in parts.items():
        start = tile[label].start
        length = tile[label].stop - tile[label].start
        choices.append(
            [
                slice(start + cut.start, start + cut.stop)
                for cut in shares(length, count)
                if cut.stop > cut.start
            ]
        )
    return ({**tile, **dict(zip(parts, cuts, strict=True))} for cuts in itertools.product(*choices))
