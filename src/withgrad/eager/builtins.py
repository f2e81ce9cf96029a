"""Python's builtins, as rewritten code needs them to treat tracked values and promoted arrays."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.eager.leaks import numerals, refuse_parsing, would_read_promoted
from withgrad.eager.operators import OPERATORS, own_method
from withgrad.eager.promotion import current_items
from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import Tracked, TrackedArray, lift, twins
from withgrad.foreign import has_own_rules
from withgrad.library.complex import numbers
from withgrad.ops import core
from withgrad.source import HOOKS


def _float(x: Any = 0.0, /) -> Any:
    if not isinstance(x, Tracked):
        if method := own_method(x, "float"):
            return _float(method(x))
        if numerals:
            refuse_parsing(float, (x,))
        return float(x)
    float(x.example)  # for NumPy's own error, where this is an array
    scalar = x if core.is_scalar(x) else core.ravel(x)[0]
    if scalar.dtype != np.float64:
        scalar = core.cast(scalar, dtype=np.dtype(float))
    return Tracked(scalar.node, weak=True)


def _isinstance(x: Any, classes: Any, /) -> bool:
    if hasattr(type(x), "stands_for"):
        return issubclass(x.stands_for, classes)
    return isinstance(x, classes) or (isinstance(x, Tracked) and isinstance(x.example, classes))


def _is_numeric(x: Any) -> bool:
    """The library converts whatever is not, which takes off labels and refuses the rest."""
    return core.is_numeric(x) and not has_own_rules(type(x))


def _complex(*args: Any, **parts: Any) -> Any:
    if any(isinstance(x, Tracked) for x in (*args, *parts.values())):
        return HOOK_TABLE.call(numbers.complex_, *args, **parts)
    refuse_parsing(complex, args)
    return complex(*args, **parts)


def _eval(source: Any, /, *scopes: Any) -> Any:
    refuse_parsing(eval, (source,))
    if twins:
        raise would_read_promoted("eval")
    caller = sys._getframe(1)
    return eval(source, *(scopes or (caller.f_globals, caller.f_locals)))


def _own_names(function: Any) -> Callable[..., Any]:
    """For `locals`, `vars` and `dir`, which would show the variables that rewriting adds."""

    def names(*args: Any) -> Any:
        if args:
            return function(*args)
        found = {k: v for k, v in sys._getframe(1).f_locals.items() if not k.startswith(HOOKS)}
        return sorted(found) if function is dir else found

    return names


def _type(x: Any, /, *rest: Any, **options: Any) -> Any:
    return type(x.presented(x.example) if isinstance(x, Tracked) else x, *rest, **options)


def _hasattr(x: Any, name: str, /) -> bool:
    return hasattr(x.example if type(x) in (Tracked, TrackedArray) else x, name)


def _getattr(x: Any, name: str, /, *default: Any) -> Any:
    if default and type(x) in (Tracked, TrackedArray) and not _hasattr(x, name):
        return default[0]
    return getattr(x, name, *default)


class _AsIfUntracked(type):
    original: type

    def __instancecheck__(cls, x: object) -> bool:
        return _isinstance(x, cls.original)


@functools.lru_cache(maxsize=256)
def class_in_pattern(cls: Any) -> Any:
    """For `case cls(...)`, which would not take a tracked value for the number or array it is."""
    if not any(isinstance(x, cls) for x in (0.0, np.float64(0), np.float32(0), np.zeros(0))):
        return cls
    return _AsIfUntracked(cls.__name__, (float,) if cls is float else (), {"original": cls})


def dispatching_on_type(function: Any) -> Callable[..., Any]:
    """For a function under `functools.singledispatch`."""
    return lambda x, /, *args, **kwargs: HOOK_TABLE.callee(function.dispatch(_type(x)))(
        x, *args, **kwargs
    )


def _sum(items: Any, /, start: Any = 0) -> Any:
    terms = list(map(lift, items))
    if terms and own_method(terms[0], "add"):
        return functools.reduce(OPERATORS["add"], terms, start)
    return sum(terms, start)


def _iterating(function: Any) -> Callable[..., Any]:
    return lambda *args, **options: function(*map(current_items, args), **options)


BUILTINS: dict[Any, Any] = {
    float: _float,
    isinstance: _isinstance,
    type: _type,
    hasattr: _hasattr,
    getattr: _getattr,
    sum: _sum,
    eval: _eval,
    **{function: _own_names(function) for function in (locals, vars, dir)},
    complex: _complex,
    core.is_numeric: _is_numeric,
    abs: OPERATORS["abs"],
    **{getattr(operator, f"__{name}__"): function for name, function in OPERATORS.items()},
    **{function: _iterating(function) for function in (enumerate, iter, reversed, zip)},
}
