"""What rewritten code calls in place of each function, and `call`, which starts it off."""

from __future__ import annotations

import contextvars
import copy
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from withgrad.eager import labels, matrices
from withgrad.eager.builtins import BUILTINS, dispatching_on_type
from withgrad.eager.graph import ACCUMULATE
from withgrad.eager.leaks import numerals, refuse_leaks
from withgrad.eager.operators import shown
from withgrad.eager.promotion import deepcopy, with_promotion, write
from withgrad.eager.recording import COMMON_OPERANDS
from withgrad.eager.refusals import no_derivative, public_name, reaches_tracked, tracked_argument
from withgrad.eager.rewrite import HOOK_TABLE, rewrite
from withgrad.eager.solvers import really_unless_tracked
from withgrad.eager.ties.failures import FAILURES, note_failure
from withgrad.eager.tracked import (
    Tracked,
    from_sequence,
    holds_complex,
    holds_tracked,
    lift,
    promoted,
    twins,
)
from withgrad.errors import Refusal, is_internal, is_users
from withgrad.foreign import (
    has_own_rules,
    is_sparse_stand_in,
    name_of,
    package_of,
    require_followed,
    takes_sparse,
)
from withgrad.library import signatures, under_numba
from withgrad.ops import core, registry
from withgrad.ops.complex import pairs, rules
from withgrad.ops.dispatch import (
    Kind,
    classify,
    is_followed,
    is_masked,
    is_of_masked_arrays,
    is_python_class,
    numba_source,
    python_inside,
)
from withgrad.source import HOOKS
from withgrad.trees import flatten, unflatten

# These pass values along without computing on them, or look at the frame that calls them.
_LEFT_ALONE = frozenset(
    """builtins _bisect _collections _functools _heapq _operator _warnings collections contextlib
    copy dataclasses functools inspect itertools logging operator optree pdb sys traceback typing
    warnings withgrad""".split()
)
_CONTAINERS = (list, dict, tuple, set, str)
_SEEN_THROUGH = COMMON_OPERANDS | {list, tuple, np.int64, type}  # by `holds_tracked`
_READING = ("asdict", "astuple", "from_iterable", "methodcaller")  # except for these
_THREADS = ("Thread", "ThreadPool", "ThreadPoolExecutor")
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, following forms that NumPy's protocols cannot."""
    if promoted.get() is not None:
        return lift(callee(function)(*args, **kwargs))
    return with_promotion(lambda: lift_all(callee(function)(*args, **kwargs)))


def lift_all(result: Any) -> Any:
    """A result, with the tracked twin of every array in it that has one."""
    if isinstance(result, Tracked) or not twins:
        return result
    items, structure = flatten(result)
    lifted = [lift(item) for item in items]
    return result if all(map(operator.is_, items, lifted)) else unflatten(structure, lifted)


def callee(function: Any) -> Any:
    """What rewritten code calls in place of a function."""
    known = _replacements.get(id(function))
    if known is not None:
        return known[1]
    if type(function) is BuiltinFunctionType and type(function.__self__) in _CONTAINERS:
        return function
    kind = classify(function)
    if kind is Kind.FUNCTION:
        code, result = function.__code__, rewrite(function)
        if is_internal(code.co_filename):
            return result if "<" in code.co_qualname else replace(function, result)
        if (code.co_filename, code.co_name) == ("<string>", "__init__"):
            return functools.partial(HOOK_TABLE.generated_init, function)
        is_followed = HOOKS in result.__code__.co_freevars
        return result if is_followed else functools.partial(_call_foreign, function)
    return _CALLEES[kind](function)


def _replaced(function: Any) -> Any:
    stand_in = registry.substitute(function)
    if type(function) is np.vectorize or is_followed(function):  # callbacks hide tracked values
        return functools.partial(call_stand_in, function, stand_in)
    if type(function) is FunctionType and function in registry.SOLVERS:
        ours = functools.partial(call_stand_in, function, stand_in)
        return replace(function, really_unless_tracked(function, ours, call))
    dispatch = if_tracked(function, stand_in)
    is_bound = MethodType in (type(function), type(stand_in))  # made anew at each use
    return dispatch if is_bound else replace(function, dispatch)


