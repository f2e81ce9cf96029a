"""Conversions between arrays, lists and numbers, and questions about an array's type."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library.basics import as_axes, as_shape, asarray, convertible, is_fortran, size_of
from withgrad.ops import core
from withgrad.ops.core import Array, Shape
from withgrad.ops.registry import array_property, implements, method


@implements(np.asarray, np.asanyarray)
def asarray_in_order(a: Any, dtype: Any = None, order: Any = None) -> Array:
    a = asarray(convertible(a, dtype) if core.is_scalar(a) else a, dtype)
    if order in (None, "K", "A") or a.ndim == 0:
        return a
    return asfortranarray(a) if is_fortran(order) else ascontiguousarray(a)


@implements(np.array)
def array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> Array:
    if isinstance(copy, enum.Enum):  # NumPy's own `_CopyMode`
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    result = asarray_in_order(object, dtype, order)
    if isinstance(copy, enum.Enum):  # NumPy's own three modes, which SciPy passes
        copy = None if copy.name == "IF_NEEDED" else copy.name == "ALWAYS"
    if copy is False and result is not object:
        raise Refusal("withgrad cannot tell if np.array(copy=False) needs a copy", "use np.asarray")
    if copy and core.is_numeric(object) and not core.is_scalar(object):
        result = core.cast(result, dtype=result.dtype)
    if core.is_scalar(result) or result.ndim < ndmin:
        return core.reshape(result, shape=(1,) * (ndmin - result.ndim) + result.shape)
    return result


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Array:
    items = asarray(list(iter), dtype)
    if items.ndim != 1:
        raise ValueError("setting an array element with a sequence.")
    if count < -1:
        raise Refusal("withgrad's fromiter takes no `count` below -1", "leave it out")
    if count > len(items):
        raise ValueError("iterator too short")
    return items[: len(items) if count < 0 else count]


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Array:
    a = asarray(a)
    return core.cast(a, dtype=a.dtype, order=order)


@method("copy")
def copy_method(a: Array, order: str = "C") -> Array:
    return core.cast(a, dtype=a.dtype, order=order)


@implements(np.astype)
@method("astype")
def astype(a: Array, dtype: Any, *, copy: bool = True) -> Array:
    if np.dtype(dtype).kind == "b" and core.dtype_of(a).kind == "f" and np.ndim(a) > 0:
        return a != 0  # a comparison, so that its ties are seen
    return core.cast(a, dtype=np.dtype(dtype)) if copy else asarray(a, dtype)


def _converter(dtype: type) -> Callable[..., Array]:
    def convert(value: Any = 0, /) -> Array:
        converted = asarray(value, dtype)
        return converted if converted.ndim else converted[()]

    return convert


for _type in (
    *(np.float64, np.float32, np.bool_, np.int64, np.int32, np.int16, np.int8),
    *(np.uint64, np.uint32, np.uint16, np.uint8),
):
    implements(_type)(_converter(_type))


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    a = asarray(a, dtype)
    return core.reshape(core.ravel(a), shape=a.shape if a.ndim else (1,))


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return ascontiguousarray(asarray(a, dtype).T).T


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None) -> Array:
    a = asarray(a, dtype)
    if not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def _python_number(x: Array) -> Any:
    return float(x) if x.dtype.kind == "f" else bool(x) if x.dtype.kind == "b" else int(x)


@method("item")
def item(a: Array, *index: Any) -> Any:
    if len(index) == 0:
        if a.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return _python_number(core.ravel(a)[0])
    position = as_shape(index[0]) if len(index) == 1 else index
    return _python_number(core.ravel(a)[position] if len(position) == 1 else a[position])


@method("tolist")
def tolist(a: Array) -> Any:
    return [tolist(row) for row in a] if a.ndim else _python_number(a)


@implements(np.shape)
def shape(a: Any) -> Shape:
    return tuple(asarray(a).shape)


@implements(np.ndim)
def ndim(a: Any) -> Any:
    return asarray(a).ndim


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    a = asarray(a)
    return size_of(tuple([a.shape[k] for k in as_axes(axis, a.ndim)]))


@array_property("itemsize")
def itemsize(a: Array) -> Any:
    return a.dtype.itemsize


@array_property("nbytes")
def nbytes(a: Array) -> Any:
    return a.size * a.dtype.itemsize


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return core.is_scalar(element) or isinstance(element, str | bytes)


@implements(np.iterable)
def iterable(y: Any) -> Any:
    if core.is_numeric(y) or core.is_scalar(y):
        return asarray(y).ndim > 0
    return hasattr(y, "__iter__")


def _type_of(x: Any) -> Any:
    """Something that promotes as `x` does, and is known while compiling."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype
    return {"f": 0.0, "b": False}.get(core.dtype_of(x).kind, 0) if core.is_scalar(x) else x


_numpy_result_type = np.result_type.__wrapped__  # type: ignore[attr-defined]


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return _numpy_result_type(*[_type_of(x) for x in arrays_and_dtypes])


# Real values: `complex/arrays.py` has the rest


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    return asarray(a)


@implements(np.real)
@array_property("real")
def real(val: Any) -> Array:
    return val if core.is_scalar(val) else asarray(val)


@method("conj")
@method("conjugate")
def conjugate(a: Array) -> Array:
    return a


@implements(np.imag)
@array_property("imag")
def imag(val: Any) -> Array:
    return np.zeros_like(val)[()]


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    radians = np.arctan2(0, asarray(z))
    return np.degrees(radians) if deg else radians


@implements(np.isreal)
def isreal(x: Any) -> Array:
    return np.ones_like(x, bool)[()]


@implements(np.iscomplex)
def iscomplex(x: Any) -> Array:
    return np.zeros_like(x, bool)[()]


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> Any:
    return x is not None and asarray(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)
