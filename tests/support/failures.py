"""Making a save fail at each of its steps on the file system in turn."""

import errno
import itertools
import os
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

#: An error that passes, one that stays, Ctrl-C just after a step, and death just before one.
FAILURES = ("full once", "full", "interrupt", "death")
_NEED_ROOM = ("mkdir", "open", "fsync", "chmod", "link", "symlink", "replace", "rename")
_KILLED = 9


def watch_steps(patch, before, after=lambda name: None):
    """Each is called with the name of every function that changes the disk. Nothing is flushed."""

    def watched(name, function):
        def step(*arguments, **keywords):
            if name == "open" and not arguments[1] & os.O_CREAT:
                return function(*arguments, **keywords)
            before(name)
            result = None if name == "fsync" else function(*arguments, **keywords)
            after(name)
            return result

        return step

    for name in (*_NEED_ROOM, "unlink", "rmdir"):
        patch.setattr(os, name, watched(name, getattr(os, name)))
    patch.setattr(Path, "write_bytes", watched("write", Path.write_bytes))


def in_child(work):
    """The status of a forked child that does some work."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads
        child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fail_at(step, failure, save):
    """Whether the save came as far as that step."""
    counter = itertools.count()

    def before(name):
        number = next(counter)
        if failure == "death" and number == step:
            os._exit(_KILLED)
        is_full = number == step or (failure == "full" and number > step and name not in ("unlink", "rmdir"))
        if failure.startswith("full") and is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def interrupt(name):
        if next(counter) == step:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        if failure == "death":
            status = in_child(lambda: (watch_steps(patch, before), save()))
            assert status in (0, _KILLED)
            return status == _KILLED
        if failure == "interrupt":
            watch_steps(patch, lambda name: None, interrupt)
            try:
                save()
            except KeyboardInterrupt:
                return True
            assert next(counter) <= step, "the interrupt was swallowed"
            return False
        watch_steps(patch, before)
        try:
            save()
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return next(counter) > step


def tree(folder):
    """Everything in a folder: a link's text, a file's bytes, or None for a folder."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()
        )
        for path in folder.rglob("*")
    }


def after_each_failure(folder, failure, save):
    """It yields after each failed save, and then puts the folder back as it was."""
    original = folder.with_name(folder.name + "-original")
    shutil.copytree(folder, original, symlinks=True)
    for step in itertools.count():
        if not fail_at(step, failure, save):
            return
        yield
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        shutil.copytree(original, folder, symlinks=True)
