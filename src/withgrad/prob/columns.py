"""Runs a function of one outcome over many, on whole arrays where that gives the same answers.

A column holds one outcome per row: an array with the rows first, a tuple of columns, or a list.
Only uncompiled code uses columns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.derivatives import value_of
from withgrad.eager.tracked import Tracked
from withgrad.ops import core
from withgrad.prob.engine import real

Column = Any
FEW = 16  # so few rows are quicker one by one


def length(column: Column) -> int:
    return length(column[0]) if type(column) is tuple else len(column)


def rows(column: Column) -> list[Any]:
    if type(column) is tuple:
        return list(zip(*[rows(part) for part in column]))
    return column.tolist() if _is_discrete(column) else list(column)


def take(column: Column, positions: Any) -> Column:
    if type(column) is tuple:
        return tuple([take(part, positions) for part in column])
    return [column[k] for k in positions] if type(column) is list else column[positions]


def stack(outcomes: list[Any]) -> Column:
    first = outcomes[0]
    if type(first) is tuple and first:
        if all([type(x) is tuple and len(x) == len(first) for x in outcomes]):
            return tuple([stack(list(part)) for part in zip(*outcomes)])
    elif all(map(core.is_scalar, outcomes)):
        column = np.array(outcomes)
        if column.dtype.kind in "fib":
            return column
    return outcomes


def joined(columns: list[Column]) -> Column:
    if all([_is_flat(column) for column in columns]):
        return np.concatenate(columns)
    return stack([outcome for column in columns for outcome in rows(column)])


def as_numbers(column: Column) -> Any:
    """An array with the rows first."""
    if type(column) is tuple:
        return np.stack([as_numbers(part) for part in column], axis=1)
    return real(column)


def _is_flat(column: Column) -> bool:
    return core.is_numeric(column) and column.ndim == 1


def _is_discrete(column: Column) -> bool:
    return _is_flat(column) and column.dtype.kind in "iub"


def _parts(column: Column) -> list[Column]:
    return [leaf for part in column for leaf in _parts(part)] if type(column) is tuple else [column]


def holds_numbers(column: Column, count: int) -> bool:
    """Whether it has `count` rows, each a number or a tuple of them."""
    return all([_is_flat(part) and len(part) == count for part in _parts(column)])


def distinct(column: Column) -> tuple[Any, Any]:
    """A row for each different outcome, and which of those each row equals."""
    count = length(column)
    first = which = np.zeros(count, np.int64)
    for part in _parts(column):
        if type(part) is list:
            numbers: dict[int, int] = {}
            part = np.array([numbers.setdefault(key, len(numbers)) for key in map(id, part)])
        if isinstance(part, Tracked) or part.ndim > 1:
            return np.arange(count), np.arange(count)
        codes = which * count + np.unique(part, return_inverse=True)[1]
        _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return first, which


def _agree(together: Any, alone: Any) -> bool:
    if type(together) is tuple:
        alike = type(alone) is tuple and len(alone) == len(together)
        return alike and all(map(_agree, together, alone))
    if not core.is_scalar(alone):
        return False
    return bool(np.isclose(value_of(together), value_of(alone), 1e-11, 0.0, equal_nan=True))


def copy(column: Column) -> Column:
    return tuple(map(copy, column)) if type(column) is tuple else column.copy()


def all_at_once(
    together: Callable[[Column], Any], alone: Callable[[Any, int], Any], column: Column
) -> Column | None:
    """`together(column)`, unless it fails or, on some trial rows, differs from `alone(row, k)`."""
    count = length(column)
    parts = [value_of(part) for part in _parts(column)] if holds_numbers(column, count) else []
    if count <= FEW or not any([part.dtype.kind == "f" for part in parts]):
        return None
    try:
        result = together(copy(column))
    except Exception:  # it is written for one outcome; a real error comes back row by row
        return None
    if not holds_numbers(result, count):
        return None
    extremes = [int(k) for part in parts for k in (np.argmin(part), np.argmax(part))]
    trials = np.unique([*extremes, count // 3, count // 2])
    for k, row, found in zip(trials, rows(take(column, trials)), rows(take(result, trials))):
        if not _agree(found, alone(row, k)):
            return None
    return result


def apply(function: Callable[[Any], Any], column: Column) -> Column:
    result = all_at_once(function, lambda row, k: function(row), column)
    if result is not None:
        return result
    first, which = distinct(column)
    return take(stack([function(row) for row in rows(take(column, first))]), which)
