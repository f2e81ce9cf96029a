"""What counts as an array, in both modes.

An object may be replaced by `np.asarray` of it only if NumPy would do the same. Every way in which
an object can ask NumPy for more (a subclass, a hook, a method that NumPy calls in place of its own
function) makes it foreign. pandas' are followed by `library/pandas_api.py`; the rest are refused.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, Overloaded

_HOOKS = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__")
_CALLED_BY_NUMPY = (
    "all any argmax argmin argsort choose clip compress cumprod cumsum max mean min nonzero prod "
    "repeat reshape round searchsorted squeeze std sum swapaxes take transpose var"
).split()
_OPERATORS = [
    f"__{side}{name}__"
    for name in (*BINARY_OPERATORS, *COMPARISONS, "neg", "abs", "float")
    for side in ("", "r")
]
_CONVERSIONS = {
    "float": "float(x)",
    "int": "int(x)",
    "MaskedArray": "x.filled(value) or x.compressed(), with np.ma.getmaskarray(x) for the mask",
    "matrix": "np.asarray(x), and then write its products with @",
}


def _remembered(test: Callable[[type], bool]) -> Callable[[type], bool]:
    return functools.lru_cache(maxsize=1024)(test)


def module_of(function: object) -> str:
    """The module that defines a function, a class, or the class of a method or callable object."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, ModuleType):
        return owner.__name__
    if owner is None:
        owner = getattr(function, "__objclass__", None)
    if owner is None:
        return str(getattr(function, "__module__", None) or type(function).__module__)
    return (owner if isinstance(owner, type) else type(owner)).__module__


def package_of(function: object) -> str:
    return module_of(function).partition(".")[0]


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def is_pandas(kind: type) -> bool:
    """Whether a class is one of pandas', or stands in for one."""
    return getattr(kind, "stands_for", kind).__module__.partition(".")[0] == "pandas"


@_remembered
def is_labelled(kind: type) -> bool:
    """Whether it is a Series, a DataFrame or an Index."""
    real = getattr(kind, "stands_for", kind)
    return is_pandas(kind) and (hasattr(real, "iloc") or hasattr(real, "get_loc"))


@_remembered
def is_sparse_stand_in(kind: type) -> bool:
    """Whether it stands in for a sparse matrix, or for the `np.matrix` that one's sums give."""
    return kind.__module__.startswith("withgrad.sparse") and hasattr(kind, "__array__")


@_remembered
def is_sparse(kind: type) -> bool:
    """Whether `sparse/rules.py` says how it computes."""
    is_scipys = kind.__module__.startswith("scipy.sparse") and hasattr(kind, "tocsr")
    return is_scipys or is_sparse_stand_in(kind)


def takes_sparse(function: object) -> bool:
    return module_of(function).startswith(("scipy.sparse", "scipy._lib._sparse"))


@_remembered
def has_own_rules(kind: type) -> bool:
    """Whether instances hold an array or a number, but may compute differently from it."""
    if kind in (float, np.ndarray, np.memmap):
        return False
    if is_labelled(kind) or is_sparse_stand_in(kind):
        return True
    if issubclass(kind, (np.generic, Overloaded)):
        return False
    if issubclass(kind, int | float | complex):
        is_overridden = [type(getattr(kind, name, None)) is FunctionType for name in _OPERATORS]
        return any(is_overridden) and not issubclass(kind, enum.Enum)
    holds_array = hasattr(kind, "__array__") or hasattr(kind, "__len__") or hasattr(kind, "tocsr")
    is_ours = kind.__module__.startswith("withgrad.")
    return (
        holds_array and not is_ours and any(hasattr(kind, n) for n in (*_HOOKS, *_CALLED_BY_NUMPY))
    )


@_remembered
def computes_itself(kind: type) -> bool:
    """Whether it is data of a library that can be asked to compute what involves nothing else."""
    package = kind.__module__.partition(".")[0]
    is_array = has_own_rules(kind) and (hasattr(kind, "__array__") or hasattr(kind, "tocsr"))
    return package == "pandas" or (package in ("numpy", "scipy", "xarray") and is_array)


def is_refused(kind: type) -> bool:
    return has_own_rules(kind) and not is_labelled(kind)


def refusal(kind: type, place: str = "") -> Refusal:
    kind = getattr(kind, "stands_for", kind)
    known = [_CONVERSIONS[cls.__name__] for cls in kind.__mro__ if cls.__name__ in _CONVERSIONS]
    if known:
        conversion = known[0]
    elif is_pandas(kind):
        conversion = "x.to_numpy(float, na_value=np.nan)"
    else:
        conversion = "x.toarray()" if hasattr(kind, "toarray") else "np.asarray(x)"
    return Refusal(
        f"withgrad cannot follow the {kind.__name__}{place and f' that is {place}'}, "
        "which does not compute as a plain array does",
        f"convert it first, with {conversion}",
    )


def require_followed(function: object, kinds: Iterable[tuple[object, type]]) -> None:
    """Checks the classes of a call's arguments, which are given with their positions or names."""
    for place, kind in kinds:
        if is_refused(kind):
            argument = place + 1 if isinstance(place, int) else f"`{place}`"
            raise refusal(kind, f"argument {argument} of {name_of(function)}")


def require_plain_input(kind: type) -> None:
    """Checks the class of something that a derivative is to be taken with respect to."""
    if has_own_rules(kind):
        raise refusal(kind, "a differentiated argument")


def require_plain_operands(name: str, kinds: Iterable[type]) -> None:
    """A function with a custom gradient is handed plain arrays, so must have been given them."""
    for place, kind in enumerate(kinds, 1):
        if has_own_rules(kind):
            raise refusal(kind, f"array {place} of those given to {name}")


def plain_array(x: object) -> np.ndarray:
    """`np.asarray(x)`, if that loses nothing but pandas' labels."""
    if is_refused(type(x)):
        raise refusal(type(x))
    return np.asarray(x)
