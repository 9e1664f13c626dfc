"""Compiled code on disk. The cache only ever saves time: whatever is wrong with it, the caller compiles."""

import hashlib
import logging
import os
import threading
from contextlib import suppress
from pathlib import Path

_MAGIC = b"anyfloat kernel 1\n"
_MAX_FILES = 20_000
_log = logging.getLogger("anyfloat")


def folder() -> Path:
    """ANYFLOAT_CACHE_DIR, or the system's place for a user's caches."""
    if chosen := os.environ.get("ANYFLOAT_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("anyfloat", appauthor=False)


def key_for(compiler: str, source: str) -> str:
    return hashlib.sha256(f"{compiler}\n{source}".encode()).hexdigest()[:40]


def _checksum_header(key: str, image: bytes) -> bytes:
    """A header that fits only this image under this key."""
    return _MAGIC + hashlib.sha256(key.encode() + image).digest()


def read(key: str) -> bytes | None:
    try:
        stored = (folder() / f"{key}.kernel").read_bytes()
    except (OSError, RuntimeError):
        return None
    image = stored[len(_MAGIC) + hashlib.sha256().digest_size :]
    if stored != _checksum_header(key, image) + image:
        _log.info("the cached kernel %s is damaged, and will be compiled again", key)
        return None
    return image


def write(key: str, image: bytes) -> None:
    """Store an image by an atomic rename, so that no reader and no kill ever leaves half a file in use."""
    partial = None
    try:
        place = folder()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = place / f"{key}.{os.getpid()}.{threading.get_ident()}.kernel"
        partial.write_bytes(_checksum_header(key, image) + image)
        partial.replace(place / f"{key}.kernel")
        if key.startswith("00"):  # one write in 256
            _prune(place)
    except (OSError, RuntimeError) as error:
        _log.info("cannot write to the kernel cache: %s", error)
        if partial is not None:
            with suppress(OSError):
                partial.unlink()


def _prune(place: Path) -> None:
    files = list(place.glob("*.kernel"))
    if len(files) > _MAX_FILES:
        for file in sorted(files, key=lambda file: file.stat().st_mtime)[: len(files) // 2]:
            file.unlink(missing_ok=True)
