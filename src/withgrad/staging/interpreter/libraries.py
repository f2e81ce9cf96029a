"""A call of a library's function that has no stand-in: made now, followed, or left for run time."""

from __future__ import annotations

import inspect
import operator
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from withgrad.errors import OPAQUE_PACKAGES, CompileError
from withgrad.foreign import module_of, name_of, package_of
from withgrad.library.signatures import Args, Kwargs
from withgrad.ops.dispatch import CACHE, is_python_class, python_inside
from withgrad.staging.boundary import interpreted
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.interpreter import folding, instances, purity
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.interpreter.known import (
    adopt,
    is_static,
    leaves_of,
    natively,
    with_known_arrays,
)
from withgrad.staging.interpreter.objects import computed_outside
from withgrad.staging.retries import Tactic
from withgrad.staging.values import Array, Dynamic, Held, Scalar, Staged, is_number

_NUMERICAL = ("numpy", "scipy")
_OF_WHAT_IS_REFUSED = (np.exceptions.ComplexWarning, np.exceptions.VisibleDeprecationWarning)


def call(function: Any, args: Args, kwargs: Kwargs) -> Any:
    if purity.describes_code(function):
        return adopt(natively(function, *map(_as_code, args), **kwargs))
    if purity.is_lookup(function) and is_static((_without_callers_owner(args), kwargs)):
        return computed_outside(operator.call, function, *args, **kwargs)
    if purity.is_bookkeeping(function) and interpreted.can_pass((args, kwargs)):
        return _keep_books(function, args, kwargs)
    if _is_of_own_generator(function, args) and interpreted.can_pass((args, kwargs)):
        return _keep_books(function, args, kwargs)
    if type(function) is CACHE and python_inside(function.__wrapped__):
        return call(function.__wrapped__, args, kwargs)
    is_pure = purity.is_pure(function)
    if is_pure and is_static((function, with_known_arrays((args, kwargs)))):
        return folding.call_while_compiling(function, args, kwargs)
    can_wait = _can_wait(function, is_pure, args, kwargs)
    key = now.builder.location, name_of(function), "library"
    is_on_data = can_wait and all(map(_is_data, leaves_of((args, kwargs))))
    if not (is_on_data or key in now.plan.opaque or purity.takes_seed(function)):
        if _is_written_in_python(function):
            return _follow(function, args, kwargs, key if can_wait else None)
    if not can_wait:
        return folding.call_while_compiling(function, args, kwargs)  # for its refusal
    example = interpreted.try_out(function, args, kwargs)
    if example is None or not (is_pure or _is_repeated(example, function, args, kwargs)):
        raise folding.impure(function)
    return interpreted.call(function, args, kwargs, True, example)


def _is_of_own_generator(function: Any, args: Args) -> bool:
    """Whether it makes a `RandomState`, or draws from one made here, which is safe to try out."""
    if "numpy.random" not in sys.modules:
        return False
    legacy = np.random.RandomState
    is_draw = bool(args) and type(args[0]) is Held and args[0].kind is legacy
    if is_draw:
        return function is getattr(legacy, name_of(function), None)
    return function is legacy and all(is_number(x) or x is None for x in args)


def _without_callers_owner(args: Args) -> Args:
    is_outside = args and id(args[0]) in now.inputs.paths and id(args[0]) not in now.heap.births
    return args[1:] if is_outside and not isinstance(args[0], Dynamic) else args


def _is_data(x: Staged) -> bool:
    """Whether it is sure to have no derivative."""
    if type(x) is Array:
        return x.dtype.kind != "f" or x.buffer.attr.role == "argument"
    return type(x) is not Scalar or x.dtype.kind != "f" or x.node in now.inputs.floats


