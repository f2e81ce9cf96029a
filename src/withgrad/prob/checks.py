"""Checks on parameters, and on what a user's functions return."""

from __future__ import annotations

import numbers
from decimal import Decimal
from typing import Any

import numpy as np

from withgrad import value_of
from withgrad.prob.engine import Tracked, compiling, is_scalar, real

_SUM_TOLERANCE = 1e-6  # float32 probabilities must pass


def require(condition: Any, message: str) -> None:
    """Raises `ValueError` unless a truth value, or every one in an array, is true."""
    if not (condition if is_scalar(condition) else np.all(condition)):
        raise ValueError(message)


def finite(x: Any, name: str) -> Any:
    x = real(x)
    require(abs(x) < np.inf, f"{name} must be finite")
    return x


def positive(x: Any, name: str) -> Any:
    x = real(x)
    require((x > 0) & (x < np.inf), f"{name} must be positive and finite")
    return x


def probability(p: Any, name: str) -> Any:
    p = real(p)
    require((p >= 0) & (p <= 1), f"{name} must be a probability between 0 and 1")
    return p


def normalised(probabilities: Any) -> Any:
    """Checked probabilities along the last axis, with rounding in their sum taken out."""
    p = real(probabilities)
    if p.ndim == 0 or p.shape[-1] == 0:
        raise ValueError("a measure needs at least one outcome, and a probability for each")
    require(p >= 0, "probabilities must not be negative or NaN")
    total = np.sum(p, axis=-1, keepdims=True)
    require(np.abs(total - 1.0) <= _SUM_TOLERANCE, "probabilities must sum to 1")
    return p / total


def positive_count(count: Any, name: str) -> int:
    if not is_scalar(count) or count < 1 or count != int(count):
        raise ValueError(f"{name} must be a positive whole number")
    return int(count)


def require_function(function: Any, method: str) -> None:
    if not callable(function):
        raise TypeError(f"{method} takes a function of one outcome")


def as_measure(result: Any) -> Any:
    if not hasattr(result, "_draw"):
        raise TypeError("a kernel must return a measure; for a plain value use map, or Dirac")
    return result


def as_likelihood(result: Any) -> Any:
    value = real(result)
    require((value >= 0) & (value < np.inf), "a likelihood must be finite and not negative")
    return value


def as_real(result: Any) -> Any:
    """NumPy alone would make NaN of None, read numbers from text and drop imaginary parts."""
    if not compiling() and not isinstance(result, Tracked):
        plain = np.asarray(value_of(result))
        if plain.dtype.kind not in "fiub":
            for entry in plain.ravel().tolist():
                if not isinstance(entry, numbers.Real | np.bool_ | Decimal):
                    raise TypeError(f"only real numbers can be averaged, but one is {entry!r}")
    return real(result)
