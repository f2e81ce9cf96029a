"""The caller's pandas data. What involves nothing else, pandas itself computes before each call.

A Series that meets a run-time value becomes a `prelude.series.Series`.
"""

from __future__ import annotations

import functools
import importlib
import operator
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.staging.context import now
from withgrad.staging.interpreter.known import is_static
from withgrad.staging.interpreter.objects import call, computed_outside, to_array
from withgrad.staging.numeric import arrays
from withgrad.staging.prelude import StandIn
from withgrad.staging.values import Array

# Methods that change nothing and give the same result whenever they get the same data.
_PURE_METHODS = set(
    "abs add all any argmax argmin astype between clip copy corr count cov cummax cummin cumprod "
    "cumsum diff div dot drop dropna eq equals ewm ffill bfill fillna first ge get get_loc groupby "
    "gt head idxmax idxmin interpolate isin isna isnull item last le lt mask max mean median min "
    "mul ne notna notnull nunique pct_change pow prod quantile rank reset_index rolling round "
    "set_index shift size sort_index sort_values std sub sum tail to_list to_numpy tolist unique "
    "value_counts var where".split()
)
# NumPy hands these to the method of the same name, or else keeps the labels.
_METHOD_OF = {"amax": "max", "amin": "min", "around": "round"} | {
    name: name
    for name in "all any argmax argmin argsort clip cumprod cumsum fix flip isneginf isposinf max "
    "mean min prod ptp repeat rollaxis round squeeze std sum take transpose trim_zeros var".split()
}
_BY_POSITION, _BY_LABEL = ("_iLocIndexer", "_iAtIndexer"), ("_LocIndexer", "_AtIndexer")
_OWNER, _VALUES = operator.attrgetter("obj"), operator.attrgetter("values")


def refusal(what: str) -> CompileError:
    return CompileError(
        f"compiled code cannot do this with pandas data: {what}",
        "convert it with .to_numpy() first, or compute this outside and pass the result in",
    )


