"""The format of each op of a program, in a row and in a mix."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, real_part
from anyfloat.ops.precision.rounding import Rounding
from anyfloat.ops.precision.storing import Note, rounded
from anyfloat.sweep.programs.lines import UserCode

#: An observer is given a site, and a value there before it was rounded and after.
Observer = Callable[[str, Tensor, Tensor], None]


class Treatment(Rounding):
    """Chooses the format of each op of a program, and shows each rounding to any observer."""

    repeats_draws = True

    def __init__(self, code: UserCode, observer: Observer | None, mode: str | None) -> None:
        self.code = code
        self.mode = mode
        self._observer = observer
        #: The copy that a program's `af.precision(rounding=)` makes shares this.
        self._has_acted = [False]

    @property
    def has_acted(self) -> bool:
        """Whether any op has been given a format."""
        return self._has_acted[0]

    def acted(self) -> None:
        self._has_acted[0] = True

    @abstractmethod
    def format_at(self, site: str) -> Format:
        """The format of an input, and of the arrays that a line makes."""

    def note_at(self, site: str) -> Note | None:
        return self._observer and partial(self._observer, site)

    def _here(self, format: Format | None = None) -> tuple[Format, Note | None]:
        self.acted()
        site = self.code.line() if self._observer or format is None else ""
        return format or self.format_at(site), self.note_at(site)


class EveryOp(Treatment):
    """Every op reads its operands in one format, and rounds its results to it."""

    def __init__(
        self, format: Format, code: UserCode, observer: Observer | None = None, mode: str | None = None
    ) -> None:
        super().__init__(code, observer, mode)
        self._format = real_part(format)

    def format_at(self, site: str) -> Format:
        return self._format

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        return None if is_chosen and op.role in ("makes", "draws") else self._here(self._format)

    def entered(self, x: Tensor, format: Format, note: Note | None, *, is_array: bool) -> Tensor:
        return x if real_part(x.dtype) is format else rounded(x, format, note, self.mode)


class AsChosen(EveryOp):
    """The program has put the format where it wants it. An op on that alone gives it, a block format too."""

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        is_alone = floats and all(real_part(x.dtype) is self._format for x in floats)
        return self._here(self._format) if is_alone and not is_chosen else None


class ByLine(Treatment):
    """Each line's results are rounded to its own format. Values that are only moved keep theirs."""

    def __init__(
        self,
        formats: Mapping[str, Format],
        others: Format,
        code: UserCode,
        observer: Observer | None = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(code, observer, mode)
        self._formats = formats
        self._others = others

    def format_at(self, site: str) -> Format:
        return self._formats.get(site, self._others)

    def format_for(
        self, op: Operation, floats: Sequence[Tensor], *, is_chosen: bool
    ) -> tuple[Format, Note | None] | None:
        if op.role in ("moves", "writes"):
            formats = {x.dtype for x in floats}
            is_block = op.role == "moves" and len(formats) == 1 and floats[0].dtype.is_block
            return (floats[0].dtype, None) if is_block else None
        return None if is_chosen and op.role in ("makes", "draws") else self._here()

    def entered(self, x: Tensor, format: Format, note: Note | None, *, is_array: bool) -> Tensor:
        return rounded(x, format, note, self.mode) if is_array else x
