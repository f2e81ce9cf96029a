"""A pandas Series computed in compiled code, and the rows of a DataFrame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd

from withgrad.library import series
from withgrad.staging.prelude.table import StandIn, stands_in_for


@stands_in_for(series.Series)
class StagedSeries(series.Series, StandIn):
    way_out = series.WAY_OUT

    def real(self) -> Any:
        return pd.Series(self.data, _real_labels(self.labels), name=self.name)

    def __array__(self) -> Any:
        return self.data


def _real_labels(labels: series.Labels) -> pd.Index:
    is_picked = isinstance(labels, series.Picked)
    return _real_labels(labels.source)[labels.index] if is_picked else labels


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
            series.refuse(f"`{name}` of a row")
        return self[name]


def iterrows(frame: Any) -> Iterator[tuple[Any, LabelledRow]]:
    labels, rows = frame.index.to_numpy(), frame.to_numpy()
    for position in range(len(rows)):
        yield labels[position].item(), LabelledRow(frame, rows[position])
