"""What NumPy, SciPy and pandas' own methods do when pandas data meets a computed value.

A function may turn a Series into an array, hand it to the method of the same name, or keep its
labels. One that is not listed here is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from withgrad.errors import Refusal
from withgrad.foreign import is_labelled, module_of, name_of
from withgrad.library.series import (
    Series,
    as_series,
    elementwise,
    is_computed,
    labelled,
    product,
    refuse,
)
from withgrad.ops import core

Function = Callable[..., Any]

_CONVERTING_MODULES = (
    *("math", "statistics", "numpy.linalg", "numpy.random", "numpy.lib", "numpy.fft"),
    *("scipy.integrate", "scipy.interpolate", "scipy.linalg", "scipy.ndimage", "scipy.optimize"),
    *("scipy.signal", "scipy.spatial", "scipy.stats"),
)
_CONVERTING = frozenset(
    """allclose angle append apply_along_axis argpartition argwhere array array_equal asanyarray
    asarray asarray_chkfinite ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d
    average bincount block bool broadcast_arrays broadcast_to column_stack compress concatenate
    convolve copy copyto corrcoef correlate count_nonzero cov cross cumulative_prod cumulative_sum
    delete diag diagflat diagonal diff digitize dot ediff1d einsum empty_like expand_dims extract
    fill_diagonal flatnonzero fliplr flipud float32 float64 fromiter full full_like geomspace
    gradient histogram hstack i0 imag inner insert int16 int32 int64 int8 interp intersect1d isclose
    iscomplexobj isin isrealobj isscalar iterable ix_ kron lexsort linspace logspace median meshgrid
    nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin
    nanpercentile nanprod nanquantile nanstd nansum nanvar ndim nonzero ones_like outer pad
    partition percentile piecewise place polyadd polyder polyfit polyint polymul polysub polyval put
    putmask quantile ravel ravel_multi_index real reshape resize result_type roll rot90 searchsorted
    select setdiff1d shape sinc size sort stack take_along_axis tensordot tile trace trapezoid tril
    triu uint16 uint32 uint64 uint8 union1d unique unravel_index unwrap vander vdot vstack where
    zeros_like comb factorial log_softmax logsumexp multigammaln perm polygamma ptp
    softmax""".split()
)
_TO_METHOD = {"amax": "max", "amin": "min", "around": "round"} | {
    name: name
    for name in """all any argmax argmin argsort clip cumprod cumsum max mean min prod repeat round
    squeeze std sum take transpose var""".split()
}
_OF_FIRST_ARGUMENT = frozenset(
    "chebval hermeval hermval isneginf isposinf lagval legval polyval softplus".split()
)


def rule_for(function: Function, kinds: list[type]) -> Function:
    """What to call, with the function and then its arguments, whose classes are `kinds`."""
    name, module = name_of(function), module_of(function)
    comes_first = bool(kinds) and is_labelled(kinds[0])
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc | np.ndarray) or module.startswith("numpy.polynomial") and owner:
        require_converting_method(type(owner), name, kinds)
        return on_arrays
    if name == "matmul":
        return _product
    if type(function) is np.ufunc or (name, module[:13]) == ("zeta", "scipy.special"):
        return _elementwise
    if name in _OF_FIRST_ARGUMENT and function is not np.polyval:
        return keeping_labels if comes_first else on_arrays
    if name in _TO_METHOD and function is getattr(np, name):
        return _by_method if comes_first else _clipped if name == "clip" else on_arrays
    is_listed = name in _CONVERTING or (module.startswith(_CONVERTING_MODULES) and name != "vecdot")
    return on_arrays if is_listed or type(function) in (np.poly1d, np.vectorize) else _refused


def require_converting_method(owner: type, name: str, kinds: list[type]) -> None:
    """Methods turn their pandas arguments into arrays, except for these."""
    accumulates = name.endswith("at") and name != "reduceat" and not is_labelled(kinds[0])
    if (
        (owner is np.ufunc and not accumulates)
        or (owner is np.ndarray and name.startswith("clip"))
        or owner.__module__.startswith("numpy.polynomial")
    ):
        refuse(f"it is given to `{owner.__name__}.{name}`")


def _refused(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    refuse(f"it is given to `{function.__name__}`, which may look at its labels")


def _plain(x: Any) -> Any:
    if is_computed(x):
        return x.data
    return np.asarray(x) if isinstance(x, pd.Series | pd.DataFrame | pd.Index) else x


def on_arrays(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(kwargs.get("out"), pd.Series):
        refuse("a Series is the argument `out`")
    return function(*[_plain(x) for x in args], **{k: _plain(x) for k, x in kwargs.items()})


def keeping_labels(function: Function, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(x, pd.Series) or "out" in kwargs:
        _refused(function)
    series = as_series(x)
    result = on_arrays(function, series.data, *args, **kwargs)
    if result.shape != series.shape:
        _refused(function)
    return series.like(result)


def _elementwise(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if (
        kwargs
        or len(args) != getattr(function, "nin", len(args))
        or getattr(function, "nout", 1) > 1
    ):
        refuse(f"`{function.__name__}` has keyword arguments or outputs")
    return elementwise(function, *args)


def _clipped(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """An array between bounds of which one is a Series, whose labels the result has."""
    if kwargs or len(args) != 3 or any([bound is None for bound in args]):
        _refused(function)
    return elementwise(function, *args)


def _product(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _refused(function) if kwargs or len(args) != 2 else product(*args)


def _by_method(function: Function, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = _TO_METHOD[function.__name__]
    if isinstance(x, pd.Index):
        _refused(function)
    if name == "clip":
        bounds = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}
        kwargs = {bounds.get(key, key): value for key, value in kwargs.items()}
    options = {"ddof": 0} | kwargs if name in ("std", "var") else kwargs
    return call_method(x, name, *args, **options)


def series_of(
    data: Any, index: Any = None, dtype: Any = None, name: object = None, copy: bool | None = None
) -> Any:
    """`pd.Series(...)`."""
    if copy is False:
        refuse("a Series is made with copy=False")
    if dtype is not None:
        return series_of(data, index, None, name).astype(dtype)
    if isinstance(data, dict) or (isinstance(data, pd.Series) and index is not None):
        refuse("a Series is made from labelled values")
    if isinstance(data, pd.Series):
        series = as_series(data)
        return labelled(series.data.copy(), series.labels, series.name if name is None else name)
    values = np.array(data)
    labels = pd.RangeIndex(core.fixed(len(values))) if index is None else index
    labels = pd.Index(labels) if isinstance(labels, list | range) else labels
    if values.ndim != 1 or not isinstance(labels, pd.Index):
        refuse("a Series is made from anything but a vector and an Index")
    if len(labels) != len(values):
        raise ValueError("Length of values does not match length of index")
    return labelled(values, labels, name)


def call_function(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A function or class of pandas', where an argument is computed."""
    if function is pd.Series:
        return series_of(*args, **kwargs)
    if function is pd.isna or function is pd.notna:
        x = args[0] if isinstance(args[0], pd.Series) else np.asarray(args[0])
        return np.isnan(x) if function is pd.isna else ~np.isnan(x)
    raise Refusal(
        f"withgrad cannot follow pandas' `{function.__name__}`, which is given computed values",
        "keep computed values in NumPy arrays, and take columns out of pandas with .to_numpy()",
    )


def call_method(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method of pandas data, where it or an argument is computed."""
    if name == "dot":
        return product(x, *args, **kwargs)
    if not isinstance(x, pd.Series) or not hasattr(Series, name):
        refuse(f"`{name}` of a {type(x).__name__} meets computed values")
    return getattr(as_series(x), name)(*args, **kwargs)


def update(function: Function, in_place: Function, x: Any, y: Any) -> Any:
    """`x op= y`. An array is written to, and then has the labels of `y`."""
    if isinstance(x, np.ndarray) and isinstance(y, pd.Series):
        series = as_series(y)
        return labelled(in_place(x, series.data), series.labels, series.name)
    if isinstance(x, np.ndarray | list):
        refuse(f"a {type(x).__name__} is updated in place with a {type(y).__name__}")
    if not isinstance(x, pd.Series | pd.DataFrame):
        return function(x, y)
    if not is_computed(x):
        raise Refusal(
            "withgrad cannot follow a change in place to pandas data",
            "write `x = x + y` for `x += y`, or convert it with .to_numpy() first",
        )
    x.data = np.asarray(function(x, y))
    return x
