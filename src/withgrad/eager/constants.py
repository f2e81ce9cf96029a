"""Plain data as the graph keeps it: out of reach of the user, who may overwrite the original."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.foreign import plain_array
from withgrad.ops.complex.pairs import NEEDS_REAL

_SHARED_SIZE = 256
_snapshots: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()


def require_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c":
        raise Refusal(*NEEDS_REAL)
    if dtype.kind not in "fiub":
        raise Refusal(
            f"withgrad works on arrays of real numbers, not of dtype {dtype}",
            "convert the data with .astype(float)",
        )


def snapshot(array: np.ndarray) -> np.ndarray:
    """A copy, shared between uses for as long as a large array stays the same."""
    if array.dtype.kind != "f":
        require_real(array.dtype)
    if array.size < _SHARED_SIZE or array.itemsize > 8:
        return array.copy("K")
    key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
    copy = _snapshots.get(key)
    bits = f"u{array.itemsize}"
    if copy is None or not np.array_equal(copy.view(bits), array.view(bits)):
        copy = _snapshots[key] = array.copy("K")
    return copy


def frozen(x: Any) -> Any:
    """A snapshot of anything that NumPy takes for a number or an array."""
    copy = snapshot(plain_array(x))
    return copy[()] if np.isscalar(x) else copy


def frozen_index(index: Any) -> Any:
    kind = type(index)
    if kind is int or kind is slice:
        return index
    if isinstance(index, tuple):
        return tuple([frozen_index(part) for part in index])
    dtype = getattr(index, "dtype", None)
    if dtype is not None and dtype.kind == "f":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    if not hasattr(index, "__len__"):
        return index
    array = np.array(index)
    return array if array.size or dtype is not None else array.astype(np.intp)
