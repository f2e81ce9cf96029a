"""`functools`, `operator`, `dataclasses`, `copy`, and what single numbers need."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from withgrad.ops import elementwise
from withgrad.staging.prelude.table import stands_in_for


@stands_in_for(divmod)
def divmod_(x: Any, y: Any) -> tuple[Any, Any]:
    return x // y, x % y


@stands_in_for(functools.reduce)
def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    items = iterable if isinstance(iterable, np.ndarray) else list(iterable)
    total = initial[0] if initial else items[0]
    for item in items if initial else items[1:]:
        total = function(total, item)
    return total


@stands_in_for(dataclasses.replace)
def replace(instance: Any, /, **changes: Any) -> Any:
    fields = [field.name for field in dataclasses.fields(type(instance)) if field.init]
    return type(instance)(**{name: getattr(instance, name) for name in fields} | changes)


def deep_copies(items: list[Any]) -> list[Any]:
    return [copy.deepcopy(item) for item in items]


def is_integer(x: Any) -> bool:
    return bool(x % 1 == 0)


def guarded_product(product: Any, x: Any, y: Any) -> Any:
    return elementwise.graft(elementwise.where((x == 0) | (y == 0), 0.0, product), product)


def member_with(enumeration: Any, value: Any) -> Any:
    for member in enumeration:
        if member is value or member.value == value:
            return member
    raise ValueError(f"{value!r} is not a valid {enumeration.__qualname__}")


def _plain(x: Any, record: Any) -> Any:
    """A deep copy in which `record` rebuilds each dataclass from its names and values."""
    if dataclasses.is_dataclass(type(x)):
        names = [field.name for field in dataclasses.fields(type(x))]
        return record([(name, _plain(getattr(x, name), record)) for name in names])
    if isinstance(x, dict):
        return {key: _plain(value, record) for key, value in x.items()}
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
def cache(function: Any) -> Any:
    results: dict[Any, Any] = {}

    def cached(*args: Any, **kwargs: Any) -> Any:
        key = (*args, *kwargs.items())
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    return cached


@stands_in_for(functools.lru_cache)
def lru_cache(maxsize: Any = 128) -> Any:
    return cache(maxsize) if callable(maxsize) else cache


@stands_in_for(operator.itemgetter)
def itemgetter(*keys: Any) -> Any:
    return lambda x: x[keys[0]] if len(keys) == 1 else tuple([x[key] for key in keys])


@stands_in_for(operator.attrgetter)
def attrgetter(*paths: str) -> Any:
    def get(x: Any) -> Any:
        found = tuple([reduce(getattr, path.split("."), x) for path in paths])
        return found[0] if len(paths) == 1 else found

    return get
