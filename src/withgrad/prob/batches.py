"""Many paths at once, in NumPy arrays: how uncompiled Monte Carlo stays quick.

Each path has the same noise and the same outcome as it would have alone.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from withgrad.extend import Array, is_numeric, is_scalar
from withgrad.prob import columns
from withgrad.prob.checks import as_measure, on_outcome
from withgrad.prob.columns import Column
from withgrad.prob.paths import Path, Shape
from withgrad.prob.types import Function, KernelFunction, Outcome

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure


class Batch(Path):
    """Paths that all draw from the same measure. Outcomes are columns."""

    def __init__(
        self,
        states: np.ndarray,
        by_score: bool,
        pinned: Array,
        tag: Array = None,
        nudge: Array | None = None,
    ) -> None:
        super().__init__(states, by_score, np.broadcast_to(pinned, states.shape), tag, nudge)
        self.size = len(states)
        self.log_weight, self.boundary_mass = np.zeros(self.size), np.zeros(self.size)
        self.choices = np.zeros(self.size)
        self.impossible_mass, self.uniforms = np.zeros(self.size), np.zeros(self.size, np.int64)

    def positions(self, first: Array, stride: int, shape: Shape) -> tuple[Array, int]:
        count = math.prod(shape)
        return (first[:, None] + stride * np.arange(count)).reshape(self.size, *shape), count

    def total(self, x: Array) -> Array:
        return np.sum(np.reshape(x, (self.size, -1)), axis=1)

    def select(self, outcomes: Outcome, index: Array) -> Column:
        column = outcomes if is_numeric(outcomes) else columns.stack(list(outcomes))
        return columns.take(column, index)

    def repeat(self, outcome: Outcome) -> Column:
        return self.select([outcome], np.zeros(self.size, np.int64))

    def numbers(self, outcome: Column) -> Array:
        return columns.as_numbers(outcome)

    def apply(self, function: Function, x: Column) -> Column:
        return columns.apply(function, x)

    def _part(self, kind: type[Path], rows: Array) -> Path:
        """Some of the paths, to go on from where they are. `_absorb` takes their reports back."""
        pinned = self.pinned[rows] - 2 * self.uniforms[rows]
        nudge = None if self.nudge is None else self.nudge[rows]
        part = kind(self.state[rows], self.by_score, pinned, self.tag, nudge)
        part.depth = self.depth + 1
        return part

    def _absorb(
        self,
        state: Array,
        log_weight: Array,
        boundary_mass: Array,
        impossible_mass: Array,
        uniforms: Array,
        choices: Array,
    ) -> None:
        self.state, self.impossible_mass = state, self.impossible_mass + impossible_mass
        self.log_weight, self.boundary_mass = (
            self.log_weight + log_weight,
            self.boundary_mass + boundary_mass,
        )
        self.uniforms, self.choices = self.uniforms + uniforms, self.choices + choices

    def follow(self, kernel: KernelFunction, x: Column) -> Column:
        def run(path: Path, given: Array) -> tuple[Column, ...]:
            measure = as_measure(on_outcome(kernel, given))
            # A discrete outcome may agree by luck, so the parameters are compared as well.
            parameters = getattr(measure, "parameters", (0.0,))
            return _report(path, measure), tuple([path.repeat(p) for p in parameters])

        found = columns.all_at_once(
            lambda given: run(self._part(ParameterBatch, slice(None)), given),
            lambda row, k: run(self._part(Path, k), row),
            x,
        )
        outcome, *reports = self._in_groups(kernel, x) if found is None else found[0]
        self._absorb(*reports)
        return outcome

    def _in_groups(self, kernel: KernelFunction, x: Column) -> list[Column]:
        """Calls the kernel once per different outcome, and draws from like measures at once."""
        first, which = columns.distinct(x)
        measures = [
            as_measure(on_outcome(kernel, row)) for row in columns.rows(columns.take(x, first))
        ]
        groups: dict[type | int, list[int]] = {}
        for k, measure in enumerate(measures):
            parameters = getattr(measure, "parameters", None)
            stacks = parameters is not None and all(map(is_scalar, parameters))
            groups.setdefault(type(measure) if stacks else k, []).append(k)
        by_measure = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
        reports, order = [], []
        for members in groups.values():
            rows = np.concatenate([by_measure[k] for k in members])
            reports.append(self._group_report(rows, [measures[k] for k in members], which[rows]))
            order.append(rows)
        back = np.argsort(np.concatenate(order))
        return [columns.take(columns.joined(list(parts)), back) for parts in zip(*reports)]

    def _group_report(self, rows: Array, measures: list[Any], which: Array) -> tuple[Column, ...]:
        """Draws for some rows from one measure, or from several that differ only in parameters."""
        if len(rows) == 1:
            report = _report(self._part(Path, rows[0]), measures[0])
            return tuple([columns.stack([part]) for part in report])
        if len(measures) == 1:
            return _report(self._part(Batch, rows), measures[0])
        spread = np.unique(which, return_inverse=True)[1]
        table = zip(*[measure.parameters for measure in measures])
        stacked = type(measures[0])(*[np.array(column)[spread] for column in table])
        return _report(self._part(ParameterBatch, rows), stacked)


def _report(path: Path, measure: Measure) -> tuple[Column, ...]:
    outcome = measure._draw(path)
    return (
        outcome,
        path.state,
        path.log_weight,
        path.boundary_mass,
        path.impossible_mass,
        path.uniforms,
        path.choices,
    )


class ParameterBatch(Batch):
    """Paths that draw numbers from a measure whose parameters hold one entry for each path."""

    def positions(self, first: Array, stride: int, shape: Shape) -> tuple[Array, int]:
        if shape not in ((), (self.size,)):
            raise ValueError("the paths do not each draw one number")
        return first, 1

    def repeat(self, outcome: Outcome) -> Column:
        if type(outcome) is tuple:
            return tuple([self.repeat(part) for part in outcome])
        return np.broadcast_to(outcome, (self.size,))

    def apply(self, function: Function, x: Column) -> Column:
        return self.repeat(Path.apply(self, function, columns.rows_last(x)))

    def follow(self, kernel: KernelFunction, x: Column) -> Column:
        return Path.follow(self, kernel, columns.rows_last(x))
