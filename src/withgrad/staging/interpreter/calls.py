"""What a call in compiled code turns into."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Hashable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from withgrad.eager import calls as eager
from withgrad.errors import CompiledRefusal, CompileError, Refusal
from withgrad.ir.effects import is_ordered
from withgrad.ir.nodes import walk
from withgrad.ops import core, registry
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise, chain
from withgrad.ops.primitive import Primitive
from withgrad.source import is_opaque
from withgrad.staging import prelude
from withgrad.staging.boundary import callbacks, labelled
from withgrad.staging.containers import items
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import distribute
from withgrad.staging.interpreter import attributes, objects
from withgrad.staging.interpreter.folding import PURE_MODULES, call_while_compiling, package_of
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.interpreter.intrinsics import INTRINSICS, TAKES_ANYTHING
from withgrad.staging.interpreter.known import adopt, deferred, is_static, natively
from withgrad.staging.numeric import arithmetic, primitives
from withgrad.staging.values import (
    Deferred,
    Either,
    is_number,
    python_type,
)
from withgrad.wrapping import Wrapper

_READERS = {"items", "keys", "values", "copy"}

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def call(function: Any, args: Args, kwargs: Kwargs) -> Any:
    kind = type(function)
    if kind is Closure:
        return now.interpreter.run(function, args, kwargs)
    if kind is Bound:
        if type(function.owner) is np.ufunc:
            labelled.check_ufunc_method(function.function.__name__, args)
        return call(_method_of(function), (function.owner, *args), kwargs)
    if kind is functools.partial:
        return call(function.func, (*function.args, *args), function.keywords | kwargs)
    if kind is Either:
        return distribute(lambda chosen: call(chosen, args, kwargs), function)
    if kind is labelled.Method:
        return function.stage(*args, **kwargs)
    key = (
        function if isinstance(function, Hashable) and id(function) not in now.heap.births else None
    )
    if function is eager.call:
        return call(args[0], args[1:], kwargs)
    if kind is FunctionType and key not in INTRINSICS and _is_interpreted(function, args):
        now.inputs.path_of(function)
        return now.interpreter.run(Closure.of(function), args, kwargs)
    if key not in TAKES_ANYTHING and Either in map(type, (*args, *kwargs.values())):
        count = len(args)
        return distribute(
            lambda *v: call(function, v[:count], dict(zip(kwargs, v[count:]))),
            *args,
            *kwargs.values(),
        )
    if now.inputs.pandas_paths and labelled.is_among((*args, *kwargs.values())):
        if kind is np.ufunc or package_of(function) in ("numpy", "scipy"):
            return labelled.call_library(function, args, kwargs)
        if function in (reversed, dict):
            raise labelled.refusal(f"`{function.__name__}` looks at its labels")
    if key in INTRINSICS:
        return INTRINSICS[key](*args, **kwargs)
    if key in prelude.STAND_INS:
        is_builtin = kind is BuiltinFunctionType and function.__module__ == "builtins"
        if not ((is_builtin or key is Counter) and is_static((args, kwargs))):
            return call(prelude.STAND_INS[key], args, kwargs)
    return _call_library(function, key, args, kwargs)


def _method_of(bound: Bound) -> Any:
    function = bound.function
    if type(function) is FunctionType and is_opaque(function):
        return registry.METHODS.get((python_type(bound.owner), function.__name__), function)
    return function


def _is_interpreted(function: FunctionType, args: Args) -> bool:
    is_draw = (function.__module__, function.__name__) == ("withgrad.library.draws", "draw")
    of_namedtuple = (
        function.__code__.co_filename == "<string>" and args and isinstance(args[0], tuple)
    )
    return not (is_draw or of_namedtuple or is_opaque(function))


def _call_library(function: Any, key: Any, args: Args, kwargs: Kwargs) -> Any:
    registry.load_library()
    kind = type(function)
    if kind is np.ufunc or getattr(function, "__module__", None) == "math":
        if all(map(is_number, args)) and is_static((args, kwargs)):
            return natively(function, *args, **kwargs)
    if function is chain and not now.heap.open_rules:
        # Only a gradient is computed again if an unguarded product makes it NaN.
        product = arithmetic.elementwise(chain, [objects.to_array(x) for x in args])
        return call(prelude.guarded_product, (product, *args), {})
    if kind is Elementwise:
        return arithmetic.elementwise(function, [objects.to_array(x) for x in args])
    if kind is np.ufunc and (function in BY_FUNCTION or function is np.matmul):
        if kwargs or len(args) != function.nin:
            return call(registry.METHODS[np.ufunc, "__call__"], (function, *args), kwargs)
        return call(BY_FUNCTION.get(function, core.matmul), args, {})
    if isinstance(function, Primitive):
        return primitives.apply(function, args, kwargs)
    if key in registry.FUNCTIONS:
        return call(registry.FUNCTIONS[key], args, kwargs)
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if (type(owner), name) in registry.METHODS and type(
        getattr(function, "__func__", None)
    ) is not Closure:
        return call(registry.METHODS[type(owner), name], (owner, *args), kwargs)
    if "numpy.random" in sys.modules and name in ("draw", "default_rng"):
        from withgrad.staging.numeric import randomness

        return getattr(randomness, name)(*args, **kwargs)
    return _call_object(function, name, args, kwargs)


def _call_object(function: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(function, Wrapper):
        inner = attributes.get_attribute(function, "__wrapped__")
        if function.compiles:
            return call(inner, args, kwargs)
        return callbacks.run_for_effect(Deferred(object, inner, args, kwargs), is_users=True)
    if type(function) is MethodType and not isinstance(function.__self__, type):
        if not is_opaque(function.__func__):  # type: ignore[arg-type]
            return call(function.__func__, (function.__self__, *args), kwargs)
    if isinstance(function, type):
        if issubclass(function, enum.Enum):
            return call(prelude.member_with, (function, *args), kwargs)
        if issubclass(function, BaseException):
            if function is Refusal:
                function, kwargs = CompiledRefusal, kwargs | {"location": now.builder.location}
            static = is_static((args, kwargs))
            return (
                natively(function, *args, **kwargs)
                if static
                else deferred(function, function, args, kwargs)
            )
        if issubclass(function, tuple):
            return natively(function, *args, **kwargs)
        if (
            package_of(function) not in PURE_MODULES | sys.stdlib_module_names
            or name == "SimpleNamespace"
        ):
            return _construct(function, args, kwargs)
    if (python_type(function), "__call__") in registry.METHODS and type(function) is not np.ufunc:
        return call(registry.METHODS[python_type(function), "__call__"], (function, *args), kwargs)
    if objects.special_method(function, "__call__"):
        return call(objects.special_method(function, "__call__"), args, kwargs)
    if type(function).__name__ == "_lru_cache_wrapper":
        if package_of(function) == "withgrad":
            return adopt(natively(function, *args, **kwargs))
        return _call_cached(function, name, args, kwargs)
    if args and isinstance(args[0], objects.CONTAINERS) and hasattr(function, "__objclass__"):
        items.require_all_keys(args[0])
        rest = [iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args[1:]]
        if name in _READERS:
            return adopt(natively(function, args[0], *rest, **kwargs))
        return adopt(items.change_natively(args[0], function, *rest, **kwargs), False)
    if name in ("_replace", "_asdict", "_make", "fromkeys"):
        return adopt(natively(function, *args, **kwargs))
    if function is importlib.import_module:
        return natively(function, *args)
    return call_while_compiling(function, name, args, kwargs)


def _call_cached(function: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    """A function under `functools.lru_cache`, whose cache decides what it gives."""
    if is_static((args, kwargs)) and id(function) in now.inputs.paths:
        return objects.computed_outside(lambda cached: cached(*args, **kwargs), function)
    items.prefer_unrolling(None)
    block = now.builder.scopes[-1].block
    start = len(block)
    result = call(attributes.get_attribute(function, "__wrapped__"), args, kwargs)
    if any(map(is_ordered, walk(block[start:]))):
        raise NeedsKnownValue(
            f"`{name}` prints or draws, so it matters which calls its cache answers",
            "remove the cache, or call it with constants",
        )
    return result


def _construct(cls: Any, args: Args, kwargs: Kwargs) -> Any:
    if cls.__name__ == "SimpleNamespace":
        return now.heap.born(natively(cls, *args, **kwargs))
    if cls.__new__ is not object.__new__:
        raise CompileError(
            f"a {cls.__name__} cannot be made in compiled code", "make it outside and pass it in"
        )
    instance = now.heap.born(natively(object.__new__, cls))
    if objects.special_method(instance, "__init__") or not dataclasses.is_dataclass(cls):
        call(attributes.get_attribute(instance, "__init__"), args, kwargs)
        return instance
    given = natively(inspect.signature(type(instance)).bind, *args, **kwargs).arguments
    for field in dataclasses.fields(cls):
        if field.name in given:
            attributes.store_attribute(instance, field.name, given.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            attributes.store_attribute(instance, field.name, call(field.default_factory, (), {}))
        elif field.default is not dataclasses.MISSING:
            attributes.store_attribute(instance, field.name, adopt(field.default))
    if hasattr(cls, "__post_init__"):
        call(attributes.get_attribute(instance, "__post_init__"), tuple(given.values()), {})
    return instance
