"""One run of a random process: its noise, and what its gradient needs beyond the outcome.

The caller's generator gives each path one integer, and the path's noise is the SplitMix64 stream
that starts there. That is plain arithmetic, so compiled paths run in SIMD lanes and on threads,
however many draws each makes, and a path can be run again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from withgrad.extend import Array, Tracked, compiling, real, stop, where
from withgrad.prob.checks import as_likelihood, as_measure, on_outcome
from withgrad.prob.types import Function, KernelFunction, Outcome

Shape = tuple[int, ...]

# SplitMix64's constants, as signed integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST_FACTOR = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_FACTOR = 0x94D049BB133111EB - 2**64
_JUST_INSIDE = 1e-12
NOT_PINNED = -1


def _top(bits: Array, count: int) -> Array:
    return (bits >> (64 - count)) & ((1 << count) - 1)


def _scrambled(state: Array) -> Array:
    bits = np.multiply(state ^ _top(state, 34), _FIRST_FACTOR)
    bits = np.multiply(bits ^ _top(bits, 37), _SECOND_FACTOR)
    return bits ^ _top(bits, 33)


def starting_states(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(0, 2**62, count)


def more_states(states: Array, count: int) -> Array:
    """As many other paths as are wanted, without asking the generator again."""
    return _scrambled(np.add(states[0], np.arange(count)))


class Path:
    """A measure draws its outcome from a path, and reports to it how likely that was.

    by_score: continuous outcomes are constants, and their density carries the derivative.
    pinned: `2 * k + side` holds the k-th uniform draw at the low (0) or high (1) end.
    tag: is added to every continuous outcome, to find out what depends on one.
    nudge: moves the noise of the continuous draws this far along a line, to look for a jump.
    """

    def __init__(
        self,
        state: Array,
        by_score: bool = False,
        pinned: Array = NOT_PINNED,
        tag: Array = None,
        nudge: Array | None = None,
    ) -> None:
        self.state, self.by_score, self.pinned, self.tag = state, by_score, pinned, tag
        self.nudge = nudge
        self.log_weight: Array = 0.0  # zero, with the derivatives of the log density
        self.boundary_mass: Array = (
            0.0  # zero, with the derivative of the mass that the pinned end takes in
        )
        self.impossible_mass: Array = (
            0.0  # counts impossible outcomes, and has the derivative of their mass
        )
        self.uniforms: Array = 0
        self.choices: Array = 0.0  # the sum of its discrete outcomes
        self.likelihood: Array = None
        self.depth = 0

    # The methods that a batch of paths does differently

    def positions(self, first: Array, stride: int, shape: Shape) -> tuple[Array, int]:
        """`first`, `first + stride`, ... for each entry of a draw, and how many those are."""
        if shape == ():
            return first, 1
        count = math.prod(shape)
        return first + stride * np.arange(count).reshape(shape), count

    def total(self, x: Array) -> Array:
        return np.sum(x)

    def select(self, outcomes: Outcome, index: Array) -> Outcome:
        return outcomes[index]

    def repeat(self, outcome: Outcome) -> Outcome:
        return outcome

    def count(self, k: Array) -> Array:
        """A whole number as the integer, or array of them, that the user sees."""
        return int(k) if np.ndim(k) == 0 else k.astype(np.int64)

    def apply(self, function: Function, x: Array) -> Outcome:
        return on_outcome(function, x)

    def follow(self, kernel: KernelFunction, x: Array) -> Outcome:
        self.depth += 1
        outcome = as_measure(on_outcome(kernel, x))._draw(self)
        self.depth -= 1
        return outcome

    def numbers(self, outcome: Outcome) -> Array:
        return real(outcome)

    # Noise

    def _bits(self, shape: Shape) -> Array:
        states, count = self.positions(self.state, _STRIDE, shape)
        self.state = np.add(self.state, np.multiply(count, _STRIDE))
        return _scrambled(states)

    def uniform(self, shape: Shape) -> Array:
        """Strictly between 0 and 1."""
        return (_top(self._bits(shape), 52) + 0.5) * 2.0**-52

    def normal(self, shape: Shape) -> Array:
        """Box and Muller's transform, with 40 bits for the radius and 24 for the angle."""
        push, bits = self._push(shape), self._bits(shape)
        radius = np.sqrt(-2.0 * np.log((_top(bits, 40) + 0.5) * 2.0**-40))
        z = radius * np.cos(((bits & (2**24 - 1)) + 0.5) * (math.pi * 2.0**-24))
        return z if push is None else z + push

    def rank(self, shape: Shape) -> Array:
        """Uniform noise for a continuous draw."""
        push, share = self._push(shape), self.uniform(shape)
        return share if push is None else share + push * share * (1.0 - share)

    def _push(self, shape: Shape) -> Array | None:
        """The nudge to the next draw, each entry of which has a random direction of its own."""
        if self.nudge is None:
            return None
        bits = _scrambled(~self.positions(self.state, _STRIDE, shape)[0])
        return self.positions(self.nudge, 0, shape)[0] * (_top(bits, 20) * 2.0**-19 - 1.0)

    # Reports from measures

    def score(self, log_density: Array) -> None:
        self.log_weight = self.log_weight + self.total(log_density - stop(log_density))

    def chose(self, k: Array, log_probability: Array) -> None:
        self.score(log_probability)
        self.choices = self.choices + self.total(k)

    def cannot_reach(self, probabilities: Array) -> None:
        """Those that are zero are never drawn, so the score leaves out their derivatives."""
        is_zero = stop(probabilities) == 0
        if compiling() or (isinstance(probabilities, Tracked) and np.any(is_zero)):
            self.impossible_mass = self.impossible_mass + np.sum(
                where(is_zero, probabilities + 1.0, 0.0)
            )

    def continuous(
        self,
        x: Array,
        log_density: Callable[[Array], Array] | None,
        clamp: Callable[[Array], Array] | None = None,
    ) -> Array:
        """`clamp` changes no outcome, but shows a trial which values one can have."""
        if self.by_score:
            x = stop(x)
            if log_density is not None:
                self.score(log_density(x))
        if self.tag is None:
            return x
        return x + self.tag if clamp is None else clamp(x + self.tag)

    def between(self, low: Array, high: Array, shape: Shape) -> Array:
        """A uniform outcome. Its density is flat, so all of its derivative is at the two ends."""
        share = self.rank(shape)
        if self.by_score:
            # How far each entry is, in halves, from being the pinned one.
            side, count = self.positions(self.pinned - 2 * self.uniforms, -2, shape)
            self.uniforms = self.uniforms + count
            share = where(side == 0, _JUST_INSIDE, where(side == 1, 1.0 - _JUST_INSIDE, share))
            reach = where(side == 0, -low, where(side == 1, high, 0.0))
            self.boundary_mass = self.boundary_mass + self.total(
                (reach - stop(reach)) / stop(high - low)
            )

        def clamp(x: Array) -> Array:
            return np.minimum(np.maximum(x, stop(low)), stop(high))

        return self.continuous(low + (high - low) * share, None, clamp)

    def weigh(self, likelihood: Function, x: Array) -> None:
        if self.depth > 0:
            raise ValueError(
                "a kernel returned a conditioned measure with infinitely many outcomes, which "
                "cannot be sampled. Leave out samples, or condition the whole process"
            )
        value = as_likelihood(self.numbers(self.apply(likelihood, x)))
        self.likelihood = value if self.likelihood is None else self.likelihood * value
