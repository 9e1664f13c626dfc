"""A microkernel's product on AMX, with its accumulators in four tile registers."""

from dataclasses import replace
from typing import TypeVar

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.cpu import amx
from anyfloat.kernels.cpu.amx import SIDE
from anyfloat.kernels.cpu.gemm.microkernel import FEW_ROWS, Destination, Microkernel, Panel

_Micro = TypeVar("_Micro", bound=Microkernel)
#: The first of the two tiles that take each operand in turn.
_LEFT = 4
_RIGHT = 6


def tiled(micro: _Micro, rows: int) -> _Micro:
    """The microkernel with the shape for tiles. Storing them is slow, so many rows take long chunks of K."""
    lines = SIDE if rows <= SIDE else 2 * SIDE
    return replace(
        micro,
        lines=lines,
        vectors=2,
        run=SIDE,
        chunk_bytes=1024 if rows <= FEW_ROWS else 4096,
        uses_tiles=True,
    )


def _corners(micro: Microkernel) -> list[tuple[int, int]]:
    """The first row and column of each accumulator tile."""
    return [(row, column) for row in range(0, micro.mr, SIDE) for column in range(0, micro.nr, SIDE)]


def _multiply(micro: Microkernel, instruction: str, left: Panel, right: Panel, steps: ir.Operand) -> None:
    with ir.loop(0, steps, micro.run) as step:
        for tile, (row, column) in enumerate(_corners(micro)):
            first = _LEFT + row // SIDE
            second = _RIGHT + column // SIDE
            if not column:
                amx.load(first, left.array, left.at + step * micro.mr + row * micro.run, micro.run)
            if not row:
                amx.load(second, right.array, right.at + step * micro.nr + column, micro.nr, is_reused=False)
            amx.add_product(instruction, tile, first, second)


def stage_tile_product(
    micro: Microkernel, instruction: str, left: Panel, right: Panel, steps: ir.Operand, staged: Panel
) -> None:
    """Store the product as [MR][NR]."""
    for tile in range(len(_corners(micro))):
        amx.zero(tile)
    _multiply(micro, instruction, left, right, steps)
    for tile, (row, column) in enumerate(_corners(micro)):
        amx.store(tile, staged.array, staged.at + (row * micro.nr + column), micro.nr)


def add_tile_product(
    micro: Microkernel, instruction: str, left: Panel, right: Panel, steps: Value, destination: Destination
) -> None:
    """Whole tiles go straight to their destination. Only integers start from it: float sums stay short."""
    places = [destination.at + row * destination.stride + column for row, column in _corners(micro)]
    is_whole = (destination.rows >= micro.mr) & (destination.columns >= micro.nr)
    with ir.when(is_whole if micro.element.is_integer else is_whole & ~destination.adds):
        with ir.when(destination.adds):
            for tile, place in enumerate(places):
                amx.load(tile, destination.array, place, destination.stride)
        with ir.otherwise():
            for tile in range(len(places)):
                amx.zero(tile)
        _multiply(micro, instruction, left, right, steps)
        for tile, place in enumerate(places):
            amx.store(tile, destination.array, place, destination.stride)
    with ir.otherwise():
        staged = ir.shared_array(micro.element, micro.mr * micro.nr)
        stage_tile_product(micro, instruction, left, right, steps, Panel(staged, steps.like(0)))
        micro.store_staged(staged, destination)
