"""Contraction paths: the order in which operands are contracted, one or two at a time.

opt_einsum searches for them.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from anyfloat.errors import ArgumentError
from anyfloat.layout import Shape
from anyfloat.ops.contraction.notation import Equation, Labels

#: A contraction path, as in NumPy. Each entry takes some operands out of the list by position, and their
#: result goes to its end.
Path = tuple[tuple[int, ...], ...]


class TreeNode(NamedTuple):
    """One contraction of one or two operands on a path.

    Its sources are indices: the call's operands come first, and then the results of earlier nodes.
    """

    sources: tuple[int, ...]
    terms: tuple[Labels, ...]
    output: Labels
    #: How many products the node adds up in all.
    products: int
    #: How many elements its result has.
    size: int


def own_labels(equation: Equation, shapes: Sequence[Shape]) -> tuple[Labels, ...]:
    """Each operand's labels, once its diagonals are taken and the axes that only broadcast are left out."""
    return tuple(
        tuple(
            dict.fromkeys(
                label for label, size in zip(term, shape, strict=True) if size == equation.sizes[label]
            )
        )
        for term, shape in zip(equation.inputs, shapes, strict=True)
    )


def as_search(op: str, optimize: Any) -> Any:
    """`optimize=` as a search's name or a hashable path, or as the opt_einsum optimizer that it is."""
    if optimize is None or isinstance(optimize, bool):
        return False if optimize is False else "auto"
    if isinstance(optimize, str) or callable(optimize):
        return optimize
    try:
        has_header = optimize and isinstance(optimize[0], str) and optimize[0] == "einsum_path"
        entries = optimize[1:] if has_header else optimize
        return tuple(tuple(map(operator.index, entry)) for entry in entries)
    except (TypeError, KeyError):
        raise ArgumentError(
            f'{op}: optimize must be a bool, a search such as "greedy", or a path such as [(1, 2), (0, 1)]; '
            f"got {optimize!r}"
        ) from None


def _search_path(
    op: str,
    search: Any,
    terms: Sequence[Labels],
    output: Labels,
    sizes: Shape,
    max_elements: int | None = None,
) -> Path:
    if isinstance(search, tuple):
        return search
    if search is False or (len(terms) <= 2 and search == "auto"):
        return (tuple(range(len(terms))),)
    from opt_einsum import paths

    try:
        function: Any = search if callable(search) else paths.get_path_fn(search)
    except KeyError:
        raise ArgumentError(
            f'{op}: there is no search {search!r}; opt_einsum has "auto", "greedy", "optimal", "dp" and more'
        ) from None
    if len(terms) <= 2:
        return (tuple(range(len(terms))),)
    counted = {label: max(size, 1) for label, size in enumerate(sizes)}
    return tuple(map(tuple, function([*map(frozenset, terms)], frozenset(output), counted, max_elements)))


class ContractionTree:
    """A contraction path expanded into nodes, with the labels and the size of each intermediate."""

    def __init__(
        self, op: str, terms: Sequence[Labels], output: Labels, sizes: Shape, path: Path, presummed: int
    ) -> None:
        self.path = path
        self.nodes = list[TreeNode]()
        self.count = len(terms)
        self._terms = list(terms)
        self._sizes = sizes
        self._output = output
        #: The most elements that one of two operands may be reduced to by itself first. With 0, none is.
        self._max_presummed = presummed
        self._uses = Counter(label for term in (*terms, output) for label in term)
        remaining = list(range(len(terms)))
        for number, entry in enumerate(path, 1):
            if (
                not entry
                or len(set(entry)) < len(entry)
                or not all(0 <= each < len(remaining) for each in entry)
            ):
                raise ArgumentError(
                    f"{op}: the path's entry {entry} must name different operands among the {len(remaining)} "
                    "that are left"
                )
            first, *others = (remaining[each] for each in sorted(entry))
            remaining = [each for position, each in enumerate(remaining) if position not in entry]
            is_last = number == len(path) and not remaining
            for position, other in enumerate(others, 1):
                pair = [
                    self._presummed(*each) if presummed else each[0]
                    for each in ((first, other), (other, first))
                ]
                first = self._add(pair, is_last=is_last and position == len(others))
            remaining.append(first if others else self._add([first], is_last=is_last))
        if len(remaining) > 1 or not path:
            raise ArgumentError(
                f"{op}: the path {list(path)} leaves {len(remaining)} operands, and must bring them to one "
                "result"
            )

    def _size(self, labels: Iterator[int] | Sequence[int] | set[int]) -> int:
        return math.prod(self._sizes[label] for label in labels)

    def _presummed(self, source: int, partner: int) -> int:
        """An operand summed over the labels that it alone has, if that saves work."""
        term = self._terms[source]
        kept = self._size([label for label in term if self._uses[label] > 1])
        is_shared = self._size(set(self._terms[partner]) - set(term)) > 1
        fits = self.count > 2 or kept <= self._max_presummed
        return (
            self._add([source], is_last=False) if kept < self._size(term) and is_shared and fits else source
        )

    def _add(self, sources: Sequence[int], *, is_last: bool) -> int:
        terms = tuple(self._terms[each] for each in sources)
        self._uses.subtract(label for term in terms for label in term)
        # The larger operand's axes stay together and last, so that it is read, and the result written, in
        # runs.
        smaller, larger = sorted((terms[0], terms[-1]), key=self._size)
        every = (*(label for label in smaller if label not in larger), *larger)
        output = self._output if is_last else tuple(label for label in every if self._uses[label])
        self._uses.update(output)
        self._terms.append(output)
        self.nodes.append(TreeNode(tuple(sources), terms, output, self._size(every), self._size(output)))
        return len(self._terms) - 1

    def held(self) -> list[int]:
        """For each node, the elements of the intermediates that exist while it runs."""
        alive = dict[int, int]()
        counts = []
        for number, node in enumerate(self.nodes, self.count):
            alive[number] = 0 if node is self.nodes[-1] else node.size
            counts.append(sum(alive.values()))
            for source in node.sources:
                alive.pop(source, None)
        return counts


def _tree(
    op: str,
    equation: Equation,
    terms: tuple[Labels, ...],
    search: Any,
    max_elements: int | None,
    presummed: int,
) -> ContractionTree:
    """The cheapest tree, or if that holds over `max_elements` at once, the first that does not."""

    def trees() -> Iterator[ContractionTree]:
        searches: list[tuple[Any, int | None]] = [(search, None)]
        if max_elements is not None and isinstance(search, str) and len(terms) > 2:
            searches += [
                (each, limit) for limit in (max_elements, max_elements // 2) for each in (search, "greedy")
            ]
        for each, limit in searches:
            path = _search_path(op, each, terms, equation.output, equation.sizes, limit)
            for own in dict.fromkeys((presummed, 0)):
                yield ContractionTree(op, terms, equation.output, equation.sizes, path, own)

    tried = []
    for tree in trees():
        if max_elements is None or max(tree.held()) <= max_elements:
            return tree
        tried.append(tree)
    return min(tried, key=lambda tree: max(tree.held()))


_cached_tree = lru_cache(maxsize=1024)(_tree)


def tree_for(
    op: str,
    equation: Equation,
    terms: tuple[Labels, ...],
    search: Any,
    max_elements: int | None,
    presummed: int,
) -> ContractionTree:
    return (_tree if callable(search) else _cached_tree)(op, equation, terms, search, max_elements, presummed)