def _instantiated(cls: Any) -> Any:
    maker = type(cls).__call__
    if maker is type.__call__:
        return functools.partial(_construct, cls)
    return MethodType(callee(maker), cls) if is_followed(maker) else cls


def _under_numba(function: Any) -> Any:
    path = numba_source(function)
    source = functools.reduce(getattr, path, function)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if not holds_tracked((*args, *kwargs.values())):
            return function(*args, **kwargs)
        casts = under_numba.declared_casts(function, len(path) > 1)
        return callee(under_numba.run)(source, len(path) > 1, casts, *args, **kwargs)

    return dispatch


def _cached(function: Any) -> Any:
    """A cache cannot hash tracked values, and has nothing to gain from them."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        is_tracked = holds_tracked((args, *kwargs.values()))
        return (callee(function.__wrapped__) if is_tracked else function)(*args, **kwargs)

    return dispatch


def _foreign(function: Any) -> Any:
    name, owner = name_of(function), getattr(function, "__self__", None)
    package = package_of(function)
    if isinstance(function, type) and issubclass(function, tuple):
        has_own = (
            is_followed(function.__new__) and function.__new__.__code__.co_filename != "<string>"
        )
        if has_own and package not in _LEFT_ALONE:
            return _instantiated(function)
    if isinstance(owner, _CONTAINERS) or hasattr(function, "_fields"):
        return function
    if package == "logging" and name in _LOG_LEVELS:
        return lambda *args, **kwargs: function(*shown(args), **{"stacklevel": 2} | kwargs)
    defined_in = getattr(getattr(function, "__code__", None), "co_qualname", "").partition(".")[0]
    if defined_in == "singledispatch":
        return dispatching_on_type(function)
    if defined_in == "singledispatchmethod" or getattr(function, "__objclass__", None) is float:
        return functools.partial(_on_constants_only, function)
    if (
        name == "__call__"
        and isinstance(owner, type)
        and getattr(function, "__objclass__", 0) is type
    ):
        return functools.partial(_construct, owner)
    if package == "numpy" and is_of_masked_arrays(function):
        return functools.partial(labels.masks().if_computed, function)
    if package in _LEFT_ALONE and name not in _READING:
        return function
    if name in ("eval", "query") or not callable(function):  # pandas' look at the calling frame
        return function
    if name in _THREADS or type(owner).__name__ in _THREADS:
        return functools.partial(_starting_thread, function)
    return functools.partial(_call_foreign, function)


def _on_constants_only(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that would take a tracked value for something other than a number."""
    if argument := tracked_argument(args[:1], {}):
        raise no_derivative(name_of(function), argument)
    return function(*args, **kwargs)


def followed_inside(function: Any) -> Any:
    """A library's function, method, object or class, rewritten; None if it is not to be."""
    if is_python_class(function):
        return functools.partial(_construct, function)
    if type(function) is MethodType:
        inner, owner = python_inside(function.__func__), function.__self__
    elif inner := python_inside(function):
        return rewrite(inner)
    else:
        inner, owner = python_inside(type(function).__call__), function
    return inner and MethodType(rewrite(inner), owner)


