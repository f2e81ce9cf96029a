"""What the fitters move: a vector in a box, from which charts make the user's parameters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from withgrad.fit.charts import Between, Chart, Held, Stacked
from withgrad.fit.constraints import Constraint, Covariance
from withgrad.fit.model import BoundFunction, Function, Model
from withgrad.fit.notices import listed
from withgrad.fit.parameters import Layout, Parameters, Tree
from withgrad.fit.uncertainty import STRICTLY, Errors, moves_alone
from withgrad.trees import flatten, unflatten

LEAST_MARGIN = 1e-10  # by which a matrix's correlations stop short of its being singular
_IDLE = 1e-9  # a change in an entry, relative to its leaf


class Solution(NamedTuple):
    x: np.ndarray
    uncertainty: Errors | None
    at_bound: np.ndarray
    unidentified: np.ndarray


class Coordinates(Parameters):
    """Its layout makes the user's tree, whose own parameters are `entries`.

    `start` and `near` are vectors of entries: the charts suit the second, or else the first.
    `random` names the effects to be integrated out.
    For `sampling`, the charts suit a chain, and an entry that is held fixed has no coordinate.
    """

    def __init__(
        self,
        entries: Parameters,
        start: np.ndarray | None = None,
        *,
        random: Sequence[str | int] = (),
        sampling: bool = False,
        near: np.ndarray | None = None,
        margin: float = LEAST_MARGIN,
    ) -> None:
        self.entries, self.random = entries, _leaves_named(entries, random)
        self.margin = margin
        start = entries.values if start is None else start
        entries.check_start(start)
        near = start if near is None else near
        self.charts = {name: self._chart(name, near, sampling) for name in entries.leaves}
        self.charted = [name for name, chart in self.charts.items() if chart != Chart()]
        parts = self._parts(start)

        items, structure = flatten(entries.layout.template)
        offsets, count, boxes = [0] * len(items), 0, []
        self.leaves = {}
        for name, part in parts.items():
            span, k = entries.span(name), entries.slots[name]
            low, high, owners = self.charts[name].box(entries.low[span], entries.high[span])
            boxes.append(np.broadcast_arrays(low, high, span.start + owners))
            items[k], offsets[k], self.leaves[name] = part[()], count, (count, part.shape)
            count += part.size
        self.low, self.high, self.owners = map(np.concatenate, zip(*boxes))
        stages = entries.staged(self._stages()) if self.charted else entries.layout.stages
        self.layout = Layout(unflatten(structure, items), tuple(offsets), stages)
        self.values = self.at(start)
        self.is_random = self.within(self.random)

    def _chart(self, name: str, near: np.ndarray, sampling: bool) -> Chart:
        entries, rule = self.entries, self.entries.rules.get(name)
        if isinstance(rule, Constraint):
            rule = rule.for_use(name in self.random, self.margin)
            return Stacked.near(rule.for_sampling() if sampling else rule, entries.part(near, name))
        if rule:
            return _between(rule, entries, name)
        is_loose = (entries.low < entries.high)[entries.span(name)]
        if sampling and not is_loose.all():
            return Held(entries.part(entries.values, name), np.flatnonzero(is_loose))
        return Chart()

    def _stages(self) -> list[dict[str, Chart]]:
        """A function of other leaves waits for a stage at which it needs none that is missing."""
        waiting = {name: c for name, c in self.charts.items() if isinstance(c, Between)}
        stages = [{name: c for name, c in self.charts.items() if name not in waiting}]
        while waiting:
            items, structure = flatten(self.entries.layout.tree(self.entries.values))
            for name in [*waiting, *self.random]:
                items[self.entries.slots[name]] = None
            known = unflatten(structure, items)
            ready = [name for name, chart in waiting.items() if self._can_make(chart, known)]
            if not ready:
                raise ValueError(
                    f"the bounds of {', '.join(waiting)} depend on themselves, on each other or "
                    "on random effects: let each depend only on other parameters, with no circle"
                )
            stages.append({name: waiting.pop(name) for name in ready})
        return stages

    def _can_make(self, chart: Between, known: Tree) -> bool:
        expected = chart.ends(self.entries.layout.tree(self.entries.values))
        try:
            return all(map(np.array_equal, chart.ends(known), expected))
        except (TypeError, ValueError, AttributeError, IndexError):  # it has met a None
            return False

    def _parts(self, x: np.ndarray) -> dict[str, np.ndarray]:
        entries, tree = self.entries, self.entries.layout.tree(x)
        return {
            name: np.asarray(chart.inverse(entries.part(x, name), tree))
            for name, chart in self.charts.items()
        }

    def at(self, x: np.ndarray) -> np.ndarray:
        """The coordinates of a vector of entries."""
        parts = [part.ravel() for part in self._parts(x).values()]
        return np.clip(np.concatenate(parts), self.low, self.high)

    def locate(self, start: Tree) -> np.ndarray:
        """The coordinates of another start."""
        x = self.entries.read(start)
        self.entries.check_start(x)
        return self.at(x)

    def entries_at(self, z: np.ndarray) -> np.ndarray:
        if not self.charted:
            return z
        x = self.entries.layout.vector(self.layout.tree(z))
        return np.clip(x, self.entries.low, self.entries.high)

    def to_entries(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries for many points, each along the last axis, and their log Jacobians."""
        if not self.charted:
            return z, np.zeros(z.shape[:-1])
        rows = np.ascontiguousarray(z.reshape(-1, z.shape[-1]))
        x, logs = np.empty((len(rows), len(self.entries.values))), np.empty(len(rows))
        self._model().run(_fill_rows, rows, x, logs)
        x = np.clip(x, self.entries.low, self.entries.high)
        return x.reshape(*z.shape[:-1], x.shape[-1]), logs.reshape(z.shape[:-1])

    def _model(self) -> Model:
        return Model(_entries, self.layout, (self.entries.layout,), quiet=True)

    def whole(self, x: np.ndarray) -> np.ndarray:
        """All the coordinates, for those that are not random."""
        z = self.values.copy()
        z[~self.is_random] = x
        return z

    def idle(self, z: np.ndarray, suspects: np.ndarray) -> np.ndarray:
        """The coordinates that move no entry, as when an interval has shrunk to a point."""
        suspects = suspects & self.within(self.charted) & np.isfinite(self.high - self.low)
        for i in np.flatnonzero(suspects).tolist():
            ends = [np.where(np.arange(len(z)) == i, end, z) for end in (self.low, self.high)]
            span = self.entries.span(self.leaf_of(i))
            low, high = (self.entries_at(end)[span] for end in ends)
            size = np.abs([low, self.entries.values[span]]).max()
            suspects[i] = np.abs(high - low).max() <= _IDLE * size
        return suspects

    def on_users_scale(self, found: Solution) -> Solution:
        """By the delta method, with the entry that stands for each bound taken as fixed."""
        if not self.charted:
            return found
        entries, x, uncertainty = self.entries, self.entries_at(found.x), found.uncertainty
        is_charted = entries.within(self.charted)
        at_bound = self._owned(found.at_bound)
        if uncertainty is not None:
            at_bound |= ((x == entries.low) | (x == entries.high)) & is_charted
            at_bound &= entries.low < entries.high
            undefined = at_bound | self._owned(np.isnan(uncertainty.errors())) & ~is_charted
            jacobian = self._model().compact_jacobian(found.x, len(x))
            sizes = np.maximum(np.abs(x), np.where(entries.values == 0, 1, np.abs(entries.values)))
            uncertainty = uncertainty.holding(found.at_bound).derived(jacobian, undefined)
            uncertainty = uncertainty.blind_to(STRICTLY * moves_alone(at_bound, sizes))
        vague = entries.within(n for n in self.charted if found.unidentified[self.span(n)].any())
        if uncertainty is not None:
            vague &= np.isnan(uncertainty.errors()) & ~at_bound
        return Solution(
            x, uncertainty, at_bound, vague | self._owned(found.unidentified) & ~is_charted
        )

    def _owned(self, chosen: np.ndarray) -> np.ndarray:
        """Marks the entry that each chosen coordinate stands for, and its mirror image."""
        marks = np.zeros(len(self.entries.values), bool)
        marks[self.owners[chosen]] = True
        for name, rule in self.entries.rules.items():
            if isinstance(rule, Covariance):
                part = self.entries.part(marks, name)
                part |= part.mT
        return marks

    def singular(self, at_bound: np.ndarray) -> list[str]:
        """The matrices that some coordinates make singular, by being at their bounds."""
        rules = self.entries.rules
        matrices = [name for name in rules if isinstance(rules[name], Covariance)]
        return [name for name in matrices if at_bound[self.span(name)].any()]

    @functools.cached_property
    def names(self) -> list[str]:
        return [self.entries.names[i] for i in self.owners.tolist()]

    def name(self, i: int) -> str:
        return self.entries.name(self.owners[i])

    def blamed(self, chosen: np.ndarray) -> str:
        """A constraint's coordinate may move any of its entries, so it has the name of all."""
        whole = [name for name in self.charted if isinstance(self.charts[name], Stacked)]
        names = [name for name in whole if chosen[self.span(name)].any()]
        names += [self.names[i] for i in np.flatnonzero(chosen & ~self.within(whole)).tolist()]
        return listed(names, np.ones(len(names), bool))


