"""The errors withgrad adds to Python's, and the source locations they name."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
OPAQUE_PACKAGES = frozenset("numpy scipy pandas xarray matplotlib numba optree opt_einsum".split())


@dataclass(frozen=True, order=True)
class Location:
    """A line of source. `spot` is any number that tells the operations on it apart."""

    file: str
    line: int
    spot: int = field(default=0, compare=False)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def quoted(self) -> str:
        return f'File "{self.file}", line {self.line}\n    {self.text}'


def is_internal(file: str) -> bool:
    return file.startswith(PACKAGE_FOLDER)


def is_library(namespace: dict[str, Any], file: str) -> bool:
    """Whether code with these globals is of a library whose insides withgrad does not follow."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return package in OPAQUE_PACKAGES or (
        package in sys.stdlib_module_names and file.startswith((_STANDARD_LIBRARY, "<frozen"))
    )


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (is_internal(file) or is_library(frame.f_globals, file))


def user_location() -> Location:
    """The innermost running line that is neither withgrad's nor a library's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and not is_users(frame):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class GuardFailed(Exception):
    """Something that staging assumed did not hold, so the call is made again with slower code."""


class CompileError(Exception):
    """Code that `jit` cannot compile: where it is, why, and a way out."""

    def __init__(
        self,
        reason: str,
        way_out: str = "move this out of the compiled function, or remove wg.jit",
        location: Location | None = None,
    ) -> None:
        super().__init__(reason, way_out)
        self.reason = reason
        self.way_out = way_out
        self.location = location

    def __str__(self) -> str:
        place = f"\n  {self.location.quoted()}" if self.location else ""
        return f"{self.reason}{place}\nWay out: {self.way_out}."


class Refusal(TypeError):
    """Something valid in plain Python that withgrad cannot follow: why, and a way out.

    Plain Python would not have raised it, so no `except` of the user's can be meant for it. Making
    one records it, and the blocks that are open raise it again as they end.
    """

    def __init__(self, reason: str, way_out: str = "") -> None:
        super().__init__(reason, way_out)
        self.reason = reason
        self.way_out = way_out
        self.location: Location | None = user_location()
        if (log := refusal_log.get()) is not None:
            log.record(self)

    def __str__(self) -> str:
        reason = self.reason if "withgrad" in self.reason else f"withgrad: {self.reason}"
        place = f"\n  {self.location.quoted()}" if self.location else ""
        return reason + place + (f"\nWay out: {self.way_out}." if self.way_out else "")


class TieRefusal(Refusal):
    """The derivative cannot be found at this very point, though it may be at others."""


class CompiledRefusal(Refusal, CompileError):
    """What `raise Refusal(...)` means in compiled code, where no `except` ever sees it."""

    def __init__(self, reason: str, way_out: str = "", location: Location | None = None) -> None:
        CompileError.__init__(self, reason, way_out, location)


class RefusalLog:
    """Keeps the first refusal made from now until it is closed."""

    def __init__(self, outer: RefusalLog | None) -> None:
        while outer is not None and not outer.is_open:
            outer = outer.outer
        self.outer: RefusalLog | None = outer
        self.is_open: bool = True
        self.first: Refusal | None = None
        self.being_handled = sys.exception()

    @classmethod
    def opened(cls) -> RefusalLog:
        log = cls(refusal_log.get())
        refusal_log.set(log)
        return log

    def record(self, refusal: Refusal) -> None:
        if self.is_open and self.first is None:
            self.first = refusal
        if self.outer is not None:
            self.outer.record(refusal)

    def close(self) -> None:
        """Raises a refusal that was caught, or that became another error on its way out."""
        refusal, self.first, self.is_open = self.first, None, False
        if refusal_log.get() is self:
            refusal_log.set(self.outer)
        if refusal is None:
            return
        leaving = None if sys.exception() is self.being_handled else sys.exception()
        if leaving is refusal or not isinstance(leaving, Exception | None):
            return
        if leaving is None:
            refusal.add_note("An `except` caught this, but plain Python would not have raised it.")
        raise refusal from None


refusal_log: ContextVar[RefusalLog | None] = ContextVar("refusal_log", default=None)


@contextmanager
def probing() -> Iterator[None]:
    """For withgrad's own attempts that have a right answer to fall back on: nothing is recorded."""
    token = refusal_log.set(RefusalLog(None))
    try:
        yield
    finally:
        refusal_log.reset(token)
