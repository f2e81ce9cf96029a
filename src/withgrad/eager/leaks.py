"""Two ways in which a tracked value could come back as a constant, and their refusals.

Code that is not rewritten reads a promoted array in place of its twin. And text that was made from
a tracked value can be parsed again, here or by another program.
"""

from __future__ import annotations

import gc
import io
import os
import re
import threading
import time
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np

from withgrad.eager.graph import Level, owner_of
from withgrad.eager.tracked import Tracked, is_placeholder, lift, twins
from withgrad.errors import Refusal, is_internal
from withgrad.foreign import has_own_rules, is_sparse, name_of, package_of
from withgrad.ops.dispatch import is_followed
from withgrad.source import HOOKS, is_opaque
from withgrad.trees import leaves

_NUMBER = re.compile(r"(?<![\w.])\d*\.?\d+(?:e[-+]?\d+)?")
_PARSERS = frozenset(
    """DataFrame Decimal Fraction Series StringIO array asarray complex eval float float32 float64
    fromstring literal_eval loads safe_load to_numeric""".split()
)
_READERS = ("load", "read_", "genfromtxt", "fromfile", "fromregex")  # how their names begin
_LAUNCHERS = frozenset(["system", "popen"])  # besides all of `subprocess`
_CLOCK_TICK = 0.02  # seconds by which a file's time may lag
_OWN_RULE = (
    "keep the value in NumPy, or do that step inside a function whose derivative you give with "
    "wg.custom_gradient. If the text is only for display, make it from wg.value_of(x)"
)
_ENDS = (Tracked, Level, ModuleType, type, str, int, float, np.generic, np.ufunc)
_VIEWS = (memoryview, np.flatiter, np.nditer, np.memmap)
_HIDDEN = "an array that a tracked value was written into"
_WAY_OUT = "do that step with NumPy, in a function that the differentiated one calls directly"

# The numbers in text made from tracked values, while any block that tracked them is open.
numerals: dict[str, frozenset[Level]] = {}
_noting = threading.RLock()
_first_noted = 0.0  # when the oldest of them was


def note_text(text: str, levels: frozenset[Level]) -> None:
    global _first_noted
    _forget_closed_blocks()
    if any(level.open for level in levels):
        with _noting:
            if not numerals:
                _first_noted = time.time()
            numerals.update(dict.fromkeys(_NUMBER.findall(text), levels))


def _forget_closed_blocks() -> None:
    with _noting:
        if numerals and not any(level.open for level in next(reversed(numerals.values()))):
            for numeral, levels in list(numerals.items()):
                if not any(level.open for level in levels):
                    del numerals[numeral]


def would_read_promoted(reader: str) -> Refusal:
    return Refusal(f"withgrad does not follow {reader}, which can reach {_HIDDEN}", _WAY_OUT)


_never_views: set[type] = set()


def current(x: object) -> object:
    """`lift`, for each value that rewritten code reads. Only a plain view can have a twin."""
    if twins:
        kind = type(x)
        if kind is np.ndarray:
            return lift(x)
        if kind in _never_views:
            return x
        if (
            issubclass(kind, Tracked)
            or is_sparse(kind)
            or not (has_own_rules(kind) or kind in _VIEWS)
        ):
            _never_views.add(kind)
        elif _reaches_promoted([x]):
            raise would_read_promoted(f"a {kind.__name__}")
    return x


def refuse_leaks(function: object, arguments: tuple[object, ...]) -> None:
    """Call before code that withgrad does not follow, if there are any `twins` or `numerals`."""
    if twins and _reaches_promoted([function, *arguments]):
        raise would_read_promoted(name_of(function))
    refuse_parsing(function, arguments)


def refuse_parsing(function: object, arguments: tuple[object, ...]) -> None:
    _forget_closed_blocks()
    if not numerals:
        return
    name, package = name_of(function), package_of(function)
    if package == "subprocess" or (package in ("os", "posix", "nt") and name in _LAUNCHERS):
        raise Refusal(
            f"{name} runs another program, which may read text that was made from a tracked value "
            "and so drop its derivative",
            _OWN_RULE,
        )
    is_reader = name.startswith(_READERS) and not is_followed(function)
    if is_reader and any(map(_is_written_since, arguments)):
        raise Refusal(
            f"{name} reads a file that may have been written from text that was made from a "
            "tracked value, which would drop its derivative",
            _OWN_RULE,
        )
    for text in map(_as_text, leaves(arguments)) if is_reader or name in _PARSERS else ():
        for numeral in _NUMBER.findall(text):
            if any(level.open for level in numerals.get(numeral, ())):
                raise Refusal(
                    f"{name_of(function)} reads the number {numeral} from text that was made from "
                    "a tracked value, which would drop its derivative",
                    "use the value itself, or round(x, digits)",
                )


def _as_text(x: object) -> str:
    x = x.getvalue() if isinstance(x, io.StringIO | io.BytesIO) else x
    return x.decode("latin-1") if isinstance(x, bytes) else x if isinstance(x, str) else ""


def _is_written_since(source: object) -> bool:
    """Whether it is a file, or the name of one, that has changed since the first text was made."""
    try:
        if isinstance(source, str | os.PathLike):
            status = os.stat(source)
        else:
            status = os.fstat(source.fileno())  # type: ignore[attr-defined]
    except (AttributeError, OSError, ValueError):
        return False
    return status.st_mtime > _first_noted - _CLOCK_TICK


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _parts(x: object) -> list[object]:
    if type(x) is np.flatiter or type(x) is np.nditer:
        return [x.base] if type(x) is np.flatiter else list(x.operands)  # type: ignore[union-attr]
    if type(x) is not FunctionType:
        return [] if isinstance(x, _ENDS) else gc.get_referents(x)
    code = x.__code__
    if HOOKS in code.co_freevars or is_internal(code.co_filename):
        return []  # it sees the twins
    read = [] if is_opaque(x) else [x.__globals__.get(name) for name in _global_names(code)]
    return [x.__closure__, x.__defaults__, *read]


def arrays_in_reach(pending: list[object]) -> Iterator[np.ndarray]:
    """The arrays that code which is not rewritten could find, starting from these objects."""
    seen = set()
    while pending:
        x = pending.pop()
        if isinstance(x, np.ndarray):
            yield x
        elif id(x) not in seen:
            seen.add(id(x))
            pending += _parts(x)


def _reaches_promoted(objects: list[object]) -> bool:
    return any(id(owner_of(array)) in twins for array in arrays_in_reach(objects))


def refuse_placeholders(result: object) -> None:
    """The last resort: arithmetic keeps the bits of the NaN that a promoted array shows."""
    for leaf in leaves(result):
        value = leaf.read().value if isinstance(leaf, Tracked) else leaf
        if isinstance(value, float | np.floating | np.ndarray) and is_placeholder(value):
            raise Refusal(f"code that withgrad does not follow has read {_HIDDEN}", _WAY_OUT)
