"""Arithmetic between tracked values and pandas data, whose results follow pandas' rules.

A Series aligns on its labels, skips NaN and divides a variance by n - 1. Where that would make a
difference from a plain array, a tracked Series does the same or refuses.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.eager.tracked import Tracked, TrackedArray
from withgrad.errors import Refusal

_WAY_OUT = "; convert the pandas data with .to_numpy() first"


class TrackedSeries(TrackedArray):
    __slots__ = ("index",)

    def __init__(self, values: TrackedArray, index: Any) -> None:
        super().__init__(None, values, values.geometry)
        self.index = index

    def to_numpy(self) -> TrackedArray:
        return TrackedArray(None, self.root, self.geometry)

    values = iloc = property(to_numpy)

    def _require_complete(self) -> None:
        if np.isnan(self.contents()).any():
            raise Refusal("withgrad does not skip missing values as pandas would" + _WAY_OUT)

    def _primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        self._require_complete()
        return super()._primitive(op, operands, options)

    def var(self, *, ddof: int = 1) -> Any:
        return np.var(self, ddof=ddof)

    def std(self, *, ddof: int = 1) -> Any:
        return np.std(self, ddof=ddof)

    def abs(self) -> Any:
        return np.abs(self)

    def _require_positional(self, index: Any) -> None:
        is_mask = getattr(index, "dtype", None) == np.bool_
        if is_mask and hasattr(index, "iloc"):
            _require_aligned([self.index, index.index])
        if not (is_mask or isinstance(index, slice) or index is ...):
            if not np.array_equal(self.index, np.arange(len(self))):
                raise Refusal("withgrad does not index by pandas labels" + _WAY_OUT)

    def __getitem__(self, index: Any) -> Any:
        self._require_positional(index)
        picked = self.to_numpy()[index]
        return TrackedSeries(picked.copy(), self.index[index]) if picked.ndim == 1 else picked

    def write(self, kind: str, index: Any, value: Any) -> None:
        self._require_positional(index)
        if hasattr(type(value), "iloc"):
            _require_aligned([self.index if index is ... else self.index[index], value.index])
        super().write(kind, index, value)

    def __iter__(self) -> Any:
        return iter(self.to_numpy())


def _require_aligned(indexes: list[Any]) -> None:
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise Refusal("withgrad does not align pandas data whose labels differ" + _WAY_OUT)


def relabelled(result: Any, operands: tuple[Any, ...]) -> Any:
    """The result of an elementwise operation, some of whose operands were pandas data."""
    labelled = [x for x in operands if hasattr(type(x), "iloc")]
    if any(x.ndim != 1 for x in labelled):
        raise Refusal("withgrad does not do elementwise arithmetic on a DataFrame" + _WAY_OUT)
    _require_aligned([x.index for x in labelled])
    return row_labelled(result, labelled[0])


def row_labelled(result: Any, source: Any) -> Any:
    if isinstance(result, Tracked) and result.shape == source.shape[:1]:
        return TrackedSeries(result, source.index)  # type: ignore[arg-type]
    return result
