"""What `dtype=` and `compute=` mean for a model: the formats of each layer, and that of all else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import Format, FormatLike, dtype, float32, widest_arithmetic

Choice = FormatLike | Mapping[str, FormatLike | None] | None


def real_format(name: str, given: FormatLike, op: str = "models.load") -> Format:
    format = dtype(given)
    if format.kind != "f":
        raise FormatError(
            f"{op}: {name} must be a real float or block format, got {format}; for integers use q8_0 or q4_0"
        )
    return format


def is_narrow(format: Format) -> bool:
    return format.bits < 16 or format.is_block


class Patterns:
    """An option that gives all layers one format, or maps patterns of their names to formats or to None."""

    def __init__(self, option: str, choice: Choice, op: str = "models.load") -> None:
        given: Mapping[str, FormatLike | None] = {}
        if isinstance(choice, Mapping):
            given = choice
        elif choice is not None:
            given = {"*": choice}
        if not all(isinstance(each, str) for each in given):
            raise OperandError(
                f"{op}: the keys of {option} must be patterns such as '*.mlp.*', got {list(given)}"
            )
        # The pattern that spells out most of a name wins, and of equals the first.
        ranked = sorted(given.items(), key=lambda item: -len(item[0].replace("*", "")))
        self._op = op
        self._option = option
        self._formats = {
            pattern: None if format is None else real_format(option, format, op) for pattern, format in ranked
        }
        self._unmatched = set(given)
        self._layers = list[str]()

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
                f"{self._op}: no layer matches {min(self._unmatched)!r} in {self._option}; only those with "
                f"a weight matrix take a format, such as {', '.join(self._layers[:8])}"
            )


class Formats(Patterns):
    """What `dtype=` says of the matrices and of the activations."""

    def __init__(self, choice: Choice, default_activations: Format = float32) -> None:
        """`default_activations` is the format of the activations if there is no choice."""
        super().__init__("dtype", choice)
        chosen = [format for format in self._formats.values() if format is not None]
        self.activations = default_activations if choice is None else widest_arithmetic([float32, *chosen])
        if chosen and not isinstance(choice, Mapping):
            (format,) = chosen
            if not is_narrow(format):
                self.activations = format

    def has_narrow_matrices(self, stored: Iterable[Format]) -> bool:
        """Whether the choice leaves any matrix narrow, of a checkpoint that has them in these formats."""
        chosen = list(self._formats.values())
        keeps_some = None in chosen or "*" not in self._formats
        return any(is_narrow(each) for each in (*chosen, *(stored if keeps_some else ())) if each is not None)