def _is_of_pandas(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "pandas"


def is_callers(x: Any) -> bool:
    return _is_of_pandas(type(x)) and id(x) in now.inputs.paths


def arrays_behind(*given: Any) -> list[np.ndarray]:
    """What pandas reads before a call, so would not see the call's writes to."""
    parts = [
        part
        for x in given
        for part in ([c for _, c in x.items()] if type(x).__name__ == "DataFrame" else [x])
    ]
    found = [getattr(part, "values", None) for part in parts]
    return [array for array in found if isinstance(array, np.ndarray)]


def _is_staged(x: Any) -> bool:
    return isinstance(x, StandIn) and _is_of_pandas(x.stands_for)


def is_among(values: Any) -> bool:
    return bool(now.inputs.pandas_paths) and any(is_callers(x) or _is_staged(x) for x in values)


def _prelude() -> Any:
    return importlib.import_module("withgrad.staging.prelude.series")  # it imports pandas


def _is_known_outside(x: Any) -> bool:
    if type(x) is tuple:
        return all(map(_is_known_outside, x))
    return is_callers(x) or is_static(x)


def _new_each_time(x: Any) -> Any:
    """pandas makes an array or list once for the call, but each iteration may change its own."""
    if not any(region.repeats for region in now.heap.regions):
        return x
    if type(x) is Array and not x.readonly:
        return arrays.cast(x, x.dtype)
    return call(list, x) if type(x) is list else x


def values_of(x: Any) -> Any:
    return _new_each_time(computed_outside(_VALUES, x))


def _staged(x: Any) -> Any:
    """A Series of the caller's as a stand-in."""
    if not is_callers(x):
        return x
    if type(x).__name__ == "Series":
        return call(_prelude().from_pandas, x)
    raise refusal(f"a {type(x).__name__} meets values known only at run time")


def operate(name: str, operands: tuple[Any, ...]) -> Any:
    function = getattr(operator, f"__{name}__")
    if _is_known_outside(operands):
        return computed_outside(function, *operands)
    if name == "matmul":
        return call(_prelude().product, *operands)
    return call(_prelude().elementwise, function, *map(_staged, operands))


def update(name: str, x: Any, y: Any) -> Any:
    if is_callers(x):
        raise refusal("it is changed in place; write `x = x + y` for `x += y`")
    if _is_staged(x) or not isinstance(x, list):
        return call(_prelude().update, getattr(operator, f"__{name}__"), x, _staged(y))
    raise refusal("it is added to a list")


def get_item(x: Any, index: Any) -> Any:
    if _is_known_outside((x, index)):
        return computed_outside(operator.getitem, x, index)
    series = _prelude().Series
    if type(x).__name__ not in _BY_POSITION + _BY_LABEL:
        return call(series.__getitem__, _staged(x), index)
    by_position, owner = type(x).__name__ in _BY_POSITION, computed_outside(_OWNER, x)
    if type(index) is tuple and len(index) == 2 and type(index[1]) in (int, str):
        owner = computed_outside(_column, owner, index[1], by_position)
        index = index[0]
    if type(index) is slice and not by_position:
        raise refusal("a slice of labels is known only at run time")
    return call(series.at_position if by_position else series.__getitem__, _staged(owner), index)


def _column(frame: Any, key: Any, by_position: bool) -> Any:
    return frame.iloc[:, key] if by_position else frame[key]


def contains(container: Any, item: Any) -> Any:
    if not _is_known_outside((container, item)):
        raise refusal("`in` looks at its labels")
    return computed_outside(operator.contains, container, item)


def iterable(x: Any) -> Any:
    if type(x).__name__ == "Series" and computed_outside(_holds_numbers, x):
        return call(iter, _staged(x))
    return computed_outside(list, x)


def _holds_numbers(series: Any) -> bool:
    return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"


class Method:
    """A method of the caller's pandas data."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, self.name)(*args, **kwargs)

    def stage(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.name in ("itertuples", "iterrows"):
            return call(getattr(_prelude(), self.name), x, *args, **kwargs)
        if self.name not in _PURE_METHODS or "inplace" in kwargs:
            raise refusal(f"`{self.name}`")
        if _is_known_outside((args, tuple(kwargs.values()))):
            return _new_each_time(computed_outside(self, x, *args, **kwargs))
        if self.name == "dot":
            return operate("matmul", (x, *args))
        return call(call(getattr, _staged(x), self.name), *args, **kwargs)


method_named = functools.cache(Method)  # one of each, so that its results keep their names


def check_ufunc_method(name: str, args: tuple[Any, ...]) -> None:
    if is_among(args[:1]):
        raise refusal(f"a ufunc's `{name}`")


def call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function of NumPy or SciPy that is given pandas data."""
    name = getattr(function, "__name__", "")
    is_ufunc = type(function) is np.ufunc
    delegates = name in _METHOD_OF and function is getattr(np, name) and is_among(args[:1])
    if (is_ufunc or delegates) and "out" not in kwargs:
        if _is_known_outside((args, tuple(kwargs.values()))):
            return computed_outside(function, *args, **kwargs)
    if function is np.matmul and not kwargs:
        return operate("matmul", args)
    if is_ufunc:
        if kwargs or len(args) != function.nin or function.nout != 1:
            raise refusal(f"this form of `{name}`")
        return call(_prelude().elementwise, function, *map(_staged, args))
    if function is np.polynomial.polynomial.polyval:
        raise refusal("`polyval` keeps its labels")
    if delegates:
        options = {"ddof": 0} | kwargs if name in ("std", "var") else dict(kwargs)
        if is_static(options.get("axis")) and options.get("axis") in (0, None):
            options.pop("axis", None)
        return call(call(getattr, _staged(args[0]), _METHOD_OF[name]), *args[1:], **options)

    def plain(x: Any) -> Any:
        if is_callers(x):
            return _new_each_time(to_array(x))
        return to_array(x) if _is_staged(x) else x

    return call(function, *map(plain, args), **{k: plain(v) for k, v in kwargs.items()})
