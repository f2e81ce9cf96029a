"""The joint density as a function of two vectors, the fixed parameters and the random effects."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from withgrad import grad, jvp, no_gradient, vjp
from withgrad.extend import count_terms, jacobian_pattern, with_weighted_terms
from withgrad.fit.charts import Stages, assembled
from withgrad.fit.coordinates import Coordinates, Subset
from withgrad.fit.model import BoundFunction, Function, Model, finite_gradient
from withgrad.fit.parameters import Layout, Tree
from withgrad.trees import flatten

Vector = np.ndarray


class Split:
    """Which leaves of a tree of parameters are random."""

    def __init__(self, parameters: Coordinates) -> None:
        self.parameters = parameters
        self.random, self.is_random = parameters.random, parameters.is_random
        if not self.is_random.any():
            raise ValueError(f"there are no random effects: {self.random} hold no numbers")
        parameters.refuse(
            self.is_random & (np.isfinite(parameters.low) | np.isfinite(parameters.high)),
            "the random effects {} have bounds, which Laplace's method cannot honour: leave them "
            "free, and transform them in the function, as by np.exp",
        )
        self.fixed = Subset(parameters, ~self.is_random)

    def whole(self, fixed: Vector, effects: Vector) -> Vector:
        """One vector, or the rows of one matrix, in the order of the user's tree."""
        x = np.empty((len(self.is_random), *effects.shape[1:]), effects.dtype)
        x[~self.is_random], x[self.is_random] = fixed, effects
        return x

    def refuse(self, wrong: np.ndarray, message: str) -> None:
        """Raises if any random effects are marked, with their names in the message."""
        self.parameters.refuse(self.whole(np.zeros(len(self.fixed.values)), wrong), message)

    def layout(self) -> SplitLayout:
        whole, before = self.parameters.layout, np.append(0, np.cumsum(self.is_random)).tolist()
        sizes = map(np.size, flatten(whole.template)[0])
        sides = tuple(int(before[k + size] > before[k]) for k, size in zip(whole.offsets, sizes))
        offsets = (before[k] if side else k - before[k] for k, side in zip(whole.offsets, sides))
        return SplitLayout(whole.template, tuple(offsets), sides, whole.stages)


class SplitLayout(NamedTuple):
    """As a `Layout`, for two vectors: then derivatives in one cost nothing in the other."""

    template: Tree
    offsets: tuple[int, ...]
    sides: tuple[int, ...]
    stages: Stages

    def tree(self, *vectors: Vector) -> Tree:
        examples, structure = flatten(self.template)
        parts = [
            Layout.leaf(vectors[side], offset, example)
            for example, offset, side in zip(examples, self.offsets, self.sides)
        ]
        return assembled(structure, parts, self.stages)


class Joint(Model):
    """Runs the kernels below. In each, `theta` is fixed and `u` is random."""

    def __init__(self, function: Function, split: Split, args: object) -> None:
        layout = split.layout()
        super().__init__(function, layout, args)  # type: ignore[arg-type]
        self.kind, self.is_random = (self.kind, layout.sides), split.is_random
        self.of_whole = Model(function, split.parameters.layout, args, quiet=True)

    def departs_from_python(self, x: Vector) -> bool:
        """For the fixed parameters `x`, and the effects' start."""
        whole = self.of_whole.bound.layout.vector(self.bound.layout.template)
        whole[~self.is_random], self.of_whole.refusal = x, self.refusal
        return self.of_whole.departs_from_python(whole)


def value(f: BoundFunction, theta: Vector, u: Vector) -> float:
    return f.scalar(theta, u)


def value_and_slopes(f: BoundFunction, theta: Vector, u: Vector) -> tuple[float, Vector]:
    return finite_gradient(functools.partial(f.scalar, theta), u)


def _weighted(f: BoundFunction, weights: Vector | None, theta: Vector, u: Vector) -> float:
    if weights is None:
        return f.scalar(theta, u)
    return with_weighted_terms(lambda x: np.float64(f.scalar(theta, x)), u, weights)


def fixed_slopes(f: BoundFunction, theta: Vector, u: Vector, v: Vector) -> Vector:
    """The gradient in `theta`, plus its derivative as `u` moves along `v`."""
    slopes, changes = jvp(functools.partial(grad(f.scalar), theta), (u,), (v,))
    return slopes + changes


def product(f: BoundFunction, theta: Vector, u: Vector, v: Vector) -> Vector:
    """`H @ v`."""
    return jvp(functools.partial(grad(f.scalar, 1), theta), (u,), (v,))[1]


def _multiplier(f: BoundFunction, theta: Vector, u: Vector) -> Function:
    """Multiplies by H, and shares among all products whatever work does not depend on them."""
    return vjp(functools.partial(grad(f.scalar, 1), theta), u)[1]


def products(f: BoundFunction, theta: Vector, u: Vector, colours: Vector, ends: Vector) -> Vector:
    """A row for each colour between two ends: the product of H with that colour's seed."""
    times, rows = _multiplier(f, theta, u), np.empty((ends[1] - ends[0], len(u)))
    for k in range(len(rows)):
        rows[k] = times(1.0 * (colours == ends[0] + k))[0]
    return rows


def slopes_of_products(
    f: BoundFunction, theta: Vector, u: Vector, colours: Vector, ends: Vector, weights: Vector
) -> tuple[Vector, Vector]:
    """The gradients of a weighted sum of those products."""

    def total(theta: Vector, u: Vector) -> float:
        times, found = _multiplier(f, theta, u), 0.0
        for k in range(ends[1] - ends[0]):
            found += times(1.0 * (colours == ends[0] + k))[0] @ weights[k]
        return found

    return grad(total, (0, 1))(theta, u)


def _twice(g: Function, u: Vector, v: Vector, w: Vector) -> Tree:
    return jvp(lambda x: jvp(g, (x,), (v,))[1], (u,), (w,))[1]


def slopes_of_curvature(
    f: BoundFunction, theta: Vector, u: Vector, v: Vector, w: Vector, weights: Vector | None = None
) -> tuple[Vector, Vector]:
    """The gradients of `v @ H @ w`, where the terms of H may have weights."""
    slopes = grad(functools.partial(_weighted, f, weights), (0, 1))
    return _twice(functools.partial(slopes, theta), u, v, w)


def hessian_pattern(f: BoundFunction, theta: Vector, u: Vector) -> csr_array:
    # Both are inputs, so that the pattern holds whichever branches either may take.
    return jacobian_pattern(lambda x, t: grad(f.scalar, 1)(no_gradient(t), x), u, theta)


def term_count(f: BoundFunction, theta: Vector, u: Vector) -> int:
    return count_terms(lambda x: np.float64(f.scalar(theta, x)), u)


def _terms(f: BoundFunction, ones: Vector, theta: Vector, u: Vector) -> Vector:
    return grad(_weighted, 1)(f, ones, theta, u)


def term_pattern(f: BoundFunction, ones: Vector, theta: Vector, u: Vector) -> csr_array:
    return jacobian_pattern(lambda x, t: _terms(f, ones, no_gradient(t), x), u, theta)


def term_curvatures(
    f: BoundFunction, ones: Vector, theta: Vector, u: Vector, v: Vector, w: Vector
) -> Vector:
    """Each term's share of `v @ H @ w`."""
    return _twice(functools.partial(_terms, f, ones, theta), u, v, w)
