"""The Series of `library/series.py`, as a tracked array. Importing this imports pandas."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from withgrad.eager.calls import call, replace
from withgrad.eager.graph import Node
from withgrad.eager.tracked import Tracked, TrackedArray, lift
from withgrad.foreign import name_of
from withgrad.library import pandas_api, series
from withgrad.library.signatures import binds
from withgrad.ops.overloaded import BINARY_OPERATORS


class TrackedSeries(series.Series, TrackedArray):  # type: ignore[misc]
    """To the engine it is a view of its data; to everything else, a Series."""

    @property
    def data(self) -> TrackedArray:
        return self._data

    @data.setter
    def data(self, values: TrackedArray) -> None:
        if not isinstance(values, TrackedArray):
            series.refuse("an update in place leaves a Series with no derivative")
        TrackedArray.__init__(self, None, values.located()[0], values.geometry)
        self._data = values

    def read(self) -> Node:
        return self._data.read()

    def presented(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, self.labels, name=self.name)

    def __copy__(self) -> Any:
        return self.copy()

    def __round__(self, decimals: int = 0) -> Any:
        return self.round(decimals)


def _labelled(data: Any, labels: pd.Index, name: object) -> Any:
    if isinstance(lift(data), Tracked):
        return TrackedSeries(lift(data), labels, name)
    return pd.Series(data, labels, name=name, copy=False)


def _followed(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that works even when the code that calls it is not rewritten."""

    def followed(*args: Any, **kwargs: Any) -> Any:
        try:
            return call(method, *args, **kwargs)
        except TypeError:
            if not binds(method, args, kwargs):  # pandas' own may take more
                series.refuse(f"these arguments of a Series' `{name_of(method)}`")
            raise

    return followed


def _unsupported(name: str, x: TrackedSeries) -> Any:
    if not hasattr(pd.Series, name):
        raise AttributeError(f"'Series' object has no attribute {name!r}")
    if not x.is_open:  # after its block, it converts like a plain one
        return getattr(x.presented(x.escape("array")), name)
    series.refuse(f"`{name}` of a Series that holds computed values")


replace(series.labelled, _labelled)
for _name in {*dir(pd.Series), *dir(Tracked)} - {*dir(series.Series), "name", "data"}:
    _is_numpys = hasattr(np.ndarray, _name) or hasattr(float, _name)
    if not _name.startswith("_") and (_is_numpys or not hasattr(TrackedArray, _name)):
        setattr(TrackedSeries, _name, property(functools.partial(_unsupported, _name)))
for _name, _method in vars(series.Series).items():
    if type(_method) is FunctionType and _name not in ("__init__", "__len__"):
        setattr(TrackedSeries, _name, _followed(_method))
for _name in BINARY_OPERATORS:
    _functions = getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")
    setattr(
        TrackedSeries, f"__i{_name}__", _followed(functools.partial(pandas_api.update, *_functions))
    )
