"""A stand-in for `wg.minimize`, where it is called inside a function that is being followed."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import withgrad
from withgrad.derivatives import value_and_grad
from withgrad.errors import Refusal
from withgrad.library.solvers import minima_api
from withgrad.library.solvers.results import Result, as_tuple, vector
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.registry import implements
from withgrad.trees import flatten, unflatten

_FLAT = 1e-6  # a gradient, relative to the loss, at which rounding may well end a line search


@implements(withgrad.minimize)
def minimize(
    loss: Callable[..., Array],
    start: Any,
    args: Any = (),
    bounds: Any = None,
    *,
    max_evaluations: int = 100_000,
) -> Result:
    """Its result has only `params`, `value` and `converged`."""
    if operator.index(max_evaluations) < 1:
        raise ValueError("max_evaluations must be at least 1")
    items, structure = flatten(start)
    is_pair = isinstance(bounds, tuple) and all([x is None or np.ndim(x) == 0 for x in bounds])
    if bounds is not None and not (is_pair and len(bounds) == 2 and len(flatten(bounds)[0]) <= 2):
        raise Refusal(
            "a nested wg.minimize takes only one pair of `bounds` for all its parameters",
            "use scipy.optimize.minimize",
        )

    def tree(x: Array) -> Any:
        parts, first = [], 0
        for item in items:
            parts.append(x[first : first + np.size(item)].reshape(np.shape(item)).copy()[()])
            first = first + np.size(item)
        return unflatten(structure, parts)

    def total(x: Array) -> Array:
        terms = loss(tree(x), *as_tuple(args))
        if np.size(terms) == 0:
            raise ValueError("the loss has no terms")
        return np.sum(terms)

    both = value_and_grad(total)
    found = minima_api.minimize(
        total,
        np.concatenate([vector(item) for item in items]),
        method="L-BFGS-B",
        jac=lambda x: both(x)[1],
        bounds=None if bounds is None else [bounds],
        options={"ftol": 1e-15, "gtol": 1e-11, "maxfun": max_evaluations},
    )
    if not np.isfinite(stop(found.fun)):
        raise ValueError("the loss is not finite: check the start and the data")
    steepest = np.max(np.abs(stop(both(found.x)[1])))
    has_converged = found.success or bool(steepest < _FLAT * max(abs(stop(found.fun)), 1.0))
    if not has_converged:
        warnings.warn("The nested wg.minimize did not converge.", RuntimeWarning, stacklevel=2)
    return Result(params=tree(found.x), value=found.fun, converged=has_converged)
