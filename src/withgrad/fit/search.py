"""One search, from a start to a verdict, in whichever coordinates suit its end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from withgrad.fit import escapes
from withgrad.fit.coordinates import LEAST_MARGIN, Coordinates
from withgrad.fit.curvature import ROUNDING, NotFinite
from withgrad.fit.doubts import NEGLIGIBLE_GAIN, Doubts
from withgrad.fit.model import DOMAIN_ERRORS
from withgrad.fit.objectives import Objective, OutOfEvaluations
from withgrad.fit.parameters import Parameters
from withgrad.fit.verdict import Outcome, cut_short, judged

_MOST_CHANGES = 5  # of coordinates
_STALLED = 1e-7  # a fall of the loss, relative to it
_LAPLACE_MARGIN = 1e-4  # the error of its gradient grows as the inverse square of this
_AT_AN_EDGE = 1e-6  # a gap, relative to the coordinate


class Search(NamedTuple):
    space: Coordinates
    objective: Objective
    outcome: Outcome  # in the coordinates that are not random

    @property
    def entries(self) -> np.ndarray:
        """Where it ended, with any random effects at their start."""
        return self.space.entries_at(self.space.whole(self.outcome.found.x))

    @property
    def singular(self) -> list[str]:
        at_bound = np.zeros(len(self.space.values), bool)
        at_bound[~self.space.is_random] = self.outcome.found.at_bound
        return self.space.singular(at_bound)


@dataclass
class Problem:
    entries: Parameters
    random: Sequence[str | int]
    objective: Callable[[Coordinates], Objective]
    refusal: str = ""  # of the compiler, which the user is told once

    def solved(self, start: np.ndarray) -> Search:
        """A search that ends at the edge of a set goes on in a chart that is regular there, and
        with a narrower margin if that would matter.
        """
        margin = _LAPLACE_MARGIN if self.random else LEAST_MARGIN
        search = self._search(self._space(start, start, margin))
        is_falling, has_stalled = self._loses_by_margin(search, start, start), False
        for _ in range(_MOST_CHANGES):
            space, objective, outcome = before = search
            at_bound = outcome.found.at_bound & space.within(space.charted)[~space.is_random]
            is_spent = outcome.interrupted or objective.evaluations + 2 >= objective.budget
            if is_spent or not space.charted or outcome.converged and not at_bound.any():
                break
            margin = max(margin / 100, LEAST_MARGIN) if is_falling else margin
            better = self._space(start, before.entries, margin)
            is_same_order = has_stalled or np.array_equal(better.owners, space.owners)
            if is_same_order and margin == space.margin:
                break
            search = self._search(better, before)
            is_falling = self._loses_by_margin(search, start, before.entries)
            has_stalled = search.outcome.value >= outcome.value - _STALLED * abs(outcome.value)
        return _with_singular_matrices(search, is_falling)

    def _space(self, start: np.ndarray, near: np.ndarray, margin: float) -> Coordinates:
        return Coordinates(self.entries, start, random=self.random, near=near, margin=margin)

    def _loses_by_margin(self, search: Search, start: np.ndarray, near: np.ndarray) -> bool:
        """Whether doubling the margin costs much, so that removing it might gain as much."""
        if not search.singular:
            return False
        wider = self.objective(self._space(start, near, 2 * search.space.margin))
        wider.model.quiet, x = True, search.outcome.found.x
        with np.errstate(all="ignore"):
            wider.check_start()
            cost = wider.value(x) - search.objective.value(x)
        return not cost < NEGLIGIBLE_GAIN * search.outcome.variance

    def _search(self, space: Coordinates, before: Search | None = None) -> Search:
        objective = self.objective(space)
        objective.model.quiet = bool(self.refusal)
        with np.errstate(all="ignore"):
            try:
                objective.check_start()
                if before:
                    objective.evaluations += before.objective.evaluations
                    objective.probe(space.at(before.entries)[~space.is_random])
                else:
                    _approach_from_inside(objective, space.within(space.charted)[~space.is_random])
                outcome = _concluded(objective, space)
            except OutOfEvaluations:
                outcome = cut_short(objective, f"it reached max_evaluations={objective.budget}")
            except NotFinite as error:
                names = objective.parameters.blamed(error.args[0])
                outcome = cut_short(objective, f"the curvature in {names} is not finite")
            except KeyboardInterrupt:
                if not objective.evaluations:
                    raise
                outcome = cut_short(objective, "it was interrupted")._replace(interrupted=True)
            except DOMAIN_ERRORS as error:
                if not objective.evaluations:
                    raise
                outcome = cut_short(objective, f"the derivatives failed ({error})")
        objective.model.missing.check_start()
        self.refusal = self.refusal or objective.model.refusal
        return Search(space, objective, outcome)


def _with_singular_matrices(search: Search, is_falling: bool) -> Search:
    outcome, names = search.outcome, search.singular
    if is_falling:
        reason = f"the loss still falls as {', '.join(names)} becomes singular"
        outcome = cut_short(search.objective, reason)._replace(interrupted=outcome.interrupted)
    else:
        remarks = [f"{name} is singular." for name in names]
        outcome = outcome._replace(message=" ".join([outcome.message, *remarks]))
    return search._replace(outcome=outcome)


def _approach_from_inside(objective: Objective, charted: np.ndarray) -> None:
    """Goes at most half way to any edge. A first long step would land on one, where a mixture's
    component has no weight, and so no slope to bring it back.
    """
    x, low, high = objective.best_x, objective.low, objective.high
    if not np.isfinite([low[charted], high[charted]]).any():
        return
    objective.low, objective.high = (np.where(charted, (x + end) / 2, end) for end in (low, high))
    try:
        objective.approach(x, None, briefly=True)
    finally:
        objective.low, objective.high = low, high


def _concluded(objective: Objective, space: Coordinates) -> Outcome:
    doubts, outer = escapes.search(objective), ~space.is_random
    if _moves_to_edge(objective, doubts, space.within(space.charted)[outer]):
        doubts = escapes.search(objective)
    suspects = np.zeros(len(outer), bool)
    suspects[outer] = doubts.parameters
    return judged(objective, doubts, space.idle(space.whole(doubts.here.point.x), suspects)[outer])


def _moves_to_edge(objective: Objective, doubts: Doubts, charted: np.ndarray) -> bool:
    """A Cholesky factor's slope vanishes at its bound, so Newton's method never quite arrives."""
    x, value, reach = doubts.here.point.x, doubts.here.point.value, _AT_AN_EDGE * doubts.size
    edge = np.where(charted & (x - objective.low < reach), objective.low, x)
    edge = np.where(charted & (objective.high - x < reach), objective.high, edge)
    if np.array_equal(edge, x) or not (there := objective.value(edge)) <= (
        value + 10 * ROUNDING * abs(value)
    ):
        return False
    objective.best_x, objective.best_value = edge, there
    return True
