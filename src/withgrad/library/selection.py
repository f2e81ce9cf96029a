"""Reading and writing the elements that a condition or an index picks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    along,
    as_axis,
    as_indices,
    as_operand,
    as_shape,
    asarray,
    at,
    convertible,
    into,
    size_of,
    where_mask,
    with_axis,
)
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array, Shape
from withgrad.ops.registry import array_property, implements, method


@implements(np.where)
def where(condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    condition = as_operand(condition)
    condition = condition != 0 if core.dtype_of(condition).kind == "f" else condition
    return elementwise.where(condition, as_operand(x), as_operand(y))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select needs as many cases as conditions, and at least one")
    choices = [as_operand(choice) for choice in choicelist]
    result = asarray(asarray(default), np.result_type(*choices, as_operand(default)))
    for k in tuple(range(len(choices)))[::-1]:
        result = where(condlist[k], choices[k], result)
    return result


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    x = asarray(x)
    several = isinstance(condlist, list | tuple) and np.ndim(condlist[0]) >= min(x.ndim, 1)
    if several and isinstance(condlist[0], tuple):
        raise Refusal("withgrad's piecewise takes no tuples as conditions", "use np.array")
    several = several or np.ndim(condlist) > min(x.ndim, 1)
    masks = [asarray(mask, bool) for mask in (condlist if several else [condlist])]
    if any([mask.shape != x.shape for mask in masks]):
        raise Refusal("withgrad's piecewise needs a list of conditions, each of the shape of `x`")
    masks = [np.ravel(mask) for mask in masks]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, axis=0))
    if len(funclist) != len(masks):
        raise ValueError("piecewise needs a function for each condition, and at most one more")
    flat = core.ravel(x)
    result = np.zeros_like(flat)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = convertible(piece, flat.dtype) if core.is_scalar(piece) else piece
        elif np.any(mask):
            result[mask] = piece(flat[mask], *args, **kw)
    return core.reshape(result, shape=x.shape)


@implements(np.choose)
@method("choose")
def choose(a: ArrayLike, choices: Any) -> Array:
    a = asarray(a)
    if np.any((a < 0) | (a >= len(choices))):
        raise ValueError("invalid entry in choice array")
    count = core.fixed(len(choices))
    return select([a == k for k in range(count)], [choices[k] for k in range(count)], False)


# Positions


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Array:
    flat = np.ravel(a)
    return core.arange(len(flat))[flat != 0]


def _integers(indices: ArrayLike) -> Array:
    given = as_indices(indices)
    if given.dtype.kind == "f":
        raise Refusal("withgrad takes only integers as indices", "convert them with astype(int)")
    return asarray(given, np.intp)


def _coordinates(flat: Array, shape: Any) -> tuple[Array, ...]:
    if len(shape) <= 1:
        return (flat,) * len(shape)
    return (*_coordinates(flat // shape[-1], shape[:-1]), flat % shape[-1])


@implements(np.nonzero)
@method("nonzero")
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    a = asarray(a)
    if a.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    return _coordinates(flatnonzero(a), a.shape)


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> Array:
    if np.ndim(a) == 0:
        return np.zeros((len(flatnonzero(a)), 0), np.intp)
    return np.stack(nonzero(a), 1)


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: Shape | int) -> tuple[Array, ...]:
    indices, shape = _integers(indices), as_shape(shape)
    if np.any((indices < 0) | (indices >= size_of(shape))):
        raise ValueError(f"an index is out of bounds for array with size {size_of(shape)}")
    return _coordinates(indices + 0, shape)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Shape | int) -> Array:
    if len(multi_index) != len(as_shape(dims)):
        raise ValueError("multi_index must have one entry for each dimension")
    flat = 0
    for k, extent in enumerate(as_shape(dims)):
        index = _integers(multi_index[k])
        if np.any((index < 0) | (index >= extent)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * extent + index
    return flat


# Reading


def _positions(indices: ArrayLike, length: int, mode: str) -> Array:
    indices = _integers(indices)  # booleans are the positions 0 and 1, not a mask
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("mode must be one of 'clip', 'raise', or 'wrap'")
    if mode == "raise":
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@implements(np.take)
@method("take")
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: Axes = None,
    out: Array | None = None,
    mode: str = "raise",
) -> Array:
    a, axis = with_axis(a, axis)
    positions = _positions(indices, a.shape[axis], mode)
    taken = a[at(axis, positions)]
    return into(out, taken if positions.ndim else core.cast(taken, dtype=a.dtype))


def _along_axis_index(a: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(
        [indices if k == axis else along(core.arange(n), k, a.ndim) for k, n in enumerate(a.shape)]
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: Axes = -1) -> Array:
    arr, axis = with_axis(arr, axis)
    return arr[_along_axis_index(arr, indices, axis)]


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: Axes = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis)


@method("compress")
def compress_method(a: Array, condition: ArrayLike, axis: Axes = None) -> Array:
    return compress(condition, a, axis)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return take(arr, flatnonzero(condition))


# Writing


@method("fill")
def fill(a: Array, value: Any) -> None:
    if np.ndim(value) != 0:
        raise Refusal("withgrad's fill takes one number as `value`", "assign to a[...]")
    a[...] = value


@implements(np.copyto)
def copyto(dst: Array, src: ArrayLike, *, where: ArrayLike = True) -> None:
    src = asarray(src, np.result_type(src, dst) if core.is_scalar(src) else None)
    while src.ndim > dst.ndim:
        src = np.squeeze(src, 0)
    into(dst, src if where is True else np.where(where_mask(where, dst), src, dst), broadcasts=True)


@implements(np.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: ArrayLike, axis: int) -> None:
    if axis is None:
        raise Refusal("withgrad's put_along_axis needs an `axis`", "use np.put")
    arr[_along_axis_index(arr, indices, as_axis(axis, arr.ndim))] = values


class Flat:
    """`a.flat`, which writes through to an array of any layout."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> Any:
        return self.base.size

    def __iter__(self) -> Any:
        return iter(core.ravel(self.base))

    def __getitem__(self, index: Any) -> Array:
        return core.cast(core.ravel(self.base)[index], dtype=self.base.dtype)

    def __setitem__(self, index: Any, values: ArrayLike) -> None:
        put(self.base, core.arange(self.base.size)[index], values)


