"""The beginning of a GGUF file: its counts and its metadata.

The gguf package's reader makes an array of every token of a vocabulary and trusts every count, so they are
read here.
"""

import struct
from typing import Any

import numpy as np

from anyfloat.io.checks import LONGEST_JSON, Unreadable, shown
from anyfloat.io.opened import OpenFile

STRING = 8
ARRAY = 9
#: The other types of the metadata's values, by their numbers.
NUMBER_TYPES = {
    number: np.dtype(code)
    for number, code in zip(
        (0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12),
        ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "?", "<u8", "<i8", "<f8"),
        strict=True,
    )
}
DEFAULT_ALIGNMENT = 32
#: Where values are kept, there are at most so many keys, and so many strings in all arrays.
MOST_KEYS = 1 << 16
MOST_STRINGS = 1 << 21
#: A value of each type takes this many bytes. A string and an array take at least so many.
_VALUE_BYTES = {number: each.itemsize for number, each in NUMBER_TYPES.items()} | {STRING: 8, ARRAY: 12}
_LEAST_KEY_BYTES = 13
_LEAST_TENSOR_BYTES = 24
_DEEPEST_ARRAY = 16
_READ_AHEAD_BYTES = 1 << 14


class Header:
    """A reader of the header, whose position never passes the file's end."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._string_count = 0
        self.position = 0

    def check_room(self, nbytes: int, what: str = "its header") -> None:
        size = self._file.size
        if self.position + nbytes > size:
            raise Unreadable(f"it has {size} bytes, too few for {what}, so it is cut short or broken")
        if self.position + nbytes > LONGEST_JSON:
            raise Unreadable(f"its header has more than {LONGEST_JSON} bytes")

    def _skip(self, nbytes: int, what: str = "its header") -> None:
        self.check_room(nbytes, what)
        self.position += nbytes

    def _peek(self, nbytes: int, what: str = "its header", ahead: int = 0) -> bytes:
        """The next bytes, and up to `ahead` more."""
        self.check_room(nbytes, what)
        self._file.stream.seek(self.position)
        data = self._file.stream.read(nbytes + ahead)
        if len(data) < nbytes:
            raise Unreadable("it is cut short")
        return data

    def _read(self, nbytes: int, what: str = "its header") -> bytes:
        data = self._peek(nbytes, what)
        self.position += nbytes
        return data

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack("<" + codes, self._read(struct.calcsize("<" + codes)))

    def name(self) -> str:
        (length,) = self.numbers("Q")
        try:
            return self._read(length, f"a name of {length} bytes").decode()
        except UnicodeDecodeError:
            raise Unreadable(f"the name at byte {self.position - length} is not valid UTF-8") from None

    def skip_values(self, type: int, count: int, depth: int = 0) -> None:
        if type not in _VALUE_BYTES:
            raise Unreadable(f"its metadata has a value of the unknown type {type}")
        if depth > _DEEPEST_ARRAY:
            raise Unreadable("its metadata is nested too deeply")
        self.check_room(count * _VALUE_BYTES[type], f"an array of {count} values" if depth else "its header")
        if type == STRING:
            self._skip_strings(count)
        elif type == ARRAY:
            for _ in range(count):
                inner, length = self.numbers("IQ")
                self.skip_values(inner, length, depth + 1)
        else:
            self._skip(count * _VALUE_BYTES[type])

    def _skip_strings(self, count: int) -> None:
        """Skip strings. A vocabulary has several hundred thousand, so the loop is kept bare."""
        length_at = struct.Struct("<Q").unpack_from
        while count:
            data = self._peek(8, "the strings of its metadata", _READ_AHEAD_BYTES if count > 1 else 0)
            last = len(data) - 8
            offset = 0
            while count and offset <= last:
                offset += 8 + length_at(data, offset)[0]
                count -= 1
            self._skip(offset, "the strings of its metadata")

    def value(self, type: int) -> Any:
        """A string, a list of them, or a NumPy scalar or array. An array of arrays is skipped, as None.

        Bytes that are not UTF-8 become lone surrogates.
        """
        if type == STRING:
            return self._string()
        if type != ARRAY:
            return self._array(type, 1)[0]
        type, count = self.numbers("IQ")
        if type == ARRAY:
            self.skip_values(type, count, 1)
            return None
        return self._strings(count) if type == STRING else self._array(type, count)

    def _array(self, type: int, count: int) -> Any:
        if type not in NUMBER_TYPES:
            raise Unreadable(f"its metadata has a value of the unknown type {type}")
        data = self._read(count * _VALUE_BYTES[type], f"an array of {count} values")
        return np.frombuffer(data, NUMBER_TYPES[type])

    def _string(self) -> str:
        (length,) = self.numbers("Q")
        return self._read(length, "the strings of its metadata").decode(errors="surrogateescape")

    def _strings(self, count: int) -> list[str]:
        self.check_room(count * _VALUE_BYTES[STRING], f"an array of {count} values")
        self._string_count += count
        if self._string_count > MOST_STRINGS:
            raise Unreadable(f"its metadata has more than {MOST_STRINGS} strings")
        begin = self.position
        self._skip_strings(count)
        nbytes = self.position - begin
        self.position = begin
        data = self._read(nbytes)
        strings = []
        end = 0
        for _ in range(count):
            begin = end + 8
            end = begin + int.from_bytes(data[end:begin], "little")
            strings.append(data[begin:end].decode(errors="surrogateescape"))
        return strings


def read_metadata(header: Header, *, keeps_all: bool) -> tuple[dict[str, Any], int]:
    """The metadata, and the number of tensors in the table that follows.

    Without `keeps_all`, it has only the numbers that say how the file is laid out and split.
    """
    tensor_count, key_count = _counts(header)
    if keeps_all and key_count > MOST_KEYS:
        raise Unreadable(f"its metadata has more than {MOST_KEYS} keys")
    metadata = {}
    keys = set()
    for _ in range(key_count):
        key = header.name()
        (type,) = header.numbers("I")
        if key in keys:
            raise Unreadable(f"its metadata has the key {shown(key)} twice")
        keys.add(key)
        if key == "general.alignment":
            alignment = header.value(type) if type in NUMBER_TYPES else None
            if not isinstance(alignment, np.uint32) or int(alignment).bit_count() != 1:
                raise Unreadable("general.alignment is not a power of two of type uint32")
            metadata[key] = alignment
        elif keeps_all or (key.startswith("split.") and type in NUMBER_TYPES):
            metadata[key] = header.value(type)
        else:
            header.skip_values(type, 1)
    return metadata, tensor_count


def _counts(header: Header) -> tuple[int, int]:
    if header.numbers("4s") != (b"GGUF",):
        raise Unreadable("it does not begin with GGUF")
    version, tensor_count, key_count = header.numbers("IQQ")
    if version and not version & 0xFFFF:
        raise Unreadable("its byte order is big-endian", "Convert it with gguf-convert-endian")
    if version not in (2, 3):
        remedy = "Upgrade anyfloat" if version > 3 else "Convert the model again with a recent llama.cpp"
        raise Unreadable(f"it has version {version} of GGUF, and anyfloat reads 2 and 3", remedy)
    header.check_room(
        tensor_count * _LEAST_TENSOR_BYTES + key_count * _LEAST_KEY_BYTES,
        f"{tensor_count} tensors and {key_count} keys",
    )
    return tensor_count, key_count
