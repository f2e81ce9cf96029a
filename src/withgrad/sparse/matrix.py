"""The methods of SciPy's sparse arrays and matrices, for both modes."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.eager.calls import call
from withgrad.errors import Refusal
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.sparse import algebra, indexing
from withgrad.sparse.algebra import is_number
from withgrad.sparse.patterns import INDEX
from withgrad.sparse.storage import (
    CLASSES,
    FORMATS,
    SAME_BUT_FOR_ZEROS,
    Stored,
    class_for,
    converted,
    distinct,
    has_member,
    is_sparse,
    scipy_class,
    stored,
    summed,
    type_of,
    worst,
)

_COMPRESSED = ("csr", "csc")
# Functions that keep zeros, and that SciPy therefore has as methods.
_OF_ENTRIES = """arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin
sinh sqrt tan tanh trunc""".split()


class Matrix(Stored):
    ndim = 2

    def finished(self) -> Matrix:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not has_member(self.stands_for, name):
            raise AttributeError(f"'{self.stands_for.__name__}' object has no attribute '{name}'")
        raise Refusal(f"withgrad does not follow `{name}` of a sparse matrix", self.way_out)

    def __repr__(self) -> str:
        return f"<{self.stands_for.__name__} of shape {self.shape}, followed by withgrad>"

    # What is stored

    @property
    def data(self) -> Array:
        return self.visible("data").values

    @data.setter
    def data(self, values: Array) -> None:
        values = np.asarray(values)
        if values.shape != self.visible("data").values.shape:
            raise ValueError("indices and data should have the same size")
        self.values, self.likeness = values, 0

    @property
    def indptr(self) -> Array:
        return self.visible("indptr", _COMPRESSED).major

    @property
    def indices(self) -> Array:
        return self.visible("indices", _COMPRESSED).minor

    @property
    def row(self) -> Array:
        return self.visible("row", ("coo",)).major

    @property
    def col(self) -> Array:
        return self.visible("col", ("coo",)).minor

    @property
    def coords(self) -> tuple[Array, Array]:
        return self.row, self.col

    @property
    def nnz(self) -> int:
        return len(self.visible("nnz").values)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype  # type: ignore[no-any-return]

    def sum_duplicates(self) -> None:
        self.become(summed(self, type_of(self)))

    def sort_indices(self) -> None:
        self.become(summed(distinct(self), type_of(self)))

    def eliminate_zeros(self) -> None:
        self.likeness = worst(False, self, least=SAME_BUT_FOR_ZEROS)

    def nonzero(self) -> tuple[Array, Array]:
        rows, columns = self.visible("data").coordinates()
        return rows[self.values != 0], columns[self.values != 0]

    def count_nonzero(self) -> int:
        return int(np.count_nonzero(distinct(self).values))

    # Conversions

    def copy(self) -> Any:
        return self.with_values(self.values.copy())

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
        if np.dtype(dtype) == self.values.dtype:
            return self.copy() if copy else self
        a = summed(self, type_of(self))
        return a.with_values(a.values.astype(dtype, casting=casting))

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format is None or format == self.format:
            return self.copy() if copy else self
        result = converted(self, class_for(format, self.is_array))
        return editable(result.copy() if result.storage == self.storage else result)

    def toarray(self) -> Array:
        return algebra.to_dense(self)

    def todense(self) -> Any:
        return algebra.dense_result(self, algebra.to_dense(self))

    def transpose(self, axes: None = None, copy: bool = False) -> Any:
        if axes is not None and axes != (1, 0):
            raise ValueError("Sparse arrays/matrices do not support an 'axes' parameter")
        return editable(algebra.transposed(self.copy() if copy else self))

    @property
    def T(self) -> Any:
        return self.transpose()

    def conjugate(self, copy: bool = True) -> Any:
        return self.with_values(np.conjugate(self.values))

    conj = conjugate

    # Arithmetic

    def applied(self, function: Any, *args: Any) -> Any:
        a = summed(self, type_of(self)) if self.may_repeat else self
        return a.with_values(function(a.values, *args))

    def power(self, n: Any) -> Any:
        if not is_number(n) or n == 0:
            raise NotImplementedError("the power must be a scalar other than zero")
        return self.applied(np.power, n)

    def multiply(self, other: Any) -> Any:
        return algebra.multiply(self, other)

    def dot(self, other: Any) -> Any:
        return algebra.multiply(self, other) if is_number(other) else algebra.matmul(self, other)

    def sum(self, axis: int | None = None) -> Any:
        return algebra.total(self, axis)

    def mean(self, axis: int | None = None) -> Any:
        count = self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        return algebra.total(self.with_values(self.values / count), axis)

    def diagonal(self, k: int = 0) -> Array:
        return algebra.diagonal(self, k)

    def trace(self, offset: int = 0) -> Array:
        return np.sum(algebra.diagonal(self, offset))

    # Parts

    def __getitem__(self, index: Any) -> Any:
        return editable(indexing.get(self, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.format not in _COMPRESSED:
            raise Refusal(f"withgrad does not assign to a {self.format} matrix", "use .tolil()")
        self.assign(*indexing.assignment(index, value, self.shape))

    def setdiag(self, values: Any, k: int = 0) -> None:
        self.assign(*indexing.diagonal_assignment(values, k, self.shape))

    def assign(self, rows: Array, columns: Array, values: Array) -> None:
        indexing.assign(self, rows, columns, values)


class Editable(Stored):
    """A lil or dok matrix: a fixed one, and a dict of the entries that have been assigned since."""

    ndim = 2

    def __init__(self, base: Matrix) -> None:
        self.base, self.shape, self.dtype = base, base.shape, base.values.dtype
        self.entries: dict[int, Array] = {}

    def real(self) -> Any:
        return self.finished().real()

    def finished(self) -> Matrix:
        keys = np.array(list(self.entries.keys()), np.int64)
        values = np.array(list(self.entries.values()), self.dtype)
        width = max(self.shape[1], 1)
        result = indexing.with_entries(self.base, keys // width, keys % width, values)
        result.likeness = worst(False, self.base, least=SAME_BUT_FOR_ZEROS)
        return result  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("data", "rows", "resize", "update"):
            return getattr(self.base, name)  # which refuses
        return call(lambda: getattr(self.finished(), name))  # Python calls this one as written

    def copy(self) -> Any:
        return editable(self.finished())

    def _entry(self, i: int, j: int) -> Array:
        key = i * self.shape[1] + j
        return self.entries[key] if key in self.entries else indexing.element(self.base, i, j)

    def __getitem__(self, index: Any) -> Any:
        first, second = indexing.as_pair(index)
        if is_number(first) and is_number(second):
            i, j = indexing.position(first, self.shape[0]), indexing.position(second, self.shape[1])
            return self._entry(i, j)
        rows, columns = indexing.grid((first, second), self.shape)
        if isinstance(first, slice) or isinstance(second, slice) or rows.ndim != 2:
            return self.finished()[index]
        # An element's block, as in `K[np.ix_(nodes, nodes)] += block`, is looked up by itself.
        rows, columns = np.broadcast_arrays(rows, columns)
        values = np.zeros(rows.size, self.dtype)
        for k, (i, j) in enumerate(zip(rows.ravel(), columns.ravel())):
            values[k] = self._entry(int(i), int(j))
        height, width = rows.shape
        major, minor = np.arange(height + 1) * width, np.arange(rows.size) % max(width, 1)
        arrays = values, major.astype(INDEX), minor.astype(INDEX)
        return type_of(self)(*arrays, (height, width), SAME_BUT_FOR_ZEROS)

    def __setitem__(self, index: Any, value: Any) -> None:
        first, second = indexing.as_pair(index)
        if is_number(first) and is_number(second) and core.is_scalar(value):
            i, j = indexing.position(first, self.shape[0]), indexing.position(second, self.shape[1])
            self.entries[i * self.shape[1] + j] = core.cast(value, dtype=self.dtype)
        else:
            self.assign(*indexing.assignment(index, value, self.shape))

    def setdiag(self, values: Any, k: int = 0) -> None:
        self.assign(*indexing.diagonal_assignment(values, k, self.shape))

    def assign(self, rows: Array, columns: Array, values: Array) -> None:
        for i, j, value in zip(rows, columns, values.astype(self.dtype)):
            self.entries[int(i) * self.shape[1] + int(j)] = value


EDITABLE: dict[tuple[str, bool], type[Editable]] = {}


def editable(x: Any) -> Any:
    """A result as the user gets it."""
    return EDITABLE[x.format, x.is_array](x) if is_sparse(x) and x.format in ("lil", "dok") else x


def _converter(format: str) -> Any:
    return lambda self, copy=False: self.asformat(format, copy)


def _of_entries(function: np.ufunc) -> Any:
    return lambda self: self.applied(function)


def _define_classes() -> None:
    for name in _OF_ENTRIES:
        setattr(Matrix, name, _of_entries(getattr(np, name)))
    for format in FORMATS:
        setattr(Matrix, f"to{format}", _converter(format))
        for is_array in True, False:
            real, storage = scipy_class(format, is_array), format in ("csc", "coo")
            members = {"stands_for": real, "format": format, "is_array": is_array}
            members |= {"storage": format if storage else "csr", "__module__": __name__}
            CLASSES[format, is_array] = type(real.__name__, (Matrix,), members)
            if format in ("lil", "dok"):
                EDITABLE[format, is_array] = type(real.__name__, (Editable,), members)


_define_classes()


def operate(name: str, x: Any, y: Any) -> Any:
    """A binary operator, with a sparse matrix on one side at least."""
    is_left = is_sparse(x)
    a, other = (stored(x), y) if is_left else (stored(y), x)
    if name == "mul" and (a.is_array or is_number(other)):
        return editable(algebra.multiply(a, other))
    if name in ("mul", "matmul"):
        return algebra.matmul(a, other) if is_left else algebra.dense_times(other, a)
    if name == "add":
        return algebra.add(a, other)
    if name == "sub":
        return (
            algebra.add(a, other, -1) if is_left else algebra.add(a.with_values(-a.values), other)
        )
    if name == "truediv" and is_left:
        return editable(algebra.divide(a, other))
    if name == "pow" and is_left:
        return a.power(other) if a.is_array else matrix_power(a, other)
    raise Refusal(f"withgrad does not follow `{name}` of a sparse matrix", a.way_out)


def matrix_power(a: Matrix, exponent: int) -> Any:
    exponent = core.fixed(exponent)
    if a.shape[0] != a.shape[1]:
        raise TypeError("sparse matrix is not square")
    if exponent < 1 or exponent != int(exponent):
        raise Refusal("withgrad raises a sparse matrix to whole powers from 1 only")
    if exponent == 1:
        return a.copy()
    half = matrix_power(a, int(exponent) // 2)
    return algebra.matmul(algebra.matmul(a, half) if exponent % 2 else half, half)
