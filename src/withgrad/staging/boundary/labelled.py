"""The caller's pandas data, masked arrays and the like.

What involves nothing else, their own library computes before each call. A Series that meets a
run-time value follows `library/pandas_api.py`; the others are then refused.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from types import ModuleType
from typing import Any

import numpy as np

from withgrad import foreign
from withgrad.eager import blocks
from withgrad.eager.ties import resolve
from withgrad.errors import CompiledRefusal, CompileError
from withgrad.ops.dispatch import Kind, is_masked, python_inside
from withgrad.staging.context import now
from withgrad.staging.interpreter import purity
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.interpreter.known import is_static, leaves_of, natively
from withgrad.staging.interpreter.objects import call, computed_outside, converted_array
from withgrad.staging.numeric import arrays
from withgrad.staging.prelude import StandIn, records
from withgrad.staging.values import Array, Scalar, is_inert, python_type

_BY_POSITION, _BY_LABEL = ("_iLocIndexer", "_iAtIndexer"), ("_LocIndexer", "_AtIndexer")
_OWNER, _VALUES = operator.attrgetter("obj"), operator.attrgetter("values")
_CONVERSIONS = (np.array, np.asarray, np.ascontiguousarray)
_STOPPING = (blocks.plain_value, resolve.constant)
_NAMING_A_METHOD = ("agg", "aggregate", "apply", "transform")
_NUMERICAL = ("numpy", "scipy", "pandas", "math", "statistics")
_COMMON = frozenset([Scalar, Array, int, float, bool, str, tuple, list, type(None)])


def refusal(what: str) -> CompileError:
    return CompiledRefusal(
        f"withgrad cannot follow pandas here: {what}",
        "convert the pandas data with .to_numpy() first, or compute this outside and pass it in",
    )


def is_callers(x: Any) -> bool:
    is_other_data = is_inert(x) or type(x) in (np.void, np.record)
    return id(x) in now.inputs.paths and (is_other_data or foreign.computes_itself(type(x)))


def _is_table(x: Any) -> bool:
    return type(x) in (np.ndarray, np.recarray) and x.ndim == 1 and x.dtype.names is not None


def arrays_behind(*given: Any) -> list[np.ndarray]:
    """What pandas reads before a call, so would not see the call's writes to."""
    parts = [
        part
        for x in given
        for part in ([c for _, c in x.items()] if type(x).__name__ == "DataFrame" else [x])
    ]
    found = [x if isinstance(x, np.ndarray) else getattr(x, "values", None) for x in parts]
    found += [getattr(x, "data", None) for x in parts if foreign.is_sparse(type(x))]
    found += [x.mask for x in parts if isinstance(x, np.ndarray) and hasattr(x, "mask")]
    return [np.asarray(array) for array in found if isinstance(array, np.ndarray)]


def _is_staged(x: Any) -> bool:
    kind = type(x)
    return isinstance(x, StandIn) and (foreign.is_pandas(kind) or foreign.is_sparse(kind))


def _is_sparse(*values: Any) -> bool:
    return any(foreign.is_sparse(type(x)) for x in values)


