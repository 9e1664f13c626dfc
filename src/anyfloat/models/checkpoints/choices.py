"""What `dtype=` means for a model: the format of each weight matrix, and that of all else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import BlockFormat, Format, FormatLike, dtype, float32, widest_arithmetic

Choice = FormatLike | Mapping[str, FormatLike] | None


def real_format(name: str, given: FormatLike) -> Format:
    format = dtype(given)
    if format.kind != "f":
        raise FormatError(
            f"models.load: {name} must be a real float or block format, got {format}; for integers use q8_0 "
            "or q4_0"
        )
    return format


class Formats:
    def __init__(self, choice: Choice, default_activations: Format = float32) -> None:
        """`default_activations` is the format of the activations if there is no choice."""
        given: Mapping[str, FormatLike] = {}
        if isinstance(choice, Mapping):
            given = choice
        elif choice is not None:
            given = {"*": choice}
        if not all(isinstance(each, str) for each in given):
            raise OperandError(
                f"models.load: the keys of dtype must be patterns such as '*.mlp.*', got {list(given)}"
            )
        # The pattern that spells out most of a name wins, and of equals the first.
        patterns = sorted(given, key=lambda pattern: -len(pattern.replace("*", "")))
        self._formats = {each: real_format("dtype", given[each]) for each in patterns}
        self._unmatched = set(given)
        self._layers = list[str]()
        self.activations = (
            default_activations if choice is None else widest_arithmetic([float32, *self._formats.values()])
        )
        if given and not isinstance(choice, Mapping):
            format = self._formats["*"]
            if format.bits >= 16 and not isinstance(format, BlockFormat):
                self.activations = format

    def of_layer(self, names: Sequence[str]) -> Format | None:
        """The format chosen for a layer, if any.

        A layer has several names if its matrix is tied. A pattern may match any run of a name's parts.
        """
        self._layers.append(names[0])
        matching = [
            pattern
            for pattern in self._formats
            if any(fnmatchcase(f".{name}.weight.", f"*.{pattern}.*") for name in names)
        ]
        self._unmatched -= set(matching)
        return self._formats[matching[0]] if matching else None

    def check_all_used(self) -> None:
        if self._unmatched:
            raise ArgumentError(
                f"models.load: no layer matches {min(self._unmatched)!r} in dtype; only those with a weight "
                f"matrix take a format, such as {', '.join(self._layers[:8])}"
            )
