"""The contract problem: which of three forms a product takes."""

from anyfloat.kernels.cpu.blocked import schedule_blocked
from anyfloat.kernels.cpu.direct import schedule_direct
from anyfloat.kernels.cpu.skinny import MOST_ROWS, schedule_skinny
from anyfloat.kernels.matrices import COLUMN, DEPTH, Matrices
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Schedule

#: Up to so many multiplications in one product, packing costs more than it saves: for any operands, and
#: for those that need no decoding and no gathering.
_SMALL, _SMALL_AND_READY = 36**3, 128**3
#: The direct form adds in index order, which is accurate enough for short sums only.
_SHORT_DEPTH = 256


def _is_ready(product: Matrices) -> bool:
    is_wide = all(each.operand.format is product.total.format for each in (product.left, product.right))
    return is_wide and product.right.operand.layout[COLUMN].stride == 1


def schedule_contraction(schedule: Schedule, problem: Contraction) -> None:
    product = Matrices.of(problem)
    rows, columns, depth = product.rows, product.columns, product.depth
    if product.batches * rows * columns == 0:
        return
    upright, wide = product.upright(), product if rows <= columns else product.transposed()
    thin = min(rows, columns)
    has_long_dots = thin <= MOST_ROWS and depth >= 32 and wide.right.runs_along(DEPTH, COLUMN)
    small = _SMALL_AND_READY if thin > MOST_ROWS and _is_ready(upright) else _SMALL
    is_small = rows * columns * depth <= small and depth <= _SHORT_DEPTH and not has_long_dots
    if product.total.is_sequential or is_small or depth <= 4:
        schedule_direct(schedule, upright if upright.columns >= 8 or thin > MOST_ROWS else wide)
    elif thin <= MOST_ROWS or (rows * columns <= 1024 and depth >= 64 * max(rows, columns)):
        schedule_skinny(schedule, wide)
    else:
        # The right operand is packed where it is used, so a large one is cheaper there than a tidy output.
        schedule_blocked(schedule, wide if 8 * thin <= min(max(rows, columns), depth) else upright)
