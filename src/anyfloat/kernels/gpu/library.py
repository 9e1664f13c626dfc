"""The products that a vendor's library could compute to our rules, in its terms."""

import math

from anyfloat.backends.driver import Matrix, PlainProduct
from anyfloat.formats import FloatFormat, arithmetic_format, float32, real_part
from anyfloat.formats.catalogue import tfloat32
from anyfloat.kernels.matrices import COLUMN, DEPTH, ROW, Matrices
from anyfloat.kernels.problems import Operand


def plain_product(product: Matrices) -> PlainProduct | None:
    """Operands of one IEEE 754 format, used as they are, with wide totals and one strided axis of batches."""
    left, right, output, total = (
        product.left.operand,
        product.right.operand,
        product.output,
        product.total.format,
    )
    format, entering = left.format, {each.prologue.exact_format for each in (product.left, product.right)}
    keeps_ten_bits = format is float32 and entering == {tfloat32}
    if not (
        right.format is format
        and total is arithmetic_format(format)
        and output.format in (format, total)
        and (entering == {format} or keeps_ten_bits)
        and product.epilogue.is_one_cast
        and len(product.batch_labels) <= 1
        and product.batches * product.rows * product.columns * product.depth
    ):
        return None
    first, second, result = (
        _matrix(left, ROW, DEPTH),
        _matrix(right, DEPTH, COLUMN),
        _matrix(output, ROW, COLUMN),
    )
    return (
        PlainProduct(product.batches, first, second, result, keeps_ten_bits)
        if first and second and result
        else None
    )


def _matrix(operand: Operand, down: int, across: int) -> Matrix | None:
    part, bits = real_part(operand.format), operand.format.storage_bits
    if (
        not isinstance(part, FloatFormat)
        or part.bits < 16
        or part is not FloatFormat(part.exponent_bits, part.mantissa_bits)
    ):
        return None
    *batch, _, _, _ = layout = operand.layout
    if any(axis.stride < 0 for axis in layout):
        return None
    return Matrix(
        part.exponent_bits,
        part.mantissa_bits,
        operand.format.kind == "c",
        (layout[down].size, layout[across].size),
        (layout[down].stride, layout[across].stride),
        batch[0].stride if batch else 0,
        math.gcd(max(operand.placement.alignment, bits), operand.origin * bits) // 8,
    )
