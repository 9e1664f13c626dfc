"""Intel's AMX: eight tile registers, each of up to 16 rows of 16 words, and their products."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from anyfloat import ir
from anyfloat.ir import Array, Value

#: The rows of a whole tile, and the words in each.
SIDE = 16
BFLOAT16 = "tdpbf16ps"


def byte_product(is_left_signed: bool, is_right_signed: bool) -> str:
    """The name of the instruction that multiplies tiles of bytes."""
    left, right = ("s" if is_signed else "u" for is_signed in (is_left_signed, is_right_signed))
    return f"tdpb{left}{right}d"


@contextmanager
def configured(shapes: Sequence[tuple[int, int]] = ((SIDE, SIDE),) * 8) -> Iterator[None]:
    """Give each tile its rows and words, and afterwards those it had: llama.cpp sets its own only once."""
    record = [1] + [0] * 63
    for number, (rows, words) in enumerate(shapes):
        record[16 + 2 * number] = 4 * words
        record[48 + number] = rows
    earlier = ir.private_array(ir.u8, len(record))
    ir.effect("tile", earlier.address(0), attribute=("sttilecfg",))
    ir.effect("tile", ir.table(record, ir.u8).address(0), attribute=("ldtilecfg",))
    yield
    ir.effect("tile", earlier.address(0), attribute=("ldtilecfg",))


def zero(tile: int) -> None:
    ir.effect("tile", attribute=("tilezero", tile))


def load(tile: int, array: Array, at: ir.Operand, pitch: ir.Operand, *, is_reused: bool = True) -> None:
    """Load rows that lie `pitch` words apart. One that is not reused spares the first-level cache."""
    name = "tileloadd64" if is_reused else "tileloaddt164"
    ir.effect("tile", array.address(at), _bytes(pitch), attribute=(name, tile))


def store(tile: int, array: Array, at: ir.Operand, pitch: ir.Operand) -> None:
    ir.effect("tile", array.address(at), _bytes(pitch), attribute=("tilestored64", tile))


def add_product(instruction: str, accumulator: int, left: int, right: int) -> None:
    ir.effect("tile", attribute=(instruction, accumulator, left, right))


def _bytes(words: ir.Operand) -> Value:
    return ir.constant(4, ir.i64) * words
