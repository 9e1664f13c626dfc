"""The steps that take a folder from an old checkpoint to a new one, which waits in a stage inside it.

A checkpoint's *entry* is the file that readers open first: a shard index, or a model's config.json. After any
step the folder holds one whole checkpoint, and `settle` finds from the disk alone what is left to do. So an
error, Ctrl-C and the death of the process all end in the same way.
"""

import errno
import json
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from anyfloat.io import shards

#: A stage holds the new files, those that they replace, and a link to whichever of the two is in force.
NEW = "new"
_OLD = "old"
_CURRENT = "current"
#: This file records what `in_order` sets out to do.
_PLAN = "plan.json"
#: This path leads from a stage's folder of old files back to where they were.
_UP = "../../"
#: With these errors, file systems say that they have no links of some kind.
_NO_LINKS = (
    errno.EPERM,
    errno.EACCES,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EINVAL,
    errno.EXDEV,
)


def flush(folder: Path) -> None:
    """Put a folder's entries on the disk, so that a power cut cannot keep a later change and lose these."""
    with suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def in_order(
    stage: Path, entry: str, obsolete: Collection[str] = (), withdrawn: Collection[str] = ()
) -> None:
    """Move files in under free names, and then the entry, which is the one step from old to new.

    `settle` then deletes the `obsolete` files. The `withdrawn` ones are moved out of the way first.
    """
    folder = stage.parent
    new = stage / NEW
    added = sorted(set(os.listdir(new)) - {entry})
    plan = {
        "entry": entry,
        "added": {name: _stamp(new / name) for name in added},
        "obsolete": {name: _stamp(folder / name) for name in obsolete},
    }
    with open(stage / _PLAN, "xb") as file:
        file.write(json.dumps(plan).encode())
        file.flush()
        os.fsync(file.fileno())
    (stage / _OLD).mkdir(exist_ok=True)
    flush(stage)
    for name in withdrawn:
        os.replace(folder / name, stage / _OLD / name)
    for name in added:
        os.replace(new / name, folder / name)
    flush(folder)
    os.replace(new / entry, folder / entry)
    flush(folder)


def at_once(stage: Path, entry: str, obsolete: Collection[str]) -> None:
    """Replace and delete several files whose names are fixed, in one step.

    Each name becomes a link that leads to its old file by way of one other link, and the step turns that one
    to the new files. `settle` then puts the files in place of the links.
    """
    folder = stage.parent
    names = sorted({*os.listdir(stage / NEW), *obsolete}, key=lambda name: (name != entry, name))
    present = [name for name in names if os.path.lexists(folder / name)]
    if not present:
        in_order(stage, entry)
        return
    if not _keep_old(stage, present):
        in_order(stage, entry, withdrawn=present)  # without its entry, no reader takes the folder for a model
        return
    for each in (stage / NEW, stage / _OLD, stage):
        flush(each)
    for name in names:
        _put_link(stage, f"{stage.name}/{_CURRENT}/{name}", folder / name)
    flush(folder)
    _put_link(stage, NEW, stage / _CURRENT)
    flush(stage)


def _keep_old(stage: Path, names: list[str]) -> bool:
    """Give the old files second names in the stage. It is false if the file system has no links for that."""
    if sys.platform == "win32":  # where a link to a folder cannot be replaced
        return False
    (stage / _OLD).mkdir()
    try:
        for name in names:
            path = stage.parent / name
            if path.is_symlink():
                os.symlink(os.path.join(_UP, os.readlink(path)), stage / _OLD / name)
            else:
                os.link(path, stage / _OLD / name)
        os.symlink(_OLD, stage / _CURRENT)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        for each in list((stage / _OLD).iterdir()):
            each.unlink()
        return False
    return True


def _put_link(stage: Path, target: str | Path, path: Path) -> None:
    """Replace whatever is at `path` by a symbolic link with a text, or by a hard link to a `Path`."""
    spare = stage / "link"
    spare.unlink(missing_ok=True)
    (os.link if isinstance(target, Path) else os.symlink)(target, spare)
    os.replace(spare, path)


def _stamp(path: Path) -> list[int] | None:
    """A file's size and time, which tell it from a later one of its name, and are kept when it is moved."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_mtime_ns]


def settle(stage: Path) -> None:
    """Finish a commit that has taken its step, or undo one that has not. The stage can then go."""
    if any((stage / each).is_symlink() for each in (NEW, _OLD)):  # no save makes such a stage
        return
    if (stage / _CURRENT).is_symlink():
        _replace_links(stage)
    if os.path.lexists(stage / _PLAN):
        with suppress(ValueError):  # a plan that is cut short was never begun
            _settle_plan(stage, json.loads((stage / _PLAN).read_bytes()))
        flush(stage.parent)
        os.unlink(stage / _PLAN)


def _replace_links(stage: Path) -> None:
    current = stage / (NEW if os.readlink(stage / _CURRENT) == NEW else _OLD)
    for path in list(stage.parent.iterdir()):  # a link may have been renamed or copied since
        if not path.is_symlink() or not (text := os.readlink(path)).startswith(f"{stage.name}/"):
            continue
        source = current / os.path.basename(text)
        if source.is_symlink():
            _put_link(stage, os.readlink(source).removeprefix(_UP), path)
        elif os.path.lexists(source):
            _put_link(stage, source, path)
        else:
            os.unlink(path)
    flush(stage.parent)
    os.unlink(stage / _CURRENT)


def _settle_plan(stage: Path, plan: Any) -> None:
    folder = stage.parent
    entry = plan["entry"]

    def untouched(stamps: dict[str, list[int]]) -> list[str]:
        return [
            name for name in os.listdir(folder) if name in stamps and _stamp(folder / name) == stamps[name]
        ]

    waiting = os.listdir(stage / NEW)
    if entry not in waiting:
        if obsolete := untouched(plan["obsolete"]):
            for name in shards.unlisted(folder, obsolete):
                os.unlink(folder / name)
        return
    for name in untouched(plan["added"]):
        if name not in waiting:
            os.replace(folder / name, stage / NEW / name)
    withdrawn = os.listdir(stage / _OLD) if (stage / _OLD).exists() else []
    if entry in withdrawn and os.path.lexists(folder / entry):  # another program has saved there since
        return
    for name in sorted(withdrawn, key=lambda name: name == entry):
        if not os.path.lexists(folder / name):
            os.replace(stage / _OLD / name, folder / name)
