"""The masked array of `library/masked.py`, with the hooks by which NumPy hands calls over to it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import holds_tracked
from withgrad.library import masked
from withgrad.library.masked import Masked


def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that is given a masked array, or makes one of tracked values."""
    try:
        return HOOK_TABLE.call(masked.rule_for(function), *args, **kwargs)
    except TypeError as error:
        if "argument" in str(error) and "withgrad" not in str(error):
            masked.refuse(f"an argument of `{function.__name__}`")
        raise


def if_computed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function of `numpy.ma`."""
    given = (*args, *kwargs.values())
    is_computed = TrackedMasked in map(type, given) or holds_tracked(given)
    return apply(function, *args, **kwargs) if is_computed else function(*args, **kwargs)


class TrackedMasked(Masked):
    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        masked.refuse("it is converted to a plain array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply(function, *args, **kwargs)


def _unsupported(name: str, x: Masked) -> Any:
    masked.refuse(f"its attribute `{name}`")


for _name in set(dir(np.ma.MaskedArray)) - set(dir(Masked)):
    if not _name.startswith("_"):
        setattr(TrackedMasked, _name, property(functools.partial(_unsupported, _name)))
