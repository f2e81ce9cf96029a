"""What rewritten code calls in place of each function, and `call`, which starts it off."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from withgrad.eager.builtins import BUILTINS
from withgrad.eager.graph import ACCUMULATE
from withgrad.eager.operators import OPERATORS
from withgrad.eager.promotion import deepcopy, with_promotion, write
from withgrad.eager.rewrite import rewrite
from withgrad.eager.tracked import (
    Tracked,
    from_sequence,
    holds_tracked,
    lift,
    promoted,
)
from withgrad.errors import is_internal
from withgrad.ops import core, registry
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.primitive import Primitive
from withgrad.source import is_opaque
from withgrad.trees import flatten, unflatten

_modules_seen = 0


def load_library() -> None:
    """Loads the stand-ins for whatever has been imported since the last look."""
    global _modules_seen
    if len(sys.modules) != _modules_seen:
        count = len(sys.modules)
        registry.load_library()
        _modules_seen = count


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, following forms that NumPy's protocols cannot."""
    if promoted.get() is not None:
        return lift(callee(function)(*args, **kwargs))
    try:
        return with_promotion(lambda: lift_all(callee(function)(*args, **kwargs)))
    except SystemError as error:
        # Some C code, such as SciPy's root finders, carries on after a refused conversion.
        if isinstance(error.__cause__, TypeError):
            raise error.__cause__ from None
        raise


def lift_all(result: Any) -> Any:
    """A result, with the tracked twin of every array in it that has one."""
    if isinstance(result, Tracked) or not promoted.get():
        return result
    items, structure = flatten(result)
    lifted = [lift(item) for item in items]
    return result if all(map(operator.is_, items, lifted)) else unflatten(structure, lifted)


def callee(function: Any) -> Any:
    """What rewritten code calls in place of a function."""
    known = _replacements.get(id(function))
    if known is not None:
        return known[1]
    kind = type(function)
    if kind is Elementwise or isinstance(function, Primitive):
        return function
    if kind is FunctionType and not is_opaque(function):
        code, result = function.__code__, rewrite(function)
        is_fixed = is_internal(code.co_filename) and "<" not in code.co_qualname
        return _remembered(function, result) if is_fixed else result
    if kind is MethodType and type(function.__func__) is FunctionType:
        if not is_opaque(function.__func__):
            return _through_wrapper(function)
    load_library()
    if kind is np.ufunc and function in BY_FUNCTION:
        return _remembered(function, _with_tracked_lists(function))
    stand_in = _stand_in(function)
    if stand_in is not None:
        dispatch = if_tracked(function, stand_in)
        is_bound = kind is MethodType or type(stand_in) is MethodType  # made anew at each use
        return dispatch if is_bound else _remembered(function, dispatch)
    return _through_wrapper(function)


def _stand_in(function: Any) -> Any:
    try:
        return registry.substitute(function)
    except TypeError:  # a frozen dataclass that holds arrays only claims to be hashable
        return None


def _through_wrapper(function: Any) -> Any:
    """Finds the Python function behind a method, a partial, a class or a callable object."""
    kind = type(function)
    if kind is MethodType:
        owner = type(function.__self__)
        if (hasattr(owner, "tocsr") or hasattr(owner, "iloc")) and function.__name__ == "dot":
            return functools.partial(OPERATORS["matmul"], function.__self__)
        return MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, type):
        ordinary = kind.__call__ is type.__call__ and function.__new__ is object.__new__
        return functools.partial(_construct, function) if ordinary else function
    if kind is np.vectorize:  # the function inside may hold tracked values that no argument shows
        return MethodType(callee(registry.METHODS[kind, "__call__"]), function)
    if (kind, "__call__") in registry.METHODS and kind is not np.ufunc:
        return if_tracked(function, MethodType(registry.METHODS[kind, "__call__"], function))
    if callable(function) and type(kind.__call__) is FunctionType:
        return MethodType(callee(kind.__call__), function)
    return function


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(cls.__init__) is not FunctionType:
        return cls(*args, **kwargs)
    instance = object.__new__(cls)
    # A dataclass's generated __init__ has no source, so it is handed __post_init__ rewritten.
    attributes = getattr(instance, "__dict__", {})
    if hasattr(cls, "__post_init__"):
        attributes["__post_init__"] = callee(instance.__post_init__)
    callee(cls.__init__)(instance, *args, **kwargs)
    attributes.pop("__post_init__", None)
    return instance


def _needs_stand_in(*arguments: Any) -> bool:
    for x in arguments:
        if isinstance(x, Tracked) or (type(x) is not int and holds_tracked(x)):
            return True
    return False


def if_tracked(function: Any, stand_in: Any) -> Callable[..., Any]:
    owner = getattr(stand_in, "__self__", None)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if _needs_stand_in(*args, *kwargs.values(), owner):
            return callee(stand_in)(*args, **kwargs)
        return function(*args, **kwargs)

    return dispatch


def _with_tracked_lists(ufunc: np.ufunc) -> Callable[..., Any]:
    with_keywords = if_tracked(ufunc, MethodType(registry.METHODS[np.ufunc, "__call__"], ufunc))
    count = ufunc.nin

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != count:
            return with_keywords(*args, **kwargs)
        for x in args:
            if isinstance(x, (list, tuple)):
                return ufunc(*[from_sequence(x) if holds_tracked([x]) else x for x in args])
        return ufunc(*args)

    return dispatch


def _taking_function(function: Any, position: int | None, keyword: str) -> Callable[..., Any]:
    """A builtin that calls one of its arguments, which must be rewritten too."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = callee(kwargs[keyword])
        return function(*[callee(x) if k == position else x for k, x in enumerate(args)], **kwargs)

    return dispatch


def _fromiter(items: Any, *args: Any, **kwargs: Any) -> Any:
    count = kwargs.get("count", args[1] if len(args) > 1 else -1)
    drawn = list(itertools.islice(items, None if count < 0 else count))
    load_library()
    return if_tracked(np.fromiter, registry.FUNCTIONS[np.fromiter])(drawn, *args, **kwargs)


def _always_stand_in(function: Any) -> Callable[..., Any]:
    """For a function that takes a callback, which may hold tracked values unseen."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        load_library()
        return callee(registry.FUNCTIONS[function])(*args, **kwargs)

    return dispatch


def _fsum(items: Any, /) -> Any:
    load_library()
    return if_tracked(math.fsum, registry.FUNCTIONS[math.fsum])(list(items))


# By `id`, since not every callable can be hashed. Each entry keeps its function alive.
_replacements: dict[int, tuple[Any, Any]] = {}


def _remembered(function: Any, replacement: Any) -> Any:
    _replacements[id(function)] = (function, replacement)
    return replacement


for _function, _replacement in {
    **BUILTINS,
    **{function: function for function in (int, len, list, range, slice, tuple)},
    **{function: _taking_function(function, None, "key") for function in (max, min, sorted)},
    **{
        function: _taking_function(function, 0, "")
        for function in (filter, functools.reduce, itertools.starmap, map)
    },
    **{
        function: _always_stand_in(function)
        for function in (np.apply_along_axis, np.fromfunction, np.piecewise)
    },
    itertools.accumulate: _taking_function(itertools.accumulate, 1, "func"),
    copy.deepcopy: deepcopy,
    math.fsum: _fsum,
    np.fromiter: _fromiter,
    core.from_sequence: from_sequence,
    core.add_at: lambda target, index, values: write(target, ACCUMULATE, index, values),
}.items():
    _remembered(_function, _replacement)
