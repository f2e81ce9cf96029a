"""A pandas Series computed in compiled code, and the rows of a DataFrame."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from withgrad.errors import CompileError
from withgrad.staging.prelude.table import StandIn

_WAY_OUT = "convert the pandas data with .to_numpy() first"


def _refuse(reason: str) -> Any:
    raise CompileError(reason, _WAY_OUT)


class Series(StandIn):
    """`labels` is a pandas Index, or else a mask that picked the entries at run time."""

    stands_for = pd.Series
    way_out = _WAY_OUT
    ndim = 1

    def __init__(self, data: Any, labels: Any, name: Any) -> None:
        self.data, self.labels, self.name = data, labels, name

    def real(self) -> Any:
        if not isinstance(self.labels, pd.Index):
            _refuse("a Series whose labels depend on the data leaves compiled code")
        return pd.Series(self.data, self.labels, name=self.name)

    def like(self, data: Any) -> Series:
        return Series(data, self.labels, self.name)

    def to_numpy(self, dtype: Any = None) -> Any:
        return np.asarray(self.data, dtype)

    def __array__(self) -> Any:
        return self.data

    values = property(__array__)
    shape = property(lambda self: self.data.shape)
    size = property(lambda self: self.data.size)
    dtype = property(lambda self: self.data.dtype)
    iloc = property(lambda self: Positions(self))

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Any:
        return iter(self.data.tolist())

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a Series is ambiguous.")

    def at_position(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Series(self.data[index], _sliced(self.labels, index), self.name)
        if np.ndim(index) != 0:
            return self.masked(index)
        return self.data[index]

    def masked(self, mask: Any) -> Series:
        if np.asarray(mask).dtype != bool:
            _refuse("a Series is indexed by an array of labels or positions")
        if isinstance(mask, pd.Series):
            _require_aligned(self.labels, _as_staged(mask).labels)
        chosen = np.array(mask)
        return Series(self.data[chosen], chosen, self.name)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or np.ndim(index) != 0:
            return self.at_position(index)
        labels = self.labels
        counts_from_zero = isinstance(labels, pd.RangeIndex) and labels.start == 0
        if not (counts_from_zero and labels.step == 1 and isinstance(index, int | np.integer)):
            _refuse("a Series is indexed by a label known only at run time")
        if not 0 <= index < len(self.data):
            raise KeyError(index)
        return self.data[index]

    # As in pandas, each reduction skips NaN.

    def count(self) -> Any:
        return np.sum(self.data == self.data)

    def _as_divisor(self, count: Any) -> Any:
        dtype = self.dtype if self.dtype.kind == "f" else float
        return np.where(count > 0, count, np.nan).astype(dtype)[()]

    def sum(self) -> Any:
        return np.sum(np.where(self.data == self.data, self.data, False))

    def mean(self) -> Any:
        return self.sum() / self._as_divisor(self.count())

    def var(self, *, ddof: int = 1) -> Any:
        return ((self - self.mean()) ** 2).sum() / self._as_divisor(self.count() - ddof)

    def std(self, *, ddof: int = 1) -> Any:
        return np.sqrt(self.var(ddof=ddof))

    def max(self) -> Any:
        return np.nanmax(self.data) if len(self.data) else np.nan

    def min(self) -> Any:
        return np.nanmin(self.data) if len(self.data) else np.nan

    def cumsum(self) -> Series:
        is_present = self.data == self.data
        totals = np.cumsum(np.where(is_present, self.data, False))
        return self.like(np.where(is_present, totals, self.data))

    def argmax(self) -> Any:
        return np.nanargmax(self.data)

    def argmin(self) -> Any:
        return np.nanargmin(self.data)

    def round(self, decimals: int = 0) -> Series:
        return self.like(np.round(self.data, decimals))

    def any(self) -> Any:
        return np.any((self.data == self.data) & (self.data != 0))

    def all(self) -> Any:
        return np.all(self.data)

    def abs(self) -> Series:
        return self.like(np.abs(self.data))

    def clip(self, lower: Any = None, upper: Any = None) -> Series:
        if np.ndim(lower or 0) or np.ndim(upper or 0):
            _refuse("a Series is clipped to an array of bounds")
        return self.like(np.clip(self.data, lower, upper))

    def astype(self, dtype: Any) -> Series:
        if self.data.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            if not np.all(np.isfinite(self.data)):
                raise ValueError("Cannot convert non-finite values (NA or inf) to integer")
        return self.like(self.data.astype(dtype))

    def copy(self) -> Series:
        return self.like(self.data.copy())

    def isna(self) -> Series:
        return self.like(self.data != self.data)

    def notna(self) -> Series:
        return self.like(self.data == self.data)

    def dropna(self) -> Series:
        return self.masked(self.data == self.data)

    def fillna(self, value: float) -> Series:
        return self.like(
            np.where(self.data == self.data, self.data, float(value)).astype(self.dtype)
        )

    def shift(self, periods: int = 1) -> Series:
        if self.dtype.kind != "f":
            _refuse("a Series of integers is shifted")
        sources = np.arange(len(self.data)) - periods
        is_inside = (sources >= 0) & (sources < len(self.data))
        return self.like(np.where(is_inside, np.roll(self.data, periods), np.nan))

    def diff(self, periods: int = 1) -> Series:
        return self.like(self.data - self.shift(periods).data)

    def dot(self, other: Any) -> Any:
        return product(self, other)


class Positions:
    """`series.iloc`."""

    def __init__(self, series: Series) -> None:
        self.series = series

    def __getitem__(self, index: Any) -> Any:
        return self.series.at_position(index)


def _sliced(labels: Any, part: slice) -> Any:
    return labels[part] if isinstance(labels, pd.Index) else np.zeros(1)


def from_pandas(series: Any) -> Series:
    if not isinstance(series.dtype, np.dtype):
        _refuse("a Series has one of pandas' own dtypes")
    return Series(series.to_numpy(), series.index, series.name)


def _as_staged(x: Any) -> Any:
    return x if hasattr(x, "labels") and hasattr(x, "like") else from_pandas(x)


def _require_aligned(a: Any, b: Any) -> None:
    both_known = isinstance(a, pd.Index) and isinstance(b, pd.Index)
    if not (a is b or (both_known and a.equals(b))):
        _refuse("compiled code does not align pandas data whose labels differ")


def elementwise(function: Callable[..., Any], *operands: Any) -> Series:
    first, *others = [x for x in operands if isinstance(x, pd.Series)]
    name = first.name
    for other in others:
        _require_aligned(first.labels, other.labels)
        name = name if name == other.name else None
    result = function(*[x.data if isinstance(x, pd.Series) else x for x in operands])
    if result.shape != first.shape:
        raise ValueError("the operands of a Series must have its length")
    divides = function in (operator.floordiv, operator.mod, np.floor_divide, np.remainder)
    if divides and result.dtype.kind != "f":
        _refuse("pandas divides integers by zero in its own way")
    return Series(result, first.labels, name)


def update(function: Callable[..., Any], x: Any, y: Any) -> Series:
    """`x op= y`. An array is written to, and then has the labels of `y`."""
    result = elementwise(function, x, y)
    if isinstance(x, pd.Series):
        x.data = result.data
        return x  # type: ignore[no-any-return]
    if isinstance(x, np.ndarray):
        _refuse("a Series is added to an array in place")
    return result


def _inner_labels(x: Any, axis: str) -> Any:
    if isinstance(x, pd.DataFrame):
        return getattr(x, axis)
    return _as_staged(x).labels if isinstance(x, pd.Series) else None


def product(x: Any, y: Any) -> Any:
    left, right = _inner_labels(x, "columns"), _inner_labels(y, "index")
    if left is not None and right is not None:
        _require_aligned(left, right)
    result = np.asarray(x) @ np.asarray(y)
    if not isinstance(x, pd.DataFrame) and not isinstance(y, pd.DataFrame):
        return result
    if result.ndim != 1:
        _refuse("a product would be a DataFrame")
    return Series(result, x.index if isinstance(x, pd.DataFrame) else y.columns, None)


class Row:
    """What `itertuples` gives."""

    def __init__(self, frame: Any, position: Any, has_index: bool) -> None:
        self._frame, self._position, self._has_index = frame, position, has_index

    def _entry(self, column: Any) -> Any:
        return column.to_numpy()[self._position].item()

    def __getattr__(self, name: str) -> Any:
        return self._entry(self._frame.index if name == "Index" else self._frame[name])

    def __iter__(self) -> Any:
        columns = [self._frame[name] for name in self._frame.columns]
        return iter([self._entry(x) for x in [self._frame.index] * self._has_index + columns])


def itertuples(frame: Any, index: bool = True) -> Iterator[Row]:
    for position in range(len(frame)):
        yield Row(frame, position, index)


class LabelledRow:
    """What `iterrows` gives: entries of the one dtype that holds all the columns."""

    def __init__(self, frame: Any, entries: Any) -> None:
        self._frame, self._entries = frame, entries

    def __getitem__(self, name: str) -> Any:
        return self._entries[self._frame.columns.get_loc(name)]

    def __iter__(self) -> Any:
        return iter(self._entries.tolist())

    def __getattr__(self, name: str) -> Any:
        if hasattr(pd.Series, name):
            _refuse(f"compiled code does not support `{name}` of a row")
        return self[name]


def iterrows(frame: Any) -> Iterator[tuple[Any, LabelledRow]]:
    labels, rows = frame.index.to_numpy(), frame.to_numpy()
    for position in range(len(rows)):
        yield labels[position].item(), LabelledRow(frame, rows[position])
