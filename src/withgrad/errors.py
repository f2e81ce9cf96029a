"""The errors withgrad adds to Python's, and the source locations they name."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class Location(NamedTuple):
    """A line of source."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def quoted(self) -> str:
        return f'File "{self.file}", line {self.line}\n    {self.text}'


def is_internal(file: str) -> bool:
    return file.startswith(PACKAGE_FOLDER)


def user_location() -> Location:
    """The innermost running line that is not withgrad's own."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and is_internal(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class NeedsCaution(Exception):
    """A call has to be made again, with slower code that does not count on its going well.

    A loop read a variable that an earlier iteration set, or a check failed after objects changed.
    """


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
