"""`minimize` and `least_squares`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from withgrad.fit import newton
from withgrad.fit.curvature import NotFinite, Quadratic, Spectral
from withgrad.fit.model import DOMAIN_ERRORS, Function, Model
from withgrad.fit.notices import listed, progress_bar, warn
from withgrad.fit.objectives import Loss, Objective, OutOfEvaluations, SumOfSquares
from withgrad.fit.parameters import Parameters, Tree
from withgrad.fit.partitioned import PartitionedLoss, PartitionedModel
from withgrad.fit.results import Fit

_MOST_FOR_A_HESSIAN = 2000


def minimize(
    loss: Function,
    start: Tree,
    args: Any = (),
    bounds: Tree = None,
    *,
    std_errors: bool | None = None,
    max_evaluations: int = 100_000,
    progress: bool | None = None,
) -> Fit:
    """The parameters that minimise `loss(p, *args)`, with their standard errors.

    The errors read the loss as a negative log likelihood. They need the whole Hessian, which is
    formed for up to 2000 parameters unless `std_errors` says otherwise.

    >>> fit = minimize(lambda p: 0.5 * ((p["mean"] - 3) / 2) ** 2, {"mean": 0.0})
    >>> print(fit.converged, round(fit.params["mean"], 6), round(fit.std_errors["mean"], 6))
    True 3.0 2.0
    """
    parameters = Parameters(start, bounds)
    kind = PartitionedModel if isinstance(loss, PartitionedLoss) else Model
    model = kind(loss, parameters.layout, args)
    with progress_bar(progress, desc="minimize", unit=" evaluations") as bar:
        objective = Loss(model, parameters, _budget(max_evaluations), bar)
        few = len(parameters.names) <= _MOST_FOR_A_HESSIAN
        objective.dense = few if std_errors is None else std_errors
        return _fit(objective, estimate_variance=False)


def least_squares(
    residuals: Function,
    start: Tree,
    args: Any = (),
    bounds: Tree = None,
    *,
    absolute_sigma: bool = False,
    max_evaluations: int = 100_000,
    progress: bool | None = None,
) -> Fit:
    """The parameters that minimise the sum of squares of `residuals(p, *args)`.

    The errors take the noise level from the residuals. With `absolute_sigma`, the residuals are
    taken to be divided by their known standard deviations already.
    """
    if isinstance(residuals, PartitionedLoss):
        raise TypeError("a PartitionedLoss is a sum, not residuals: pass it to wg.minimize")
    parameters = Parameters(start, bounds)
    model = Model(residuals, parameters.layout, args)
    with progress_bar(progress, desc="least squares", unit=" evaluations") as bar:
        objective = SumOfSquares(model, parameters, _budget(max_evaluations), bar)
        return _fit(objective, estimate_variance=not absolute_sigma)


def _budget(max_evaluations: int) -> int:
    if operator.index(max_evaluations) < 1:
        raise ValueError(f"max_evaluations must be at least 1, not {max_evaluations}")
    return max_evaluations


def _fit(objective: Objective, estimate_variance: bool) -> Fit:
    objective.parameters.check_start()
    with np.errstate(all="ignore"):
        try:
            objective.check_start()
            fit = _judged(objective, newton.search(objective), estimate_variance)
        except OutOfEvaluations:
            fit = _cut_short(objective, f"it reached max_evaluations={objective.budget}")
        except NotFinite as error:
            names = listed(objective.parameters.names, error.args[0])
            fit = _cut_short(objective, f"the curvature in {names} is not finite")
        except (KeyboardInterrupt, *DOMAIN_ERRORS) as error:
            if not objective.evaluations:
                raise
            interrupted = isinstance(error, KeyboardInterrupt)
            reason = "it was interrupted" if interrupted else f"the derivatives failed ({error})"
            fit = _cut_short(objective, reason)
    if not fit.converged:
        warn(fit.message)
    return fit


def _cut_short(objective: Objective, reason: str) -> Fit:
    return Fit(
        objective.parameters,
        objective.best_x,
        objective.reported(objective.best_value),
        converged=False,
        message=f"Not converged: {reason}. These are the best parameters so far.",
        evaluations=objective.evaluations,
    )


def _judged(objective: Objective, here: Quadratic, estimate_variance: bool) -> Fit:
    names, x = objective.parameters.names, here.point.x
    variance, freedom = 1.0, None
    if estimate_variance and isinstance(objective, SumOfSquares) and isinstance(here, Spectral):
        freedom = objective.count - here.rank
        variance = 2 * here.point.value / freedom if freedom > 0 else np.nan

    flat = here.flat | newton.level_sided(objective, here, variance / 2)
    moving = newton.unsettled(objective, here)
    fixed = objective.low == objective.high
    on_bound = ((x == objective.low) | (x == objective.high)) & ~fixed
    faults = {
        "the Hessian is indefinite in {}, so this is not a minimum": here.curving_down,
        "the loss still slopes in {} (it may have a kink, or no minimum)": moving & ~flat,
        "{} unidentified: the loss does not curve there (it is flat, or has a kink)": flat,
    }
    found = [text.format(listed(names, where)) for text, where in faults.items() if where.any()]
    sentences = [f"Not converged: {'; '.join(found)}." if found else "Converged."]
    if on_bound.any():
        sentences.append(
            f"At a bound, with no standard error: {listed(names, on_bound)}. "
            "The other errors take that as fixed."
        )
    fading = np.zeros(len(x), bool) if found else objective.fading(here)
    if fading.any():
        sentences.append(f"No standard error for {listed(names, fading)}: the Hessian is singular.")
    if freedom == 0:
        sentences.append("No standard errors: there are no more residuals than parameters.")

    covariance = here.inverse()
    if covariance is None:
        sentences.append("The Hessian was not formed: for standard errors, pass std_errors=True.")
    else:
        no_minimum = here.curving_down.any() or (moving & ~flat).any()
        unknown = (flat | fading | on_bound | no_minimum) & ~fixed
        covariance *= variance
        covariance[unknown, :] = covariance[:, unknown] = np.nan
    return Fit(
        objective.parameters,
        x,
        objective.reported(here.point.value),
        converged=not found,
        message=" ".join(sentences + objective.notes),
        evaluations=objective.evaluations,
        covariance=covariance,
        degrees_of_freedom=freedom,
        at_bound=on_bound,
        unidentified=flat,
    )
