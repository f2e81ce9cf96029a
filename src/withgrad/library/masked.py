"""A masked array whose values are tracked or staged, as plain Python that both modes run.

It has the methods and functions below and no others. Each gives what `numpy.ma` does, or refuses.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from withgrad.errors import Refusal
from withgrad.missing import note_skipped
from withgrad.ops.core import Array
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

Function = Callable[..., Any]
WAY_OUT = "convert it first, with x.filled(value) or x.compressed(), and np.ma.getmaskarray(x)"
_TINY = float(np.finfo(float).tiny)
_OPERATORS = {
    getattr(operator, f"__{name}__"): ufunc
    for name, ufunc in (BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS).items()
    if name != "matmul"
}
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.fmod)
_OUTSIDE_DOMAIN: dict[object, Function] = {
    **dict.fromkeys((np.log, np.log2, np.log10), lambda x: x <= 0),
    **dict.fromkeys((np.arcsin, np.arccos), lambda x: abs(x) > 1),
    **{division: lambda x, y: abs(x) * _TINY >= abs(y) for division in _DIVISIONS},
    np.sqrt: lambda x: x < 0,
    np.arccosh: lambda x: x < 1,
    np.arctanh: lambda x: abs(x) > 1 - 1e-15,
}


def refuse(what: str) -> NoReturn:
    raise Refusal(f"withgrad cannot follow a MaskedArray here: {what}", WAY_OUT)


class Masked:
    """`is_bare` says that NumPy's would have `nomask`, and `has_data` that it hides the same."""

    stands_for = np.ma.MaskedArray
    __array_priority__ = 20

    def __init__(self, values: Array, hidden: Array, is_bare: Any, has_data: bool) -> None:
        self.values, self.hidden, self.is_bare, self.has_data = values, hidden, is_bare, has_data

    shape = property(lambda self: self.values.shape)
    ndim = property(lambda self: self.values.ndim)
    size = property(lambda self: self.values.size)
    dtype = property(lambda self: self.values.dtype)
    T = property(lambda self: self.transpose())
    mask = property(
        lambda self: np.False_ if self.is_bare else self.hidden,
        lambda self, mask: refuse("its mask is replaced"),
    )

    @property
    def data(self) -> Array:
        if not self.has_data and np.any(self.hidden):
            raise Refusal("withgrad does not compute what a MaskedArray hides", WAY_OUT)
        return self.values

    def rearranged(self, move: Function) -> Any:
        values, hidden = move(self.values), move(self.hidden)
        if np.ndim(values) == 0:
            return np.ma.masked if hidden else np.reshape(values, 1)[0]
        return Masked(values, hidden, self.is_bare, self.has_data)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        for position in range(len(self.values)):
            yield self[position]

    def __getitem__(self, index: Any) -> Any:
        return self.rearranged(lambda x: x[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse("it is written to")

    def __bool__(self) -> bool:
        return bool(self.data)

    def transpose(self, *axes: Any) -> Any:
        return self.rearranged(lambda x: x.transpose(*axes))

    def reshape(self, *shape: Any) -> Any:
        return self.rearranged(lambda x: x.reshape(*shape))

    def ravel(self) -> Any:
        return self.rearranged(np.ravel)

    def flatten(self) -> Any:
        return self.ravel().copy()

    def copy(self) -> Any:
        return self.rearranged(np.copy)

    def filled(self, fill_value: Any = None) -> Array:
        if fill_value is None:
            refuse("`filled` is given no value")
        return np.where(self.hidden, np.asarray(fill_value).astype(self.dtype), self.values)

    def compressed(self) -> Array:
        return self.values[~self.hidden]

    def count(self, axis: Any = None, *, keepdims: bool = False) -> Array:
        return np.sum(~self.hidden, axis, keepdims=keepdims)

    def reduced(self, values: Array, axis: Any, keepdims: bool, fewest: int = 1) -> Any:
        hidden = self.count(axis, keepdims=keepdims) < fewest
        if np.ndim(values):
            return Masked(values, hidden, self.is_bare, False)
        if hidden:
            raise Refusal("withgrad does not reduce a MaskedArray that is all masked", WAY_OUT)
        return values

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduced(np.sum(self.filled(0), axis, keepdims=keepdims), axis, keepdims)

    def prod(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduced(np.prod(self.filled(1), axis, keepdims=keepdims), axis, keepdims)

    def any(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduced(np.any(self.filled(0), axis, keepdims=keepdims), axis, keepdims)

    def all(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduced(np.all(self.filled(1), axis, keepdims=keepdims), axis, keepdims)

    def extreme(self, function: Function, last: float, axis: Any, keepdims: bool) -> Any:
        if self.dtype.kind != "f":
            refuse("the extreme of integers is taken")
        return self.reduced(function(self.filled(last), axis, keepdims=keepdims), axis, keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.extreme(np.max, -np.inf, axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.extreme(np.min, np.inf, axis, keepdims)

    def average(self, terms: Array, axis: Any, keepdims: bool, ddof: int = 0) -> Array:
        total = np.sum(np.where(self.hidden, 0, terms), axis, keepdims=keepdims)
        if not self.is_bare and not np.all(np.isfinite(total)):  # NumPy's division may mask it
            raise Refusal("withgrad needs the mean of a MaskedArray to be finite", WAY_OUT)
        return total / np.maximum(self.count(axis, keepdims=keepdims) - ddof, 1)

    def variance(self, axis: Any, ddof: int, keepdims: bool) -> Array:
        deviations = self.filled(0) - self.average(self.values, axis, True)
        return self.average(deviations**2, axis, keepdims, ddof)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduced(self.average(self.values, axis, keepdims), axis, keepdims)

    def var(self, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        return self.reduced(self.variance(axis, ddof, keepdims), axis, keepdims, ddof + 1)

    def std(self, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        return self.reduced(np.sqrt(self.variance(axis, ddof, keepdims)), axis, keepdims, ddof + 1)

    def cumsum(self, axis: Any = None) -> Any:
        hidden = self.hidden.ravel() if axis is None else self.hidden
        return Masked(np.cumsum(self.filled(0), axis), hidden.copy(), self.is_bare, False)


def _is_masked(x: object) -> bool:
    return isinstance(x, np.ma.MaskedArray)  # which ours are taken for


def as_masked(x: Any) -> Masked:
    if not _is_masked(x):
        values = np.asarray(x)
        return Masked(values, np.zeros(values.shape, bool), True, True)
    if hasattr(x, "is_bare"):
        return x  # type: ignore[no-any-return]
    values, mask = x.data, x.mask
    is_bare = not isinstance(mask, np.ndarray)
    return Masked(values, np.broadcast_to(mask, values.shape), is_bare, x is not np.ma.masked)


def _computed(function: Function, given: tuple[Any, ...]) -> Masked:
    parts = [as_masked(x) for x in given if _is_masked(x)]
    values = np.asarray(function(*map(_values, given)))
    if len(given) == len(parts) == 1:  # as in NumPy, a later write to the mask counts for both
        return Masked(values, parts[0].hidden, parts[0].is_bare, False)
    hidden, is_bare = np.zeros(values.shape, bool), True
    for part in parts:
        hidden, is_bare = hidden | part.hidden, is_bare and part.is_bare
    return Masked(values, hidden, is_bare, False)


def _values(x: Any) -> Any:
    return as_masked(x).values if _is_masked(x) else x


def _hiding(x: Masked, invalid: Array) -> Masked:
    note_skipped(invalid & ~x.hidden)
    return Masked(x.values, x.hidden | invalid, False, x.has_data)


def _in_domain(ufunc: np.ufunc, result: Masked, given: tuple[Any, ...]) -> Masked:
    if ufunc not in _OUTSIDE_DOMAIN:
        return result
    return _hiding(result, _OUTSIDE_DOMAIN[ufunc](*[np.asarray(_values(x)) for x in given]))


def _ufunc(ufunc: np.ufunc, *given: Any) -> Any:
    """One of NumPy's own, which masks less than the function of that name in `numpy.ma`."""
    result = _computed(ufunc, given)
    hidden = _in_domain(ufunc, result, given).hidden
    result.is_bare = not np.any(hidden)
    if ufunc in _OUTSIDE_DOMAIN and not result.is_bare:  # or else the mask stays shared
        result.hidden = hidden
    return result.rearranged(lambda x: x)


def _masking(ufunc: np.ufunc, *given: Any) -> Any:
    """An operator, or a function of `numpy.ma`. Python's numbers count as arrays."""
    result = _in_domain(ufunc, _computed(ufunc, tuple(map(as_masked, given))), given)
    if ufunc in _OUTSIDE_DOMAIN or ufunc is np.power:
        is_bare, result = result.is_bare, _hiding(result, ~np.isfinite(result.values))
        result.is_bare = is_bare and not np.any(result.hidden)
    return result.rearranged(lambda x: x)


def _ignoring_mask(function: Function, *given: Any) -> Any:
    """For a function that computes with what is hidden, and keeps only the class."""
    for x in given:
        if _is_masked(x) and np.any(as_masked(x).hidden):
            raise Refusal(
                "withgrad does not give masked entries to a function blind to them", WAY_OUT
            )
    return as_masked(function(*map(_values, given))).rearranged(lambda x: x)


def _array(data: Any, mask: Any = np.False_, dtype: Any = None, copy: bool = False) -> Masked:
    x = as_masked(data)
    values = np.array(x.values, dtype) if copy else np.asarray(x.values, dtype)
    if np.shape(mask) not in ((), values.shape):
        refuse("its mask has another shape")
    is_bare = x.is_bare and isinstance(mask, np.bool_) and not mask
    # As in NumPy, a mask that is the only one is shared, so that later writes to it count.
    if not copy and not _is_masked(data) and np.ndim(mask) > 0:
        return Masked(values, np.asarray(mask, bool), False, True)
    if not copy and isinstance(mask, np.bool_) and not mask and values.dtype == x.dtype:
        return Masked(values, x.hidden, is_bare, x.has_data)
    return Masked(values, x.hidden | np.asarray(mask, bool), is_bare, x.has_data)


def _masked_where(condition: Any, a: Any) -> Masked:
    x = _array(a, as_masked(condition).filled(True), copy=True)
    x.is_bare = not np.any(x.hidden)
    return x


def _masked_invalid(a: Any) -> Masked:
    x = _array(a, copy=True)
    return _hiding(x, ~np.isfinite(x.values))


def _masked_if(compare: Function, x: Any, value: Any) -> Masked:
    return _masked_where(compare(_values(x), value), x)


def _where(condition: Any, x: Any, y: Any) -> Masked:
    test, a, b = as_masked(condition), as_masked(x), as_masked(y)
    values = np.where(test.filled(0), _values(x), _values(y))
    hidden = np.where(test.filled(0), a.hidden, b.hidden) | test.hidden
    return Masked(values, np.broadcast_to(hidden, values.shape), not np.any(hidden), False)


def _by_method(name: str, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(as_masked(a), name)(*args, **kwargs)


def _moved(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return as_masked(a).rearranged(lambda x: function(x, *args, **kwargs))


def _of_data(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(as_masked(a).data, *args, **kwargs)


def _of_shape(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(as_masked(a).values, *args, **kwargs)


_METHODS = "all any copy cumsum max mean min prod ravel reshape std sum transpose var".split()
_RULES: dict[object, Function] = {
    np.ma.array: _array,
    np.ma.MaskedArray: _array,
    np.ma.asarray: lambda a, dtype=None: _array(a, dtype=dtype),
    np.ma.asanyarray: lambda a, dtype=None: _array(a, dtype=dtype),
    np.ma.masked_where: _masked_where,
    np.ma.masked_invalid: _masked_invalid,
    np.ma.where: _where,
    np.ma.getdata: lambda a: as_masked(a).data,
    np.ma.getmask: lambda a: as_masked(a).mask,
    np.ma.getmaskarray: lambda arr: as_masked(arr).hidden,
    np.ma.is_masked: lambda x: bool(np.any(as_masked(x).hidden)),
    np.ma.isMaskedArray: _is_masked,
    np.ma.filled: lambda a, fill_value=None: (
        as_masked(a).filled(fill_value) if _is_masked(a) else np.asarray(a)
    ),
}
for _name in (*_METHODS, "count", "compressed"):
    _RULES[getattr(np.ma, _name)] = functools.partial(_by_method, _name)
for _name in set(_METHODS) - {"copy"}:
    _RULES[getattr(np, _name)] = _RULES[getattr(np.ma, _name)]
for _name in ("atleast_1d", "atleast_2d", "expand_dims", "swapaxes"):
    for _module in (np, np.ma):
        _RULES[getattr(_module, _name)] = functools.partial(_moved, getattr(np, _name))
for _ufunc_ in COMPARISONS.values():
    _RULES[getattr(np.ma, f"masked_{_ufunc_.__name__}")] = functools.partial(_masked_if, _ufunc_)
for _name in """absolute add arccos arccosh arcsin arctan arctanh cos cosh divide exp log log10 log2
multiply negative power sin sinh sqrt subtract tanh""".split():
    _RULES[getattr(np.ma, _name)] = functools.partial(_masking, getattr(np, _name))
_RULES |= {f: functools.partial(_masking, ufunc) for f, ufunc in _OPERATORS.items()}
_RULES |= {f: functools.partial(_of_data, f) for f in (np.array, np.asarray)}
_RULES |= {f: functools.partial(_of_shape, f) for f in (np.shape, np.ndim, np.size)}
_RULES |= {
    f: functools.partial(_ignoring_mask, f)
    for f in (np.dot, np.matmul, operator.matmul, np.linalg.solve)
}


def has_rule(function: object) -> bool:
    return function in _RULES


def rule_for(function: Any) -> Function:
    """What to call in place of a function that is given a masked array, or makes one."""
    if has_rule(function):
        return _RULES[function]
    if type(function) is np.ufunc and function.nout == 1 and function.signature is None:
        return functools.partial(_ufunc, function)
    refuse(f"it is given to `{getattr(function, '__name__', 'a function')}`")


def _operator(name: str, is_reflected: bool = False) -> Function:
    rule = _RULES[getattr(operator, f"__{name}__")]
    return lambda self, *other: rule(*other, self) if is_reflected else rule(self, *other)


for _name in BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS:
    setattr(Masked, f"__{_name}__", _operator(_name))
for _name in BINARY_OPERATORS:
    setattr(Masked, f"__r{_name}__", _operator(_name, True))
    setattr(Masked, f"__i{_name}__", lambda self, other: refuse("it is updated in place"))