def _call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if instead := matrices.redirected(function, args, kwargs):
        return instead()
    given, inside = (*args, *kwargs.values()), followed_inside(function)
    owner = getattr(function, "__self__", function)
    if inside and not (holds_tracked(given) or reaches_tracked((owner, *given))):
        inside = None
    if (twins or numerals) and not inside:
        refuse_leaks(function, given)
    if package_of(function) == "pandas":
        return labels.call_pandas(function, args, kwargs)
    try:
        return (inside or function)(*args, **kwargs)
    except (AttributeError, LookupError, SystemError, TypeError, ValueError) as error:
        # It may only have failed to recognise a tracked value, which no `except` is meant for.
        argument = tracked_argument(args, kwargs)
        if inside and isinstance(error, Refusal) and is_users(sys._getframe(1)):
            error.reason = f"withgrad cannot follow {public_name(function)}: in it, {error.reason}"
        is_its_own = is_followed(function) and "Tracked" not in str(error)
        if isinstance(error, Refusal) or not argument or is_its_own:
            raise
        raise no_derivative(public_name(function), argument) from error


_CALLEES: dict[Kind, Callable[[Any], Any]] = {
    Kind.METHOD: lambda method: MethodType(callee(method.__func__), method.__self__),
    Kind.OBJECT: lambda instance: MethodType(callee(type(instance).__call__), instance),
    Kind.CLASS: _instantiated,
    Kind.CACHED: _cached,
    Kind.PARTIAL: lambda f: functools.partial(callee(f.func), *f.args, **f.keywords),
    Kind.OPERATION: lambda operation: operation,
    Kind.UFUNC: lambda ufunc: replace(ufunc, _with_tracked_lists(ufunc)),
    Kind.REPLACED: _replaced,
    Kind.NUMBA: _under_numba,
    Kind.FOREIGN: _foreign,
}


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if cls.__new__ is object.__new__ and type(cls.__init__) is FunctionType:
        instance = object.__new__(cls)
    elif FunctionType in (type(cls.__new__), type(cls.__init__)):
        instance = callee(cls.__new__)(cls, *args, **kwargs)
    else:
        return type.__call__(cls, *args, **kwargs)
    if not isinstance(instance, cls) or type(instance).__init__ is object.__init__:
        return instance
    cls = type(instance)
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
    owner_has_parts = hasattr(owner, "__dict__")

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if _needs_stand_in(*args, *kwargs.values(), owner) or (
            owner_has_parts and reaches_tracked(owner, 1)
        ):
            return call_stand_in(function, stand_in, *args, **kwargs)
        if numerals or (twins and (kwargs or not _SEEN_THROUGH.issuperset(map(type, args)))):
            refuse_leaks(function, (*args, *kwargs.values()))
        try:
            return function(*args, **kwargs)
        except ValueError as error:
            if "__array__ method not producing" not in str(error):
                raise
            raise Refusal(
                "withgrad cannot follow an `__array__` method that gives tracked values",
                "pass the array that the object holds",
            ) from error

    return dispatch


