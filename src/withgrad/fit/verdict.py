"""What the end of a search means: whether it converged, and which standard errors hold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from withgrad.fit import escapes
from withgrad.fit.coordinates import Solution
from withgrad.fit.curvature import Spectral
from withgrad.fit.doubts import NEGLIGIBLE_GAIN, Doubts
from withgrad.fit.notices import listed
from withgrad.fit.objectives import Objective
from withgrad.fit.uncertainty import STRICTLY, Uncertainty, moves_alone


class Outcome(NamedTuple):
    found: Solution
    value: float
    converged: bool
    message: str
    variance: float = 1.0  # the factor on the inverse Hessian
    degrees_of_freedom: int | None = None
    interrupted: bool = False


def cut_short(objective: Objective, reason: str) -> Outcome:
    none = np.zeros(len(objective.best_x), bool)
    return Outcome(
        Solution(objective.best_x, None, none, none),
        objective.reported(objective.best_value),
        converged=False,
        message=f"Not converged: {reason}. These are the best parameters so far.",
    )


def judged(objective: Objective, doubts: Doubts, idle: np.ndarray) -> Outcome:
    """The coordinates that are `idle` move no parameter, since others are at their bounds."""
    here = doubts.here
    x = here.point.x
    if escapes.has_fallen(objective, doubts):
        moved = objective.parameters.blamed(objective.best_x != x)
        return cut_short(objective, f"the loss still falls as {moved} moves, against its slope")
    if objective.model.departs_from_python(x):
        return cut_short(
            objective,
            "the function has another value when it is not being differentiated (it may be "
            "random, or catch an error that arises only then)",
        )
    verdict = _Verdict(objective, doubts, idle)
    return Outcome(
        Solution(x, verdict.uncertainty(), verdict.on_bound, verdict.flat | verdict.running),
        objective.reported(here.point.value),
        converged=not verdict.faults,
        message=" ".join([*verdict.sentences(), *objective.notes]),
        variance=doubts.variance,
        degrees_of_freedom=doubts.degrees_of_freedom,
    )


class _Verdict:
    """What became of each parameter, as masks."""

    def __init__(self, objective: Objective, doubts: Doubts, idle: np.ndarray) -> None:
        here, parameters, variance = doubts.here, objective.parameters, doubts.variance
        x, slopes = here.point.x, here.point.gradient
        self.doubts, self.names = doubts, parameters.names
        self.fixed = parameters.low == parameters.high
        at_an_end = (x == objective.low) | (x == objective.high)
        at_an_end &= ~(self.fixed | objective.stranded)
        # Where `fences` stopped a parameter short of its bound, the rest must be worth nothing.
        gaps = np.min([doubts.size, x - parameters.low, parameters.high - x], axis=0)
        falling = at_an_end & ((np.abs(slopes) * gaps > doubts.real_fall) | (x == objective.fences))
        self.on_bound = at_an_end & ~(falling | doubts.level)

        self.runaway = np.hstack([doubts.runaway, moves_alone(objective.stranded, doubts.size)])
        errors = np.sqrt(variance) * np.linalg.norm(doubts.axes, axis=1)
        errors = np.minimum(errors, doubts.size)  # or one vague direction would hide another
        self.flat = here.flat | doubts.level & here.held
        self.running = Uncertainty.depends(self.runaway, errors) | doubts.level
        self.running &= ~(falling | self.flat)
        self.fading = doubts.fading & ~(self.flat | self.running | self.runaway.any())

        moving = objective.unsettled(here) & ~(self.flat | self.running) | falling
        curving_down = here.curving_down
        if self.runaway.size:  # its steps and rounding error reach the others, so ask less of them
            if np.sum((slopes @ doubts.axes) ** 2) < NEGLIGIBLE_GAIN * variance:
                moving = falling
            curving_down = curving_down & ~doubts.upward.all()
        self.is_no_minimum = curving_down.any() or moving.any()
        limits = objective.explain_limits(x, self.flat | self.running | self.on_bound)
        self.explanations, at_limit = limits.values(), np.isin(np.arange(len(x)), list(limits))
        at_limit |= idle
        self.flat, self.running = self.flat & ~at_limit, self.running & ~at_limit
        self.on_bound |= at_limit
        faults = {
            "the Hessian is indefinite in {}, so this is not a minimum": curving_down,
            "the loss still slopes in {} (it may have a kink, or no minimum)": moving,
            "{} unidentified: the loss does not curve there (it is flat, or has a kink)": self.flat,
            "{} unidentified: the loss levels off towards infinity, or another limit": self.running,
        }
        self.faults = [
            text.format(parameters.blamed(at)) for text, at in faults.items() if at.any()
        ]

    def sentences(self) -> Iterator[str]:
        yield f"Not converged: {'; '.join(self.faults)}." if self.faults else "Converged."
        yield from self.explanations
        if self.on_bound.any():
            yield f"At a bound, with no standard error: {listed(self.names, self.on_bound)}."
            yield "The other errors take that as fixed."
        if self.fading.any() and not self.faults:
            names = listed(self.names, self.fading)
            yield f"No standard error for {names}: the Hessian is singular."
        if self.doubts.degrees_of_freedom == 0:
            yield "No standard errors: there are no more residuals than parameters."
        if not isinstance(self.doubts.here, Spectral):
            yield "The Hessian was not formed: for standard errors, pass std_errors=True."

    def uncertainty(self) -> Uncertainty | None:
        doubts, here = self.doubts, self.doubts.here
        if not isinstance(here, Spectral):
            return None
        if self.is_no_minimum:
            return Uncertainty(
                doubts.axes[:, :0], moves_alone(~self.fixed, doubts.size), ~self.fixed
            )
        level = here.level_directions()
        level = level / np.max(np.abs(level) / doubts.size[:, None], axis=0, initial=0)
        alone = moves_alone(self.on_bound | self.fading | doubts.level & here.held, doubts.size)
        blind = [
            self.runaway,
            moves_alone(doubts.level, doubts.size),
            STRICTLY * level,
            STRICTLY * alone,
        ]
        unknown = (self.flat | self.running | self.fading | self.on_bound) & ~self.fixed
        return Uncertainty(np.sqrt(doubts.variance) * doubts.axes, np.hstack(blind), unknown)
