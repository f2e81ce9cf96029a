"""Optimisers: parts on the parameter wire, which turn a gradient into the direction to step in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from withgrad.learn.wiring import Array, Tree
from withgrad.trees import leaves, tree_map


class Optimizer:
    """A part between a learner and one entry `p` of its parameters. They compose with `>>`.

    The learner sets `p` to `p - step * direction`. This base class is plain descent.
    """

    @property
    def is_elementwise(self) -> bool:
        """Whether each number is treated alone, so that like entries can be stacked."""
        return type(self) in (Descent, Momentum, Nesterov, AdaGrad, Adam, WeightDecay)

    def init(self, p: Tree) -> Tree:
        """The state before the first update."""
        return ()

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        """The new state and the direction, for update number `count`, starting at 1."""
        return state, g

    def __rshift__(self, other: Optimizer) -> Optimizer:
        return Chain(self, other) if isinstance(other, Optimizer) else NotImplemented


def _zeros(p: Tree) -> Tree:
    return tree_map(lambda leaf: 0.0 * np.abs(leaf), p)


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise ValueError(message)


@dataclass(frozen=True)
class Descent(Optimizer):
    """The gradient itself."""


@dataclass(frozen=True)
class Chain(Optimizer):
    first: Optimizer
    second: Optimizer

    @property
    def is_elementwise(self) -> bool:
        return self.first.is_elementwise and self.second.is_elementwise

    def init(self, p: Tree) -> Tree:
        return self.first.init(p), self.second.init(p)

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        first_state, between = self.first.direction(state[0], p, g, count)
        second_state, direction = self.second.direction(state[1], p, between, count)
        return (first_state, second_state), direction


@dataclass(frozen=True)
class Momentum(Optimizer):
    """The sum of past gradients, each weighted by a power of `decay`."""

    decay: float = 0.9

    def __post_init__(self) -> None:
        _require(0 <= self.decay <= 1, f"decay must lie between 0 and 1, not {self.decay}")

    def init(self, p: Tree) -> Tree:
        return _zeros(p)

    def _pushed(self, velocity: Tree, g: Tree) -> Tree:
        return tree_map(lambda v, slope: self.decay * v + slope, velocity, g)

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        velocity = self._pushed(state, g)
        return velocity, velocity


@dataclass(frozen=True)
class Nesterov(Momentum):
    """Momentum that looks a step ahead. The parameters are the point that it looks at."""

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        velocity = self._pushed(state, g)
        return velocity, self._pushed(velocity, g)


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """The gradient over the root of its summed squares."""

    epsilon: float = 1e-10

    def __post_init__(self) -> None:
        _require(self.epsilon > 0, f"epsilon must be positive, not {self.epsilon}")

    def init(self, p: Tree) -> Tree:
        return _zeros(p)

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        squares = tree_map(lambda total, slope: total + slope * slope, state, g)
        return squares, tree_map(lambda s, slope: slope / (np.sqrt(s) + self.epsilon), squares, g)


@dataclass(frozen=True)
class Adam(Optimizer):
    """The running mean of the gradient over the root of its running mean square."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        _require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "beta1 and beta2 must lie in [0, 1)")
        _require(self.epsilon > 0, f"epsilon must be positive, not {self.epsilon}")

    def init(self, p: Tree) -> Tree:
        return _zeros(p), _zeros(p)

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        b1, b2 = self.beta1, self.beta2
        mean = tree_map(lambda m, slope: _flushed(b1 * m + (1 - b1) * slope), state[0], g)
        square = tree_map(lambda v, slope: b2 * v + (1 - b2) * slope * slope, state[1], g)
        mean_scale, square_scale = 1 / (1 - np.power(b1, count)), 1 / (1 - np.power(b2, count))
        return (mean, square), tree_map(
            lambda m, v: m * mean_scale / (np.sqrt(v * square_scale) + self.epsilon), mean, square
        )


def _flushed(x: Array) -> Array:
    """A dead unit's mean decays into the subnormal numbers, where arithmetic is very slow."""
    return x * (np.abs(x) > 1e-290)


@dataclass(frozen=True)
class WeightDecay(Optimizer):
    """Adds `rate * p`, except for a "bias". Before Adam it is an L2 penalty; after, AdamW."""

    rate: float

    def __post_init__(self) -> None:
        _require(self.rate >= 0, f"rate cannot be negative, as {self.rate} is")

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        decayed = tree_map(lambda slope, leaf: slope + self.rate * leaf, g, p)
        if isinstance(g, dict) and "bias" in g:
            return state, {**decayed, "bias": g["bias"]}
        return state, decayed


@dataclass(frozen=True)
class Clip(Optimizer):
    """Scales down each entry's gradient to a Euclidean norm of at most `norm`."""

    norm: float

    def __post_init__(self) -> None:
        _require(self.norm > 0, f"norm must be positive, not {self.norm}")

    def direction(self, state: Tree, p: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        length = np.sqrt(sum([np.sum(slope * slope) for slope in leaves(g)]))
        scale = self.norm / np.maximum(length, self.norm)
        return state, tree_map(lambda slope: scale * slope, g)
