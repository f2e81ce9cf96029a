"""What every protocol needs of a staged object: its methods, and the array that it means."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.foreign import is_refused, package_of, plain_array, refusal
from withgrad.ir.nodes import Value
from withgrad.ops.complex.rules import stacked
from withgrad.ops.dispatch import python_inside
from withgrad.source import is_opaque
from withgrad.staging import prelude
from withgrad.staging.containers.columns import Fields, Numeric, Uniform
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import Raised, now, require
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.interpreter.frames import Bound, Closure
from withgrad.staging.interpreter.known import adopt, is_static, natively
from withgrad.staging.numeric import arrays
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    UNBOUND,
    Array,
    Complex,
    Dynamic,
    Either,
    Range,
    copy_of,
    is_inert,
    is_number,
    is_some_number,
    marked,
    may_be_whole,
    python_type,
    supported,
)

CONTAINERS = (list, dict, set)
_IMMUTABLE_TYPE = 1 << 8  # CPython's flag


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return now.interpreter.call(function, args, kwargs)


def bound_value(value: Any, error: type[BaseException], message: str) -> Any:
    """A variable's or entry's value, raising where it has none."""
    if value is UNBOUND:
        raise Raised(error(message))
    if type(value) is not Either or not any(option is UNBOUND for option in value.options):
        return value
    position = next(k for k, option in enumerate(value.options) if option is UNBOUND)
    require(now.builder.apply("not_equal", value.tag, position), error, lambda: message)
    others = [option for option in value.options if option is not UNBOUND]
    return (
        others[0]
        if len(others) == 1
        else Either(value.tag, [others[0] if o is UNBOUND else o for o in value.options])
    )


def class_member(cls: type, name: str) -> Any:
    """An attribute of a class, guarded against being redefined."""
    path = now.inputs.path_of(cls)
    return getattr(cls, name) if path is None else now.inputs.attribute(cls, name, path).value


def _is_followed_here(x: Any, method: FunctionType) -> bool:
    """A library's method is followed on what was made here, and for those of `collections`."""
    is_ours = id(x) in now.heap.births or method.__module__.startswith("collections")
    return is_ours and python_inside(method) is not None and not isinstance(x, CONTAINERS)


def _may_gain_methods(cls: type) -> bool:
    return not cls.__flags__ & _IMMUTABLE_TYPE and package_of(cls) != "withgrad"


def special_method(x: Any, name: str) -> Any:
    """A method, such as `__add__`, that the user's own class defines."""
    found = None if isinstance(x, Dynamic | Closure | Bound) else getattr(type(x), name, None)
    if (
        type(found) is FunctionType
        and (not is_opaque(found) or _is_followed_here(x, found))
        and found.__code__.co_filename != "<string>"
    ):
        return Bound(class_member(type(x), name), x)
    if found is None and _may_gain_methods(type(x)):
        now.inputs.answer(hasattr, type(x), name)
    return None


def to_array(x: Any) -> Any:
    """A number or an `Array`, as NumPy would make of the value."""
    if is_number(x) or type(x) in (Array, Complex):
        return x
    if type(x) is Either:
        return distribute(to_array, x)
    stored = stored_of(x)
    if stored:
        if type(stored.layout) in (Numeric, Uniform):
            return marked(copy_of(stored.column(0)), stored.mixed)
        if type(stored.layout) is Fields and stored.layout.cls is Complex:
            return call(stacked, x)
        is_regular = all(type(leaf) in (Numeric, Uniform) for leaf in stored.layout.leaves())
        if type(stored.layout) is Fields and is_regular and not now.plan.exact_numbers:
            return call(prelude.array_of_rows, x)
        return call(prelude.array_of_unlike_rows, x)
    if is_refused(python_type(x)):
        natively(_refuse, python_type(x))
    return converted_array(x)


def _refuse(kind: type) -> None:
    raise refusal(kind)


def follows_accessors() -> bool:
    """Until the program is seen to change the caller's things, they are run before each call."""
    now.inputs.ran_accessors = True
    return now.plan.uses(Tactic.FOLLOW_ACCESSORS)


