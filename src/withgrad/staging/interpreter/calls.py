"""What a call in compiled code turns into."""

from __future__ import annotations

import enum
import functools
import importlib
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from withgrad.eager import calls as eager
from withgrad.errors import CompiledRefusal, Refusal
from withgrad.foreign import name_of, package_of, require_plain_operands
from withgrad.library import under_numba
from withgrad.ops import core, registry
from withgrad.ops.dispatch import Kind, classify, numba_source
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise, chain
from withgrad.ops.primitive import Primitive
from withgrad.ops.routines import ROUTINES
from withgrad.source import is_opaque
from withgrad.staging import prelude
from withgrad.staging.boundary import caches, callbacks, labelled, masks
from withgrad.staging.containers import items
from withgrad.staging.context import Raised, now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import distribute
from withgrad.staging.interpreter import attributes, instances, libraries, objects
from withgrad.staging.interpreter.folding import call_while_compiling
from withgrad.staging.interpreter.frames import Bound, Closure, Managing
from withgrad.staging.interpreter.intrinsics import INTRINSICS, TAKES_ANYTHING
from withgrad.staging.interpreter.known import adopt, deferred, is_static, leaves_of, natively
from withgrad.staging.numeric import arithmetic, complex_values, primitives, routines
from withgrad.staging.values import (
    Complex,
    Deferred,
    Dynamic,
    Either,
    is_inert,
    is_number,
    python_type,
)
from withgrad.wrapping import Wrapper

_MAKING_ARRAYS = (
    np.array,
    np.asarray,
    np.asanyarray,
    np.atleast_1d,
    np.atleast_2d,
    np.ndim,
    np.shape,
    np.size,
)
_DECORATORS = ("singledispatch.<locals>.wrapper", "contextmanager.<locals>.helper")
_SEARCHES = {"__getitem__", "__contains__", "__len__"}
_READERS = {"items", "keys", "values", "copy"}

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def call(function: Any, args: Args, kwargs: Kwargs) -> Any:
    kind = type(function)
    if kind is Closure:
        return now.interpreter.run(function, args, kwargs)
    if kind is Bound:
        labelled.check_method(function, args)
        if masks.is_among(args) and package_of(python_type(function.owner)) == "numpy":
            masks.check_method(function)
        args = (function.owner, *args)
        return call(complex_values.form_of_method(_method_of(function), args, kwargs), args, kwargs)
    if kind is functools.partial:
        return call(function.func, (*function.args, *args), function.keywords | kwargs)
    if kind is Either:
        return distribute(lambda chosen: call(chosen, args, kwargs), function)
    if kind is labelled.Method:
        return function.stage(*args, **kwargs)
    is_made_here = id(function) in now.heap.births or isinstance(function, tuple)
    key = function if isinstance(function, Hashable) and not is_made_here else None
    if function is eager.call:
        return call(args[0], args[1:], kwargs)
    target = classify(function, python_type(function))
    if target is Kind.FUNCTION and key not in INTRINSICS and _is_interpreted(function, args):
        if instances.is_generated(function):
            return instances.run_generated(function, args, kwargs)
        now.inputs.path_of(function)
        if function in ROUTINES:
            by_loops = functools.partial(now.interpreter.run, Closure.of(function), args, kwargs)
            return routines.call_stand_in(function, args, kwargs, by_loops)
        return now.interpreter.run(Closure.of(function), args, kwargs)
    if key not in TAKES_ANYTHING and Either in map(type, (*args, *kwargs.values())):
        count = len(args)
        return distribute(
            lambda *v: call(function, v[:count], dict(zip(kwargs, v[count:]))),
            *args,
            *kwargs.values(),
        )
    if masks.concerns(function, args, kwargs):
        return masks.call_rule(function, args, kwargs)
    if labelled.concerns(function, target, args, kwargs):
        return labelled.call_library(function, target, args, kwargs)
    if target is Kind.OPERATION and Complex in map(type, args):
        return complex_values.apply(function, args, kwargs)
    if key in INTRINSICS:
        return INTRINSICS[key](*args, **kwargs)
    if key in prelude.STAND_INS:
        is_builtin = kind is BuiltinFunctionType and function.__module__ == "builtins"
        if not ((is_builtin or key is Counter) and is_static((args, kwargs))):
            return call(prelude.STAND_INS[key], args, kwargs)
    return _CALLS[target](function, args, kwargs)


