"""Replacing a file in one step, so that its name always leads to a whole file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from anyfloat.io import commits
from anyfloat.io.staging import PREFIX, existing_mode, staging


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. Maps of the old one stay valid.

    As with a plain write, a link is followed and the old file's permissions hold.
    """
    target = _target(path)
    mode = existing_mode(path)
    with staging(target.parent, path) as stage:
        with stage.open(target.name, mode) as file:
            yield file
        os.replace(stage.new / target.name, target)
        commits.flush(target.parent)


def check_replaceable(path: str) -> None:
    """Raise what `replacing` would on being entered, and change nothing."""
    existing_mode(path)
    with staging(_target(path).parent, path):
        pass


def _target(path: str) -> Path:
    """The file to replace, which is usually where a link leads.

    A link is replaced itself if it leads into a stage, or to a blob that a cache's snapshots share.
    """
    real = Path(os.path.realpath(path))
    if os.path.islink(path) and (real.parent.name == "blobs" or real.parent.parent.name.startswith(PREFIX)):
        return Path(path).absolute()
    return real
