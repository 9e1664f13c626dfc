"""Every save writes into a *stage*: a hidden folder inside its destination, locked while the save lives.

A stage that nobody has locked was left by a save that was killed, and the next save there clears it away.
"""

import errno
import os
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from anyfloat.errors import FileFormatError
from anyfloat.io import commits
from anyfloat.io.locks import FileLock

PREFIX = ".anyfloat-"
_NAME = re.compile(re.escape(PREFIX) + r"([0-9a-f]{8})-[0-9a-f]{16}")
_LOCK = "lock"
#: This file names the entry of the checkpoint that the save is committing.
_TURN = "turn"
#: Another machine's lock may not show here, so its stage is dead only once it has been still for so many
#: seconds. A commit takes far less time than the writing before it.
_STILL_WRITING = 3600
_STILL_COMMITTING = 60
#: A folder is searched for stages in one save of as many as it has thousands of files, or saving n files
#: would take a time of n squared. These are the saves that are left to go without.
_FILES_PER_SAVE = 1000
_unsearched: dict[Path, int] = {}
_IN_USE = "Windows cannot replace a file in use; delete the tensors mapped from it, or give another name"


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / f"{PREFIX}{_machine()}-{os.urandom(8).hex()}"
        #: The new files are written in this folder.
        self.new = self.path / commits.NEW

    @contextmanager
    def open(self, name: str, mode: int | None) -> Iterator[BinaryIO]:
        """A new file, which is on the disk when the block ends. `mode` gives its permissions."""

        def create(path: str, flags: int) -> int:
            return os.open(path, flags, 0o666 if mode is None else mode)

        with open(self.new / name, "xb", opener=create) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an unwritten file
        if mode is not None:
            with suppress(OSError):  # some file systems have no permissions to set
                os.chmod(self.new / name, mode)

    def take_turn(self, entry: str) -> None:
        """Wait until no other save is committing this checkpoint. None does until this stage is gone."""
        deadline = time.monotonic() + 2 * _STILL_COMMITTING
        while True:
            # Of two that claim the turn at once, at least one sees the other and steps back.
            (self.path / _TURN).write_bytes(os.fsencode(entry))
            others = [each for each in clear_leftovers(self.folder, entry) if each != self.path]
            others = [each for each in others if _turn_of(each) == entry]
            if not others:
                return
            os.unlink(self.path / _TURN)
            if time.monotonic() > deadline:
                cause = f"Another save has not finished committing, in {others[0].name}"
                raise OSError(errno.EBUSY, cause, str(self.folder / entry))
            time.sleep(os.urandom(1)[0] / 5000)


@contextmanager
def staging(folder: Path, destination: str, *, makes_folder: bool = False) -> Iterator[Stage]:
    """A stage in `folder`, which is settled and removed when the block ends in any way.

    Errors name the `destination`. Folders that it has made are removed again if they stay empty.
    """
    folder = folder.absolute()  # another thread may change the working directory
    made = [each for each in (folder, *folder.parents) if makes_folder and not each.exists()]
    stage = Stage(folder)
    lock = FileLock(stage.path / _LOCK)
    process = os.getpid()
    try:
        if made:
            folder.mkdir(parents=True, exist_ok=True)
        _clear_now_and_then(folder)  # first, since the new files may need their room
        stage.path.mkdir()
        while not lock.acquire():  # another save took the stage for a dead one's
            lock.release()
            stage = Stage(folder)
            lock = FileLock(stage.path / _LOCK)
            stage.path.mkdir()
        stage.new.mkdir()
        yield stage
    except OSError as error:
        if not str(error.filename).startswith(str(stage.path)):
            raise
        is_in_use = sys.platform == "win32" and error.filename2 and isinstance(error, PermissionError)
        raise OSError(error.errno, _IN_USE if is_in_use else error.strerror, destination) from None
    finally:
        try:
            if os.getpid() == process:
                # If this fails, the checkpoint is whole all the same, and the next save does the rest.
                with suppress(OSError):
                    _remove(stage.path, lock)
                for each in made:
                    with suppress(OSError):  # it is not empty
                        each.rmdir()
        finally:
            lock.release()


def _remove(stage: Path, lock: FileLock) -> None:
    commits.settle(stage)
    with suppress(OSError):  # nothing depends on it now, and the next save tries again
        _delete_contents(stage, but_for=_LOCK)
        lock.delete()
        stage.rmdir()


def _delete_contents(folder: Path, but_for: str | None = None) -> None:
    for name in os.listdir(folder):
        path = folder / name
        if stat.S_ISDIR(path.lstat().st_mode):
            _delete_contents(path)
            path.rmdir()
        elif name != but_for:
            path.unlink()


def clear_leftovers(folder: Path, entry: str | None = None) -> list[Path]:
    """Settle and remove the stages of dead saves. It gives those that may be alive.

    It raises only if a commit of the checkpoint with this `entry` cannot be settled.
    """
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    if len(names) >= _FILES_PER_SAVE:
        _unsearched[folder] = len(names) // _FILES_PER_SAVE
    alive = []
    for stage in (folder / name for name in names if _NAME.fullmatch(name)):
        lock = FileLock(stage / _LOCK)
        try:
            if not _is_dead(stage, lock):
                alive.append(stage)
                continue
            try:
                _remove(stage, lock)
            except OSError:
                if entry is not None and _turn_of(stage) == entry:
                    raise
        finally:
            lock.release()
    return alive


def _clear_now_and_then(folder: Path) -> None:
    if left := _unsearched.pop(folder, 0):
        _unsearched[folder] = left - 1
    else:
        clear_leftovers(folder)


def _may_clear(stage: Path) -> bool:
    """Whether a stage may be cleared.

    In a folder such as /tmp, another user's stage could otherwise direct what happens to our files.
    """
    status = stage.lstat()
    is_foreign = sys.platform != "win32" and status.st_uid != os.geteuid()
    return stat.S_ISDIR(status.st_mode) and not (is_foreign and stage.parent.stat().st_mode & stat.S_ISVTX)


def _is_dead(stage: Path, lock: FileLock) -> bool:
    """Whether a stage's save has died. If so, `lock` is now held."""
    try:
        if not _may_clear(stage) or not lock.acquire():
            return False
        if lock.is_supported and stage.name.startswith(PREFIX + _machine()):
            return True
        still = time.time() - max(each.lstat().st_mtime for each in (stage, *stage.rglob("*")))
    except OSError:  # it has just gone, or it is another user's
        return False
    return still > (_STILL_WRITING if _turn_of(stage) is None else _STILL_COMMITTING)


def _turn_of(stage: Path) -> str | None:
    try:
        return os.fsdecode((stage / _TURN).read_bytes())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _machine() -> str:
    name = os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def existing_mode(path: str | Path) -> int | None:
    """The permissions of the file at `path`, if there is one. It raises if that may not be replaced."""
    path = os.fspath(path)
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
