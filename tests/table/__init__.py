"""The table of ops. A row gives an op its tests in every format, layout and device, and of its gradient."""

from tests.table import arithmetic, bits, comparisons, functions, reductions, rounding

ELEMENTWISE = [*arithmetic.ROWS, *functions.ROWS, *comparisons.ROWS, *bits.ROWS, *rounding.ROWS]
REDUCTIONS = reductions.ROWS
BY_NAME = {row.name: row for row in (*ELEMENTWISE, *REDUCTIONS, rounding.NEXTAFTER)}
