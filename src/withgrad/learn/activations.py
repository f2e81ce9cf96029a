"""Activations, and how to apply any function that is given as one."""

from __future__ import annotations

import numpy as np

from withgrad.extend import probing
from withgrad.learn.boxes import by_column, name_of, vector_from
from withgrad.learn.wiring import ActivationFunction, Array


def identity(x: Array) -> Array:
    """The linear activation."""
    return x


def relu(x: Array) -> Array:
    """`max(x, 0)`, with slope 0 at 0."""
    return np.where(x <= 0, 0.0, x)


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`, with no overflow."""
    small = np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def softmax(x: Array) -> Array:
    """Probabilities from the scores along the last axis."""
    powers = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return powers / np.sum(powers, axis=-1, keepdims=True)


class Activation:
    """A function of a number, of a layer's vector, or of each element of any array."""

    def __init__(self, f: ActivationFunction, width: int) -> None:
        if not callable(f):
            raise TypeError(f"an activation must be a function, such as np.tanh, not {f!r}")
        self.f, self.name = f, name_of(f, "activation")
        self.takes_batches = isinstance(f, np.ufunc) or f in (identity, relu, sigmoid)
        self.takes_vectors = self.takes_batches or (width > 1 and _takes_vectors(f, width))
        if width == 1 and not self.takes_batches:  # functions of a number accept these, with luck
            self.takes_vectors = _takes_vectors(f, 2)

    def _of_vector(self, x: Array) -> Array:
        y = self.f(x) if self.takes_vectors else [self.f(x[j]) for j in range(len(x))]
        return vector_from(self.name, y, len(x))

    def __call__(self, x: Array) -> Array:
        return self.f(x) if self.takes_batches else by_column(self._of_vector, x, len(x))


def _takes_vectors(f: ActivationFunction, width: int) -> bool:
    try:
        with np.errstate(all="ignore"), probing():
            return np.shape(f(np.linspace(0.25, 0.75, width))) == (width,)
    except (TypeError, ValueError):  # as `math.tanh` and `max(x, 0)` raise
        return False
