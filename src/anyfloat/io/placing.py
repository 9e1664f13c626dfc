"""Placing new files in a folder, as `anyfloat convert` does. Nothing is overwritten."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anyfloat.errors import ArgumentError


def is_empty(folder: Path) -> bool:
    return not any(folder.iterdir())


def taken(path: Path, how: str) -> ArgumentError:
    return ArgumentError(f"convert: {path} {how}, and nothing is overwritten; remove it or give another OUT")


@contextmanager
def staged(folder: Path, last: str) -> Iterator[Path]:
    """Its files move into `folder` if all goes well. `last`, which leads to the rest, goes last."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".anyfloat-", dir=folder) as stage:
            yield Path(stage)
            names = sorted(os.listdir(stage), key=lambda name: name == last)
            for name in names:
                if os.path.lexists(folder / name):
                    raise taken(folder / name, "exists")
            for name in names:
                os.rename(Path(stage, name), folder / name)
    except BaseException:
        for each in made:
            if each.is_dir() and each.name != ".." and not any(each.iterdir()):
                each.rmdir()
        raise