@array_property("flat")
def flat(a: Array) -> Flat:
    return Flat(a)


@implements(np.put)
def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    positions = np.ravel(_positions(ind, a.size, mode))
    if a.size == 0 and len(positions) > 0:
        raise IndexError("cannot replace elements of an empty array")
    if not core.is_numeric(v) or core.is_scalar(v):
        convertible(asarray(v), a.dtype)
    if np.size(v) > 0:
        target = a if a.ndim else a[None]
        target[_coordinates(positions, target.shape)] = np.resize(v, len(positions))


@method("put")
def put_method(a: Array, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
    put(a, indices, values, mode)


@implements(np.place)
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    positions = flatnonzero(np.reshape(mask, arr.shape))
    if np.size(vals) == 0 and len(positions) > 0:
        raise ValueError("Cannot insert from an empty array!")
    put(arr, positions, vals)


@implements(np.putmask)
def putmask(a: Array, mask: ArrayLike, values: ArrayLike) -> None:
    mask = np.reshape(mask, a.shape)
    if np.size(values) > 0:
        a[...] = where(mask, np.resize(values, a.shape), a)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: ArrayLike) -> None:
    index = np.diag_indices(min(a.shape)) if a.ndim == 2 else np.diag_indices_from(a)
    if np.size(val) > 0:
        is_one = core.is_scalar(val)
        a[index] = convertible(val, a.dtype) if is_one else np.resize(val, len(index[0]))


# Applying a function to each part


def _own_dtype(first: Array) -> np.dtype[Any]:
    """The first result decides the dtype of all, so it must not be an int on some paths only."""
    if isinstance(first, list | tuple) and len(first) > 0:
        return np.result_type(*[_own_dtype(part) for part in first])
    kind = type(first)  # a question that compiled code never guesses at
    return np.dtype(kind if core.is_scalar(first) else asarray(first).dtype)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    arr = asarray(arr)
    axis = as_axis(axis, arr.ndim)
    moved = np.moveaxis(arr, axis, -1)
    count = size_of(moved.shape[:-1])
    if count == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    rows = core.reshape(moved, shape=(count, arr.shape[axis]))
    first = func1d(rows[0], *args, **kwargs)
    results = np.empty((count, *np.shape(first)), _own_dtype(first))
    results[0] = first
    for k in range(1, count):
        results[k] = func1d(rows[k], *args, **kwargs)
    results = core.reshape(results, shape=moved.shape[:-1] + results.shape[1:])
    made = tuple(range(arr.ndim - 1, results.ndim))
    return np.moveaxis(results, made, tuple(range(axis, axis + len(made))))


def _is_narrow(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < 8


@method("__call__", np.vectorize)
def call_vectorized(vectorized: Any, *args: Any) -> Array:
    if vectorized.signature is not None or vectorized.excluded:
        raise Refusal("withgrad's np.vectorize takes no `signature` or `excluded`", "write a loop")
    arrays = np.broadcast_arrays(*args)
    columns = [core.ravel(a) for a in arrays]
    if vectorized.otypes is not None:
        dtype = np.dtype(vectorized.otypes[0])
    else:  # as in NumPy, one more call on the first element decides
        dtype = _own_dtype(vectorized.pyfunc(*[column[0] for column in columns]))
    # After that NumPy passes Python's own numbers, which are wide and do not wrap around.
    count = arrays[0].size
    results = asarray([vectorized.pyfunc(*[c.item(i) for c in columns]) for i in range(count)])
    if results.ndim != 1:
        raise Refusal("withgrad's np.vectorize needs a function with one result", "write a loop")
    converted = asarray(convertible(results, dtype), dtype)
    if _is_narrow(dtype) and results.dtype.kind == "i" and np.any(converted != results):
        raise OverflowError("a Python integer is out of bounds for the type of the result")
    return core.reshape(converted, shape=arrays[0].shape)
