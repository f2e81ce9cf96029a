"""What kind of thing is being called. Both modes ask here, and each acts on the answer."""

from __future__ import annotations

import enum
import functools
import sys
from types import FunctionType, MethodType

import numpy as np

from withgrad.errors import OPAQUE_PACKAGES
from withgrad.foreign import package_of
from withgrad.ops import registry
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.primitive import Primitive
from withgrad.source import is_opaque

_CACHE = type(functools.cache(len))


class Kind(enum.Enum):
    FUNCTION = "Python code that withgrad follows"
    METHOD = "such a function, bound to an object"
    OBJECT = "an object whose `__call__` is such a function"
    CLASS = "a class of the user's, or of withgrad's"
    CACHED = "such a function under `functools.lru_cache`"
    PARTIAL = "a `functools.partial`"
    OPERATION = "an `Elementwise` or a `Primitive`"
    UFUNC = "a ufunc that is an operation"
    REPLACED = "a library's function, method or object, for which `registry` has a stand-in"
    FOREIGN = "anything else: it may be given constants only"


def is_followed(function: object) -> bool:
    return type(function) is FunctionType and not is_opaque(function)


def classify(function: object, cls: type | None = None) -> Kind:
    """`cls` is the class that `function` stands in for, if it is not the real object."""
    kind = type(function)
    if is_followed(function):
        return Kind.FUNCTION
    if kind is MethodType and is_followed(function.__func__):  # type: ignore[attr-defined]
        return Kind.METHOD
    if kind is Elementwise or isinstance(function, Primitive):
        return Kind.OPERATION
    if kind is functools.partial:
        return Kind.PARTIAL
    if callable(function) and not isinstance(function, type) and is_followed(kind.__call__):
        return Kind.OBJECT
    registry.load_library()
    if kind is np.ufunc and function in BY_FUNCTION:
        return Kind.UFUNC
    if registry.substitute(function, cls) is not None:
        return Kind.REPLACED
    if isinstance(function, type):
        package = package_of(function)
        is_librarys = package in OPAQUE_PACKAGES or package in sys.stdlib_module_names
        is_special = issubclass(function, enum.Enum | BaseException | tuple)
        return Kind.FOREIGN if is_librarys or is_special else Kind.CLASS
    if kind is _CACHE and classify(function.__wrapped__) is not Kind.FOREIGN:  # type: ignore[attr-defined]
        return Kind.CACHED
    return Kind.FOREIGN
