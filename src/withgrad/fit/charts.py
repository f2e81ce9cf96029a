"""Each chart makes one of the user's leaves from its coordinates. Compiled code can use them.

`known` is the user's tree, with None for each leaf that has yet to be made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from withgrad.fit.constraints import Box, Constraint, shares
from withgrad.trees import Structure, leaves, unflatten

if TYPE_CHECKING:
    import pandas as pd

Tree = Any


@dataclass(frozen=True)
class Chart:
    """The leaf is its coordinates."""

    def forward(self, z: np.ndarray, known: Tree) -> np.ndarray:
        return z

    def inverse(self, x: np.ndarray, known: Tree) -> np.ndarray:
        return x

    def log_jacobian(self, z: np.ndarray, known: Tree) -> float:
        return 0.0

    def box(self, low: np.ndarray, high: np.ndarray) -> Box:
        """For the limits of the entries."""
        return Box(low, high, np.arange(len(low)))


@dataclass(frozen=True)
class Labelled(Chart):
    inner: Chart
    labels: pd.Index

    def forward(self, z: np.ndarray, known: Tree) -> np.ndarray:
        import pandas as pd

        values = self.inner.forward(z, known)
        return pd.Series(values, self.labels) if values.ndim == 1 else values

    def log_jacobian(self, z: np.ndarray, known: Tree) -> float:
        return self.inner.log_jacobian(z, known)


@dataclass(frozen=True)
class Held(Chart):
    """Only the entries at `loose` have coordinates."""

    values: np.ndarray
    loose: np.ndarray

    def forward(self, z: np.ndarray, known: Tree) -> np.ndarray:
        flat = self.values.flatten()
        flat[self.loose] = z
        return flat.reshape(self.values.shape) if self.values.ndim else flat[0]

    def inverse(self, x: np.ndarray, known: Tree) -> np.ndarray:
        return np.ravel(x)[self.loose]

    def box(self, low: np.ndarray, high: np.ndarray) -> Box:
        return Box(low[self.loose], high[self.loose], self.loose)


@dataclass(frozen=True)
class Stacked(Chart):
    """A constraint on each vector or matrix of a leaf, in an order of its own."""

    constraint: Constraint
    order: np.ndarray  # a row for each
    places: np.ndarray  # of the leaf's entries, in the ordered stack

    @classmethod
    def near(cls, constraint: Constraint, x: np.ndarray) -> Stacked:
        order = np.array(constraint.order(stack_of(x, constraint)))
        size, rank = order.shape[1], np.argsort(order)
        if constraint.axes == 2:  # both halves are read from one, so they are exactly equal
            rows, columns = rank[:, :, None], rank[:, None]
            rank = np.maximum(rows, columns) * size + np.minimum(rows, columns)
        places = rank.reshape(len(order), -1)
        places = places + places.shape[1] * np.arange(len(order))[:, None]
        return cls(constraint, order, places.reshape(x.shape))

    def _rows(self, z: np.ndarray) -> np.ndarray:
        return z.reshape(len(self.order), len(z) // len(self.order))

    def forward(self, z: np.ndarray, known: Tree) -> np.ndarray:
        return self.constraint.forward(self._rows(z), self.order.shape[1]).ravel()[self.places]

    def log_jacobian(self, z: np.ndarray, known: Tree) -> float:
        return self.constraint.log_jacobian(self._rows(z), self.order.shape[1])

    def inverse(self, x: np.ndarray, known: Tree) -> np.ndarray:
        ordered = np.empty(x.size)
        ordered[self.places] = x
        stack = stack_of(ordered.reshape(x.shape), self.constraint)
        if self.constraint.axes == 2:
            stack = np.tril(stack) + np.tril(stack, -1).mT
        return self.constraint.inverse(stack).ravel()

    def box(self, low: np.ndarray, high: np.ndarray) -> Box:
        one, count = self.constraint.box(self.order.shape[1]), len(self.order)
        entries = np.empty(self.places.size, int)
        entries[self.places.ravel()] = np.arange(self.places.size)
        owners = entries.reshape(count, -1)[:, one.owners]
        return Box(*(np.broadcast_to(a, owners.shape).ravel() for a in (one.low, one.high, owners)))


def stack_of(x: np.ndarray, constraint: Constraint) -> np.ndarray:
    return x.reshape(-1, *x.shape[-constraint.axes :])


@dataclass(frozen=True)
class Between(Chart):
    """Bounds that are a function of other leaves. A coordinate is the share of the way from one
    to the other, or the distance from the only one.
    """

    bounds: Callable[[Tree], tuple[Any, Any]]
    has_low: bool
    has_high: bool

    def ends(self, known: Tree) -> tuple[Any, Any]:
        low, high = self.bounds(known)
        return _end(low, self.has_low, -np.inf), _end(high, self.has_high, np.inf)

    def forward(self, z: np.ndarray, known: Tree) -> np.ndarray:
        low, high = self.ends(known)
        if not np.all(low <= high):
            raise ValueError("bounds that depend on other parameters leave no room")
        if self.has_low and self.has_high:
            return (1 - z) * low + z * high
        return low + z if self.has_low else high - z if self.has_high else z

    def inverse(self, x: np.ndarray, known: Tree) -> np.ndarray:
        low, high = self.ends(known)
        if self.has_low and self.has_high:
            return shares(x - low, high - low)
        return x - low if self.has_low else high - x if self.has_high else x

    def log_jacobian(self, z: np.ndarray, known: Tree) -> float:
        if not (self.has_low and self.has_high):
            return 0.0
        low, high = self.ends(known)
        return np.sum(np.broadcast_to(np.log(high - low), np.shape(z)))

    def box(self, low: np.ndarray, high: np.ndarray) -> Box:
        least = 0.0 if self.has_low or self.has_high else -np.inf
        return Box(least, 1.0 if self.has_low and self.has_high else np.inf, np.arange(len(low)))


def _end(end: Any, was_closed: bool, open_end: float) -> Any:
    if was_closed:
        return np.asarray(end)
    if end is not None and np.any(np.asarray(end) != open_end):
        raise TypeError("an end that a function of the parameters leaves open must always be open")
    return open_end


Stages = tuple[tuple[Chart | None, ...], ...]  # in each, the charts of the leaves that it makes


def assembled(structure: Structure, parts: Sequence[np.ndarray], stages: Stages) -> Tree:
    """The user's tree for each leaf's coordinates. With no stages, they are the leaves."""
    made: Sequence[np.ndarray | None] = [None for _ in parts] if stages else parts
    for stage in stages:
        known = unflatten(structure, made)
        made = [
            old if chart is None else chart.forward(z, known)
            for chart, z, old in zip(stage, parts, made)
        ]
    return unflatten(structure, made)


def log_jacobian(coordinates: Tree, tree: Tree, stages: Stages) -> float:
    total = 0.0
    for stage in stages:
        for chart, z in zip(stage, leaves(coordinates)):
            if chart is not None:
                total = total + chart.log_jacobian(z, tree)
    return total
