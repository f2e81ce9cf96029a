"""The two kinds of box that learners are made of."""

from __future__ import annotations

from collections.abc import Callable

from withgrad.learn.boxes import by_column, vector_from
from withgrad.learn.data import own_copy
from withgrad.learn.errors import Error
from withgrad.learn.optimizers import Optimizer
from withgrad.learn.wiring import (
    Array,
    Box,
    Noise,
    Params,
    Step,
    Tree,
    run,
    signature_of,
    summary,
    trace,
)
from withgrad.trees import tree_map

StepSize = float | Callable[[float], float]


class GradientPart(Box):
    """What the functor L makes of a Para, whose `steps` it holds."""

    def __init__(
        self,
        steps: tuple[Step, ...],
        dom: int,
        cod: int,
        error: Error,
        step: StepSize,
        optimizer: Optimizer,
    ) -> None:
        self.steps, self.error, self.step, self.optimizer = steps, error, step, optimizer
        self.dom, self.cod, self.name = dom, cod, summary(steps)
        self.circuit = trace(dom, steps)
        self.needs_batch = any(node.box.needs_batch for node in self.circuit.nodes)

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        return run(self.circuit, entries, a, rng)

    def descend(self, p: Tree, state: Tree, g: Tree, count: float) -> tuple[Tree, Tree]:
        """One entry and its optimiser's state, after an update."""
        state, direction = self.optimizer.direction(state, p, g, count)
        step = self.step(count) if callable(self.step) else self.step
        return tree_map(lambda leaf, d: leaf - step * d, p, direction), state

    def signature(self) -> tuple[object, ...]:
        return (signature_of(self.circuit), self.error.name, type(self.optimizer))


class BimonoidPart(GradientPart):
    """Add, copy, zero or discard. Every multiple of the squared error gives the same learner."""


class HandWrittenPart(Box):
    """A user's three functions."""

    def __init__(
        self, functions: tuple[Callable[..., Tree], ...], dom: int, cod: int, name: str
    ) -> None:
        self._implement, self._update, self._request = functions
        self.dom, self.cod, self.name = dom, cod, name

    def run(self, entries: Params, a: Array, rng: Noise) -> Array:
        p, name = entries[0] if entries else None, f"{self.name}'s implement"
        return by_column(
            lambda x: vector_from(name, self._implement(p, x.copy()), self.cod), a, self.cod
        )

    def request(self, entries: Params, a: Array, b: Array) -> Array:
        wanted = self._request(entries[0] if entries else None, a.copy(), b.copy())
        return vector_from(f"{self.name}'s request", wanted, self.dom)

    def update(self, p: Tree, a: Array, b: Array) -> Tree:
        # It gets copies, so that an update written in place leaves the caller's values alone.
        updated = self._update(tree_map(own_copy, p), a.copy(), b.copy())
        if updated is None and p is not None:
            raise TypeError(f"{self.name}'s update returned None, not its new parameters")
        return updated
