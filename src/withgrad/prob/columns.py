"""Runs a function of one outcome over many, on whole arrays where that gives the same answers.

A column holds one outcome per row: an array with the rows first, a tuple of columns, or a list.
Only uncompiled code uses columns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad import value_of
from withgrad.extend import Array, Tracked, as_user, is_numeric, is_scalar, probing
from withgrad.prob.checks import as_real, on_outcome
from withgrad.prob.types import Function, Outcome
from withgrad.trees import flatten

Column = Any
FEW = 16  # so few rows are quicker one by one
_MANY = 4096
_NUMBERS = {bool, float, np.bool_, np.float64}


def length(column: Column) -> int:
    return length(column[0]) if type(column) is tuple else len(column)


def rows(column: Column) -> list[Outcome]:
    if type(column) is tuple:
        return list(zip(*[rows(part) for part in column]))
    return column.tolist() if _is_discrete(column) else list(column)


def take(column: Column, positions: Array) -> Column:
    if type(column) is tuple:
        return tuple([take(part, positions) for part in column])
    return [column[k] for k in positions] if type(column) is list else column[positions]


def stack(outcomes: list[Outcome]) -> Column:
    first = outcomes[0]
    if type(first) is tuple and first:
        if all([type(x) is tuple and len(x) == len(first) for x in outcomes]):
            return tuple([stack(list(part)) for part in zip(*outcomes)])
    elif (
        set(map(type, outcomes)) <= _NUMBERS
        or all(map(is_scalar, outcomes))
        or all([_is_like(x, first) for x in outcomes])
    ):
        column = np.array(outcomes)
        if column.dtype.kind in "fib":
            return column
    return outcomes


def _is_like(x: Outcome, array: Outcome) -> bool:
    return is_numeric(x) and is_numeric(array) and x.shape == array.shape


def joined(columns: list[Column]) -> Column:
    if all([_is_flat(column) for column in columns]):
        return np.concatenate(columns)
    return stack([outcome for column in columns for outcome in rows(column)])


def as_numbers(column: Column) -> Array:
    """An array with the rows first."""
    if type(column) is tuple:
        return np.stack([as_numbers(part) for part in column], axis=1)
    return as_real(column)


def _is_flat(column: Column) -> bool:
    return is_numeric(column) and column.ndim == 1


def _is_discrete(column: Column) -> bool:
    return _is_flat(column) and column.dtype.kind in "iub"


def _parts(column: Column) -> list[Column]:
    return [leaf for part in column for leaf in _parts(part)] if type(column) is tuple else [column]


def distinct(column: Column) -> tuple[np.ndarray, np.ndarray]:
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


def _agree(together: list[Outcome], alone: list[Outcome]) -> bool:
    (first, structure), (second, other) = flatten(together), flatten(value_of(alone))
    if structure != other or list(map(np.shape, first)) != list(map(np.shape, second)):
        return False
    a, b = np.concatenate(first, axis=None), np.concatenate(second, axis=None)
    return b.dtype.kind in "fiub" and np.allclose(a, b, 1e-11, 0.0, equal_nan=True)


def rows_last(column: Column) -> Array:
    """A copy in which `x[0]` and `A @ x` mean for all outcomes what they mean for one."""
    if type(column) is tuple:
        return tuple([rows_last(part) for part in column])
    return (column if column.ndim == 1 else np.moveaxis(column, 0, -1)).copy()


def _rows_first(result: Array, count: int) -> Column:
    if type(result) is tuple and not all(map(is_scalar, result)):
        spread = [np.broadcast_to(x, (count,)) if is_scalar(x) else x for x in result]
        return tuple([_rows_first(part, count) for part in spread])
    if not is_numeric(result) or result.shape[-1:] != (count,):
        raise ValueError("there is not one result for each row")
    return result if result.ndim == 1 else np.moveaxis(result, -1, 0)


def all_at_once(
    together: Function, alone: Callable[[Outcome, int], Outcome], column: Column
) -> Column | None:
    """`together` of all rows, unless it fails or, on trial rows, differs from `alone(row, k)`."""
    count, parts = length(column), _parts(column)
    if count <= FEW or not all(map(is_numeric, parts)):
        return None
    if not any([part.dtype.kind == "f" for part in parts]):
        return None  # whole numbers repeat, and only Python's own never overflow
    try:
        with probing():
            result = _rows_first(together(rows_last(column)), count)
    except Exception:  # it is written for one outcome; a real error comes back row by row
        return None
    plain = [value_of(part) for part in parts]
    extremes = [pick(x) // (x.size // count) for x in plain for pick in (np.argmin, np.argmax)]
    trials = np.unique([*extremes, count // 3])
    singly = [alone(row, k) for k, row in zip(trials, rows(take(value_of(column), trials)))]
    return result if _agree(rows(take(value_of(result), trials)), singly) else None


def apply(function: Function, column: Column) -> Column:
    def at_once(given: Column) -> Column | None:
        return all_at_once(
            lambda x: as_user(function, x), lambda x, k: on_outcome(function, x), given
        )

    # A short rehearsal first: broadcast against the function's own data, many rows fill memory.
    if length(column) <= _MANY or at_once(take(column, np.arange(FEW + 1))) is not None:
        result = at_once(column)
        if result is not None:
            return result
    first, which = distinct(column)
    return take(_row_by_row(function, take(column, first)), which)


def _row_by_row(function: Function, copy: Column) -> Column:
    run = as_user if all(map(is_numeric, _parts(copy))) else on_outcome
    return stack([run(function, row) for row in rows(copy)])
