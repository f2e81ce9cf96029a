"""Making an instance of a class, and running the methods that Python generates without source."""

from __future__ import annotations

import dataclasses
import dis
import inspect
from types import FunctionType
from typing import Any

from withgrad.errors import CompileError
from withgrad.library.signatures import Args, Kwargs
from withgrad.ops.dispatch import is_followed
from withgrad.staging.context import now
from withgrad.staging.interpreter import attributes
from withgrad.staging.interpreter.known import natively
from withgrad.staging.interpreter.objects import call, class_member, special_method

_REARRANGING = ("RESUME", "LOAD_FAST", "LOAD_CONST", "LOAD_SMALL", "BUILD_TUPLE", "RETURN_")


def construct(cls: Any, args: Args, kwargs: Kwargs) -> Any:
    if type(type(cls).__call__) is FunctionType:
        return call(type(cls).__call__, cls, *args, **kwargs)
    return as_type_does(cls, *args, **kwargs)


def as_type_does(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(cls.__new__) is FunctionType:
        instance = call(class_member(cls, "__new__"), cls, *args, **kwargs)
    else:
        instance = blank(cls)
    if isinstance(instance, cls) and type(instance).__init__ is not object.__init__:
        call(attributes.get_attribute(instance, "__init__"), *args, **kwargs)
    return instance


def makes_namedtuple(function: object) -> bool:
    """Whether it is the `__new__` that `namedtuple` generates."""
    return (
        type(function) is FunctionType
        and "_tuple_new" in function.__code__.co_names
        and (function.__code__.co_filename == "<string>")
    )


def construct_tuple(cls: Any, args: Args, kwargs: Kwargs) -> Any:
    if is_followed(cls.__new__) and cls.__new__.__code__.co_filename != "<string>":
        instance = call(class_member(cls, "__new__"), cls, *args, **kwargs)
    else:
        instance = natively(cls.__new__, cls, *args, **kwargs)
        defaults = set(map(id, getattr(cls.__new__, "__defaults__", None) or ()))
        if defaults:
            parts = [now.inputs.default(x) if id(x) in defaults else x for x in instance]
            instance = tuple.__new__(cls, parts) if hasattr(cls, "_make") else instance
    if isinstance(instance, cls) and (initialise := special_method(instance, "__init__")):
        call(initialise, *args, **kwargs)
    elif isinstance(instance, cls) and type(cls.__init__) is FunctionType:
        natively(cls.__init__, instance, *args, **kwargs)  # as SciPy's results have
    return instance


def blank(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`object.__new__`. The heap holds either an object's attributes or a dict's entries."""
    maker = next(c.__new__ for c in cls.__mro__ if type(c.__new__) is not FunctionType)
    if maker not in (object.__new__, dict.__new__):
        raise CompileError(
            f"a {cls.__name__} cannot be made in compiled code", "make it outside and pass it in"
        )
    return now.heap.born(natively(maker, cls))


def is_generated(function: FunctionType) -> bool:
    code = function.__code__
    return code.co_filename == "<string>" and (code.co_name == "__init__" or _rearranges(function))


def _rearranges(function: FunctionType) -> bool:
    return all(step.opname.startswith(_REARRANGING) for step in dis.get_instructions(function))


def run_generated(function: FunctionType, args: Args, kwargs: Kwargs) -> Any:
    if _rearranges(function):
        return natively(function, *args, **kwargs)
    instance = args[0]
    cls = next((c for c in type(instance).__mro__ if vars(c).get("__init__") is function), None)
    if cls is None or not dataclasses.is_dataclass(cls):
        raise CompileError(f"the source of {function.__qualname__} cannot be read")
    bound = natively(inspect.signature(function).bind, *args, **kwargs)
    given = dict(list(bound.arguments.items())[1:])
    is_frozen = cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    store = attributes.store_attribute if is_frozen else attributes.set_attribute
    fields = dataclasses.fields(cls)
    for field in fields:
        if field.name in given:
            store(instance, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            store(instance, field.name, call(field.default_factory))
        elif field.default is not dataclasses.MISSING:
            store(instance, field.name, now.inputs.default(field.default))
    if hasattr(cls, "__post_init__"):
        parameters = list(bound.signature.parameters.values())[1:]
        stored = {field.name for field in fields}
        rest = [
            given[p.name] if p.name in given else now.inputs.default(p.default)
            for p in parameters
            if p.name not in stored
        ]
        call(attributes.get_attribute(instance, "__post_init__"), *rest)
    return None
