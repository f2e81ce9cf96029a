"""Sends functions to other machines with their source, which the compiler there has to read."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
from types import CodeType
from typing import Any

from withgrad.extend import Wrapper
from withgrad.extras import import_extra


def packed(contents: object) -> bytes:
    class Pickler(import_extra("cloudpickle", "dask").Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> object:
            if isinstance(thing, CodeType):  # cloudpickle would forget which file it came from
                return _restored, (marshal.dumps(thing), linecache.getlines(thing.co_filename))
            if isinstance(thing, Wrapper):  # its name may be in a script that only we have
                return type(thing), (thing.__wrapped__,)
            return super().reducer_override(thing)

    file = io.BytesIO()
    Pickler(file).dump(contents)
    return file.getvalue()


@functools.lru_cache(maxsize=8)
def unpacked(data: bytes) -> Any:
    """The same objects each time, or the functions among them would be compiled each time."""
    return pickle.loads(data)


def _restored(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    name = code.co_filename
    if lines and linecache.getlines(name) != lines:
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return code
