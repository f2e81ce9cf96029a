"""Functions under `functools.cache`, called on values from the data.

Compiled code runs the function each time, which is right only where no cache could be told from it.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

from withgrad.ir.effects import is_ordered
from withgrad.ir.nodes import walk
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.values import UNBOUND, Either, Staged, is_number


def _is_code(value: object) -> bool:
    return value is UNBOUND or callable(value) or isinstance(value, ModuleType | Bound)


def _is_immutable(value: object) -> bool:
    if type(value) is Either or isinstance(value, tuple):
        return all(map(_is_immutable, value.options if type(value) is Either else value))
    return value is None or is_number(value) or isinstance(value, str)


def without_cache(name: str, run: Callable[[], Staged]) -> Staged:
    """`run()`, which stages the function that the cache wraps."""
    block, accessed = now.builder.scopes[-1].block, now.inputs.accessed
    start, first = len(block), len(accessed)
    result = run()
    if any(map(is_ordered, walk(block[start:]))):
        reason = "prints or draws"
    elif not all(_is_code(p.initial) and p.variable.value is p.initial for p in accessed[first:]):
        reason = "uses a variable or attribute from outside"
    elif not _is_immutable(result):
        reason = "returns something that can be changed"
    else:
        return result
    raise NeedsKnownValue(
        f"`{name}` {reason}, so it matters which calls its cache answers",
        "remove the cache, or call it with constants",
    )
