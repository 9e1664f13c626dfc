"""The parts of complex numbers."""

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.primitives import View
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.formats import real_part
from anyfloat.layout import Axis, placement_of
from anyfloat.numerics.number import Complex, Number, parts_of
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.define import unary
from anyfloat.runtime.views import spec_for


@unary(rules.arithmetic, lambda g, y, x: (g.conj(),), cost=0)
def conj(x: Number) -> Number:
    """The complex conjugate. A real number is its own.

    >>> import anyfloat as af
    >>> af.conj(af.asarray([1 + 2j])).tolist()
    [(1-2j)]
    """
    return Complex(x.real, -x.imag) if isinstance(x, Complex) else x


@unary(rules.real_result, lambda g, y, x: (g,), cost=0)
def _real(x: Number) -> Number:
    return parts_of(x)[0]


@unary(rules.real_result, lambda g, y, x: (g * 1j,), cost=0)
def _imag(x: Number) -> Number:
    return x.imag if isinstance(x, Complex) else x.like(0)


def _part(view: View, x: Tensor, number: int) -> Tensor:
    layout = tuple(Axis(axis.size, 2 * axis.stride) for axis in x._spec.layout)
    address, offset = x._fields
    format = real_part(x.dtype)
    spec = spec_for(format, layout, x.device, placement_of(2 * offset + number, format.storage_bits), True)
    return apply(view, (x,), (spec, (address, 2 * offset + number), None))


_REAL = View("real", lambda gradient, _: gradient)
_IMAG = View("imag", lambda gradient, _: gradient * 1j)


def real(x: Tensor, /) -> Tensor:
    """The real parts, as a view; also `x.real`.

    >>> import anyfloat as af
    >>> af.real(af.asarray([1 + 2j])).tolist()
    [1.0]
    """
    x = as_tensor("real", x)
    if x.dtype.kind != "c":
        return x
    return _real(x) if type(x) is Symbol else _part(_REAL, x, 0)


def imag(x: Tensor, /) -> Tensor:
    """The imaginary parts, as a view; also `x.imag`. Those of a real tensor are new zeros.

    >>> import anyfloat as af
    >>> af.imag(af.asarray([1 + 2j])).tolist()
    [2.0]
    """
    x = as_tensor("imag", x)
    if type(x) is Symbol or x.dtype.kind != "c":
        return _imag(x)
    return _part(_IMAG, x, 1)