def _method_of(bound: Bound) -> Any:
    function = bound.function
    if type(function) is FunctionType and is_opaque(function):
        return registry.METHODS.get((python_type(bound.owner), function.__name__), function)
    return function


def _is_interpreted(function: FunctionType, args: Args) -> bool:
    is_draw = (function.__module__, function.__name__) == ("withgrad.library.draws", "draw")
    of_namedtuple = (
        function.__code__.co_filename == "<string>" and args and isinstance(args[0], tuple)
    ) or instances.makes_namedtuple(function)
    return not (is_draw or of_namedtuple)


def _is_on_constants(args: Args, kwargs: Kwargs) -> bool:
    return all(map(is_number, args)) and is_static((args, kwargs))


def _call_operation(op: Elementwise | Primitive, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(op, Primitive):
        if op.is_custom:
            natively(require_plain_operands, op.name, list(map(python_type, args)))
        return primitives.apply(op, args, kwargs)
    operands = [objects.to_array(x) for x in args]
    if Complex in map(type, operands):
        return complex_values.apply(op, operands, kwargs)
    result = arithmetic.elementwise(op, operands)
    if op is chain and not now.heap.open_rules:
        # Only a gradient is computed again if an unguarded product makes it NaN.
        return call(prelude.guarded_product, (result, *args), {})
    return result


def _call_ufunc(ufunc: np.ufunc, args: Args, kwargs: Kwargs) -> Any:
    if _is_on_other_data(ufunc, args, kwargs):
        return call_while_compiling(ufunc, args, kwargs)
    if _is_on_constants(args, kwargs):
        return natively(ufunc, *args, **kwargs)
    if kwargs or len(args) != ufunc.nin:
        return call(registry.METHODS[np.ufunc, "__call__"], (ufunc, *args), kwargs)
    return call(BY_FUNCTION.get(ufunc, core.matmul), args, {})


def _is_on_other_data(function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Whether NumPy is given constants that are not numbers, or asked for an array of such."""
    given = (getattr(function, "__self__", 0), *args, *kwargs.values())
    is_other = any(is_inert(x) or x is object or x is str for x in given) or (
        function in _MAKING_ARRAYS
        and any(x is None or type(x) is str or is_inert(x) for x in leaves_of(args[:1]))
    )
    return is_other and is_static((function, args, kwargs))


def _call_stand_in(function: Any, args: Args, kwargs: Kwargs) -> Any:
    if function is np.matmul:
        return _call_ufunc(function, args, kwargs)
    if type(function) is np.ufunc or package_of(function) == "math":
        if _is_on_constants(args, kwargs):
            return natively(function, *args, **kwargs)
    if _is_on_other_data(function, args, kwargs):
        return call_while_compiling(function, args, kwargs)
    if type(function) is FunctionType and function in registry.SOLVERS:
        iteration.keep_solver_single()
    stand_in = registry.substitute(function, python_type(function))
    if type(stand_in) is MethodType:
        return _call_method(stand_in, args, kwargs)
    return call(complex_values.form_of(function, stand_in, args, kwargs), args, kwargs)


def _call_method(method: MethodType, args: Args, kwargs: Kwargs) -> Any:
    args = (method.__self__, *args)
    return call(complex_values.form_of_method(method.__func__, args, kwargs), args, kwargs)


def _call_object(instance: Any, args: Args, kwargs: Kwargs) -> Any:
    if not isinstance(instance, Wrapper):
        method = objects.special_method(instance, "__call__")
        return call(method, args, kwargs) if method else _call_foreign(instance, args, kwargs)
    inner = attributes.get_attribute(instance, "__wrapped__")
    if instance.compiles:
        return call(inner, args, kwargs)
    return callbacks.run_for_effect(Deferred(object, inner, args, kwargs), is_users=True)


def _call_foreign(function: Any, args: Args, kwargs: Kwargs) -> Any:
    name = name_of(function)
    if "numpy.random" in sys.modules and name in ("draw", "default_rng"):
        from withgrad.staging.numeric import randomness

        return getattr(randomness, name)(*args, **kwargs)
    if not callable(function) and not isinstance(function, Dynamic):
        raise Raised(TypeError(f"'{python_type(function).__name__}' object is not callable"))
    if isinstance(function, type):
        if issubclass(function, enum.Enum):
            return call(prelude.member_with, (function, *args), kwargs)
        if issubclass(function, BaseException):
            return _make_exception(function, args, kwargs)
        if issubclass(function, tuple):
            return instances.construct_tuple(function, args, kwargs)
        if function is SimpleNamespace:
            return now.heap.born(natively(function, *args, **kwargs))
    if args and isinstance(args[0], objects.CONTAINERS) and hasattr(function, "__objclass__"):
        items.require_all_keys(args[0])
        if function is OrderedDict.__init__:  # it calls the subclass's `__setitem__`
            for key, value in call(dict, args[1:], kwargs).items():
                items.set_item(args[0], key, value)
            return None
        rest = [iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args[1:]]
        if name in _READERS or (name in _SEARCHES and is_static(args[1:2])):
            return adopt(natively(function, args[0], *rest, **kwargs))
        return adopt(items.change_natively(args[0], function, *rest, **kwargs), False)
    if instances.makes_namedtuple(function):
        return natively(function, *args, **kwargs)
    if type(function) is MethodType and function.__func__ in INTRINSICS:
        return call(function.__func__, (function.__self__, *args), kwargs)
    if name == "__get__" and len(args) == 1 and type(function) is MethodWrapperType:
        method = attributes.get_attribute(function, "__self__")
        if type(method) in (FunctionType, WrapperDescriptorType):
            return Bound(method, args[0])
    if name == "__getattribute__" and len(args) == 2:
        return attributes.get_attribute(*args)
    if name in ("_replace", "_asdict", "_make", "_get", "fromkeys"):  # `_get` reads SciPy's results
        return adopt(natively(function, *args, **kwargs))
    if function is importlib.import_module:
        return natively(function, *args)
    if type(function) is FunctionType and function.__code__.co_qualname in _DECORATORS:
        if package_of(function) != "numpy":
            return _call_decorated(function, args, kwargs)
    if function is object.__new__ or function is dict.__new__:
        return instances.blank(*args)
    if function is tuple.__new__:
        return natively(function, args[0], *[iteration.unpack(x) for x in args[1:]])
    if function is type.__call__:
        return instances.as_type_does(*args, **kwargs)
    return libraries.call(function, args, kwargs)


def _make_exception(cls: type[BaseException], args: Args, kwargs: Kwargs) -> Any:
    if cls is Refusal:
        cls, kwargs = CompiledRefusal, kwargs | {"location": now.builder.location}
    if is_static((args, kwargs)):
        return natively(cls, *args, **kwargs)
    return deferred(cls, cls, args, kwargs)


def _call_cached(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A function under `functools.lru_cache`, whose cache decides what it gives."""
    if package_of(function) == "withgrad":
        return adopt(natively(function, *args, **kwargs))
    if is_static((args, kwargs)) and id(function) in now.inputs.paths:
        if type(function.__wrapped__) is FunctionType:
            now.inputs.read_by_caches.update(function.__wrapped__.__code__.co_names)
        return objects.computed_outside(lambda cached: cached(*args, **kwargs), function)
    items.prefer_unrolling(None)
    wrapped = attributes.get_attribute(function, "__wrapped__")
    return caches.without_cache(name_of(function), lambda: call(wrapped, args, kwargs))


def _call_under_numba(function: Any, args: Args, kwargs: Kwargs) -> Any:
    path = numba_source(function)
    source = functools.reduce(attributes.get_attribute, path, function)
    casts = natively(under_numba.declared_casts, function, len(path) > 1)
    return call(under_numba.run, (source, len(path) > 1, casts, *args), kwargs)


def _call_decorated(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A function under `singledispatch` or `contextmanager`."""
    if hasattr(function, "dispatch"):
        cls = call(type, args[:1], {})
        return call(objects.computed_outside(function.dispatch, cls), args, kwargs)
    wrapped = now.inputs.load(function.__wrapped__, now.inputs.constant(function.__wrapped__))
    return Managing(call(wrapped, args, kwargs))


_CALLS: dict[Kind, Callable[[Any, Args, Kwargs], Any]] = {
    Kind.FUNCTION: _call_foreign,  # the few that are not interpreted
    Kind.METHOD: _call_method,
    Kind.OBJECT: _call_object,
    Kind.CLASS: instances.construct,
    Kind.NUMBA: _call_under_numba,
    Kind.CACHED: _call_cached,
    Kind.OPERATION: _call_operation,
    Kind.UFUNC: _call_ufunc,
    Kind.REPLACED: _call_stand_in,
    Kind.FOREIGN: _call_foreign,
}
