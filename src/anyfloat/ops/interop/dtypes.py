"""The limits of formats, and the format that operands promote to."""

from typing import Any

import numpy as np

from anyfloat.core.apply import as_operand
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import DEFAULTS, Format, FormatLike, dtype, limits, promote


def format_of(given: Any) -> Format:
    return dtype(given.dtype if isinstance(given, Tensor | np.ndarray | np.generic) else given)


def finfo(type: FormatLike | Tensor, /) -> limits.FloatInfo:
    """The limits of a float, complex or block format.

    They are `bits`, `eps`, `max`, `min`, `smallest_normal`, `smallest_subnormal`, `nmant`, `nexp`, `dtype`.

    >>> import anyfloat as af
    >>> af.finfo("e4m3").max, af.finfo("e4m3").eps
    (448.0, 0.125)
    """
    return limits.float_info(format_of(type))


def iinfo(type: FormatLike | Tensor, /) -> limits.IntegerInfo:
    """The limits of an integer format: `bits`, `max`, `min` and `dtype`.

    >>> import anyfloat as af
    >>> af.iinfo(af.int4).min
    -8
    """
    return limits.integer_info(format_of(type))


def result_type(*arrays_and_dtypes: FormatLike | Tensor | complex) -> Format:
    """The format that arithmetic on some tensors, formats and Python numbers gives.

    >>> import anyfloat as af
    >>> af.result_type("e4m3", "e5m2"), af.result_type(af.mxfp4, af.float16), af.result_type(af.int8, 0.5)
    (bfloat16, float16, float32)
    """
    if not arrays_and_dtypes:
        raise OperandError("result_type: needs at least one tensor or format")
    given = [as_operand("result_type", x) if isinstance(x, np.generic) else x for x in arrays_and_dtypes]
    formats = [format_of(each) for each in given if type(each) not in DEFAULTS]
    return promote(formats, [type(each) for each in given if type(each) in DEFAULTS])
