"""The values of table formats, which are stored beside a format's name, since that may hold only a digest."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np

from anyfloat.errors import ArgumentError, FileFormatError, FormatError
from anyfloat.formats import Format, TableFormat, float64
from anyfloat.formats.base import known_names
from anyfloat.formats.tables import MOST_VALUES, by_digest
from anyfloat.io.checks import Unreadable, shown
from anyfloat.io.contents import Value
from anyfloat.runtime.views import Spec

DIGEST_NAME = re.compile(r"table[0-9]{1,2}_[0-9a-f]{12}")
#: In a file of named arrays, a table's values are the array whose name is this and the table's.
_PREFIX = "anyfloat."
_VALUE_BYTES = 8
#: Such a function gives the table that a file holds under a digest name.
ReadTable: TypeAlias = Callable[[str], TableFormat]
_Entry = TypeVar("_Entry")


def tables_to_json(formats: Iterable[Format]) -> dict[str, str]:
    """What a JSON document must hold beside the names of these formats, for another process to resolve them.

    It maps the name of each table to its values, as little-endian float64 in base64. It is empty if the names
    say everything.

    >>> import anyfloat as af
    >>> stored = tables_to_json([af.nf4, af.BlockFormat(af.TableFormat(range(64)), 32, "float16")])
    >>> tables_from_json(stored, "load: the config")
    >>> [af.dtype(name).max for name in stored]
    [63.0]
    """
    tables = tables_in(formats).items()
    return {name: base64.b64encode(table.data).decode() for name, table in tables if table.name == name}


def tables_from_json(stored: Any, where: str) -> None:
    """Check and make the tables that `tables_to_json` gave, after which `dtype` resolves their names.

    `where` names the op and the document, and begins the message of a `FileFormatError`.
    """
    try:
        if not isinstance(stored, dict):
            raise Unreadable(f"the tables must map names to text, and are {shown(stored)}")
        for name, text in stored.items():
            with about_table(name):
                checked_table(name, _from_base64(text))
    except Unreadable as error:
        raise FileFormatError(f"{where}: {error.problem}. {error.remedy}") from None


def _from_base64(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise Unreadable(f"{shown(text)} is not base64") from None


def tables_in(formats: Iterable[Format]) -> dict[str, TableFormat]:
    """The tables that some formats are made of and that are not built in, by their digest names."""
    components = (each for format in formats for each in format.components)
    tables = (cast(TableFormat, each) for each in components if each.codec == "table")
    return {table.digest_name: table for table in tables if table not in known_names}


def table_arrays(values: Mapping[str, Value]) -> dict[str, Value]:
    """The arrays that a file holds beside some named tensors: one for each table, however many use it."""
    formats = (value.dtype for value in values.values() if isinstance(value.dtype, Format))
    arrays: dict[str, Value] = {_PREFIX + name: table.values for name, table in tables_in(formats).items()}
    if taken := arrays.keys() & values.keys():
        raise ArgumentError(f"save: a table is stored under the name {min(taken)!r}; give the tensor another")
    return arrays


class NamedTables(Generic[_Entry]):
    """A `ReadTable` for a file of named arrays. It reads each table once, with `read(name, entry)`."""

    def __init__(self, entries: Mapping[str, _Entry], read: Callable[[str, _Entry], TableFormat]) -> None:
        self._entries = entries
        self._read = read
        #: The tables that were asked for, by the names of their arrays, which are no tensors of the file.
        self.found: dict[str, TableFormat] = {}

    def __call__(self, name: str) -> TableFormat:
        key = _PREFIX + name
        if key not in self._entries:
            raise missing(name)
        if key not in self.found:
            with about_table(name):
                self.found[key] = self._read(name, self._entries[key])
        return self.found[key]


def table_bytes(spec: Spec) -> int:
    """The size of the array that a file has for a table, if it could be one."""
    if spec.format is not float64 or len(spec.shape) != 1 or not 0 < spec.size <= MOST_VALUES:
        raise Unreadable(
            f"it must be 1 to {MOST_VALUES:,} float64 values, and is {spec.format} of shape {spec.shape}"
        )
    return spec.plane_bytes[0]


def missing(name: str) -> Unreadable:
    return Unreadable(f"the table {shown(name)} is missing")


@contextmanager
def about_table(name: str) -> Iterator[None]:
    """Say which table a problem is in."""
    try:
        yield
    except Unreadable as error:
        raise Unreadable(f"the table {shown(name)} is damaged: {error.problem}") from None


def checked_table(name: str, data: bytes) -> TableFormat:
    """The table with these little-endian float64 values, whose digest must be the one in its name."""
    if (known := by_digest.get(name)) and known.data == data:
        return known
    if len(data) % _VALUE_BYTES or not 0 < len(data) <= MOST_VALUES * _VALUE_BYTES:
        raise Unreadable(f"its {len(data)} bytes are not 1 to {MOST_VALUES:,} float64 values")
    try:
        table = TableFormat(np.frombuffer(data, "<f8"))
    except FormatError as error:
        raise Unreadable(str(error).removeprefix("TableFormat: ")) from None
    if (table.digest_name, table.data) != (name, data):
        raise Unreadable("its values do not have the digest in its name")
    return table
