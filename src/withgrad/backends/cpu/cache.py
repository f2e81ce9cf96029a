"""Machine code on disk, found by a hash of exactly what it was compiled from.

An entry is run as it is, so it is taken only from where no other user could have put it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import warnings
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_ENTRY_NAME = re.compile("[0-9a-f]{64}")  # anything else in the folder is not ours to delete
_DEFAULT_LIMIT = 2**28
_SHARE_KEPT = 0.8  # of the limit, so that a full cache is not trimmed again at each write
_bytes_held: dict[Path, int] = {}  # as last measured, plus what this process has written since


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows has no such modes, and its user folders are private
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _folder() -> Path:
    """The folder, made if need be. Raises OSError if it cannot be used."""
    chosen = os.environ.get("WITHGRAD_CACHE_DIR")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("withgrad")
    folder = Path(os.path.expanduser(chosen))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder.stat()):
        warnings.warn(
            f"withgrad is compiling without its cache, as other users can write to {folder}; "
            "make it private with `chmod 700`, or set WITHGRAD_CACHE_DIR to a folder of your own",
            stacklevel=1,  # one place, so that it is shown once
        )
        raise PermissionError(folder)
    return folder


def _limit() -> int:
    chosen = os.environ.get("WITHGRAD_CACHE_BYTES")
    if chosen and not chosen.isdecimal():
        raise ValueError(f"WITHGRAD_CACHE_BYTES must be a whole number, not {chosen!r}")
    return int(chosen or _DEFAULT_LIMIT)


def key_of(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The entry for a key, unless it is missing, damaged, another key's or open to other users."""
    try:
        path = _folder() / key
        with path.open("rb") as file:
            # The open file itself is checked, in case the folder was swapped for another.
            entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # its time of change stands for its last use
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    """Saves an entry in one step, so that no reader sees part of it. Failing costs only time."""
    limit, entry = _limit(), _seal(key, code) + code
    with contextlib.suppress(OSError):
        folder = _folder()
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            draft = Path(drafts, key)
            draft.touch(mode=0o600)
            draft.write_bytes(entry)
            draft.replace(folder / key)
        held = _bytes_held.get(folder, limit) + len(entry)
        _bytes_held[folder] = held if held <= limit else _trim(folder, limit)


def _trim(folder: Path, limit: int) -> int:
    """Deletes the least recently used entries if there are too many. Gives the bytes left."""
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):  # another process may be trimming too
            if _ENTRY_NAME.fullmatch(entry.name) and entry.is_file():
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    held = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries) if held > limit else ():
        if held <= limit * _SHARE_KEPT:
            break
        Path(path).unlink(missing_ok=True)
        held -= size
    return held
