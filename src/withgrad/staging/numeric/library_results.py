"""What the result of a NumPy or SciPy function has in plain Python, but not from its stand-in.

It may be laid out otherwise. And it may be an int, on the paths where its operands were: such a
float is `mixed`, and where the program could tell, it is staged again with exact types.
"""

from __future__ import annotations

from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from withgrad.foreign import package_of
from withgrad.library.signatures import Args, Kwargs
from withgrad.ops import registry
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.interpreter.known import leaves_of
from withgrad.staging.numeric.layout import ALWAYS_C_ORDER, KEEP_C_ORDER, note_layout
from withgrad.staging.values import (
    Array,
    Complex,
    Dynamic,
    Either,
    Rng,
    Scalar,
    identical,
    is_mixed,
    is_number,
    marked,
    may_be_whole,
    needs_exact_type,
)

_NUMPY_FUNCTION_TYPES = (FunctionType, BuiltinFunctionType, type(np.sum))
_ALWAYS_FLOAT = set("mean average median std var linspace interp norm solve inv astype".split())


def note_result(function: Any, args: Args, kwargs: Kwargs, result: object) -> None:
    """Call after each of the user's calls, with what it gave."""
    if type(result) is Either:
        for option in result.options:
            note_result(function, args, kwargs, option)
        return
    if type(result) is Complex:
        for part in result.parts:
            note_result(function, args, kwargs, part)
        return
    if type(function) is Bound and type(function.owner) in (Array, Scalar, Complex, Rng):
        function, args, package = function.function, (function.owner, *args), "numpy"
    elif isinstance(result, Array | Scalar | tuple | list) and not isinstance(function, Dynamic):
        package = package_of(function.function if type(function) is Bound else function)
    else:
        return
    if package not in ("numpy", "scipy"):
        return
    given = leaves_of((args, kwargs))
    given = [part for x in given for part in (x.parts if type(x) is Complex else (x,))]
    name = getattr(function, "__name__", "").rstrip("_")
    is_ufunc = type(function) is np.ufunc
    is_c = name in ALWAYS_C_ORDER or function is registry.METHODS[np.ndarray, "copy"]
    if not (is_c or identical(kwargs.get("order"), "C") or any(result is x for x in given)):
        note_layout(result, given, is_ufunc or name in KEEP_C_ORDER)
    is_float = type(result) in (Array, Scalar) and result.dtype.kind == "f"  # type: ignore[attr-defined]
    if is_float and package == "numpy" and type(function) in _NUMPY_FUNCTION_TYPES:
        if "dtype" not in kwargs:
            _note_ints(name, given, result)


def _note_ints(name: str, given: list[Any], result: object) -> None:
    """Marks what NumPy made from floats that stand for ints, unless it is sure to be a float."""
    mixed = next(filter(is_mixed, given), None)
    if mixed is None or name in _ALWAYS_FLOAT or any(x is float for x in given):
        return
    if name == "full_like":
        needs_exact_type(mixed)
    marked(result, all(may_be_whole(x) for x in given if is_number(x) or type(x) is Array))
