"""Follows, through NumPy's functions, the floats that stand for ints on some paths.

Such a value is `mixed`. Where the program could tell, it is staged again with exact types.
"""

from __future__ import annotations

from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from withgrad.staging.interpreter.folding import package_of
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.interpreter.known import leaves_of
from withgrad.staging.values import (
    Array,
    Either,
    Scalar,
    is_mixed,
    is_number,
    marked,
    may_be_whole,
    needs_exact_type,
)

_NUMPY_FUNCTION_TYPES = (FunctionType, BuiltinFunctionType, type(np.sum))
_ALWAYS_FLOAT = set("mean average median std var linspace interp norm solve inv astype".split())


def pass_on_mixing(function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """Marks what NumPy made from floats that stand for ints, unless it is sure to be a float."""
    if type(result) is Either:
        for option in result.options:
            pass_on_mixing(function, args, kwargs, option)
    if type(result) not in (Array, Scalar) or result.dtype.kind != "f" or "dtype" in kwargs:
        return
    if type(function) is Bound and type(function.owner) in (Array, Scalar):
        function, args = function.function, (function.owner, *args)
    elif type(function) not in _NUMPY_FUNCTION_TYPES or package_of(function) != "numpy":
        return
    given = leaves_of((tuple(args), kwargs))
    mixed = next(filter(is_mixed, given), None)
    name = function.__name__.rstrip("_")
    if mixed is None or name in _ALWAYS_FLOAT or any(x is float for x in given):
        return
    if name == "full_like":
        needs_exact_type(mixed)
    marked(result, all(may_be_whole(x) for x in given if is_number(x) or type(x) is Array))
