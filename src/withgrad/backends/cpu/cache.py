"""Machine code on disk, found by a hash of exactly what it was compiled from."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def _folder() -> Path:
    chosen = os.environ.get("WITHGRAD_CACHE_DIR")
    if chosen:
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("withgrad")


def key_of(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The entry for a key, unless it is missing, damaged or was written for another key."""
    try:
        entry = (_folder() / key).read_bytes()
    except OSError:
        return None
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    """Saves an entry in one step, so that no reader sees part of it. Failing costs only time."""
    with contextlib.suppress(OSError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            Path(draft, key).write_bytes(_seal(key, code) + code)
            os.replace(Path(draft, key), folder / key)
