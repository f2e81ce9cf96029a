"""The way from tracked values to the rules of pandas and `numpy.ma`, loaded when first needed."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from withgrad.eager.refusals import tracked_argument
from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import Tracked, holds_tracked
from withgrad.foreign import is_labelled, name_of


@functools.cache
def rules() -> ModuleType:
    importlib.import_module("withgrad.eager.series")
    return importlib.import_module("withgrad.library.pandas_api")


@functools.cache
def masks() -> ModuleType:
    module = importlib.import_module("withgrad.eager.masked")
    HOOK_TABLE.replace(module.Masked, module.TrackedMasked)
    return module


def call_pandas(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function, class or method of pandas' own, which must not come to hold tracked values."""
    owner, name = getattr(function, "__self__", None), name_of(function)
    if name not in ("apply", "map", "pipe") and tracked_argument(args, kwargs):
        if owner is None:
            return run("call_function", function, *args, **kwargs)
        return run("call_method", owner, name, *args, **kwargs)
    result = function(*args, **kwargs)
    if is_labelled(type(result)) and any(map(callable, (*args, *kwargs.values()))):
        if not isinstance(result, Tracked) and holds_tracked(_objects_in(result)):
            return run("series_of", result.tolist(), result.index, name=result.name)
    return result


def _objects_in(data: Any) -> list[Any]:
    """A function that pandas applies may return tracked values, which it keeps as objects."""
    if data.ndim == 1:
        return data.tolist() if data.dtype == object else []
    if any(holds_tracked(_objects_in(column)) for _, column in data.items()):
        rules().refuse("a DataFrame would hold computed values")
    return []


def run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of `library/pandas_api.py`."""
    return HOOK_TABLE.call(getattr(rules(), name), *args, **kwargs)
