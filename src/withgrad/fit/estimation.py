"""`minimize` and `least_squares`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

import numpy as np
from tqdm import tqdm

from withgrad.fit import escapes
from withgrad.fit.curvature import NotFinite
from withgrad.fit.model import DOMAIN_ERRORS, Function, Model
from withgrad.fit.notices import listed, progress_bar, warn
from withgrad.fit.objectives import Loss, Objective, OutOfEvaluations, SumOfSquares
from withgrad.fit.parameters import Parameters, Tree
from withgrad.fit.partitioned import PartitionedLoss, PartitionedModel
from withgrad.fit.results import Fit
from withgrad.fit.verdict import cut_short, judged

_MOST_FOR_A_HESSIAN = 2000


def minimize(
    loss: Function,
    start: Tree,
    args: object = (),
    bounds: Tree = None,
    *,
    random: str | Iterable[str | int] = (),
    std_errors: bool | None = None,
    max_evaluations: int = 100_000,
    progress: bool | None = None,
) -> Fit:
    """The parameters that minimise `loss(p, *args)`, with their standard errors.

    The errors read the loss as a summed negative log likelihood. They need the whole Hessian,
    which is formed for up to 2000 parameters unless `std_errors` says otherwise.

    With `random`, the loss is a negative log joint density, and the entries of `start` that it
    names are integrated out by Laplace's method.

    >>> fit = minimize(lambda p: 0.5 * ((p["mean"] - 3) / 2) ** 2, {"mean": 0.0})
    >>> print(fit.converged, round(fit.params["mean"], 6), round(fit.std_errors["mean"], 6))
    True 3.0 2.0
    """
    parameters = Parameters(start, bounds)
    if names := [random] if isinstance(random, str | int) else list(random or ()):
        with progress_bar(progress, desc="minimize", unit=" evaluations") as bar:
            return _integrating_out(names, loss, parameters, args, _budget(max_evaluations), bar)
    layout = parameters.layout
    model = (
        PartitionedModel(loss, layout, args)
        if isinstance(loss, PartitionedLoss)
        else Model(loss, layout, args)
    )
    with progress_bar(progress, desc="minimize", unit=" evaluations") as bar:
        objective = Loss(model, parameters, _budget(max_evaluations), bar)
        few = len(parameters.names) <= _MOST_FOR_A_HESSIAN
        objective.dense = few if std_errors is None else std_errors
        return _fit(objective)


def _integrating_out(
    random: Sequence[str | int],
    loss: Function,
    parameters: Parameters,
    args: object,
    budget: int,
    bar: tqdm,
) -> Fit:
    # These bring in the compiler and the sparse factorisation, which are slow to import.
    from withgrad.fit.laplace import joint, marginal, results

    if isinstance(loss, PartitionedLoss):
        raise TypeError("a PartitionedLoss cannot have random effects: pass the function itself")
    split = joint.Split(parameters, random)
    parameters.check_start()
    objective = marginal.Marginal(joint.Joint(loss, split, args), split, budget, bar)
    fit = _fit(objective)
    with np.errstate(all="ignore"):
        return results.LaplaceFit(fit, objective)


def least_squares(
    residuals: Function,
    start: Tree,
    args: object = (),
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
        objective.absolute_sigma = absolute_sigma
        return _fit(objective)


def _budget(max_evaluations: int) -> int:
    if operator.index(max_evaluations) < 1:
        raise ValueError(f"max_evaluations must be at least 1, not {max_evaluations}")
    return max_evaluations


def _fit(objective: Objective) -> Fit:
    objective.parameters.check_start()
    with np.errstate(all="ignore"):
        try:
            objective.check_start()
            fit = judged(objective, escapes.search(objective))
        except OutOfEvaluations:
            fit = cut_short(objective, f"it reached max_evaluations={objective.budget}")
        except NotFinite as error:
            names = listed(objective.parameters.names, error.args[0])
            fit = cut_short(objective, f"the curvature in {names} is not finite")
        except (KeyboardInterrupt, *DOMAIN_ERRORS) as error:
            if not objective.evaluations:
                raise
            interrupted = isinstance(error, KeyboardInterrupt)
            reason = "it was interrupted" if interrupted else f"the derivatives failed ({error})"
            fit = cut_short(objective, reason)
    objective.model.missing.check_start()
    if not fit.converged:
        warn(fit.message)
    return fit
