"""Checks on parameters, and on what a user's functions return."""

from __future__ import annotations

import copy
import numbers
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from withgrad import value_of
from withgrad.extend import (
    Array,
    Binding,
    Refusal,
    Tracked,
    as_user,
    compiling,
    continuous,
    has_changed,
    is_numeric,
    is_scalar,
    outdated_name,
    real,
    snapshot,
    stop,
)
from withgrad.prob.types import Function, Numbers, Outcome

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure

_SUM_TOLERANCE = 1e-6  # float32 probabilities must pass


def require(condition: Array, message: str) -> None:
    """Raises `ValueError` unless a truth value, or every one in an array, is true."""
    if not (condition if is_scalar(condition) else np.all(condition)):
        raise ValueError(message)


@continuous
def finite(x: Numbers, name: str) -> Array:
    x = real(x)
    require(abs(x) < np.inf, f"{name} must be finite")
    return x


@continuous
def positive(x: Numbers, name: str) -> Array:
    x = real(x)
    value = stop(x)  # a check is no branch, so the engine need not watch it for ties
    require((value > 0) & (value < np.inf), f"{name} must be positive and finite")
    return x


@continuous
def probability(p: Numbers, name: str) -> Array:
    p = real(p)
    value = stop(p)
    require((value >= 0) & (value <= 1), f"{name} must be a probability between 0 and 1")
    return p


@continuous
def normalised(probabilities: Numbers) -> Array:
    """Checked probabilities along the last axis, with rounding in their sum taken out."""
    p = real(probabilities)
    if p.ndim == 0 or p.shape[-1] == 0:
        raise ValueError("a measure needs at least one outcome, and a probability for each")
    require(stop(p) >= 0, "probabilities must not be negative or NaN")
    total = np.sum(p, axis=-1, keepdims=True)
    require(np.abs(stop(total) - 1.0) <= _SUM_TOLERANCE, "probabilities must sum to 1")
    return p / total


def positive_count(count: Array, name: str) -> int:
    if not is_scalar(count) or count < 1 or count != int(count):
        raise ValueError(f"{name} must be a positive whole number")
    return int(count)


def require_function(function: object, method: str) -> None:
    if not callable(function):
        raise TypeError(f"{method} takes a function of one outcome")


def require_current(bindings: tuple[Binding, ...]) -> None:
    name = outdated_name(bindings)
    if name:
        raise Refusal(
            f"a step of this measure reads `{name}`, which has changed since the step was made, "
            "as a loop's variable does. Steps run only when an expectation is asked for",
            f"let the step keep its own value, as in `lambda x, {name}={name}: ...`, or its own "
            "copy of an array or container that is changed in place",
        )


def _unshared(x: Outcome) -> Outcome:
    if is_scalar(x):
        return x
    if isinstance(x, np.ndarray):
        return x.copy()
    if isinstance(x, tuple):
        parts = [_unshared(part) for part in x]
        return type(x)(*parts) if hasattr(x, "_fields") else tuple(parts)
    if type(x) is list:
        return [_unshared(part) for part in x]
    # An object that can be a key may be known by its identity, which a copy would not have.
    return x if type(x).__hash__ is not None else copy.deepcopy(x)


def on_outcome(function: Function, x: Outcome) -> Outcome:
    """The user's function of an outcome. It gets a copy, since other paths may hold the same."""
    own = _unshared(x)
    if is_scalar(x) or own is not x:
        return as_user(function, own)
    before = snapshot(x)
    result = as_user(function, x)
    if has_changed(x, before):
        raise Refusal(
            "a step changes its outcome, which is an object that other paths hold too",
            "make a new object, or make its class a dataclass",
        )
    return result


def as_measure(result: Outcome) -> Measure:
    if not hasattr(result, "_draw"):
        raise TypeError("a kernel must return a measure; for a plain value use map, or Dirac")
    return result


@continuous
def as_likelihood(result: Outcome) -> Array:
    value = real(result)
    require(
        (stop(value) >= 0) & (stop(value) < np.inf), "a likelihood must be finite and not negative"
    )
    return value


def as_real(result: Outcome) -> Array:
    """NumPy alone would make NaN of None, read numbers from text and drop imaginary parts."""
    if not compiling() and not isinstance(result, Tracked):
        plain = np.asarray(result if is_numeric(result) else value_of(result))
        if plain.dtype.kind not in "fiub":
            for entry in plain.ravel().tolist():
                if not isinstance(entry, numbers.Real | np.bool_ | Decimal):
                    raise TypeError(f"only real numbers can be averaged, but one is {entry!r}")
    return real(result)