def _can_wait(function: Any, is_pure: bool, args: Args, kwargs: Kwargs) -> bool:
    """Whether the interpreter can make the call at run time, any number of times."""
    package, owner = package_of(function), getattr(function, "__self__", None)
    is_on_text = package in ("builtins", "re") and any(
        getattr(x, "kind", type(x)) in (str, bytes) for x in args[:1]
    )
    is_extension = (
        (inspect.isbuiltin(function) or type(function).__name__ in _COMPILED_FUNCTIONS)
        and isinstance(owner, ModuleType | None)
        and package not in (*OPAQUE_PACKAGES, *sys.stdlib_module_names, "withgrad")
    )
    is_known = is_pure and (package in _NUMERICAL or is_on_text)
    is_made_here = any(id(x) in now.heap.births and not isinstance(x, list | dict) for x in args)
    return (is_known or is_extension) and not is_made_here and interpreted.can_pass((args, kwargs))


_COMPILED_FUNCTIONS = ("cython_function_or_method", "fused_cython_function", "fortran")


def _is_repeated(example: Any, function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Nothing declares an extension's function pure, so it has to give the same twice."""
    pairs = zip(leaves_of((example,)), leaves_of((interpreted.try_out(function, args, kwargs),)))
    return all(
        isinstance(a, np.ndarray | np.number | int | float) and repr(a) == repr(b) for a, b in pairs
    )


def _is_written_in_python(function: Any) -> bool:
    inner = function.__func__ if type(function) is MethodType else function
    return bool(
        python_inside(inner) or python_inside(type(inner).__call__) or is_python_class(inner)
    )


def _follow(function: Any, args: Args, kwargs: Kwargs, fallback: Any) -> Any:
    """Stages a library's Python. If that is refused, the call may be left to the interpreter."""
    location, is_outermost = now.builder.location, not now.interpreter.frame.is_librarys
    try:
        if isinstance(function, type):
            return instances.construct(function, args, kwargs)
        if type(function) is MethodType:
            function, args = function.__func__, (function.__self__, *args)
        elif not python_inside(function):
            function, args = type(function).__call__, (function, *args)
        return now.interpreter.run(Closure.of(python_inside(function) or function), args, kwargs)
    except CompileError as refusal:
        if not is_outermost:
            raise
        may_yet_compile = isinstance(refusal, NeedsKnownValue) and now.interpreter.loop_counts
        if fallback and not (may_yet_compile or now.plan.proposed):
            now.plan.opaque[fallback] = refusal
            now.plan.revise()
        refusal.reason = f"withgrad cannot follow `{name_of(function)}`: in it, {refusal.reason}"
        refusal.location, refusal.way_out = location, folding.WAY_OUT
        raise
    finally:
        now.builder.location = location


def _keep_books(function: Any, args: Args, kwargs: Kwargs) -> Any:
    settings = {x for x in (*args, *kwargs.values()) if type(x) is str}
    if function is np.geterr or function is np.seterr:
        now.plan.require(Tactic.KEEP_ERRSTATE)
    is_moot = any(x is kind for x in (*args, *kwargs.values()) for kind in _OF_WHAT_IS_REFUSED)
    if module_of(function).startswith(("numpy", "warnings")) and not is_moot:
        if settings & {"raise", "call", "error"} or kwargs.get("record"):
            raise CompileError("compiled code cannot trap floating-point errors", "use np.isfinite")
    example = None if purity.is_procedure(function) else interpreted.try_out(function, args, kwargs)
    return interpreted.call(function, args, kwargs, False, example)


def _as_code(x: Staged) -> Any:
    """A function or class for `inspect`; or any object, as far as its class goes."""
    if type(x) is Bound:
        return MethodType(_as_code(x.function), object())
    if type(x) is Closure:
        if x.defaults or x.keywords:
            raise CompileError("compiled code cannot inspect a function with defaults made in it")
        return FunctionType(x.outline.binder, {}, x.outline.name)
    if type(x) is FunctionType and (path := now.inputs.path_of(x)):
        now.inputs.guard(f"{path}.__defaults__ is {now.inputs.constant(x.__defaults__)}")
        now.inputs.guard(
            f"{path}.__annotations__ == {now.inputs.constant(x.__annotations__.copy())}"
        )
    elif not (is_static(x) or type(x) is BuiltinFunctionType):
        return interpreted.example_of(x) if type(x) in (Array, Scalar, Held) else x
    return x
