"""Reading and assigning parts of a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.sparse import patterns
from withgrad.sparse.algebra import is_number, to_dense
from withgrad.sparse.dense import DenseMatrix, as_array
from withgrad.sparse.patterns import SciPy, planned
from withgrad.sparse.storage import (
    Stored,
    class_for,
    converted,
    distinct,
    is_sparse,
    moved,
    stored,
    type_of,
    worst,
)


def as_pair(index: Any) -> tuple[Any, Any]:
    parts = index if isinstance(index, tuple) else (index,)
    if len(parts) > 2:
        raise IndexError("too many indices for a sparse matrix")
    if any([part is None or is_sparse(part) for part in parts]):
        raise Refusal("withgrad indexes a sparse matrix by numbers, slices and arrays only")
    parts = (*parts, slice(None))[:2]
    first, second = [slice(None) if part is Ellipsis else part for part in parts]
    return first, second


def position(i: Any, extent: int) -> int:
    if core.dtype_of(i).kind not in "iu":
        raise IndexError("a sparse matrix's indices must be integers")
    if i < -extent or i >= extent:
        raise IndexError("index out of range")
    return int(i + extent if i < 0 else i)


def _positions(part: Any, extent: int) -> Array:
    if isinstance(part, slice):
        return np.arange(extent)[part]
    part = np.asarray(part)
    if part.dtype.kind == "b":
        return np.arange(extent)[part]
    if part.size and part.dtype.kind not in "iu":
        raise IndexError("a sparse matrix's indices must be integers")
    part = part.astype(np.int64)
    if np.count_nonzero((part < -extent) | (part >= extent)):
        raise IndexError("index out of range")
    return np.where(part < 0, part + extent, part)


def _is_column(x: Array) -> bool:
    return bool(x.ndim == 2 and core.known(x.shape[1]) and x.shape[1] == 1)


def grid(index: tuple[Any, Any], shape: tuple[int, int]) -> tuple[Array, Array]:
    """The rows and columns that an index picks, in shapes that broadcast to the selection's."""
    rows, columns = _positions(index[0], shape[0]), _positions(index[1], shape[1])
    if isinstance(index[0], slice) or isinstance(index[1], slice):
        if (rows.ndim > 1 and not _is_column(rows)) or columns.ndim > 1:
            raise IndexError("index results in >2 dimensions")
        if rows.ndim and columns.ndim:
            rows = rows.reshape(-1, 1)
    return rows, columns


def element(a: Stored, i: int, j: int) -> Array:
    line, wanted = (j, i) if a.storage == "csc" else (i, j)
    start, end = a.major[line], a.major[line + 1]
    return np.sum(np.where(a.minor[start:end] == wanted, a.values[start:end], 0))


def _submatrix(operands: list[SciPy], rows: np.ndarray, columns: np.ndarray) -> SciPy:
    return operands[0][rows][:, columns]


def _compressed(a: Stored) -> Stored:
    if a.format in ("dia", "bsr") or (a.format == "coo" and not a.is_array):
        raise TypeError(f"'{a.stands_for.__name__}' object is not subscriptable")
    return converted(a, class_for("csr", a.is_array)) if a.storage == "coo" else a  # type: ignore[no-any-return]


def get(a: Stored, index: Any) -> Any:
    kind, a, index = type_of(a), _compressed(a), as_pair(index)
    if is_number(index[0]) and is_number(index[1]):
        return element(a, position(index[0], a.shape[0]), position(index[1], a.shape[1]))
    rows, columns = grid(index, a.shape)
    is_line = rows.ndim == 0 or columns.ndim == 0
    if a.is_array and is_line:
        raise Refusal(
            "withgrad's sparse arrays have two axes, and this index would leave one",
            "put the number in a list, as in A[[i], :]",
        )
    is_block = _is_column(rows) and (columns.ndim == 1 or _is_column(columns.T))
    if is_block or (is_line and rows.ndim + columns.ndim == 1):
        rows, columns = rows.reshape(-1), columns.reshape(-1)
        result = moved(_submatrix, kind, (len(rows), len(columns)), [a], rows, columns)
        result.likeness = worst(kind.format == "coo", result)
        return result
    rows, columns = np.broadcast_arrays(rows, columns)
    if rows.ndim != 1 or kind.format not in ("csr", "csc"):
        raise Refusal(
            "withgrad picks scattered entries of csr and csc matrices only, by flat indices",
            "use A.tocsr()[rows.ravel(), columns.ravel()], or np.ix_ for a block",
        )
    a = distinct(a)
    sources, _ = planned(patterns.looked_up, a.pattern, rows.copy(), columns.copy())
    values = np.concatenate([a.values, np.zeros(1, a.values.dtype)])[sources]
    return values if a.is_array else DenseMatrix(values[None, :])


def assignment(index: Any, value: Any, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The rows, columns and values of each entry that is assigned."""
    rows, columns = np.broadcast_arrays(*grid(as_pair(index), shape))
    value = to_dense(stored(value)) if is_sparse(value) else as_array(value)
    if value.ndim > rows.ndim:
        value = value.reshape(rows.shape) if value.size != 1 else value.ravel()[0]
    return rows.flatten(), columns.flatten(), np.broadcast_to(value, rows.shape).flatten()


def with_entries(a: Stored, rows: Array, columns: Array, values: Array) -> Any:
    a = distinct(a)
    major, minor, old, new, differs = planned(patterns.assigned, a.pattern, rows, columns)
    result = np.zeros(len(minor), a.values.dtype)
    result[old] = a.values
    result[new] = values
    return type_of(a)(result, major, minor, a.shape, worst(differs, a))


def assign(a: Stored, rows: Array, columns: Array, values: Array) -> None:
    """As in SciPy, a matrix that shares its values with `a` sees writes to existing entries."""
    if not a.may_repeat:
        places, _ = planned(patterns.looked_up, a.pattern, rows, columns)
        exists = places < len(a.values)
        a.values[places[exists]] = values[exists]
        if np.all(exists):
            return
    a.become(with_entries(a, rows, columns, values))


def diagonal_assignment(values: Any, k: int, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    if k >= shape[1] or -k >= shape[0]:
        raise ValueError("k exceeds array dimensions")
    values, length = np.asarray(values), min(shape[0] + min(k, 0), shape[1] - max(k, 0))
    steps = np.arange(min(length, len(values)) if values.ndim else length)
    values = values[: len(steps)] if values.ndim else np.full(len(steps), values)
    return steps + max(-k, 0), steps + max(k, 0), values
