"""`minimize` and `least_squares`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

import numpy as np

from withgrad.fit.coordinates import Coordinates
from withgrad.fit.model import Function, Model
from withgrad.fit.notices import progress_bar
from withgrad.fit.objectives import Loss, Objective, SumOfSquares
from withgrad.fit.parameters import Parameters, Tree
from withgrad.fit.partitioned import PartitionedLoss, PartitionedModel
from withgrad.fit.results import Fit
from withgrad.fit.search import Problem, Search
from withgrad.fit.starts import Starts, best_fit

_MOST_FOR_A_HESSIAN = 2000


def minimize(
    loss: Function,
    start: Tree,
    args: object = (),
    bounds: Tree = None,
    *,
    random: str | Iterable[str | int] = (),
    std_errors: bool | None = None,
    starts: Starts = 1,
    rng: np.random.Generator | int | None = 0,
    max_evaluations: int = 100_000,
    progress: bool | None = None,
) -> Fit:
    """The parameters that minimise `loss(p, *args)`, with their standard errors.

    The loss is a number, or an array with a term for each observation. The errors read its sum as
    a negative log likelihood. They need the whole Hessian, which is formed for up to 2000
    parameters unless `std_errors` says otherwise.

    `starts` is a list of further starts, or how many to try in all, drawn about `start` by `rng`.

    With `random`, the loss is a negative log joint density, and the entries of `start` that it
    names are integrated out by Laplace's method.

    >>> fit = minimize(lambda p: 0.5 * ((p["mean"] - 3) / 2) ** 2, {"mean": 0.0})
    >>> print(fit.converged, round(fit.params["mean"], 6), round(fit.std_errors["mean"], 6))
    True 3.0 2.0
    """
    names = [random] if isinstance(random, str | int) else list(() if random is None else random)
    budget, is_partitioned = _budget(max_evaluations), isinstance(loss, PartitionedLoss)
    result: Callable[[Search], Fit] = Fit
    if names:
        if is_partitioned:
            raise TypeError(
                "a PartitionedLoss cannot have random effects: pass the function itself"
            )
        # These bring in the compiler and the sparse factorisation, which are slow to import.
        from withgrad.fit.laplace import joint, marginal, results

        result = results.LaplaceFit

    def objective(space: Coordinates) -> Objective:
        if names:
            split = joint.Split(space)
            return marginal.Marginal(joint.Joint(loss, split, args), split, budget, bar)
        model = (
            PartitionedModel(loss, space.layout, args)
            if isinstance(loss, PartitionedLoss)
            else Model(loss, space.layout, args)
        )
        total = Loss(model, space, budget, bar)
        total.dense = len(space.values) <= _MOST_FOR_A_HESSIAN if std_errors is None else std_errors
        return total

    with progress_bar(progress, desc="minimize", unit=" evaluations") as bar:
        return best_fit(Problem(Parameters(start, bounds), names, objective), starts, rng, result)


def least_squares(
    residuals: Function,
    start: Tree,
    args: object = (),
    bounds: Tree = None,
    *,
    absolute_sigma: bool = False,
    starts: Starts = 1,
    rng: np.random.Generator | int | None = 0,
    max_evaluations: int = 100_000,
    progress: bool | None = None,
) -> Fit:
    """The parameters that minimise the sum of squares of `residuals(p, *args)`.

    The errors take the noise level from the residuals. With `absolute_sigma`, the residuals are
    taken to be divided by their known standard deviations already.
    """
    if isinstance(residuals, PartitionedLoss):
        raise TypeError("a PartitionedLoss is a sum, not residuals: pass it to wg.minimize")
    budget = _budget(max_evaluations)

    def objective(space: Coordinates) -> Objective:
        squares = SumOfSquares(Model(residuals, space.layout, args), space, budget, bar)
        squares.absolute_sigma = absolute_sigma
        return squares

    with progress_bar(progress, desc="least squares", unit=" evaluations") as bar:
        return best_fit(Problem(Parameters(start, bounds), (), objective), starts, rng, Fit)


def _budget(max_evaluations: int) -> int:
    if operator.index(max_evaluations) < 1:
        raise ValueError(f"max_evaluations must be at least 1, not {max_evaluations}")
    return max_evaluations
