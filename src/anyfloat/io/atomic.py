"""Replacing a file in one step, so that its name always leads to a whole file."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from anyfloat.errors import FileFormatError

_IN_USE = "Windows cannot replace a file in use; delete the tensors loaded from it, or give another name"


@contextmanager
def replacing(path: str, *, follows_link: bool = True) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. Maps of the old one stay valid.

    As with a plain write, a link is followed and the old file's permissions hold.
    """
    target = os.path.realpath(path) if follows_link else path
    mode = existing_mode(path)
    temporary = os.path.join(os.path.dirname(target), f".anyfloat-{os.urandom(8).hex()}.tmp")

    def create(name: str, flags: int) -> int:
        return os.open(name, flags, 0o666 if mode is None else mode)

    try:
        with open(temporary, "xb", opener=create) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an unwritten file
        if mode is not None:
            with suppress(OSError):  # some file systems have no permissions to set
                os.chmod(temporary, mode)
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            is_in_use = sys.platform == "win32" and error.filename2 and isinstance(error, PermissionError)
            raise OSError(error.errno, _IN_USE if is_in_use else error.strerror, path) from None
        raise


def flush_names(folder: str) -> None:
    """Put a folder's entries on the disk, so that a power cut cannot keep a later change and lose these."""
    with suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(folder or os.curdir, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def existing_mode(path: str) -> int | None:
    """The permissions of the file at `path`, if there is one. It raises if that may not be replaced."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
        raise FileFormatError(f"save: {path!r} is {kind}; give the path of a file")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return stat.S_IMODE(mode)
