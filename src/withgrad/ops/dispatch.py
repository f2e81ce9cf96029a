"""What kind of thing is being called. Both modes ask here, and each acts on the answer."""

from __future__ import annotations

import enum
import functools
import sys
from types import FunctionType, MethodType

import numpy as np

from withgrad.errors import OPAQUE_PACKAGES
from withgrad.foreign import module_of, name_of, package_of
from withgrad.ops import registry
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.primitive import Primitive
from withgrad.source import is_opaque

CACHE = type(functools.cache(len))
_MASKED = ("MaskedArray", "MaskedConstant")
_NUMPY_FUNCTION = type(np.sum)
# A library's Python is followed only where a call has no stand-in and cannot be left to it.
_FOLLOWED_MODULES = (
    *("numpy.", "scipy.", "collections.", "colorsys.", "numbers.", "statistics."),
    *("numba.misc.special.", "typing.cast", "functools._g", "functools._l"),
)
# The steps of a search or of an adaptive rule need not have the derivative of its answer.
_NEVER_FOLLOWED = (
    *("scipy.optimize.", "scipy.integrate.", "scipy.differentiate.", "scipy.odr."),
    *("scipy.sparse.", "scipy.io.", "numpy.ma.", "numpy.random.", "numpy.matrixlib."),
)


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
    NUMBA = "a function that Numba compiles from Python, which is followed in its place"
    FOREIGN = "anything else"


def is_followed(function: object) -> bool:
    return type(function) is FunctionType and not is_opaque(function)


def python_inside(function: object) -> FunctionType | None:
    """The Python of a library's function, if withgrad may follow it for want of a stand-in."""
    inner = (
        getattr(function, "__wrapped__", None) if type(function) is _NUMPY_FUNCTION else function
    )
    if type(inner) is not FunctionType:
        return None
    name = f"{inner.__globals__.get('__name__')}.{inner.__code__.co_name}"
    is_listed = name.startswith(_FOLLOWED_MODULES) and not name.startswith(_NEVER_FOLLOWED)
    return inner if is_listed else None


def is_python_class(cls: object) -> bool:
    """Whether a library's class makes its instances in Python that withgrad may follow."""
    if not isinstance(cls, type) or issubclass(cls, enum.Enum | BaseException | tuple | np.ndarray):
        return False
    return bool(python_inside(cls.__new__) or python_inside(cls.__init__))  # type: ignore[misc]


def numba_source(function: object) -> tuple[str, ...]:
    """The attributes that lead to the Python under `njit`, or with one more, under `vectorize`."""
    if package_of(type(function)) != "numba":
        return ()
    if type(function).__name__ == "DUFunc":
        return "_dispatcher", "py_func"
    return ("py_func",) if type(function).__name__ == "CPUDispatcher" else ()


def is_of_masked_arrays(function: object) -> bool:
    """Whether it is a function of `numpy.ma`, or the class."""
    is_method = "." in getattr(function, "__qualname__", "") and "<" not in function.__qualname__  # type: ignore[attr-defined]
    is_there = module_of(function).startswith("numpy.ma") and "numpy.ma" in sys.modules
    return is_there and not is_method and hasattr(np.ma, name_of(function))


def is_masked(kind: type) -> bool:
    """Whether a class is NumPy's masked array, or stands in for it."""
    real = getattr(kind, "stands_for", kind)
    return real.__module__.startswith("numpy.ma") and real.__name__ in _MASKED


def classify(function: object, cls: type | None = None) -> Kind:
    """`cls` is the class that `function` stands in for, if it is not the real object."""
    kind = type(function)
    registry.load_library()
    if is_followed(function):
        return Kind.REPLACED if function in registry.FUNCTIONS else Kind.FUNCTION
    if kind is MethodType and is_followed(function.__func__):  # type: ignore[attr-defined]
        return Kind.METHOD
    if kind is Elementwise or isinstance(function, Primitive):
        return Kind.OPERATION
    if kind is functools.partial:
        return Kind.PARTIAL
    if numba_source(function):
        return Kind.NUMBA
    if callable(function) and not isinstance(function, type) and is_followed(kind.__call__):
        return Kind.OBJECT
    if kind is np.ufunc and function in BY_FUNCTION:
        return Kind.UFUNC
    if registry.substitute(function, cls) is not None:
        return Kind.REPLACED
    if isinstance(function, type):
        package = package_of(function)
        is_librarys = package in OPAQUE_PACKAGES or package in sys.stdlib_module_names
        is_special = issubclass(function, enum.Enum | BaseException | tuple)
        return Kind.FOREIGN if is_librarys or is_special else Kind.CLASS
    if kind is CACHE and classify(function.__wrapped__) is not Kind.FOREIGN:  # type: ignore[attr-defined]
        return Kind.CACHED
    return Kind.FOREIGN
