"""Bringing an operand's tiles into shared memory for a matrix unit, one ahead of the tile that is in use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.formats.catalogue import bfloat16, float16, int8
from anyfloat.ir import Array, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.gpu.codes import WordArray
from anyfloat.kernels.gpu.matrix_units import MatrixUnit, SharedTile
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.kernels.loops import divide

FORMATS: dict[str, Format] = {"half": float16, "bfloat": bfloat16, "byte": int8}
#: A thread moves 16 bytes at a time. As much slack puts eight lines in different banks.
_RUN_WORDS = 4


class Source(NamedTuple):
    """Each function takes a line and a step of the tile, from which a run goes along the operand's memory."""

    #: It also takes the run's length, and gives zeros past the end of K.
    values: Callable[[Value, Value, int], Value]
    #: If the codes can be copied as they are: a cursor on the run's line, its index, and its present length.
    place: Callable[[Value, Value, int], tuple[Cursor, Value, Value]] | None


def can_copy(unit: MatrixUnit, access: Access) -> bool:
    """Whether an operand's memory can go to a tile without passing through registers."""
    is_plain = access.stride == "unit" and access.alignment == 128 and access.inner not in access.folds
    return is_plain and access.format is FORMATS[unit.kind] and ir.target().has("async_copy")


def arrive() -> None:
    """Wait until all that has been staged can be read, and until no thread reads what came before."""
    if ir.target().has("async_copy"):
        ir.effect("wait_for_copies")
    ir.barrier()


@dataclass(frozen=True)
class Staging:
    unit: MatrixUnit
    lines: int
    depth: int
    #: Whether the operand's memory runs along K, and not across the lines.
    is_along_depth: bool

    @property
    def _is_transposed(self) -> bool:
        return not self.is_along_depth and self.unit.transposes

    @property
    def _shape(self) -> tuple[int, int]:
        """Its rows in shared memory, and the words of each."""
        outer, inner = (self.depth, self.lines) if self._is_transposed else (self.lines, self.depth)
        return outer, inner // self.unit.per_word

    @property
    def words(self) -> int:
        return self._shape[0] * (self._shape[1] + _RUN_WORDS)

    def tile(self, array: Array, origin: Value) -> SharedTile:
        return SharedTile(array, origin, self._shape[1] + _RUN_WORDS, self._is_transposed)

    def begin(self, tile: SharedTile, source: Source, thread: Value) -> Callable[[], None]:
        """Start to fill a tile, and give what finishes that. Work between the two hides the latency."""
        if self.is_along_depth or self._is_transposed:
            stores = self._runs(tile, source, thread)
        else:
            stores = self._transposed_words(tile, source, thread)

        def finish() -> None:
            for place, words in stores:
                tile.array.store(tile.origin + place, words, manner="aligned")

        return finish

    def _runs(self, tile: SharedTile, source: Source, thread: Value) -> list[tuple[Value, Value]]:
        rows, words = self._shape
        lanes = _RUN_WORDS * self.unit.per_word
        stores = []
        for task in tasks_of(thread, rows * words // _RUN_WORDS):
            row, run = divide(task, task.like(words // _RUN_WORDS))
            line, step = (run * lanes, row) if self._is_transposed else (row, run * lanes)
            place = row * tile.pitch + run * _RUN_WORDS
            if source.place is None:
                stores.append((place, self.unit.words(source.values(line, step, lanes))))
                continue
            cursor, index, count = source.place(line, step, lanes)
            address = WordArray(cursor.access.name, cursor.access.format).address(cursor.offset + index)
            size = (ir.maximum(count, 0) * (4 // self.unit.per_word)).convert(ir.i32)
            ir.effect("copy_async", tile.array.address(tile.origin + place), address, size)
        return stores

    def _transposed_words(self, tile: SharedTile, source: Source, thread: Value) -> list[tuple[Value, Value]]:
        """A thread loads four lines at each of the steps that fill a word."""
        count = self.unit.per_word
        stores = []
        for task in tasks_of(thread, self.lines // 4 * self._shape[1]):
            word, group = divide(task, task.like(self.lines // 4))
            runs = [ir.split(source.values(group * 4, word * count + n, 4), 1) for n in range(count)]
            for number, steps in enumerate(zip(*runs, strict=True)):
                stores.append(((group * 4 + number) * tile.pitch + word, self.unit.words(ir.join(steps))))
        return stores


def tasks_of(thread: Value, count: int) -> list[Value]:
    """Give a thread's share of some tasks. Spare threads repeat the last, so that no branch is needed."""
    firsts = range(0, count, WORKGROUP_SIZE)
    return [thread + n if n + WORKGROUP_SIZE <= count else ir.minimum(thread + n, count - 1) for n in firsts]
