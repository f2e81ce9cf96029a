"""The hooks that rewritten code calls, and `call`, which runs a function rewritten."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from withgrad.eager.graph import ACCUMULATE, STORE
from withgrad.eager.rewrite import rewrite
from withgrad.eager.tracked import Tracked, holds_tracked, lift, promoted, promotion, write
from withgrad.errors import PACKAGE_FOLDER
from withgrad.ops import core, registry
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.primitive import Primitive, primitive
from withgrad.source import is_opaque
from withgrad.trees import tree_map

# The engine itself handles tracked values knowingly, and must see them as they are.
_ENGINE = tuple(
    PACKAGE_FOLDER + part
    for part in ("eager" + os.sep, "ops" + os.sep, "runtime" + os.sep, "trees.py")
)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, following forms that NumPy's protocols cannot."""
    if promoted.get() is not None:
        return lift(callee(function)(*args, **kwargs))
    registry.load_library()
    with promotion():
        return lift_all(callee(function)(*args, **kwargs))


def lift_all(result: Any) -> Any:
    """A result, with the tracked twin of every array in it that has one."""
    return tree_map(lift, result) if promoted.get() else result


def callee(function: Any) -> Any:
    kind = type(function)
    if kind is np.ufunc and function in BY_FUNCTION:
        return _with_tracked_lists(function)
    if kind is Elementwise or isinstance(function, Primitive):
        return function
    stand_in = registry.substitute(function)
    if stand_in is not None:
        return _if_tracked(function, stand_in)
    if function is core.from_sequence:
        return _from_sequence
    if function is core.add_at:
        return lambda target, index, values: write(target, ACCUMULATE, index, values)
    if kind is FunctionType:
        if function.__code__.co_filename.startswith(_ENGINE):
            return function
        if is_opaque(function):
            return _late_stand_in(function)
        return rewrite(function, _HOOKS)
    if kind is MethodType:
        if type(function.__func__) is FunctionType and is_opaque(function.__func__):
            return _late_stand_in(function)
        return MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if function is map or function is functools.reduce:
        return lambda first, *rest: function(callee(first), *rest)
    if kind is type and type(function.__init__) is FunctionType:
        return functools.partial(_construct, function)
    if type(getattr(kind, "__call__", None)) is FunctionType and not isinstance(function, type):  # noqa: B004
        return callee(MethodType(kind.__call__, function))
    return _late_stand_in(function) if kind is np.ufunc else function


def _late_stand_in(function: Any) -> Any:
    """Looks again, since the function may come from a module imported a moment ago."""
    registry.load_library()
    stand_in = registry.substitute(function)
    return function if stand_in is None else _if_tracked(function, stand_in)


def _if_tracked(function: Any, stand_in: Any) -> Callable[..., Any]:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        owner = getattr(stand_in, "__self__", None)
        if holds_tracked((owner, args, tuple(kwargs.values()))):
            return callee(stand_in)(*args, **kwargs)
        return function(*args, **kwargs)

    return dispatch


@functools.cache
def _with_tracked_lists(ufunc: np.ufunc) -> Callable[..., Any]:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == ufunc.nin and type(args[-1]) is not list:
            if not isinstance(args[0], list | tuple):
                return ufunc(*args)
        return ufunc(
            *[callee(np.asarray)(x) if isinstance(x, list | tuple) else x for x in args], **kwargs
        )

    return dispatch


def _from_sequence(items: Any) -> Any:
    if not holds_tracked(items):
        return np.array(items)
    return _stack(*[callee(np.asarray)(item) for item in items])


@primitive(vjp=lambda needed, g, ans, *items: tuple([g[k] for k in range(len(items))]))
def _stack(*items: Any) -> Any:
    return np.array(items)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if cls.__new__ is not object.__new__:
        return cls(*args, **kwargs)
    instance = object.__new__(cls)
    callee(cls.__init__)(instance, *args, **kwargs)
    return instance


def _attribute(owner: Any, name: str) -> Any:
    if type(owner) is not ModuleType and not isinstance(owner, Tracked):
        descriptor = getattr(type(owner), name, None)
        if type(descriptor) is property and descriptor.fget is not None:
            return lift(callee(descriptor.fget)(owner))
    return lift(getattr(owner, name))


def _indexable(x: Any) -> Any:
    # A tracked scalar has no __getitem__, or NumPy would take it for a sequence.
    return core.reshape(x, shape=()) if type(x) is Tracked else x


class _Target:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __setitem__(self, index: Any, value: Any) -> None:
        write(self.array, STORE, index, value)


def _update(name: str, current: Any, value: Any) -> Any:
    result = getattr(operator, name)(lift(current), value)
    return current if type(current) is np.ndarray else result


_HOOKS = CellType(
    SimpleNamespace(
        lift=lift,
        callee=callee,
        attribute=_attribute,
        indexable=_indexable,
        target=lambda x: _Target(x) if type(x) is np.ndarray else x,
        update=_update,
        index=np.s_,
    )
)