def as_plain_dict(x: Any) -> Any:
    """The entries of a dict of the caller's own class, as they are on each call."""
    is_outside = isinstance(x, dict) and id(x) in now.inputs.paths and id(x) not in now.heap.births
    return computed_outside(dict, x) if is_outside else x


def converted_array(x: Any) -> Any:
    """`np.asarray` of an object or a sequence, whatever it may lose."""
    if id(x) in now.inputs.paths and not isinstance(x, list) and hasattr(x, "__array__"):
        if special_method(x, "__array__") and follows_accessors():
            return to_array(call(special_method(x, "__array__")))
        array = computed_outside(np.asarray, x)
        if is_inert(array):
            supported(array.dtype)
        return array
    if is_static(x) and not special_method(x, "__array__"):
        array = natively(np.array, x)
        supported(array.real.dtype)
        return adopt(array)
    if type(x) is Range:
        return call(np.arange, x.start, x.stop, x.step)
    if special_method(x, "__array__"):
        return to_array(call(special_method(x, "__array__")))
    if not isinstance(x, list | tuple):
        raise CompileError(
            f"a {python_type(x).__name__} cannot be made into an array",
            "convert it outside the compiled function, with np.asarray",
        )
    return _stacked([to_array(item) for item in x])


def _stacked(parts: list[Any]) -> Any:
    unsure = [part for part in parts if type(part) is Either]
    if not all(map(is_some_number, unsure)):
        return distribute(lambda *chosen: _stacked(list(chosen)), *parts)
    if Complex in map(type, parts):
        return call(stacked, tuple(parts))
    result = arrays.stack(parts)
    if result.dtype.kind != "f" or not all(map(may_be_whole, parts)):
        return result
    if not (unsure and now.plan.exact_numbers):
        return marked(result, True)
    b = now.builder
    any_float: Value = False
    for either in unsure:
        for position, option in enumerate(either.options):
            if not may_be_whole(option):
                any_float = b.apply("bitwise_or", any_float, b.apply("equal", either.tag, position))
    return branch(any_float, lambda: result, lambda: arrays.cast(result, np.int64))


def _spelled(x: Any) -> str:
    """An expression of the wrapper's for one of the caller's objects, or for a constant."""
    if type(x) is tuple:
        return f"({''.join(f'{_spelled(part)}, ' for part in x)})"
    path = now.inputs.paths.get(id(x))
    return (
        path
        if path and not (isinstance(x, CONTAINERS) and id(x) in now.heap.births)
        else now.inputs.constant(copy.copy(x))
    )


def _raises(kind: type[Exception], function: Any, /, *args: Any, **kwargs: Any) -> bool:
    try:
        function(*args, **kwargs)
    except kind:
        return True
    return False


def computed_outside(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call on the caller's objects and on constants, made afresh before each compiled call."""
    inputs = now.inputs
    keywords = [f"**{{{_spelled(key)}: {_spelled(value)}}}" for key, value in kwargs.items()]
    name, given = inputs.constant(function), ", ".join([*map(_spelled, args), *keywords])
    try:
        found = function(*args, **kwargs)
    except Exception as error:
        inputs.guard(f"{inputs.constant(_raises)}({inputs.constant(type(error))}, {name}, {given})")
        raise Raised(error) from None
    result = inputs.load(found, inputs.step("{}({})", name, given))
    if type(result) is np.ndarray and not is_inert(result):
        raise CompileError(
            f"compiled code does not support {result.dtype} data", "convert it with astype first"
        )
    return result


def refuse_foreign(x: Any) -> None:
    if id(x) in now.inputs.paths and not isinstance(x, (Dynamic, enum.EnumType, *CONTAINERS)):
        if is_refused(type(x)):
            natively(plain_array, x)
        name = f"{x.dtype} array" if type(x) is np.ndarray else type(x).__name__
        raise CompileError(
            f"compiled code cannot do this with a {name}",
            "pass a plain array of real numbers, such as np.asarray(x, float) or x.to_numpy()",
        )


def is_callers_mapping(x: Any, method: str) -> bool:
    """Whether it is a table that only its own library looks into, as `os.environ` is."""
    is_outside = id(x) in now.inputs.paths and id(x) not in now.heap.births
    return is_outside and isinstance(x, Mapping | list) and not special_method(x, method)