def _sparse(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call(getattr(importlib.import_module("withgrad.sparse.rules"), name), *args, **kwargs)


def is_among(values: Any) -> bool:
    """Whether an operation on these values is this module's to stage."""
    unusual = [x for x in values if type(x) not in _COMMON]
    meets_computed = any(type(x) in (Scalar, Array) for x in values) if unusual else False
    return any(
        is_callers(x) or _is_staged(x) or (meets_computed and foreign.computes_itself(type(x)))
        for x in unusual
    )


def _prelude() -> ModuleType:
    return importlib.import_module("withgrad.staging.prelude.series")  # it imports pandas


def _rules() -> ModuleType:
    _prelude()
    return importlib.import_module("withgrad.library.pandas_api")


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


def _require_followed(function: Any, args: Any, kwargs: Any = ()) -> None:
    given = [*enumerate(args), *dict(kwargs).items()]
    natively(foreign.require_followed, function, [(place, python_type(x)) for place, x in given])


def _staged(x: Any) -> Any:
    """A Series of the caller's as a stand-in."""
    if foreign.is_refused(type(x)):
        natively(foreign.plain_array, x)
    if python_type(x).__name__ != "Series":
        raise refusal(f"a {type(x).__name__} meets values known only at run time")
    return call(_rules().as_series, x)


def operate(name: str, operands: tuple[Any, ...]) -> Any:
    function = getattr(operator, f"__{name}__")
    if _is_known_outside(operands):
        return computed_outside(function, *operands)
    if _is_sparse(*operands):
        return _sparse("operate", name, *operands)
    _require_followed(function, operands)
    if not any(foreign.is_labelled(type(x)) for x in operands):
        raise refusal(f"an operand of `{name}` is not a number, an array or a Series")
    if name == "matmul":
        return call(_rules().product, *operands)
    return call(_rules().elementwise, function, *operands)


def update(name: str, x: Any, y: Any) -> Any:
    functions = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    if _is_sparse(x, y):
        return _sparse("update", name, x, y)
    _require_followed(functions[1], (x, y))
    return call(_rules().update, *functions, x, y)


def get_item(x: Any, index: Any) -> Any:
    if _is_known_outside((x, index)):
        return computed_outside(operator.getitem, x, index)
    if _is_sparse(x):
        return _sparse("call_method", x, "__getitem__", index)
    if _is_table(x):
        return call(records.Records, x, index)
    if type(x).__name__ not in _BY_POSITION + _BY_LABEL:
        return call(_rules().Series.__getitem__, _staged(x), index)
    by_position, owner = type(x).__name__ in _BY_POSITION, computed_outside(_OWNER, x)
    if type(index) is tuple and len(index) == 2 and type(index[1]) in (int, str):
        owner = computed_outside(_column, owner, index[1], by_position)
        index = index[0]
    indexer = call(getattr, _staged(owner), "iloc" if by_position else "loc")
    return call(operator.getitem, indexer, index)


def _column(frame: Any, key: Any, by_position: bool) -> Any:
    return frame.iloc[:, key] if by_position else frame[key]


def contains(container: Any, item: Any) -> Any:
    if _is_staged(container):
        container = call(getattr, container, "index")
    if not _is_known_outside((container, item)):
        raise refusal("`in` looks at its labels")
    return computed_outside(operator.contains, container, item)


def iterable(x: Any) -> Any:
    if _is_table(x):
        return call(records.rows, x)
    if type(x).__name__ == "Series" and computed_outside(_holds_numbers, x):
        return call(iter, _staged(x))
    return computed_outside(list, x)


def _holds_numbers(series: Any) -> bool:
    return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"


def has_method(x: Any, name: str) -> bool:
    return is_callers(x) and inspect.isroutine(getattr(type(x), name, None))


def _can_be_outside(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a pure call with these arguments can be made before the compiled one."""
    given = (args, tuple(kwargs.values()))
    changes = not kwargs.keys().isdisjoint(("inplace", "out", "output"))
    return not changes and _is_known_outside(given) and not purity.impure_among(leaves_of(given))


class Method:
    """A method of the caller's data."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, self.name)(*args, **kwargs)

    def stage(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.name in ("itertuples", "iterrows"):
            return call(getattr(_prelude(), self.name), x, *args, **kwargs)
        names = [self.name]
        if self.name in _NAMING_A_METHOD:
            names += [part for part in leaves_of(args[:1]) if isinstance(part, str)]
        is_to_change = self.name == "copy" and _is_sparse(x)
        if purity.METHODS.issuperset(names) and _can_be_outside(args, kwargs) and not is_to_change:
            return _new_each_time(computed_outside(self, x, *args, **kwargs))
        if _is_sparse(x):
            return _sparse("call_method", x, self.name, *args, **kwargs)
        if is_masked(type(x)):
            ours = call(importlib.import_module("withgrad.library.masked").as_masked, x)
            return call(call(getattr, ours, self.name), *args, **kwargs)
        if foreign.is_refused(type(x)):
            natively(foreign.plain_array, x)
        if self.name not in purity.METHODS or "inplace" in kwargs:
            raise refusal(f"`{self.name}`")
        return call(_rules().call_method, x, self.name, *args, **kwargs)


method_named = functools.cache(Method)  # one of each, so that its results keep their names


def check_method(method: Bound, args: tuple[Any, ...]) -> None:
    """Call before running the stand-in for a method of an array, a ufunc or the like."""
    owner, kinds = python_type(method.owner), list(map(python_type, args))
    if any(map(foreign.is_labelled, kinds)) and foreign.package_of(owner) == "numpy":
        name = foreign.name_of(method.function)
        natively(_rules().require_converting_method, owner, name, kinds)


def concerns(function: Any, target: Kind, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a library's function is given anything that `call_library` has to look at."""
    if target is Kind.FOREIGN and foreign.package_of(function) == "pandas":
        return True
    given = [x for x in (*args, *kwargs.values()) if type(x) not in _COMMON]
    if args and id(args[0]) in now.heap.births and python_inside(function):
        given = [x for x in given if x is not args[0] or isinstance(x, StandIn)]  # its own method
    if given and target is Kind.REPLACED and foreign.takes_sparse(function):
        return False
    if not any(foreign.has_own_rules(python_type(x)) or is_callers(x) for x in given):
        return False
    if function is reversed or function is dict:
        raise refusal(f"`{function.__name__}` looks at its labels")
    if function in (*_STOPPING, round):
        return _is_staged(args[0])
    return type(function) is np.ufunc or foreign.package_of(function) in _NUMERICAL


def _call_pandas(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not _can_be_outside(args, kwargs):
        return call(_rules().call_function, function, *args, **kwargs)
    if not purity.is_pure(function):
        raise refusal(f"`{foreign.name_of(function)}` is not known to give the same every time")
    return _new_each_time(computed_outside(function, *args, **kwargs))


def call_library(function: Any, target: Kind, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kinds = list(map(python_type, args))
    if any(foreign.is_sparse_stand_in(type(x)) for x in (*args, *kwargs.values())):
        if function in _STOPPING:
            return _sparse("without_derivative", *args)
        return _sparse("call_function", function, *args, **kwargs)
    if function is round:
        return call(_rules().call_method, args[0], "round", *args[1:])
    if function in _STOPPING:
        return call(_rules().keeping_labels, function, *args)
    if target is Kind.FOREIGN and foreign.package_of(function) == "pandas":
        return _call_pandas(function, args, kwargs)
    if any(function is f for f in _CONVERSIONS) and args and foreign.has_own_rules(kinds[0]):
        is_users = not now.interpreter.frame.internal
        if is_users or foreign.is_labelled(kinds[0]):
            return call(function, _new_each_time(converted_array(args[0])), *args[1:], **kwargs)
    is_labelled = any(map(foreign.is_labelled, [*kinds, *map(python_type, kwargs.values())]))
    rule = natively(_rules().rule_for, function, kinds) if is_labelled else None
    is_compiled = is_labelled and target is Kind.REPLACED and rule is _rules().on_arrays
    if not is_compiled and purity.is_pure(function) and _can_be_outside(args, kwargs):
        result = computed_outside(function, *args, **kwargs)
        if result is not None:
            return _new_each_time(result)
    _require_followed(function, args, kwargs)
    if rule is None or (target is Kind.FOREIGN and rule is not _rules().on_arrays):
        raise refusal(f"it is given to `{foreign.name_of(function)}`")
    return call(rule, function, *args, **kwargs)