def call_stand_in(function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Does what `function` would, in rewritten code."""
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) not in COMMON_OPERANDS and is_masked(type(x)):
            return labels.masks().apply(function, *args, **kwargs)
        if type(x) not in COMMON_OPERANDS and has_own_rules(type(x)) and not takes_sparse(function):
            if is_sparse_stand_in(type(x)):
                return matrices.run("call_function", function, *args, **kwargs)
            return _call_with_foreign_data(function, stand_in, args, kwargs)
    stand_in = _form_of(function, stand_in, args, kwargs)
    try:
        return callee(stand_in)(*args, **kwargs)
    except TypeError:
        again = signatures.translated(stand_in, args, kwargs)
        if again is None:
            raise
    except FAILURES:
        if type(stand_in) is not MethodType:  # which may draw, or change its object
            note_failure(function, args, kwargs)
        raise
    return callee(stand_in)(*again[0], **again[1])


def _form_of(function: Any, stand_in: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What to call in place of a stand-in, which is another if an argument is complex."""
    unbound, owner = getattr(stand_in, "__func__", stand_in), getattr(stand_in, "__self__", None)
    form = rules.STAND_INS.get(unbound)
    if form is unbound or not holds_complex((owner, *args, *kwargs.values())):
        return stand_in
    if form is None:
        pairs.refuse(name_of(function))
    return form if owner is None else MethodType(form, owner)


def _call_with_foreign_data(
    function: Any, stand_in: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    given = [*enumerate(args), *kwargs.items()]
    require_followed(function, [(place, type(x)) for place, x in given])
    rule = labels.rules().rule_for(function, list(map(type, args)))
    if rule is labels.rules().on_arrays:  # `function` may be bound to an untracked example
        function = functools.partial(call_stand_in, function, stand_in)
    return callee(rule)(function, *args, **kwargs)


def _with_tracked_lists(ufunc: np.ufunc) -> Callable[..., Any]:
    with_keywords = if_tracked(ufunc, MethodType(registry.METHODS[np.ufunc, "__call__"], ufunc))
    count = ufunc.nin

    def on_objects(*args: Any) -> Any:
        if holds_tracked(args):
            if any(map(is_masked, map(type, args))):
                return labels.masks().apply(ufunc, *args)
            require_followed(ufunc, enumerate(map(type, args)))
        elif twins:
            refuse_leaks(ufunc, args)
        is_nested = [isinstance(x, list | tuple) and holds_tracked(x) for x in args]
        return ufunc(*[from_sequence(x) if nested else x for x, nested in zip(args, is_nested)])

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != count:
            return with_keywords(*args, **kwargs)
        for x in args:
            if type(x) not in COMMON_OPERANDS:
                return on_objects(*args)
        return ufunc(*args)

    return dispatch


def _as_callback(function: Any) -> Any:
    """A function for code that is not rewritten to call, and so to hand plain arrays."""
    if function is None:
        return None
    followed = callee(function)
    return lambda *args, **kwargs: followed(*map(lift, args), **kwargs)


def _starting_thread(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The functions that a thread or a pool of them is given run as part of this call."""
    context = contextvars.copy_context()

    def handed_over(x: Any) -> Any:
        if isinstance(x, type) or not callable(x):
            return x
        followed = _as_callback(x)
        return lambda *given, **named: context.copy().run(followed, *given, **named)

    return function(*map(handed_over, args), **{key: handed_over(x) for key, x in kwargs.items()})


def _taking_function(function: Any, position: int | None, keyword: str) -> Callable[..., Any]:
    """A builtin that calls one of its arguments, which must be rewritten too."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = _as_callback(kwargs[keyword])
        return function(
            *[_as_callback(x) if k == position else x for k, x in enumerate(args)], **kwargs
        )

    return dispatch


def _fromiter(iter: Any, *args: Any, **kwargs: Any) -> Any:
    count = kwargs.get("count", args[1] if len(args) > 1 else -1)
    drawn = list(itertools.islice(iter, None if count < 0 else count))
    registry.load_library()
    return if_tracked(np.fromiter, registry.FUNCTIONS[np.fromiter])(drawn, *args, **kwargs)


def _always_stand_in(function: Any) -> Callable[..., Any]:
    """For a function that takes a callback, which may hold tracked values unseen."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        registry.load_library()
        return call_stand_in(function, registry.FUNCTIONS[function], *args, **kwargs)

    return dispatch


def _fsum(items: Any, /) -> Any:
    registry.load_library()
    return if_tracked(math.fsum, registry.FUNCTIONS[math.fsum])(list(items))


# By `id`, since not every callable can be hashed. Each entry keeps its function alive.
_replacements: dict[int, tuple[Any, Any]] = {}


def replace(function: Any, replacement: Any) -> Any:
    """Makes rewritten code call `replacement` from now on."""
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
    **{
        function: functools.partial(_on_constants_only, function)
        for function in (bytearray, bytes, memoryview)
    },
    itertools.accumulate: _taking_function(itertools.accumulate, 1, "func"),
    copy.deepcopy: deepcopy,
    math.fsum: _fsum,
    np.fromiter: _fromiter,
    core.from_sequence: from_sequence,
    core.add_at: lambda target, index, values: write(target, ACCUMULATE, index, values),
}.items():
    replace(_function, _replacement)
