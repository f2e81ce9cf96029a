"""Errors e(x, y) of an output x against a target y, and the requests that they give rise to."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import withgrad as wg
from withgrad.learn.boxes import name_of
from withgrad.learn.inversion import is_flat_somewhere, solve
from withgrad.learn.wiring import Array

ErrorFunction = Callable[[float, float], float]
_TINY = 1e-300  # keeps 0 * log(0) at 0 when an output saturates


class Error:
    """An error. Arrays have wires along their first axis, as they do in `wiring.run`."""

    name: str
    is_elementwise = True
    domain = "the error is defined"

    def __call__(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def total(self, x: Array, y: Array) -> float:
        return np.sum(self(x, y))

    def request(self, a: Array, g: Array) -> Array:
        """The target against which the error at `a` has slope `g`."""
        raise self._no_request()

    def check_request(self) -> None:
        """Raises if there is no such target."""

    def check_targets(self, rows: np.ndarray, name: str) -> None:
        """Raises if descent towards these, a row for each example, would mean nothing."""

    def _no_request(self) -> ValueError:
        return ValueError(
            f"{self.name} has no request: its slope in x cannot be inverted in y. It can train a "
            "whole network, but not pass a target to a learner of another kind"
        )

    def __repr__(self) -> str:
        return self.name


def _require_probabilities(rows: np.ndarray, name: str, error: str) -> None:
    outside = rows[(rows < 0) | (rows > 1)]
    if len(outside):
        raise ValueError(f"{name} holds {outside[0]:g}, but {error} needs targets from 0 to 1")


class Quadratic(Error):
    def __init__(self, name: str, scale: float) -> None:
        self.name, self.scale = name, scale

    def __call__(self, x: Array, y: Array) -> Array:
        return (x - y) ** 2 * self.scale

    def request(self, a: Array, g: Array) -> Array:
        return a - g / (2 * self.scale)


class CrossEntropy(Error):
    name = "cross_entropy"
    domain = "outputs lie between 0 and 1"

    def __call__(self, x: Array, y: Array) -> Array:
        return -y * np.log(x + _TINY) - (1 - y) * np.log(1 - x + _TINY)

    def check_targets(self, rows: np.ndarray, name: str) -> None:
        _require_probabilities(rows, name, self.name)

    def request(self, a: Array, g: Array) -> Array:
        if np.any((a <= 0) | (a >= 1)):
            raise ValueError("cross_entropy's request is undefined for inputs outside (0, 1)")
        return a - a * (1 - a) * g


class SoftmaxCrossEntropy(Error):
    """Takes scores, not probabilities."""

    name = "softmax_cross_entropy"
    is_elementwise = False

    def __call__(self, x: Array, y: Array) -> Array:
        return self._by_example(np.asarray(x).T, np.asarray(y).T)

    def check_targets(self, rows: np.ndarray, name: str) -> None:
        if rows.shape[1] < 2:
            raise ValueError(f"{self.name} needs an output for each class, so at least two")
        _require_probabilities(rows, name, self.name)

    def _by_example(self, x: Array, y: Array) -> Array:
        shifted = x - wg.no_gradient(np.max(x, axis=0))
        return np.sum(y * (np.log(np.sum(np.exp(shifted), axis=0)) - shifted), axis=0)

    def total(self, x: Array, y: Array) -> float:
        return np.sum(self._by_example(x, y))

    def check_request(self) -> None:
        raise self._no_request()


class UserError(Error):
    """A user's function of two numbers. Its request is found numerically."""

    def __init__(self, e: ErrorFunction) -> None:
        if not callable(e):
            raise TypeError(f"error must be a function e(x, y), such as squared_error, not {e!r}")
        self.e, self.name = e, name_of(e, "the error")

    def __call__(self, x: Array, y: Array) -> Array:
        return self.e(x, y)  # type: ignore[arg-type, return-value]  # if it happens to take arrays

    def total(self, x: Array, y: Array) -> float:
        xs, ys, total = np.ravel(x), np.ravel(y), 0.0
        for k in range(len(xs)):
            total = total + self.e(xs[k], ys[k])
        return total

    def _slope(self, x: float, y: float) -> float:
        try:
            return wg.grad(self.e)(x, y)
        except (ValueError, ArithmeticError):  # the search for y has left the error's domain
            return np.float64(np.nan)

    def request(self, a: Array, g: Array) -> Array:
        inputs, slopes, targets = np.ravel(a), np.ravel(g), np.zeros(a.size)
        for k in range(a.size):
            targets[k] = solve(self._slope, inputs[k], slopes[k])
            if np.isnan(targets[k]):
                raise ValueError(
                    f"{self.name} has no request here: at x = {inputs[k]}, "
                    f"no target gives it the slope {slopes[k]}"
                )
        return targets.reshape(a.shape)

    def check_request(self) -> None:
        if is_flat_somewhere(self._slope):
            raise self._no_request()


def as_error(error: Error | ErrorFunction) -> Error:
    return error if isinstance(error, Error) else UserError(error)


def is_same(first: Error, second: Error) -> bool:
    if isinstance(first, UserError) and isinstance(second, UserError):
        return first.e == second.e
    return first.name == second.name and type(first) is type(second)


squared_error = Quadratic("squared_error", 1.0)
half_squared_error = Quadratic("half_squared_error", 0.5)
cross_entropy = CrossEntropy()
softmax_cross_entropy = SoftmaxCrossEntropy()
