"""A pandas Series whose values are tracked or staged, as plain Python that both modes run.

It has the methods below and no others. Each gives what pandas does, or refuses.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd

from withgrad.errors import Refusal
from withgrad.missing import note_skipped
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS

WAY_OUT = "convert the pandas data with .to_numpy() first"
_DEFAULTS = {"skipna": True, "numeric_only": False, "keepdims": False, "min_count": 0}
_DEFAULTS |= dict.fromkeys(("dtype", "out", "level", "fill_value"))  # type: ignore[arg-type]


def _functions_for(*names: str) -> frozenset[object]:
    ufuncs = BINARY_OPERATORS | COMPARISONS
    return frozenset(
        [f for name in names for f in (getattr(operator, f"__{name}__"), ufuncs[name])]
    )


_OPERATORS = _functions_for(*BINARY_OPERATORS, *COMPARISONS)
_WHOLE_DIVISIONS = _functions_for("floordiv", "mod")
_LOGICAL = _functions_for("and", "or", "xor")


def refuse(what: str) -> NoReturn:
    raise Refusal(f"withgrad cannot follow pandas here: {what}", WAY_OUT)


def _require_defaults(name: str, axis: object, options: dict[str, object]) -> None:
    if axis not in (None, 0, "index"):
        refuse(f"the argument `axis` of a Series' `{name}`")
    for option, value in options.items():
        if option not in _DEFAULTS or value is not _DEFAULTS[option]:
            refuse(f"the argument `{option}` of a Series' `{name}`")


class Picked:
    """Labels that were chosen from others at run time, by a mask or by positions."""

    def __init__(self, source: Labels, index: Array) -> None:
        self.source, self.index = source, index


Labels: TypeAlias = pd.Index | Picked


def _are_same(a: Labels, b: Labels) -> bool:
    if a is b:
        return True
    if isinstance(a, Picked) and isinstance(b, Picked):
        alike = a.index.dtype == b.index.dtype and _are_same(a.source, b.source)
        return alike and np.array_equal(a.index, b.index)
    return isinstance(a, pd.Index) and isinstance(b, pd.Index) and a.equals(b)


def require_aligned(a: Labels, b: Labels) -> None:
    if not _are_same(a, b):
        refuse("data whose labels differ would have to be aligned")


def labelled(data: Array, labels: Labels, name: object) -> Series:
    """A result. Uncompiled, this is replaced: one with no derivative is a real Series."""
    return Series(data, labels, name)


def is_computed(x: object) -> bool:
    """Whether it is one of ours, which `isinstance` takes for one of pandas' own."""
    return isinstance(x, pd.Series) and hasattr(x, "at_position")


def as_series(x: Any) -> Series:
    """A Series of pandas' own, or one of ours, as one of ours."""
    if is_computed(x):
        return x  # type: ignore[no-any-return]
    if not isinstance(x.dtype, np.dtype) or x.dtype.kind not in "biuf":
        raise Refusal(
            f"withgrad cannot follow a Series of dtype {x.dtype} that meets a computed value",
            "convert it first, with .astype(float) or .to_numpy(float, na_value=np.nan)",
        )
    return Series(x.to_numpy(), x.index, x.name)


def _operand(x: Any) -> Any:
    if isinstance(x, pd.Series):
        return as_series(x)
    if isinstance(x, pd.DataFrame):
        refuse("a DataFrame is in arithmetic with computed values")
    return np.asarray(x) if isinstance(x, list | tuple | pd.Index) else x


def _as_python_number(x: Any) -> Any:
    """pandas' operators do not let a NumPy scalar widen a Series."""
    is_numpys = isinstance(x, np.number) or (isinstance(x, np.ndarray) and x.ndim == 0)
    return x.item() if is_numpys else x


def elementwise(function: Callable[..., Array], *given: Any) -> Any:
    """An operator or a ufunc, some of whose operands are pandas data."""
    operands = [_operand(x) for x in given]
    parts = [x for x in operands if isinstance(x, pd.Series)]
    values = [x.data if isinstance(x, pd.Series) else x for x in operands]
    if not parts:
        if any([isinstance(x, pd.Index) and np.any(np.isnan(np.asarray(x))) for x in given]):
            refuse("an Index that holds NaN is in arithmetic with computed values")
        return function(*values)
    first, name = parts[0], parts[0].name
    for other in parts[1:]:
        require_aligned(first.labels, other.labels)
        name = name if name == other.name else None
    if function in _OPERATORS and first.dtype.itemsize < 8:
        values = [_as_python_number(x) for x in values]
    if function in _LOGICAL and not all([core.dtype_of(x).kind == "b" for x in values]):
        refuse("`&`, `|` or `^` is applied to a Series of numbers")
    negates = function is operator.neg and first.dtype.kind == "b"
    result = ~values[0] if negates else function(*values)
    if result.shape != first.shape:
        raise ValueError("the operands of a Series must have its length")
    if function in _WHOLE_DIVISIONS and result.dtype.kind != "f":
        refuse("pandas divides integers by zero in its own way")
    return labelled(result, first.labels, name)


