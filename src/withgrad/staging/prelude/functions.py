"""`functools`, `operator`, `dataclasses`, `copy`, and what single numbers need."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from withgrad.errors import CompileError
from withgrad.ops import elementwise
from withgrad.staging.prelude.table import NOTHING, stands_in_for

T = TypeVar("T")


@stands_in_for(divmod)
def divmod_(x: Any, y: Any) -> tuple[Any, Any]:
    return x // y, x % y


@stands_in_for(functools.reduce)
def reduce(function: Callable[..., Any], iterable: Any, /, *initial: object) -> Any:
    total = initial[0] if initial else NOTHING
    if not initial and isinstance(iterable, np.ndarray | range) and len(iterable) > 0:
        total, iterable = iterable[0], iterable[1:]
    for item in iterable:
        total = item if total is NOTHING else function(total, item)
    if total is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@stands_in_for(dataclasses.replace)
def replace(instance: Any, /, **changes: Any) -> Any:
    fields = [field.name for field in dataclasses.fields(type(instance)) if field.init]
    return type(instance)(**{name: getattr(instance, name) for name in fields} | changes)


def deep_copies(items: list[Any]) -> list[Any]:
    return [copy.deepcopy(item) for item in items]


def is_integer(x: float) -> bool:
    return bool(x % 1 == 0)


def guarded_product(product: Any, x: Any, y: Any) -> Any:
    return elementwise.graft(elementwise.where((x == 0) | (y == 0), 0.0, product), product)


def member_with(enumeration: Any, value: Any) -> Any:
    for member in enumeration:
        if member.value == value or member is value:
            return member
    raise ValueError(f"{value!r} is not a valid {enumeration.__qualname__}")


def _plain(x: Any, record: Any) -> Any:
    """A deep copy in which `record` rebuilds each dataclass from its names and values."""
    if dataclasses.is_dataclass(type(x)):
        names = [field.name for field in dataclasses.fields(type(x))]
        return record([(name, _plain(getattr(x, name), record)) for name in names])
    if isinstance(x, dict):
        entries = copy.copy(x)
        for key, value in x.items():
            entries[key] = _plain(value, record)
        return entries
    if isinstance(x, list | tuple):
        parts = [_plain(part, record) for part in x]
        return type(x)(*parts) if hasattr(x, "_fields") else type(x)(parts)
    return copy.deepcopy(x)


@stands_in_for(dataclasses.asdict)
def asdict(obj: Any) -> Any:
    return _plain(obj, dict)


@stands_in_for(dataclasses.astuple)
def astuple(obj: Any) -> Any:
    return _plain(obj, lambda pairs: tuple([value for _, value in pairs]))


@stands_in_for(functools.wraps)
def wraps(wrapped: Any) -> Any:
    def decorate(wrapper: Any) -> Any:
        wrapper.__wrapped__ = wrapped
        wrapper.__name__ = getattr(wrapped, "__name__", wrapper.__name__)
        return wrapper

    return decorate


@stands_in_for(functools.cache)
def cache(user_function: Callable[..., T], /) -> Callable[..., T]:
    return _cached(user_function, None)


@stands_in_for(functools.lru_cache)
def lru_cache(maxsize: Any = 128) -> Callable[..., object]:
    return _cached(maxsize, 128) if callable(maxsize) else lambda f: _cached(f, maxsize)


def _cached(function: Callable[..., T], maxsize: int | None) -> Callable[..., T]:
    results: dict[object, T] = {}
    misses = 0

    def cached(*args: object, **kwargs: object) -> T:
        nonlocal misses
        # Python keeps a lone int apart from the equal float.
        key = (args, tuple(kwargs.items()), len(args) == 1 and not kwargs and type(args[0]) is int)
        if key not in results:
            misses = misses if maxsize is None else misses + 1
            results[key] = function(*args, **kwargs)
        elif maxsize is not None and misses > maxsize:
            raise CompileError(
                "an `lru_cache` in compiled code is asked for a result that it may have dropped",
                "give it `maxsize=None`",
            )
        return results[key]

    return cached


@stands_in_for(operator.itemgetter)
def itemgetter(*keys: Any) -> Any:
    return lambda x: x[keys[0]] if len(keys) == 1 else tuple([x[key] for key in keys])


@stands_in_for(operator.attrgetter)
def attrgetter(*paths: str) -> Any:
    def get(x: Any) -> Any:
        found = tuple([reduce(getattr, path.split("."), x) for path in paths])
        return found[0] if len(paths) == 1 else found

    return get
