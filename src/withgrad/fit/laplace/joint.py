"""The joint density as a function of two vectors, the fixed parameters and the random effects."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from withgrad import grad, jvp, no_gradient, vjp
from withgrad.extend import (
    TooDear,
    count_terms,
    frugally,
    in_full,
    jacobian_pattern,
    unless_it_solves,
    with_weighted_terms,
)
from withgrad.fit.charts import Stages, assembled
from withgrad.fit.coordinates import Coordinates, Subset
from withgrad.fit.model import BoundFunction, Function, Model, finite_gradient
from withgrad.fit.parameters import Layout, Tree
from withgrad.trees import flatten

Vector = np.ndarray
Slopes = tuple[Vector, Vector]  # in the parameters, and in the effects

_MOST_FOR_ONE_PROGRAM = 5000  # effects; with more, its slower runs can cost more than it saves
_FAINT = -24  # a power of two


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


class _Orders(NamedTuple):
    """The value and gradients, and how those change as the effects move in two directions."""

    value: float
    slopes: Slopes
    along_v: Slopes
    along_w: Slopes
    along_both: Slopes


class _NotFinite(Exception):
    """Its argument is the value."""


class Joint(Model):
    """Runs the kernels below. In each, `theta` is fixed and `u` is random.

    A solver is slow to compile, and its search is much of the work for any order of derivative.
    So for a density with one, a single program gives all the orders.
    """

    def __init__(self, function: Function, split: Split, args: object) -> None:
        layout = split.layout()
        super().__init__(function, layout, args)  # type: ignore[arg-type]
        self.kind, self.is_random = (self.kind, layout.sides), split.is_random
        self.of_whole = Model(function, split.parameters.layout, args, quiet=True)
        self.has_declined = False  # to compile a program for the first order alone
        self.all_orders, self.is_optional = _all_orders_frugally, False

    @property
    def has_one_program(self) -> bool:
        return self.has_declined and not self.refusal

    @contextlib.contextmanager
    def optionally(self, is_optional: bool) -> Iterator[None]:
        """Inside, a point raises `TooDear` if it needs more code, as where an ODE is stiff."""
        outside, self.is_optional = self.is_optional, self.is_optional or is_optional
        try:
            yield
        finally:
            self.is_optional = outside

    def point(self, theta: Vector, u: Vector) -> tuple[float, Vector]:
        """The value, and its slopes in the effects."""
        if self.has_one_program:
            orders = self._orders(theta, u)
            return orders.value, orders.slopes[1]
        if len(u) > _MOST_FOR_ONE_PROGRAM or self.has_declined:
            return self.run(_value_and_slopes, theta, u)
        found = self.run(_value_and_slopes_unless_it_solves, theta, u)
        self.has_declined = found is None
        return found or self.point(theta, u)

    def products(self, theta: Vector, u: Vector, vectors: Iterable[Vector]) -> Iterator[Vector]:
        """`H @ v` for each of the vectors."""
        for v in (rest := iter(vectors)):
            if not self.has_one_program:
                yield self.run(_product, theta, u, v)
                continue
            orders = self._orders(theta, u, v, w := next(rest, None))
            yield orders.along_v[1]
            if w is not None:
                yield orders.along_w[1]

    def fixed_slopes(self, theta: Vector, u: Vector, v: Vector) -> Vector:
        """The gradient in `theta`, plus its derivative as `u` moves along `v`."""
        if not self.has_one_program:
            return self.run(_fixed_slopes, theta, u, v)
        orders = self._orders(theta, u, v)
        return orders.slopes[0] + orders.along_v[0]

    def slopes_of_curvature(self, theta: Vector, u: Vector, v: Vector, w: Vector) -> Slopes:
        if not self.has_one_program:
            return self.run(slopes_of_curvature, theta, u, v, w)
        return self._orders(theta, u, v, w).along_both

    def _orders(
        self, theta: Vector, u: Vector, v: Vector | None = None, w: Vector | None = None
    ) -> _Orders:
        """The directions are made too faint to sway a solver's steps, which then suit the slopes
        and are the same for every order.
        """
        v, w = (np.zeros(len(u)) if x is None else x for x in (v, w))
        a, b = (math.frexp(np.abs(x).max())[1] - _FAINT for x in (v, w))
        arrays, powers = (theta, u, np.ldexp(v, -a), np.ldexp(w, -b)), (0, a, b, a + b)
        try:
            value, *parts = self.run(self.all_orders, *arrays)
        except _NotFinite as error:
            return _Orders(error.args[0], *[(np.zeros(len(theta)), np.zeros(len(u)))] * 4)
        except TooDear:
            if self.is_optional:
                raise
            self.all_orders = _all_orders_in_full
            return self._orders(theta, u, v, w)
        return _Orders(
            value, *[(np.ldexp(x, k), np.ldexp(y, k)) for (x, y), k in zip(parts, powers)]
        )

    def departs_from_python(self, x: Vector) -> bool:
        """For the fixed parameters `x`, and the effects' start."""
        whole = self.of_whole.bound.layout.vector(self.bound.layout.template)
        whole[~self.is_random], self.of_whole.refusal = x, self.refusal
        return self.of_whole.departs_from_python(whole)


def value(f: BoundFunction, theta: Vector, u: Vector) -> float:
    return f.scalar(theta, u)


def _value_and_slopes(f: BoundFunction, theta: Vector, u: Vector) -> tuple[float, Vector]:
    return finite_gradient(functools.partial(f.scalar, theta), u)


def _value_and_slopes_unless_it_solves(
    f: BoundFunction, theta: Vector, u: Vector
) -> tuple[float, Vector] | None:
    return unless_it_solves(lambda: _value_and_slopes(f, theta, u))


def _all_orders(f: BoundFunction, theta: Vector, u: Vector, v: Vector, w: Vector) -> _Orders:
    def first(x: Vector) -> tuple[float, Slopes]:
        value, pullback = vjp(f.scalar, theta, x)
        if not np.isfinite(value):  # its NaNs and ties would each cost another compilation
            raise _NotFinite(float(no_gradient(value)))
        return no_gradient(value), pullback(1.0)

    ((value, slopes), (_, along_v)), ((_, along_w), (_, along_both)) = jvp(
        lambda x: jvp(first, (x,), (v,)), (u,), (w,)
    )
    return _Orders(float(value), slopes, along_v, along_w, along_both)


def _all_orders_frugally(
    f: BoundFunction, theta: Vector, u: Vector, v: Vector, w: Vector
) -> _Orders:
    return frugally(lambda: _all_orders(f, theta, u, v, w))


def _all_orders_in_full(
    f: BoundFunction, theta: Vector, u: Vector, v: Vector, w: Vector
) -> _Orders:
    return in_full(lambda: _all_orders(f, theta, u, v, w))


def _weighted(f: BoundFunction, weights: Vector | None, theta: Vector, u: Vector) -> float:
    if weights is None:
        return f.scalar(theta, u)
    return with_weighted_terms(lambda x: np.float64(f.scalar(theta, x)), u, weights)


def _fixed_slopes(f: BoundFunction, theta: Vector, u: Vector, v: Vector) -> Vector:
    slopes, changes = jvp(functools.partial(grad(f.scalar), theta), (u,), (v,))
    return slopes + changes


def _product(f: BoundFunction, theta: Vector, u: Vector, v: Vector) -> Vector:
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
