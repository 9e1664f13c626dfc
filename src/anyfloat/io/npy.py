"""NumPy's .npy format. NumPy reads and writes the header, and nothing is ever unpickled.

The tables of a tensor's format follow its array, each as a further one, as when `numpy.save` is called again.
"""

import io
from typing import IO, Any, NamedTuple

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import Format, TableFormat, dtype
from anyfloat.io import descriptions, tables
from anyfloat.io.checks import Unreadable, checked_shape, shown
from anyfloat.io.contents import Value, bytes_of, spec_of, write_value
from anyfloat.io.host_memory import Allocate
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile
from anyfloat.layout import Shape
from anyfloat.ops.manipulation.views import transpose
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec

#: NumPy's own types, by their codes without the byte order.
_CODES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
_FORMATS = {code: dtype(np.dtype(code)) for code in _CODES}
_DTYPES = {format: np.dtype("<" + code) for code, format in _FORMATS.items()}
#: Any other format is a record with this one field, whose title is the description.
_FIELD = "bits"
#: `numpy.load` has this limit too.
_LONGEST_HEADER = 10_000


class Header(NamedTuple):
    #: This is the spec of the tensor that is loaded, once `described` has read any description.
    spec: Spec
    #: This is the spec of the array as it lies in the file, which may be a carrier.
    stored: Spec
    element: np.dtype[Any]
    is_fortran: bool
    description: str | None

    def described(self, read_table: tables.ReadTable) -> "Header":
        if self.description is None:
            return self
        return self._replace(spec=descriptions.carried_spec(self.description, self.spec, read_table))

    def check_room(self, available: int, *, is_last: bool = True) -> None:
        needed = self.stored.plane_bytes[0]
        if needed > available or (is_last and needed < available):
            fault = "is cut short" if needed > available else "goes on after its array"
            shape = self.stored.shape[::-1] if self.is_fortran else self.stored.shape
            raise Unreadable(
                f"it {fault}: {self.stored.format} of shape {shape} takes {needed} bytes, "
                f"and {available} are there"
            )

    def tensor(self, x: Tensor) -> Tensor:
        """The tensor that the stored array stands for, on the same memory."""
        if not self.element.isnative:
            bytes_of(x).view(self.element).byteswap(inplace=True)
        x = transpose(x).detach() if self.is_fortran else x
        return x if self.spec.format is x.dtype else descriptions.restore(self.spec, x)


def read(file: OpenFile) -> LazyTensor:
    stream = file.stream
    header = read_header(stream)
    begin = stream.tell()
    header.check_room(file.size - begin, is_last=False)
    end = stream.seek(begin + header.stored.plane_bytes[0])

    def next_table(name: str) -> TableFormat:
        if stream.tell() == file.size:
            raise tables.missing(name)
        with tables.about_table(name):
            return read_table(stream, name)

    header = header.described(next_table)
    header.check_room(file.size - begin - (stream.tell() - end))

    def tensor(allocate: Allocate) -> Tensor:
        with file.reading():
            return header.tensor(file.tensor(header.stored, begin, allocate))

    return LazyTensor(header.spec.format, header.spec.shape, tensor)


def read_header(file: IO[bytes]) -> Header:
    shape, is_fortran, stored = _header(file)
    description, element = _unwrapped(stored)
    spec = dense_spec(_format(element), shape, CPU)
    stored_spec = dense_spec(spec.format, shape[::-1], CPU) if is_fortran else spec
    return Header(spec, stored_spec, element, is_fortran, description)


def read_table(file: IO[bytes], name: str) -> TableFormat:
    """Read the array that comes next as a table's values."""
    header = read_header(file)
    data = _read_exactly(file, tables.table_bytes(header.spec))
    return tables.checked_table(name, np.frombuffer(data, header.element).astype("<f8").tobytes())


def _read_exactly(file: IO[bytes], count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise Unreadable("it is cut short")
    return data


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    magic = np.lib.format.MAGIC_PREFIX
    if file.read(len(magic)) != magic:
        raise Unreadable("it does not begin as a .npy file does", "Check its extension, or save it again")
    major, minor = _read_exactly(file, 2)
    if major not in (1, 2, 3) or minor:
        raise Unreadable(f"it has version {major}.{minor} of the .npy format, and 1.0 to 3.0 are known")
    prefix = _read_exactly(file, 2 if major == 1 else 4)
    length = int.from_bytes(prefix, "little")
    if length > _LONGEST_HEADER:
        raise Unreadable(f"its header has {length} bytes, and NumPy allows {_LONGEST_HEADER}")
    text = _read_exactly(file, length)
    # Version 3 differs from 2 only in how the names of a record's fields are encoded.
    parse = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    try:
        shape, is_fortran, stored = parse(io.BytesIO(prefix + text))
    except Exception:  # it runs Python's parser and NumPy's, which raise errors of many types
        if b"'<f1'" in text:  # what NumPy writes for the e5m2 of ml_dtypes
            raise _lost_type("<f1") from None
        raise Unreadable(f"its header {shown(text.decode('latin1').strip())} is not valid") from None
    return checked_shape(shape), is_fortran, stored


def _unwrapped(stored: np.dtype[Any]) -> tuple[str | None, np.dtype[Any]]:
    """The description, if there is one, and the type of the array's elements."""
    if stored.fields and stored.names == (_FIELD,):
        element, _, *title = stored.fields[_FIELD]
        if title and isinstance(title[0], str) and element.itemsize == stored.itemsize:
            return title[0], element
    return None, stored


def _format(element: np.dtype[Any]) -> Format:
    if element.hasobject:
        raise Unreadable(
            "it holds pickled Python objects, and loading those could run any code",
            "Save it as an array of numbers",
        )
    if element.kind == "V" and element.names is None:
        raise _lost_type(element.str)
    if element.str[1:] not in _FORMATS:
        raise Unreadable(
            f"it holds {shown(str(element))}, which is not a number format that anyfloat has",
            "Read it with numpy.load, and convert it",
        )
    return _FORMATS[element.str[1:]]


def _lost_type(code: str) -> Unreadable:
    return Unreadable(
        f"it holds raw bytes of unknown type ({code}), as numpy.save writes for bfloat16 and its kin",
        "Save such arrays with anyfloat.save, which keeps the format",
    )


def header_for(value: Value) -> bytes:
    spec = spec_of(value)
    if spec.format in _DTYPES:
        stored: Any = _DTYPES[spec.format].str
    else:
        title = descriptions.describe(spec)
        spec = descriptions.carrier_spec(spec)
        stored = [((title, _FIELD), _DTYPES[spec.format].str)]
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": stored, "fortran_order": False, "shape": spec.shape}
    )
    if header.tell() > _LONGEST_HEADER:
        raise FormatError(
            f"save: the description needs a header of {header.tell()} bytes, and NumPy allows "
            f"{_LONGEST_HEADER}; use .safetensors"
        )
    return header.getvalue()


def write(file: IO[bytes], value: Value) -> None:
    for array in (value, *tables.table_arrays({"": value}).values()):
        file.write(header_for(array))
        write_value(file.write, array)
