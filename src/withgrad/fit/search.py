"""One search, from a start to a verdict, in whichever coordinates suit its end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from withgrad.fit import escapes
from withgrad.fit.coordinates import Coordinates
from withgrad.fit.curvature import ROUNDING, NotFinite
from withgrad.fit.doubts import Doubts
from withgrad.fit.model import DOMAIN_ERRORS
from withgrad.fit.objectives import Objective, OutOfEvaluations
from withgrad.fit.parameters import Parameters
from withgrad.fit.verdict import Outcome, cut_short, judged

_MOST_CHANGES = 3  # of coordinates
_AT_AN_EDGE = 1e-6  # a gap, relative to the coordinate


class Search(NamedTuple):
    space: Coordinates
    objective: Objective
    outcome: Outcome  # in the coordinates that are not random

    @property
    def entries(self) -> np.ndarray:
        """Where it ended, with any random effects at their start."""
        return self.space.entries_at(self.space.whole(self.outcome.found.x))


@dataclass
class Problem:
    entries: Parameters
    random: Sequence[str | int]
    objective: Callable[[Coordinates], Objective]
    refusal: str = ""  # of the compiler, which the user is told once

    def solved(self, start: np.ndarray) -> Search:
        """A chart may be singular on part of its set's edge, so a search that ends at the edge
        goes on in a chart that is regular there.
        """
        search = self._search(Coordinates(self.entries, start, random=self.random))
        for _ in range(_MOST_CHANGES):
            space, objective, outcome = before = search
            at_bound = outcome.found.at_bound & space.within(space.charted)[~space.is_random]
            is_spent = outcome.interrupted or objective.evaluations + 2 >= objective.budget
            if is_spent or not space.charted or outcome.converged and not at_bound.any():
                break
            better = Coordinates(self.entries, start, random=self.random, near=search.entries)
            if np.array_equal(better.owners, space.owners):
                break
            search = self._search(better, before)
            if search.outcome.value >= outcome.value - 1e6 * ROUNDING * abs(outcome.value):
                break
        return search

    def _search(self, space: Coordinates, before: Search | None = None) -> Search:
        objective = self.objective(space)
        objective.model.quiet = bool(self.refusal)
        with np.errstate(all="ignore"):
            try:
                objective.check_start()
                if before:
                    objective.evaluations += before.objective.evaluations
                    objective.probe(space.at(before.entries)[~space.is_random])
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
