"""A file that stays open while tensors are read from it, and that notices if it is changed meanwhile."""

from __future__ import annotations

import mmap
import os
import re
import stat
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import BinaryIO

import numpy as np

from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FileFormatError
from anyfloat.formats import Format
from anyfloat.io.checks import Unreadable, about
from anyfloat.io.host_memory import Allocate, read_planes, tensor_on
from anyfloat.io.lazy import LazyTensor
from anyfloat.layout import Shape
from anyfloat.process.locks import cached_property
from anyfloat.runtime.views import Spec

_LFS_POINTER = b"version https://git-lfs"
#: This matches a pickle of protocol 2 to 5, or the zip file of torch.save. A safetensors file may begin with
#: the same two bytes, but has a brace after its length.
_PICKLE = re.compile(rb"\x80[\x02-\x05](?!.{6}\{)|PK\x03\x04.{26}[^/]*/data\.pkl", re.DOTALL)
_PICKLED = (
    "it is a pickle, which could run any code, so anyfloat never opens one. "
    "If you trust it, load it with the library that wrote it and save it as .safetensors"
)
#: This is Linux's value on x86 and Arm. Python names it only from 3.13.
_MAP_NORESERVE = 0x4000


class ReplacedError(FileFormatError):
    """A file that was closed between reads is no longer at its path."""


class OpenFile:
    """An open file, which is closed when nothing refers to it. Only one thread may read it at a time."""

    def __init__(self, path: str, *, is_mapped: bool = False) -> None:
        self.path = path
        self.is_mapped = is_mapped
        #: A reader sets this, before it makes any tensor, if the file is marked as plain.
        self.is_plain = False
        mode = os.stat(path).st_mode  # before opening, since a pipe would wait for a writer
        if not stat.S_ISREG(mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
            raise self._refusal(f"it is {kind}. Give the path of a file, such as model.safetensors")
        self.stream: BinaryIO = open(path, "rb")  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self._status = os.fstat(self.stream.fileno())
        self.size = self._status.st_size
        self._start = self.stream.read(512)
        self.stream.seek(0)
        with self.reading():
            if not self._start:
                raise Unreadable("it is empty")
            if self._start.startswith(_LFS_POINTER):
                raise Unreadable("it is a git-lfs pointer", "Run `git lfs pull` to get the file itself")

    def _refusal(self, cause: str) -> FileFormatError:
        return FileFormatError(f"load: cannot read {self.path!r}: {cause}")

    def close_between_reads(self) -> None:
        """Give up its descriptor. Each read then opens it again, and fails if it has been replaced."""
        self.path = os.path.realpath(self.path)
        self.stream.close()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        if not self.stream.closed:
            yield
            return
        with suppress(FileNotFoundError):
            self.stream = open(self.path, "rb")  # noqa: SIM115
        with closing(self.stream):
            if self.stream.closed or not os.path.samestat(os.fstat(self.stream.fileno()), self._status):
                raise ReplacedError(f"load: {self.path!r} was replaced while it was read. Load it again")
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Check that what is read inside is as the file was when it was opened.

        A problem gets the op and the path.
        """
        try:
            yield
        except Unreadable as error:
            self._check_unchanged()
            is_pickle = _PICKLE.match(self._start)
            raise self._refusal(_PICKLED if is_pickle else f"{error.problem}. {error.remedy}") from None
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        now = os.fstat(self.stream.fileno())
        if (now.st_size, now.st_mtime_ns) != (self.size, self._status.st_mtime_ns):
            raise self._refusal("it was changed while it was read. Load it again once it is whole") from None

    def is_replaced(self) -> bool:
        """Whether its path has come to lead to another file, or to none."""
        try:
            return not os.path.samestat(os.stat(self.path), self._status)
        except FileNotFoundError:
            return True

    def lazy(self, name: str, format: Format, shape: Shape, read: Callable[[Allocate], Tensor]) -> LazyTensor:
        """A tensor that `read` makes of this file's bytes."""

        def checked(allocate: Allocate) -> Tensor:
            with self._opened(), self.reading(), about(name):
                return read(allocate)

        return LazyTensor(format, shape, checked, self.is_plain)

    def tensor(self, spec: Spec, begin: int, allocate: Allocate) -> Tensor:
        """The row-major tensor whose planes follow one another from a byte on, which the file must have."""
        if self.is_mapped:
            return tensor_on(spec, self._memory.ctypes.data + begin, self._memory)
        self.stream.seek(begin)
        return read_planes(self.stream, allocate(spec))

    @cached_property
    def _memory(self) -> Array:
        try:
            return np.frombuffer(mapped(self.stream, self.size), np.uint8)
        except ValueError:
            raise Unreadable("it is cut short") from None


def mapped(file: BinaryIO, size: int) -> mmap.mmap:
    """Map a file copy-on-write: a page that is written to becomes this process's own."""
    if sys.platform == "linux":  # which would otherwise refuse a file that is larger than memory
        return mmap.mmap(file.fileno(), size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY)
