"""Locks on files. One ends when its process dies, which tells a dead save from a live one."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
_open: set["FileLock"] = set()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptors: list[int] = []
        #: This is false where the system or the file system has no locks. `acquire` then always succeeds.
        self.is_supported = True

    def acquire(self) -> bool:
        """Take the lock without waiting. It gives False if another has it, or has just deleted its file."""
        _open.add(self)
        try:
            self._descriptors.append(os.open(self._path, _FLAGS, 0o666))
            try:
                _lock(self._descriptors[0])
            except (BlockingIOError, PermissionError):
                return False
            except (OSError, ImportError):
                self.is_supported = False
            return os.path.samestat(os.fstat(self._descriptors[0]), os.stat(self._path))
        except FileNotFoundError:
            return False

    def release(self) -> None:
        _open.discard(self)
        while self._descriptors:
            os.close(self._descriptors.pop())

    def delete(self) -> None:
        """Delete and release the lock, so that nobody who waits can come to hold the deleted file."""
        if sys.platform == "win32":  # which deletes only a file that nobody has open
            self.release()
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self.release()


def _release_all() -> None:
    """Release every lock in a forked child, which would keep them beyond its parent's death."""
    for each in list(_open):
        each.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