def product(x: Any, y: Any) -> Any:
    """`x @ y`."""
    left, right = _inner_labels(x, "columns"), _inner_labels(y, "index")
    if left is not None and right is not None:
        require_aligned(left, right)
    result = np.asarray(x) @ np.asarray(y)
    if not isinstance(x, pd.DataFrame) and not isinstance(y, pd.DataFrame):
        return result
    if result.ndim != 1:
        refuse("a product with computed values would be a DataFrame")
    return labelled(result, x.index if isinstance(x, pd.DataFrame) else y.columns, None)


def _inner_labels(x: Any, axis: str) -> Labels | None:
    if isinstance(x, pd.DataFrame):
        return getattr(x, axis)
    return as_series(x).labels if isinstance(x, pd.Series) else None


def _operator_method(function: Callable[..., Array]) -> Callable[..., Series]:
    def method(self: Series, other: Any, axis: object = None, **options: object) -> Any:
        _require_defaults(function.__name__, axis, options)
        return elementwise(function, self, other)

    return method


class Series:
    stands_for = pd.Series
    ndim = 1

    def __init__(self, data: Array, labels: Labels, name: object) -> None:
        self.data, self.labels, self.name = data, labels, name

    def like(self, data: Array) -> Series:
        return labelled(data, self.labels, self.name)

    def rename(self, index: object = None) -> Series:
        if not (index is None or isinstance(index, str)):
            refuse("`rename` is given something other than a name")
        return labelled(self.data.copy(), self.labels, index)

    shape = property(lambda self: self.data.shape)
    size = property(lambda self: self.data.size)
    dtype = property(lambda self: self.data.dtype)
    values = property(lambda self: self.data)
    iloc = iat = property(lambda self: Positions(self))
    loc = at = property(lambda self: ByLabel(self))

    @property
    def index(self) -> pd.Index:
        if not isinstance(self.labels, pd.Index):
            refuse("the labels of this Series depend on computed values")
        return self.labels

    # Conversions

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: object) -> Array:
        _require_defaults("to_numpy", None, options)
        return np.array(self.data, dtype) if copy else np.asarray(self.data, dtype)

    def tolist(self) -> list[Any]:
        return self.data.tolist()  # type: ignore[no-any-return]

    to_list = tolist

    def item(self) -> Any:
        return self.data.item()

    def astype(self, dtype: Any) -> Series:
        if isinstance(dtype, str) and dtype != dtype.lower() or dtype == "category":
            refuse(f"a Series is converted to {dtype}")
        if self.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            if not np.all(np.isfinite(self.data)):
                raise ValueError("Cannot convert non-finite values (NA or inf) to integer")
        return self.like(self.data.astype(dtype))

    def copy(self, deep: bool = True) -> Series:
        return self.like(self.data.copy())

    def transpose(self, axes: None = None) -> Series:
        return self

    T = property(lambda self: self)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data.tolist())

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a Series is ambiguous.")

    def __contains__(self, label: object) -> bool:
        return label in self.index

    # Selection. A result is always a copy, as under pandas' copy on write.

    def _mask(self, mask: Any) -> Array:
        if isinstance(mask, pd.Series):
            require_aligned(self.labels, as_series(mask).labels)
        return np.array(mask)

    def at_position(self, index: Any) -> Any:
        labels = self.labels
        if isinstance(index, slice):
            if core.known(index) and isinstance(labels, pd.Index):
                return labelled(self.data[index].copy(), labels[index], self.name)
            index = np.arange(len(self.data))[index]
        if np.ndim(index) == 0:
            return self.data[index]
        chosen = self._mask(index) if np.asarray(index).dtype == bool else np.array(index)
        is_outside = isinstance(index, pd.Series) and not is_computed(index)
        if isinstance(labels, pd.Index) and (is_outside or core.known(index)):
            return labelled(self.data[chosen], labels[index], self.name)
        return labelled(self.data[chosen], Picked(labels, chosen), self.name)

    def position_of(self, key: Any) -> Any:
        """What `iloc` needs to pick the same as `[key]`."""
        if isinstance(key, slice):
            if any([isinstance(end, str | float) for end in (key.start, key.stop)]):
                refuse("a Series is sliced by labels")
            return key
        if not isinstance(key, str) and np.asarray(key).dtype == bool:
            if np.ndim(key) == 0:
                refuse("a Series is indexed by a single boolean")
            return key
        labels = self.index
        if isinstance(key, str | int | np.integer) and core.known(key):
            position = labels.get_loc(key)
            if not isinstance(position, int):
                refuse("a Series is indexed by a label that it holds several times")
            return position
        counts = isinstance(labels, pd.RangeIndex) and labels.start == 0 and labels.step == 1
        if not counts or np.asarray(key).dtype.kind not in "iu":
            refuse("a Series is indexed by several labels, or one known only at run time")
        if np.any((np.asarray(key) < 0) | (np.asarray(key) >= len(self.data))):
            raise KeyError("a label is not in the index")
        return key

    def __getitem__(self, key: Any) -> Any:
        return self.at_position(self.position_of(key))

    def set_at_position(self, index: Any, value: Any) -> None:
        if self.dtype != np.float64 or not core.is_scalar(value):
            refuse("a Series is assigned anything but one number, or does not hold float64")
        is_mask = isinstance(index, pd.Series) and index.dtype == bool
        self.data[self._mask(index) if is_mask else index] = value

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str | int | np.integer) and core.known(key) and key not in self:
            refuse("an assignment adds a label to a Series")
        self.set_at_position(self.position_of(key), value)

    def take(self, indices: Any, axis: object = None, **options: object) -> Any:
        _require_defaults("take", axis, options)
        return self.at_position(np.asarray(indices, np.intp))

    def repeat(self, repeats: Any, axis: object = None) -> Any:
        _require_defaults("repeat", axis, {})
        return self.at_position(np.repeat(np.arange(len(self.data)), repeats))

    def head(self, n: int = 5) -> Any:
        return self.at_position(slice(None, n))

    def tail(self, n: int = 5) -> Any:
        return self.at_position(slice(0, 0) if n == 0 else slice(-n, None))

    # Missing values, which each reduction skips

    def _present(self) -> Array:
        is_nan = np.isnan(self.data)
        note_skipped(is_nan)
        return ~is_nan

    def _filled(self, value: float) -> Array:
        data = self.data
        if data.dtype.kind not in "fc":
            return data
        present = self._present()
        return data if core.known(present) and present.all() else np.where(present, data, value)

    def isna(self) -> Series:
        return self.like(np.isnan(self.data))

    def notna(self) -> Series:
        return self.like(~np.isnan(self.data))

    isnull, notnull = isna, notna

    def dropna(self, axis: object = None, **options: object) -> Any:
        _require_defaults("dropna", axis, options)
        return self.at_position(self._present())

    def fillna(self, value: Any, axis: object = None, **options: object) -> Series:
        _require_defaults("fillna", axis, options)
        if not core.is_scalar(value):
            refuse("the argument `value` of a Series' `fillna` is not a number")
        return self.like(self._filled(value).astype(self.dtype))

    def where(self, cond: Any, other: Any = np.nan, axis: object = None) -> Series:
        _require_defaults("where", axis, {})
        kept = self._mask(cond)
        if kept.dtype != bool or kept.shape != self.data.shape or self.dtype != np.float64:
            refuse("`where` or `mask` is not given float64, and one boolean for each entry")
        if isinstance(other, pd.Series):
            require_aligned(self.labels, as_series(other).labels)
        fill = np.asarray(other)
        if fill.shape not in ((), kept.shape) or fill.dtype.kind not in "fi":
            refuse("the argument `other` of `where` or `mask` is not one number, or one for each")
        return self.like(np.where(kept, self.data, fill))

    def mask(self, cond: Any, other: Any = np.nan, axis: object = None) -> Series:
        return self.where(~self._mask(cond), other, axis)

    # Reductions

    def count(self) -> Any:
        return np.sum(~np.isnan(self.data))

    def _as_divisor(self, count: Any) -> Any:
        dtype = self.dtype if self.dtype.kind == "f" else float
        return np.where(count > 0, count, np.nan).astype(dtype)[()]

    def sum(self, axis: object = None, **options: object) -> Any:
        _require_defaults("sum", axis, options)
        return np.sum(self._filled(False))

    def prod(self, axis: object = None, **options: object) -> Any:
        _require_defaults("prod", axis, options)
        return np.prod(self._filled(True))

    def mean(self, axis: object = None, **options: object) -> Any:
        _require_defaults("mean", axis, options)
        return self.sum() / self._as_divisor(self.count())

    def var(self, axis: object = None, *, ddof: int = 1, **options: object) -> Any:
        _require_defaults("var", axis, options)
        if self.dtype.kind == "c":
            refuse("the variance of a complex Series")
        deviations = np.where(~np.isnan(self.data), self.data - self.mean(), False)
        return np.sum(deviations**2) / self._as_divisor(self.count() - ddof)

    def std(self, axis: object = None, *, ddof: int = 1, **options: object) -> Any:
        _require_defaults("std", axis, options)
        return np.sqrt(self.var(ddof=ddof))

    def _extreme(self, pick: Callable[[Array], Any], worst: float) -> Any:
        if len(self.data) == 0:
            return np.nan
        if self.dtype.kind != "f":
            return pick(self.data)
        return np.where(self.count() > 0, pick(self._filled(worst)), np.nan)[()]

    def max(self, axis: object = None, **options: object) -> Any:
        _require_defaults("max", axis, options)
        return self._extreme(np.max, -np.inf)

    def min(self, axis: object = None, **options: object) -> Any:
        _require_defaults("min", axis, options)
        return self._extreme(np.min, np.inf)

    def argmax(self, axis: object = None, **options: object) -> Any:
        _require_defaults("argmax", axis, options)
        return np.nanargmax(self.data)

    def argmin(self, axis: object = None, **options: object) -> Any:
        _require_defaults("argmin", axis, options)
        return np.nanargmin(self.data)

    def argsort(self, axis: object = None, **options: object) -> Series:
        _require_defaults("argsort", axis, options)
        if np.any(np.isnan(self.data)):
            refuse("versions of pandas differ in their `argsort` of NaN")
        return self.like(np.argsort(self.data))

    def median(self, axis: object = None, **options: object) -> Any:
        _require_defaults("median", axis, options)
        return np.nanmedian(self.data)

    def any(self, axis: object = None, **options: object) -> Any:
        _require_defaults("any", axis, options)
        return np.any(self._filled(False))

    def all(self, axis: object = None, **options: object) -> Any:
        _require_defaults("all", axis, options)
        return np.all(self.data)

    def dot(self, other: Any) -> Any:
        return product(self, other)

    # Results with the same labels

    def cumsum(self, axis: object = None, **options: object) -> Series:
        _require_defaults("cumsum", axis, options)
        return self.like(np.where(~np.isnan(self.data), np.cumsum(self._filled(0)), self.data))

    def cumprod(self, axis: object = None, **options: object) -> Series:
        _require_defaults("cumprod", axis, options)
        return self.like(np.where(~np.isnan(self.data), np.cumprod(self._filled(1)), self.data))

    def round(self, decimals: int = 0, **options: object) -> Series:
        _require_defaults("round", None, options)
        return self.copy() if self.dtype.kind == "b" else self.like(np.round(self.data, decimals))

    def abs(self) -> Series:
        return self.like(np.abs(self.data))

    def clip(self, lower: Any = None, upper: Any = None, **options: object) -> Series:
        """pandas puts the bounds in order, and takes NaN for no bound."""
        _require_defaults("clip", None, options)
        if lower is None and upper is None:
            refuse("a Series' `clip` has no bounds, and so may or may not copy")
        low, high = self._bound(lower, -np.inf), self._bound(upper, np.inf)
        if low is not None and high is not None:
            low, high = np.minimum(low, high), np.maximum(low, high)
        clipped = np.clip(self.data, low, high)
        return self.like(clipped.astype(self.dtype) if self.dtype.kind == "f" else clipped)

    def _bound(self, bound: Any, absent: float) -> Any:
        if bound is None:
            return None
        if not core.is_scalar(bound):
            refuse("a bound of a Series' `clip` is not a number; see np.minimum and np.maximum")
        return (
            np.where(np.isnan(bound), absent, bound)[()]
            if core.dtype_of(bound).kind == "f"
            else bound
        )

    def shift(self, periods: int = 1, **options: object) -> Series:
        _require_defaults("shift", None, options)
        if self.dtype.kind != "f":
            refuse("a Series of integers is shifted")
        sources = np.arange(len(self.data)) - periods
        is_inside = (sources >= 0) & (sources < len(self.data))
        return self.like(np.where(is_inside, np.roll(self.data, periods), np.nan))

    def diff(self, periods: int = 1) -> Series:
        return self.like(self.data - np.asarray(self.shift(periods)))

    add, sub = _operator_method(operator.add), _operator_method(operator.sub)
    mul, div = _operator_method(operator.mul), _operator_method(operator.truediv)
    pow = _operator_method(operator.pow)


class Positions:
    """`series.iloc`."""

    def __init__(self, series: Series) -> None:
        self.series = series

    def __getitem__(self, index: Any) -> Any:
        return self.series.at_position(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.series.set_at_position(index, value)


class ByLabel(Positions):
    """`series.loc`."""

    def _unsliced(self, key: Any) -> Any:
        if isinstance(key, slice):
            refuse("a Series is sliced by labels")
        return key

    def __getitem__(self, key: Any) -> Any:
        return self.series[self._unsliced(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.series[self._unsliced(key)] = value