class Subset(Parameters):
    """Some of the coordinates, as one vector that keeps their names."""

    def __init__(self, whole: Coordinates, chosen: np.ndarray) -> None:
        self.whole, self.chosen = whole, chosen
        self.values, self.low, self.high = (
            a[chosen] for a in (whole.values, whole.low, whole.high)
        )
        self.layout, self.leaves = Layout(self.values, (0,)), {}
        self.names = [whole.name(i) for i in np.flatnonzero(chosen).tolist()]

    def blamed(self, chosen: np.ndarray) -> str:
        marks = self.chosen.copy()
        marks[self.chosen] = chosen
        return self.whole.blamed(marks)


def _entries(tree: Tree, layout: Layout) -> np.ndarray:
    return layout.vector(tree)


def _fill_rows(f: BoundFunction, z: np.ndarray, x: np.ndarray, logs: np.ndarray) -> None:
    for i in range(len(z)):
        tree = f.layout.tree(z[i])
        x[i], logs[i] = f.function(tree, *f.args), f.layout.log_jacobian(z[i], tree)


def _leaves_named(entries: Parameters, keys: Sequence[str | int]) -> list[str]:
    def is_in(name: str, key: str | int) -> bool:
        path = key if isinstance(key, str) else f"p[{key}]"
        return name == path or name.startswith((f"{path}.", f"{path}["))

    for key in keys:
        if not any(is_in(name, key) for name in entries.leaves):
            raise ValueError(f"random names {key!r}, but the start has only {list(entries.leaves)}")
    return [name for name in entries.leaves if any(is_in(name, key) for key in keys)]


def _between(bounds: Function, entries: Parameters, name: str) -> Between:
    low, high = entries.ends_of(name, entries.values)
    if any(np.isfinite(end).any() and not np.isfinite(end).all() for end in (low, high)):
        raise ValueError(f"each end of the bounds of {name} must be open for all entries or none")
    return Between(bounds, bool(np.isfinite(low).all()), bool(np.isfinite(high).all()))
