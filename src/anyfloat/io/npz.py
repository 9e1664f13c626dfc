"""NumPy's .npz format: a zip file with a .npy file for each name."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, Error
from anyfloat.formats import TableFormat
from anyfloat.io import npy, tables
from anyfloat.io.checks import Unreadable, about, shown
from anyfloat.io.contents import Value, spec_of, write_value
from anyfloat.io.host_memory import Allocate, read_planes
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile

_SUFFIX = ".npy"
#: The methods that NumPy uses, with the most bytes that each can make of one.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_LONGEST_NAME = 0xFFFF
_UNIX = 3
#: This comment of the zip file marks it as plain.
_PLAIN = b"anyfloat: plain"


def read(file: OpenFile) -> dict[str, LazyTensor]:
    """The tensors of a .npz file. They are never mapped, since they may be compressed and have checksums."""
    with _zip_errors():
        archive = zipfile.ZipFile(file.stream)
        members = _members(archive, file.size)
    file.is_plain = archive.comment == _PLAIN

    def read_table(name: str, member: zipfile.ZipInfo) -> TableFormat:
        with _zip_errors(), archive.open(member) as stream:
            return npy.read_table(stream, name)

    def tensor(member: zipfile.ZipInfo, header: npy.Header, allocate: Allocate) -> Tensor:
        with _zip_errors(), archive.open(member) as stream:
            npy.read_header(stream)
            return header.tensor(read_planes(stream, allocate(header.stored)))

    named_tables = tables.NamedTables(members, read_table)
    tensors = {}
    for name, member in members.items():
        with about(name), _zip_errors(), archive.open(member) as stream:
            header = npy.read_header(stream)
            header.check_room(member.file_size - stream.tell())
            header = header.described(named_tables)
        tensors[name] = file.lazy(
            name, header.spec.format, header.spec.shape, partial(tensor, member, header)
        )
    return {name: each for name, each in tensors.items() if name not in named_tables.found}


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Unreadable(f"the zip file is broken or cut short ({shown(str(error))})") from None


def _members(archive: zipfile.ZipFile, size: int) -> dict[str, zipfile.ZipInfo]:
    """The members by name.

    Memory is allocated by their sizes, so any that the file cannot meet is refused.
    """
    members = {}
    claimed = 0
    for member in archive.infolist():
        name = member.filename.removesuffix(_SUFFIX)
        if name == member.filename:
            raise Unreadable(f"it holds {shown(name)}, which is not a .npy file", "Save it with numpy.savez")
        if name in members:
            raise Unreadable(f"it holds {shown(name)} twice")
        if member.compress_type not in _EXPANSION or member.flag_bits & 1:
            raise Unreadable(
                f"{shown(name)} is encrypted, or compressed by a method that NumPy does not use",
                "Save it with numpy.savez or numpy.savez_compressed",
            )
        claimed += member.compress_size
        most = member.compress_size * _EXPANSION[member.compress_type]
        if claimed > size or member.file_size > most or not 0 <= member.header_offset < size:
            raise Unreadable(f"{shown(name)} claims bytes that the zip file does not have")
        members[name] = member
    return members


def write(file: BinaryIO, values: Mapping[str, Value], is_plain: bool = False) -> None:
    values = {**values, **tables.table_arrays(values)}
    members = {name: _member(name) for name in values}
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _PLAIN if is_plain else b""
        for name, value in values.items():
            header = npy.header_for(value)
            # The size decides whether the member needs 64-bit fields.
            members[name].file_size = len(header) + sum(spec_of(value).plane_bytes)
            with archive.open(members[name], "w") as stream:
                stream.write(header)
                write_value(stream.write, value)


def _member(name: str) -> zipfile.ZipInfo:
    """A zip entry with no trace of the time or the system, so that equal tensors give equal files."""
    member = zipfile.ZipInfo(name + _SUFFIX)
    if member.filename != name + _SUFFIX or len(member.filename.encode()) > _LONGEST_NAME:
        raise ArgumentError(f"save: a zip file cannot hold the name {shown(name)}; give the tensor another")
    member.create_system = _UNIX
    member.external_attr = 0o644 << 16
    return member
