"""Checks on what users pass in."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from withgrad.learn.wiring import Array, Tree


def whole_number(value: SupportsIndex | float, name: str, least: int = 0) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        number = int(value) if isinstance(value, float) and value.is_integer() else least - 1
    if number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return number


def own_copy(leaf: Tree) -> Tree:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def on_wires(values: ArrayLike, width: int, name: str) -> Array:
    """One example as a vector, or rows of examples as columns."""
    values = np.asarray(values, dtype=np.float64)
    if values.ndim == 0:
        values = values.reshape(1)
    if values.ndim > 2 or values.shape[-1] != width:
        raise ValueError(f"{name} has shape {values.shape}, not ({width},) or (rows, {width})")
    return values.T


def table(values: Any, width: int, name: str) -> np.ndarray:
    """A contiguous float64 table of finite numbers, with a row for each example."""
    if hasattr(values, "toarray"):
        values = values.toarray()
    if hasattr(values, "iloc") and np.any(values.isna()):  # NumPy cannot read pandas' own NA
        values = np.where(values.isna(), np.nan, values.to_numpy(object))
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries: drop or fill in those rows")
    if np.iscomplexobj(values):
        raise ValueError(f"{name} has complex numbers")
    try:
        rows = np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a table of numbers: {error}") from None
    if rows.ndim == 1 and width == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(f"{name} has shape {rows.shape}, not (rows, {width})")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        found = "NaN" if np.isnan(rows[row, column]) else "an infinity"
        raise ValueError(f"{name} has {found} in row {row}, column {column}: drop or fill it in")
    return rows


def column_names(values: object) -> tuple[Hashable, ...] | None:
    return tuple(values.columns) if hasattr(values, "columns") else None


def require_columns(values: object, expected: tuple[Hashable, ...] | None, name: str) -> None:
    """Columns are read by position, so a data frame must not have them in another order."""
    found = column_names(values)
    if found and expected and found != expected and set(found) == set(expected):
        raise ValueError(f"{name} has its columns in another order than in training: {expected}")


def one_hot(labels: ArrayLike, classes: int, name: str) -> np.ndarray:
    column = table(labels, 1, name)
    rows = column == np.arange(classes)
    if not rows.any(axis=1).all():
        row = np.argmin(rows.any(axis=1))
        raise ValueError(
            f"{name} has {column[row, 0]:g} in row {row}, "
            f"which is not a class from 0 to {classes - 1}"
        )
    return rows.astype(np.float64)
