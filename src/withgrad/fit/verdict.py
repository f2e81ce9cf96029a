"""What the end of a search means: whether it converged, and which standard errors hold."""

from __future__ import annotations

import numpy as np

from withgrad.fit import escapes
from withgrad.fit.curvature import Spectral
from withgrad.fit.doubts import NEGLIGIBLE_GAIN, Doubts
from withgrad.fit.notices import listed
from withgrad.fit.objectives import Objective
from withgrad.fit.results import Fit
from withgrad.fit.uncertainty import Uncertainty

_STRICTLY = 1e4  # a quantity may depend a little on a runaway, but hardly at all on these


def cut_short(objective: Objective, reason: str) -> Fit:
    return Fit(
        objective.parameters,
        objective.best_x,
        objective.reported(objective.best_value),
        converged=False,
        message=f"Not converged: {reason}. These are the best parameters so far.",
        evaluations=objective.evaluations,
    )


def judged(objective: Objective, doubts: Doubts) -> Fit:
    here, parameters, variance = doubts.here, objective.parameters, doubts.variance
    names, x, slopes = parameters.names, here.point.x, here.point.gradient
    if escapes.has_fallen(objective, doubts):
        moved = listed(names, objective.best_x != x)
        return cut_short(objective, f"the loss still falls as {moved} moves, against its slope")
    if objective.model.departs_from_python(x):
        return cut_short(
            objective,
            "the function has another value when it is not being differentiated (it may be "
            "random, or catch an error that arises only then)",
        )

    fixed, stranded = parameters.low == parameters.high, objective.stranded
    on_bound = ((x == objective.low) | (x == objective.high)) & ~(fixed | stranded)
    # Where `fences` stopped a parameter short of its bound, the rest must be worth nothing.
    gaps = np.min([doubts.size, x - parameters.low, parameters.high - x], axis=0)
    falling = on_bound & ((np.abs(slopes) * gaps > doubts.real_fall) | (x == objective.fences))
    on_bound &= ~(falling | doubts.level)

    runaway = np.hstack([doubts.runaway, _moves(doubts, stranded)])
    errors = np.sqrt(variance) * np.linalg.norm(doubts.axes, axis=1)
    flat = here.flat | doubts.level & here.held
    running = (Uncertainty.depends(runaway, errors) | doubts.level) & ~(falling | flat)
    moving = objective.unsettled(here) & ~(flat | running) | falling
    curving_down = here.curving_down
    if runaway.size:  # its steps and its rounding error reach the others, so ask less of them
        if np.sum((slopes @ doubts.axes) ** 2) < NEGLIGIBLE_GAIN * variance:
            moving = falling
        curving_down = curving_down & ~doubts.upward.all()

    faults = {
        "the Hessian is indefinite in {}, so this is not a minimum": curving_down,
        "the loss still slopes in {} (it may have a kink, or no minimum)": moving,
        "{} unidentified: the loss does not curve there (it is flat, or has a kink)": flat,
        "{} unidentified: the loss levels off on the way to infinity, or another limit": running,
    }
    found = [text.format(listed(names, where)) for text, where in faults.items() if where.any()]
    sentences = [f"Not converged: {'; '.join(found)}." if found else "Converged."]
    if on_bound.any():
        sentences.append(
            f"At a bound, with no standard error: {listed(names, on_bound)}. "
            "The other errors take that as fixed."
        )
    fading = doubts.fading & ~(flat | running | runaway.any())
    if fading.any() and not found:
        sentences.append(f"No standard error for {listed(names, fading)}: the Hessian is singular.")
    if doubts.degrees_of_freedom == 0:
        sentences.append("No standard errors: there are no more residuals than parameters.")

    uncertainty = None
    if isinstance(here, Spectral):
        if curving_down.any() or moving.any():
            axes, blind = doubts.axes[:, :0], _moves(doubts, ~fixed)
        else:
            axes, level = np.sqrt(variance) * doubts.axes, here.level_directions()
            level = level / np.max(np.abs(level) / doubts.size[:, None], axis=0)
            alone = _moves(doubts, on_bound | fading | doubts.level & here.held)
            blind = np.hstack(
                [runaway, _moves(doubts, doubts.level), _STRICTLY * level, _STRICTLY * alone]
            )
        unknown = (flat | running | fading | on_bound | curving_down.any() | moving.any()) & ~fixed
        uncertainty = Uncertainty(axes, blind, unknown)
    else:
        sentences.append("The Hessian was not formed: for standard errors, pass std_errors=True.")
    return Fit(
        parameters,
        x,
        objective.reported(here.point.value),
        converged=not found,
        message=" ".join(sentences + objective.notes),
        evaluations=objective.evaluations,
        uncertainty=uncertainty,
        degrees_of_freedom=doubts.degrees_of_freedom,
        at_bound=on_bound,
        unidentified=flat | running,
        reading=objective.reading,
    )


def _moves(doubts: Doubts, chosen: np.ndarray) -> np.ndarray:
    """A column for each chosen parameter, which moves it alone by its own size."""
    return (np.arange(len(chosen))[:, None] == np.flatnonzero(chosen)) * doubts.size[chosen]
